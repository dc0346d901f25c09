//! The sampler's loop: when to wake, what to drain, and when to hand samples on.

use std::{
    os::fd::AsFd,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Mailbox, Message, Options, Scope, Sink, pipeline::Pipeline};
use crate::{
    binary::{Catalog, Workers},
    health::Health,
    kernel::{
        cpus::Cpus,
        program::{Filter, Program},
    },
    process::scan::{Scanner, all_pids},
    sample::Batch,
    sys,
};

const SECOND: u64 = 1_000_000_000;
/// The kernel wakes the loop for a new process or a filling buffer; otherwise it drains this often.
const BUSY_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// After a hint has changed, the next sample may show that it needs to change again.
const LEARNING_INTERVAL: Duration = Duration::from_millis(10);
/// How long a query, and stopping, wait for samples whose binaries are still being read.
const SYNC_NANOS: u64 = 3 * SECOND;
const CPU_CHECK_NANOS: u64 = 2 * SECOND;
/// A process whose `/proc` files block must not keep the others from being sampled.
const FIRST_SCAN_PATIENCE: Duration = Duration::from_secs(2);
/// What the workers know `/proc` by. No real device is 0.
const PROC_DEVICE: u64 = 0;
const MAX_SCANS_A_SECOND: usize = 16;
/// The most bytes taken from a ring before they are unwound.
const MAX_DRAIN: usize = 4 << 20;
/// A batch is handed on at this many frames, and cut to ten times as many if the store is stuck.
const BATCH_FRAMES: usize = 100_000;

pub struct Loop {
    program: Program,
    cpus: Cpus,
    pipeline: Pipeline,
    workers: Workers,
    mailbox: Mailbox,
    messages: mpsc::Receiver<Message>,
    sink: Sink,
    health: Arc<Health>,
    frequency: u32,
    scope: Scope,
    batch: Batch,
    batch_frames: usize,
    /// These are times on the monotonic clock.
    batch_began: u64,
    last_chores: u64,
    last_cpu_check: u64,
    syncs: Vec<(u64, mpsc::Sender<()>)>,
    stopped: Option<u64>,
    is_scanning_all: bool,
    scanned_lately: FxHashSet<u32>,
}

impl Loop {
    pub fn start(
        options: Options,
        launcher: (u32, u32),
        (mailbox, messages): (Mailbox, mpsc::Receiver<Message>),
        sink: Sink,
        health: Arc<Health>,
    ) -> Result<Self> {
        let (frequency, scope) = (options.frequency, options.scope);
        let filter = match scope {
            Scope::All => Filter::default(),
            Scope::Process(only_pid) => Filter { only_pid, ..Filter::default() },
            Scope::Descendants => Filter { started_after: sys::boot_nanos(), ..Filter::default() },
        };
        let program = Program::load(filter, frequency)?;
        let mut cpus = Cpus::default();
        cpus.listen()?;
        let (workers, for_workers) = (Workers::default(), mailbox.clone());
        let catalog = Catalog::new(workers.clone(), move |progress| {
            for_workers.send(Message::Files(progress))
        });
        let mut this = Self {
            pipeline: Pipeline::new(options, launcher, catalog, health.clone()),
            program,
            cpus,
            workers,
            mailbox,
            messages,
            sink,
            health,
            frequency,
            scope,
            batch: Batch::default(),
            batch_frames: 0,
            batch_began: 0,
            last_chores: 0,
            last_cpu_check: sys::monotonic_nanos(),
            syncs: Vec::new(),
            stopped: None,
            is_scanning_all: false,
            scanned_lately: FxHashSet::default(),
        };
        this.scan_all();
        while this.is_scanning_all
            && let Ok(message) = this.messages.recv_timeout(FIRST_SCAN_PATIENCE)
        {
            this.handle(message);
        }
        sys::release_free_memory();
        this.cpus.start_timers(this.program.fd(), frequency)?;
        this.batch_began = sys::monotonic_nanos();
        this.publish_health(this.batch_began);
        Ok(this)
    }

    pub fn run(mut self) {
        let mut interval = Duration::ZERO;
        loop {
            self.wait(interval);
            let mut has_new_files = false;
            while let Ok(message) = self.messages.try_recv() {
                has_new_files |= matches!(message, Message::Files(_));
                self.handle(message);
            }
            let now = sys::monotonic_nanos();
            let chores_due = now >= self.last_chores + SECOND - SECOND / 20;
            if has_new_files || chores_due {
                self.pipeline.retry(now);
            }
            interval = self.drain(now);
            if chores_due {
                self.do_chores(now);
            }

            let waiting_since = self.pipeline.waiting_since().unwrap_or(u64::MAX);
            let is_drained = interval != Duration::ZERO;
            let is_settled =
                |asked: u64| (is_drained && waiting_since > asked) || now > asked + SYNC_NANOS;
            if self.stopped.is_some_and(is_settled) {
                self.pipeline.retry(u64::MAX);
                self.hand_on(now, true);
                return;
            }
            let settled: Vec<_> =
                self.syncs.extract_if(.., |(asked, _)| is_settled(*asked)).collect();
            self.collect_finished();
            if chores_due || !settled.is_empty() || self.batch_frames > BATCH_FRAMES {
                self.hand_on(now, false);
            }
            settled.into_iter().for_each(|(_, done)| _ = done.send(()));
        }
    }

    fn wait(&self, interval: Duration) {
        let rings = self.program.rings.iter().map(AsFd::as_fd);
        let sources = rings.chain(self.cpus.fds()).chain([self.mailbox.bell.as_fd()]);
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        _ = poll(&mut fds, Timespec::try_from(interval).ok().as_ref());
        _ = rustix::io::read(&self.mailbox.bell, &mut [0; 8]);
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Files(progress) => self.pipeline.catalog.complete(progress),
            Message::Snapshot(snapshot) => self.pipeline.processes.merge(snapshot),
            Message::Scanned { alive, time } => {
                self.pipeline.processes.keep_only(&alive, time);
                self.is_scanning_all = false;
            }
            Message::Sync(done) => self.syncs.push((sys::monotonic_nanos(), done)),
            Message::Configure { frequency, rules } => {
                self.pipeline.rules = rules;
                if std::mem::replace(&mut self.frequency, frequency) != frequency {
                    self.cpus.stop_timers();
                    self.check_cpus();
                }
            }
            Message::Stop => {
                self.cpus.stop_timers();
                self.stopped = Some(sys::monotonic_nanos());
            }
        }
    }

    /// Returns how long to sleep. Samples are taken before events, so that every sample has all
    /// the events that precede it.
    fn drain(&mut self, cutoff: u64) -> Duration {
        let (mut cutoff, mut interval) = (cutoff, IDLE_INTERVAL);
        for ring in &mut self.program.rings {
            let mut drained = 0;
            while let Some(record) = ring.next() {
                let inbox = &mut self.pipeline.inbox;
                let complete = inbox.samples.len();
                inbox.receive(&record);
                drained += record.len();
                interval = interval.min(BUSY_INTERVAL);
                if let Some(last) = inbox.samples.get(complete).filter(|_| drained > MAX_DRAIN) {
                    (cutoff, interval) = (cutoff.min(last.header.time), Duration::ZERO);
                    break;
                }
            }
        }
        self.cpus.drain(&mut self.pipeline.events);
        self.pipeline.advance(cutoff);

        if std::mem::take(&mut self.pipeline.inbox.needs_cgroups) {
            self.program.forget_processes();
        }
        for (tid, hint) in self.pipeline.requests.hints.drain(..) {
            self.program.set_hint(tid, hint.as_ref());
            interval = interval.min(hint.map_or(interval, |_| LEARNING_INTERVAL));
        }
        for pid in std::mem::take(&mut self.pipeline.requests.scan_processes) {
            if self.scanned_lately.len() < MAX_SCANS_A_SECOND && self.scanned_lately.insert(pid) {
                let mailbox = self.mailbox.clone();
                self.workers.run(PROC_DEVICE, move || {
                    _ = Scanner::default()
                        .snapshot(pid)
                        .map(|it| mailbox.send(Message::Snapshot(it)))
                });
            }
        }
        // A sample newer than the cutoff may be the one that rang, whose process is about to end.
        if self.pipeline.inbox.samples.is_empty() { interval } else { Duration::ZERO }
    }

    fn scan_all(&mut self) {
        let (mailbox, scope, is_first) = (self.mailbox.clone(), self.scope, self.batch_began == 0);
        self.is_scanning_all = self.workers.run(PROC_DEVICE, move || {
            let time = sys::monotonic_nanos();
            let pids = match scope {
                Scope::Process(pid) => vec![pid],
                // A command begins as a fork of this process.
                Scope::Descendants if is_first => vec![std::process::id()],
                _ => all_pids(),
            };
            let mut scanner = Scanner::default();
            for snapshot in pids.iter().filter_map(|pid| scanner.snapshot(*pid)) {
                mailbox.send(Message::Snapshot(snapshot));
            }
            mailbox.send(Message::Scanned { alive: pids.into_iter().collect(), time });
        });
    }

    fn do_chores(&mut self, now: u64) {
        self.last_chores = now;
        self.pipeline.processes.sweep(now);
        self.pipeline.catalog.sweep(now);
        self.scanned_lately.clear();
        self.program.flush_log();
        if now >= self.last_cpu_check + CPU_CHECK_NANOS && self.stopped.is_none() {
            self.last_cpu_check = now;
            self.check_cpus();
        }
        if !self.is_scanning_all && std::mem::take(&mut self.pipeline.requests.scan_all) {
            self.scan_all();
        }
    }

    fn check_cpus(&mut self) {
        let result = self.cpus.listen().and_then(|has_new_cpu| {
            // What happened on that CPU before it was listened to is unknown.
            self.pipeline.requests.scan_all |= has_new_cpu;
            self.cpus.start_timers(self.program.fd(), self.frequency)
        });
        self.health.report(
            "sampling",
            result.err().map(|error| format!("not every CPU is sampled: {error:#}")),
        );
    }

    fn collect_finished(&mut self) {
        for sample in self.pipeline.finished.drain(..) {
            if self.batch_frames < 10 * BATCH_FRAMES {
                self.batch_frames += sample.frames.len() + 1;
                self.batch.samples.push(sample);
            } else {
                self.batch.lost += 1;
                self.health.lost_in_queue.add(1);
            }
        }
    }

    fn publish_health(&mut self, now: u64) {
        let (health, (taken, lost)) = (&self.health, self.program.counts());
        self.batch.lost += lost.saturating_sub(health.lost_in_ring.get());
        health.taken.set(taken);
        health.lost_in_ring.set(lost);
        health.lost_process_events.add(std::mem::take(&mut self.pipeline.processes.dropped));
        health.frequency.set(self.frequency.into());
        health.cpus.set(self.cpus.count() as u64);
        health.processes.set(self.pipeline.processes.count() as u64);
        health.heartbeat.set(now);
    }

    fn hand_on(&mut self, now: u64, wait: bool) {
        self.collect_finished();
        self.publish_health(now);
        // Counted back from the present, so that a suspend or a step of the clock leaves a gap.
        let to_wall = sys::wall_nanos() - sys::monotonic_nanos() as i64;
        self.batch.covered =
            self.batch_began as i64 + to_wall..self.stopped.unwrap_or(now) as i64 + to_wall;
        match (self.sink)(std::mem::take(&mut self.batch), wait) {
            Some(refused) => self.batch = refused,
            None => (self.batch_began, self.batch_frames) = (now, 0),
        }
    }
}
