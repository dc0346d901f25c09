//! What the pipeline asks of the kernel and of `/proc`.

use std::time::Duration;

use profiler_capture::{KernelRequest, still};
use profiler_sys::{self as sys, workers::Workers};

use super::Loop;
use crate::Message;

/// After a hint has changed, the next sample may show that it needs to change again.
const LEARNING_INTERVAL: Duration = Duration::from_millis(10);

impl Loop {
    /// Returns the longest that the loop may sleep.
    pub(super) fn serve_requests(&mut self) -> Duration {
        let mut interval = Duration::MAX;
        for request in self.pipeline.requests.kernel.drain(..) {
            if matches!(request, KernelRequest::Hint { hint: Some(_), .. }) {
                interval = LEARNING_INTERVAL;
            }
            self.source.request(request);
        }
        let asleep = Vec::from_iter(
            self.pipeline.take_unread().into_iter().map(|it| self.source.describe_asleep(it)),
        );
        if !asleep.is_empty() {
            self.readers.run(Workers::MEMORY, move |mailbox| {
                let ((samples, records), cost) = sys::cpu_nanos_of(|| still::read(asleep));
                mailbox.send(Message::Read(samples, records, cost));
            });
        }
        for process in self.pipeline.requests.read_sleepers.drain(..) {
            self.readers.read_sleepers(process);
        }
        for pid in self.pipeline.requests.scan_processes.drain(..) {
            self.readers.scan_process(pid, self.governor.allowance());
        }
        interval
    }
}
