//! Has workers read `/proc`, within bounds. What they find comes back as messages.

use profiler_capture::{Scope, sleepers};
use profiler_process::ProcessKey;
use profiler_sys::{
    self as sys,
    proc::{Scanner, all_pids},
    workers::Workers,
};
use rustc_hash::FxHashSet;

use crate::{
    Mailbox, Message,
    schedule::{Allowance, Schedule},
};

const MAX_SCANS_A_SECOND: usize = 16;
const MAX_SLEEPER_READINGS: usize = 64;

pub(super) struct Readers {
    workers: Workers,
    mailbox: Mailbox,
    /// Of all processes.
    full_scan: Schedule,
    is_scanning_all: bool,
    scanned_lately: FxHashSet<u32>,
    reading_sleepers: FxHashSet<ProcessKey>,
}

fn send_snapshots(pids: &[u32], mailbox: &Mailbox) {
    let mut scanner = Scanner::default();
    for snapshot in pids.iter().filter_map(|pid| scanner.snapshot(*pid)) {
        mailbox.send(Message::Snapshot(snapshot));
    }
}

fn send_listing(mailbox: &Mailbox) {
    let time = sys::monotonic_nanos();
    mailbox.send(Message::Listed { alive: all_pids().into_iter().collect(), time });
}

impl Readers {
    pub fn new(workers: Workers, mailbox: Mailbox, full_scan: Schedule) -> Self {
        Self {
            workers,
            mailbox,
            full_scan,
            is_scanning_all: false,
            scanned_lately: FxHashSet::default(),
            reading_sleepers: FxHashSet::default(),
        }
    }

    /// Returns false if the workers have no room for the job.
    pub fn run(&self, queue: u64, job: impl FnOnce(&Mailbox) + Send + 'static) -> bool {
        let mailbox = self.mailbox.clone();
        self.workers.run(queue, move || job(&mailbox))
    }

    pub fn list_processes(&self) {
        self.run(Workers::PROC, send_listing);
    }

    pub fn scan(&mut self, scope: Scope) {
        self.full_scan.begin(sys::monotonic_nanos());
        self.is_scanning_all = self.run(Workers::PROC, move |mailbox| {
            let pids = if let Scope::Process(pid) = scope { vec![pid] } else { all_pids() };
            let ((), cost) = sys::cpu_nanos_of(|| send_snapshots(&pids, mailbox));
            send_listing(mailbox);
            mailbox.send(Message::Scanned(cost));
        });
    }

    pub fn end_scan(&mut self, cost: u64) {
        self.is_scanning_all = false;
        self.full_scan.add_follow_up(cost);
    }

    pub fn is_scanning(&self) -> bool {
        self.is_scanning_all
    }

    pub fn may_scan(&self, allowance: Allowance, now: u64) -> bool {
        !self.is_scanning_all && self.full_scan.remaining(0, allowance, now).is_zero()
    }

    /// Does nothing if it, or too many others, have been scanned since [`Self::begin_second`].
    pub fn scan_process(&mut self, pid: u32, allowance: Allowance) {
        let most = MAX_SCANS_A_SECOND / allowance.stretch as usize;
        if self.scanned_lately.len() < most && self.scanned_lately.insert(pid) {
            self.run(Workers::PROC, move |mailbox| send_snapshots(&[pid], mailbox));
        }
    }

    pub fn begin_second(&mut self) {
        self.scanned_lately.clear();
    }

    pub fn read_sleepers(&mut self, process: ProcessKey) {
        let job = move |mailbox: &Mailbox| {
            mailbox.send(Message::Sleepers(process, sleepers::read(process.pid)));
        };
        let may_read = self.reading_sleepers.len() < MAX_SLEEPER_READINGS
            && !self.reading_sleepers.contains(&process);
        if may_read && self.run(Workers::MEMORY, job) {
            self.reading_sleepers.insert(process);
        }
    }

    pub fn end_sleepers(&mut self, process: ProcessKey) {
        self.reading_sleepers.remove(&process);
    }
}
