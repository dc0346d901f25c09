//! Threads that are asleep, whose stacks a worker reads.

use bytemuck::Zeroable;
use profiler_capture::{RawSample, sleepers::Sleeper};
use profiler_process::ProcessKey;

use super::{MAX_WAIT_NANOS, Pipeline};
use crate::stacks::Stacks;

impl Pipeline {
    pub fn has_unread(&self) -> bool {
        self.backlog.has_unread()
    }

    /// The next sleeping threads whose stacks are to be read, if there is room for those.
    pub fn take_unread(&mut self) -> Vec<RawSample> {
        self.backlog.begin_reading(self.now.monotonic + MAX_WAIT_NANOS)
    }

    /// Answers [`Self::take_unread`], with the records for runtimes. A thread that is left out has no stack.
    pub fn add_read(&mut self, samples: Vec<RawSample>, records: Vec<Vec<u8>>) {
        let Stacks { runtimes, from_runtimes, .. } = &mut self.stacks;
        records.iter().for_each(|record| runtimes.receive(record, from_runtimes));
        let mut samples = samples.into_iter().peekable();
        for mut pending in self.backlog.end_reading() {
            let own = pending.job.raw.header;
            let bare = samples
                .next_if(|it| (it.header.tid, it.header.time) == (own.tid, own.time))
                .map(|raw| std::mem::replace(&mut pending.job.raw, raw));
            (pending.bare, pending.deadline) =
                (bare.map(Box::new), self.now.monotonic + MAX_WAIT_NANOS);
            pending.readings += 1;
            self.submit(pending);
        }
    }

    pub fn add_sleepers(&mut self, process: ProcessKey, sleepers: Vec<Sleeper>) {
        for Sleeper { tid, time, registers, stack } in sleepers {
            let header = profiler_common::Sample {
                pid: process.pid,
                tid,
                time,
                registers,
                ..Zeroable::zeroed()
            };
            self.submit(self.pending(
                RawSample { stack, ..RawSample::new(header) },
                process,
                false,
            ));
        }
        self.stacks.runtimes.of(process).for_each(|instance| instance.sleepers_read());
    }
}
