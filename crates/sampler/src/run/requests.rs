//! What the pipeline asks of the kernel and of `/proc`.

use std::time::Duration;

use profiler_capture::{KernelRequest, Scope, sleepers, still};
use profiler_sys::{
    self as sys,
    proc::{Scanner, all_pids},
    workers::Workers,
};

use super::Loop;
use crate::{Mailbox, Message};

/// After a hint has changed, the next sample may show that it needs to change again.
const LEARNING_INTERVAL: Duration = Duration::from_millis(10);
const MAX_SCANS_A_SECOND: usize = 16;
const MAX_SLEEPER_READINGS: usize = 64;
fn send_snapshots(pids: &[u32], mailbox: &Mailbox) {
    let mut scanner = Scanner::default();
    for snapshot in pids.iter().filter_map(|pid| scanner.snapshot(*pid)) {
        mailbox.send(Message::Snapshot(snapshot));
    }
}

pub(super) fn send_listing(mailbox: &Mailbox) {
    let time = sys::monotonic_nanos();
    mailbox.send(Message::Listed { alive: all_pids().into_iter().collect(), time });
}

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
            let mailbox = self.mailbox.clone();
            self.workers.run(Workers::MEMORY, move || {
                let ((samples, records), cost) = sys::cpu_nanos_of(|| still::read(asleep));
                mailbox.send(Message::Read(samples, records, cost));
            });
        }
        for process in self.pipeline.requests.read_sleepers.drain(..) {
            let mailbox = self.mailbox.clone();
            let job = move || mailbox.send(Message::Sleepers(process, sleepers::read(process.pid)));
            let may_read = self.reading_sleepers.len() < MAX_SLEEPER_READINGS
                && !self.reading_sleepers.contains(&process);
            if may_read && self.workers.run(Workers::MEMORY, job) {
                self.reading_sleepers.insert(process);
            }
        }
        let most_scans = MAX_SCANS_A_SECOND / self.governor.allowance().stretch as usize;
        for pid in self.pipeline.requests.scan_processes.drain(..) {
            if self.scanned_lately.len() < most_scans && self.scanned_lately.insert(pid) {
                let mailbox = self.mailbox.clone();
                self.workers.run(Workers::PROC, move || send_snapshots(&[pid], &mailbox));
            }
        }
        interval
    }

    pub(super) fn scan(&mut self, scope: Scope) {
        let mailbox = self.mailbox.clone();
        self.full_scan.begin(sys::monotonic_nanos());
        self.is_scanning_all = self.workers.run(Workers::PROC, move || {
            let pids = if let Scope::Process(pid) = scope { vec![pid] } else { all_pids() };
            let ((), cost) = sys::cpu_nanos_of(|| send_snapshots(&pids, &mailbox));
            send_listing(&mailbox);
            mailbox.send(Message::Scanned(cost));
        });
    }
}
