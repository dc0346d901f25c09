//! The sampler's loop: when to wake, what to drain, and when to hand samples on.

use std::{
    os::fd::AsFd,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    KernelRequest, Mailbox, Message, Method, Options, Scope, Sink,
    governor::{Governor, Load},
    pipeline::Pipeline,
    source::{Counts, Drained, Ebpf, Perf, Source},
    stacks::Stacks,
};
use crate::{
    binary::{Catalog, Workers},
    health::Health,
    process::{
        scan::{Scanner, all_pids},
        sleepers,
    },
    runtime,
    sample::Batch,
    sys::{self, SECOND},
};

/// The kernel wakes the loop for a new process or a filling buffer; otherwise it drains this often.
const CALM_INTERVAL: Duration = Duration::from_secs(1);
/// While a program is new or parallel, has large stacks or generates code, its samples call for an answer.
const WATCHFUL_INTERVAL: Duration = Duration::from_millis(250);
/// After a batch of so few samples, the machine is nearly idle and waking up is most of the cost.
const QUIET_SAMPLES: usize = 10;
const QUIET_INTERVAL: Duration = Duration::from_secs(3);
/// Messages and chores wait for at most this many pieces of a backlog.
const MAX_DRAINS: usize = 32;
/// After a hint has changed, the next sample may show that it needs to change again.
const LEARNING_INTERVAL: Duration = Duration::from_millis(10);
/// How long a query, and stopping, wait for samples whose binaries are still being read.
const SYNC_NANOS: u64 = 3 * SECOND;
const CPU_CHECK_NANOS: u64 = 2 * SECOND;
/// A process whose `/proc` files block must not keep the others from being sampled.
const FIRST_SCAN_PATIENCE: Duration = Duration::from_secs(2);
const MAX_SCANS_A_SECOND: usize = 16;
const MAX_LOOKS: usize = 64;

/// A batch is handed on at this many frames, and cut to ten times as many if the store is stuck.
const BATCH_FRAMES: usize = 100_000;

pub struct Loop {
    source: Box<dyn Source>,
    pipeline: Pipeline,
    workers: Workers,
    mailbox: Mailbox,
    messages: mpsc::Receiver<Message>,
    sink: Sink,
    health: Arc<Health>,
    /// As configured; the governor may sample at less.
    frequency: u32,
    cpu_budget: Option<f64>,
    governor: Governor,
    scope: Scope,
    method: Method,
    batch: Batch,
    batch_frames: usize,
    /// These are times on the monotonic clock.
    batch_began: u64,
    last_chores: u64,
    last_cpu_check: u64,
    syncs: Vec<(u64, mpsc::Sender<()>)>,
    stopped: Option<u64>,
    is_quiet: bool,
    is_scanning_all: bool,
    scanned_lately: FxHashSet<u32>,
    /// By process, when the look at its sleeping threads that is under way began.
    looking: FxHashMap<u32, u64>,
}

impl Loop {
    pub fn start(
        mut options: Options,
        launcher: (u32, u32),
        (mailbox, messages): (Mailbox, mpsc::Receiver<Message>),
        sink: Sink,
        health: Arc<Health>,
    ) -> Result<Self> {
        let (frequency, scope) = (options.frequency, options.scope);
        let source: Box<dyn Source> = match options.method {
            Method::Ebpf => Box::new(Ebpf::open(&options)?),
            Method::Perf => Box::new(Perf::open(&options, launcher.1)?),
        };
        let source =
            options.filter.take().into_iter().fold(source, |source, filter| filter(source));
        let (workers, for_files, for_runtimes) =
            (Workers::default(), mailbox.clone(), mailbox.clone());
        let catalog =
            Catalog::new(workers.clone(), move |progress| for_files.send(Message::Files(progress)));
        let runtimes = runtime::all(workers.clone(), Arc::new(move || for_runtimes.ring()));
        let stacks = Stacks::new(catalog, runtimes, options.tap.take());
        let mut this = Self {
            pipeline: Pipeline::new(&options, launcher, stacks, health.clone()),
            source,
            cpu_budget: options.cpu_budget,
            governor: Governor::default(),
            workers,
            mailbox,
            messages,
            sink,
            health,
            frequency,
            scope,
            method: options.method,
            batch: Batch::default(),
            batch_frames: 0,
            batch_began: 0,
            last_chores: 0,
            last_cpu_check: sys::monotonic_nanos(),
            syncs: Vec::new(),
            stopped: None,
            is_quiet: false,
            is_scanning_all: false,
            scanned_lately: FxHashSet::default(),
            looking: FxHashMap::default(),
        };
        this.scan_all();
        while (this.is_scanning_all || this.pipeline.read_interpreters())
            && let Ok(message) = this.messages.recv_timeout(FIRST_SCAN_PATIENCE)
        {
            this.handle(message);
        }
        sys::release_free_memory();
        this.pipeline.requests.scan_all |= this.source.start(frequency)?;
        this.batch_began = sys::monotonic_nanos();
        this.publish_health(this.batch_began);
        Ok(this)
    }

    pub fn run(mut self) {
        let mut interval = Duration::ZERO;
        loop {
            self.wait(interval);
            let mut has_new_files = false;
            let asked = (self.syncs.len(), self.stopped);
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
            let is_asked = asked != (self.syncs.len(), self.stopped);
            let waiting_since = self.pipeline.tend(is_asked).unwrap_or(u64::MAX);
            interval = interval.min(self.serve_requests());
            let is_looking = self.looking.values().any(|began| now < began + SECOND);
            let waiting_since = if is_looking { 0 } else { waiting_since };
            if chores_due {
                self.do_chores(now);
            }

            let is_drained = interval != Duration::ZERO;
            let is_settled =
                |asked: u64| (is_drained && waiting_since > asked) || now > asked + SYNC_NANOS;
            if let Some(stopped) = self.stopped.filter(|stopped| is_settled(*stopped)) {
                self.pipeline.retry(u64::MAX);
                self.pipeline.release(stopped, true, false);
                self.hand_on(now, true);
                return;
            }
            let settled: Vec<_> =
                self.syncs.extract_if(.., |(asked, _)| is_settled(*asked)).collect();
            self.pipeline.release(self.stopped.unwrap_or(now), !settled.is_empty(), is_looking);
            self.collect_finished();
            if chores_due || !settled.is_empty() || self.batch_frames > BATCH_FRAMES {
                self.hand_on(now, false);
            }
            settled.into_iter().for_each(|(_, done)| _ = done.send(()));
            let is_waiting =
                !self.syncs.is_empty() || self.stopped.is_some() || waiting_since < now;
            let period = if self.is_quiet && !is_waiting { QUIET_INTERVAL } else { CALM_INTERVAL };
            interval =
                interval.min(period.saturating_sub(Duration::from_nanos(now - self.last_chores)));
        }
    }

    fn wait(&self, interval: Duration) {
        let sources = self.source.fds().into_iter().chain([self.mailbox.bell.as_fd()]);
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        _ = poll(&mut fds, Timespec::try_from(interval).ok().as_ref());
        _ = rustix::io::read(&self.mailbox.bell, &mut [0; 8]);
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Files(progress) => self.pipeline.stacks.catalog.complete(progress),
            Message::Sleepers(pid, sleepers) => {
                self.looking.remove(&pid);
                self.pipeline.add_sleepers(pid, sleepers);
            }
            Message::Snapshot(snapshot) => self.pipeline.processes.merge(snapshot),
            Message::Scanned { alive, time } => {
                self.pipeline.processes.keep_only(&alive, time);
                self.is_scanning_all = false;
            }
            Message::Sync(done) => self.syncs.push((sys::monotonic_nanos(), done)),
            Message::Configure { frequency, rules, cpu_budget } => {
                (self.pipeline.rules, self.cpu_budget) = (rules, Some(cpu_budget));
                self.change_frequency(|this| {
                    (this.frequency, this.governor) = (frequency, Governor::default())
                });
            }
            Message::Stop => {
                self.source.stop();
                self.source.request(KernelRequest::Finish);
                self.stopped = Some(sys::monotonic_nanos());
            }
        }
    }

    /// Returns the longest that the loop may sleep.
    fn drain(&mut self, now: u64) -> Duration {
        for _ in 0..MAX_DRAINS {
            let drained = self.source.drain(&mut self.pipeline.inbox);
            if let Drained::Until(time) = drained
                && time < now
            {
                self.pipeline.advance(time);
                continue;
            }
            self.pipeline.advance(now);
            return match drained {
                // A sample newer than the cutoff may be the one that rang, whose process is about to end.
                _ if !self.pipeline.inbox.samples.is_empty() => Duration::ZERO,
                Drained::Until(_) => Duration::ZERO,
                // Plain perf events do not wake the loop for a new process.
                _ if self.method == Method::Perf || self.pipeline.is_watchful() => {
                    WATCHFUL_INTERVAL
                }
                _ => Duration::MAX,
            };
        }
        Duration::ZERO
    }

    /// Returns the longest that the loop may sleep.
    fn serve_requests(&mut self) -> Duration {
        let mut interval = Duration::MAX;
        for request in self.pipeline.requests.kernel.drain(..) {
            if matches!(request, KernelRequest::Hint { hint: Some(_), .. }) {
                interval = LEARNING_INTERVAL;
            }
            self.source.request(request);
        }
        for pid in self.pipeline.requests.read_sleepers.drain(..) {
            let mailbox = self.mailbox.clone();
            let job = move || mailbox.send(Message::Sleepers(pid, sleepers::read(pid)));
            let may_look = self.looking.len() < MAX_LOOKS && !self.looking.contains_key(&pid);
            if may_look && self.workers.run(Workers::MEMORY, job) {
                self.looking.insert(pid, sys::monotonic_nanos());
            }
        }
        for pid in std::mem::take(&mut self.pipeline.requests.scan_processes) {
            if self.scanned_lately.len() < MAX_SCANS_A_SECOND && self.scanned_lately.insert(pid) {
                let mailbox = self.mailbox.clone();
                self.workers.run(Workers::PROC, move || {
                    _ = Scanner::default()
                        .snapshot(pid)
                        .map(|it| mailbox.send(Message::Snapshot(it)))
                });
            }
        }
        interval
    }

    fn scan_all(&mut self) {
        let (mailbox, scope, is_first) = (self.mailbox.clone(), self.scope, self.batch_began == 0);
        self.is_scanning_all = self.workers.run(Workers::PROC, move || {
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
        self.pipeline.sweep(now);
        self.scanned_lately.clear();

        if now >= self.last_cpu_check + CPU_CHECK_NANOS && self.stopped.is_none() {
            self.last_cpu_check = now;
            self.check_cpus();
        }
        if let Some(budget) =
            self.cpu_budget.filter(|_| self.governor.is_due(now) && self.stopped.is_none())
        {
            let load = Load {
                time: now,
                cpu_seconds: self.health.cpu_seconds(),
                overflows: self.health.overflows(),
            };
            let budget = budget * self.health.cpus.get() as f64;
            self.change_frequency(|this| this.governor.judge(load, this.frequency, budget));
        }
        if !self.is_scanning_all && std::mem::take(&mut self.pipeline.requests.scan_all) {
            self.scan_all();
        }
    }

    fn change_frequency(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.governor.frequency(self.frequency);
        change(self);
        self.health.report("the frequency", self.governor.problem(self.frequency));
        if self.governor.frequency(self.frequency) != before {
            self.source.stop();
            self.check_cpus();
        }
    }

    fn check_cpus(&mut self) {
        let result = self.source.start(self.governor.frequency(self.frequency));
        self.pipeline.requests.scan_all |= result.as_ref().is_ok_and(|missed| *missed);
        self.health.report(
            "sampling",
            result.err().map(|error| format!("not every CPU is sampled: {error:#}")),
        );
    }

    fn collect_finished(&mut self) {
        let late_names = self.pipeline.stacks.from_runtimes.late_names.drain(..);
        self.batch
            .late_names
            .extend(late_names.take(BATCH_FRAMES.saturating_sub(self.batch.late_names.len())));
        for sample in self.pipeline.finished.drain(..) {
            if self.batch_frames < 10 * BATCH_FRAMES {
                self.batch_frames += sample.frames.len() + 1;
                self.batch.samples.push(sample);
            } else if !sample.is_repeat {
                self.batch.lost += 1;
                self.health.lost_in_queue.add(1);
            }
        }
    }

    fn publish_health(&mut self, now: u64) {
        let (health, Counts { taken, lost, cpus }) = (&self.health, self.source.counts());
        self.pipeline.stitcher.cpus = cpus as u32;
        self.batch.lost += lost.saturating_sub(health.lost_in_ring.get());
        health.taken.set(taken);
        health.lost_in_ring.set(lost);
        health.lost_process_events.add(std::mem::take(&mut self.pipeline.processes.dropped));
        health.frequency.set(self.governor.frequency(self.frequency).into());
        health.cpus.set(cpus as u64);
        health.processes.set(self.pipeline.processes.count() as u64);
        health.heartbeat.set(now);
    }

    fn hand_on(&mut self, now: u64, wait: bool) {
        self.collect_finished();
        self.publish_health(now);
        // Counted back from the present, so that a suspend or a step of the clock leaves a gap.
        let to_wall = sys::monotonic_to_wall();
        self.batch.covered =
            self.batch_began as i64 + to_wall..self.stopped.unwrap_or(now) as i64 + to_wall;
        // A batch that a query cut short says little of the load.
        self.is_quiet =
            self.batch.samples.len() < QUIET_SAMPLES && now - self.batch_began > SECOND / 2;
        match (self.sink)(std::mem::take(&mut self.batch), wait) {
            Some(refused) => self.batch = refused,
            None => (self.batch_began, self.batch_frames) = (now, 0),
        }
    }
}
