//! The sampler's loop: when to wake, what to drain, and when to hand samples on.

mod census;
mod chores;
mod messages;
mod readers;
mod requests;

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use profiler_capture::{
    KernelRequest, Method, Scope, source,
    source::{Counts, Drained, Source},
};
use profiler_health::Health;
use profiler_profile::{Event, EventSet};
use profiler_runtimes::{Now, Pace, Urgency};
use profiler_sample::Sample;
use profiler_sys as sys;
use profiler_sys::{SECOND, workers::Workers};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::{chores::Chores, readers::Readers};
use crate::{
    Mailbox, Message, Options, Sink,
    governor::Governor,
    kernel_frames::KernelFrames,
    outbox::Outbox,
    pipeline::{Pipeline, Setup},
    policy::Policy,
    schedule::Schedule,
};

/// The kernel wakes the loop for a new process or a filling buffer; otherwise it drains this often.
const USUAL_INTERVAL: Duration = Duration::from_secs(1);
const QUIET_INTERVAL: Duration = Duration::from_secs(3);
/// Messages and chores wait for at most this many pieces of a backlog.
const MAX_DRAINS: usize = 32;
/// How long a query waits for samples whose binaries are still being read.
const SYNC_NANOS: u64 = 3 * SECOND;
/// For this long, the samples of a binary that could be overwritten go to be named at once.
const HURRY_NANOS: u64 = 2 * SECOND;
/// A process whose `/proc` files block must not keep the others from being sampled.
const FIRST_SCAN_TIMEOUT: Duration = Duration::from_secs(2);

fn at(monotonic: u64) -> Now {
    Now { monotonic, to_wall: sys::monotonic_to_wall() }
}

pub struct Loop {
    source: Box<dyn Source>,
    /// With the frequency as configured; the governor may sample at less.
    options: source::Options,
    policy: Policy,
    pipeline: Pipeline,
    outbox: Outbox,
    readers: Readers,
    mailbox: Mailbox,
    messages: mpsc::Receiver<Message>,
    health: Arc<Health>,
    cpu_budget: Option<f64>,
    governor: Governor,
    chores: Chores,
    census: Schedule,
    survey: Schedule,
    /// When the survey that is under way began.
    surveying: Option<u64>,
    /// The queries that wait, each with when it asked.
    syncs: Vec<(u64, mpsc::Sender<()>)>,
    /// Sampling may also stop by itself.
    stopped: Option<u64>,
    is_told_to_stop: bool,
}

impl Loop {
    pub fn start(
        options: Options,
        launcher: (u32, u32),
        (mailbox, messages): (Mailbox, mpsc::Receiver<Message>),
        sink: Sink,
        health: Arc<Health>,
    ) -> Result<Self> {
        let Options {
            source: options,
            rules,
            variables,
            cpu_budget,
            keep_debug_files,
            tap,
            filter,
        } = options;
        let policy = if options.is_recording { Policy::RECORDING } else { Policy::DAEMON };
        if policy.has_priority {
            sys::threads::hurry();
        }
        let mut source = source::open(&options, launcher.1)?;
        if let Some(filter) = filter {
            source = filter(source);
        }
        let (bell, now) = (mailbox.clone(), sys::monotonic_nanos());
        let workers = Workers::new(move || bell.ring());
        // The other sources follow a command by themselves.
        let must_follow = options.scope == Scope::Descendants && options.method == Method::Ebpf;
        let mut pipeline = Pipeline::new(Setup {
            runtimes: profiler_runtimes::all(&workers),
            workers: workers.clone(),
            kernel: KernelFrames::of_running_kernel(),
            rules,
            frequency: options.frequency,
            policy,
            launcher: must_follow.then_some(launcher),
            now: at(now),
            health: health.clone(),
        });
        pipeline.stacks.tap = tap;
        pipeline.stacks.catalog.keep_debug_files = keep_debug_files;
        pipeline.labeler.variables = variables.into();
        pipeline.stacks.from_runtimes.pace.is_command = options.scope == Scope::Descendants;
        pipeline.labeler.set_host(sys::host_name());

        let divisor = policy.cost_divisor;
        let mut this = Self {
            census: Schedule::new(divisor, 0),
            survey: Schedule::new(divisor / 5, now),
            surveying: None,
            source,
            options,
            policy,
            pipeline,
            outbox: Outbox::new(sink),
            readers: Readers::new(workers, mailbox.clone(), Schedule::new(divisor, now)),
            mailbox,
            messages,
            health,
            cpu_budget,
            governor: Governor::default(),
            chores: Chores::new(now),
            syncs: Vec::new(),
            stopped: None,
            is_told_to_stop: false,
        };
        let mut refusals = this.choose_events();
        // A recording is of what was asked for or of nothing, and a daemon does what it can.
        if this.options.scope != Scope::All
            || policy.needs_every_event
            || this.outbox.events == EventSet::default()
        {
            refusals.drain(..).next().map_or(Ok(()), |refusal| Err(anyhow::anyhow!(refusal)))?;
        }
        this.learn_running_processes();
        this.pipeline.requests.scan_all |= this.source.start(this.options.frequency)?;
        let now = sys::monotonic_nanos();
        this.outbox.begin(now);
        this.pipeline.ledger.begin_censuses(now);
        this.publish_health(now);
        this.apply_budget();
        Ok(this)
    }

    /// Returns why some cannot be sampled.
    fn choose_events(&mut self) -> Vec<String> {
        let refusals = self.source.choose(self.options.events);
        let events: EventSet = self
            .options
            .events
            .iter()
            .filter(|event| refusals.iter().all(|(it, _)| it != event))
            .collect();
        let explain = |(event, cause): (Event, anyhow::Error)| match event {
            Event::IN_USE | Event::ALLOCATED => format!("heap is not sampled: {cause:#}"),
            _ => format!("{event} is not sampled: {cause:#}"),
        };
        let mut refusals: Vec<String> = refusals.into_iter().map(explain).collect();
        refusals.dedup();
        self.health.report("events", Some(refusals.join("; ")).filter(|it| !it.is_empty()));
        self.health.events.set(events.0);
        self.pipeline.ledger.set_events(events, sys::monotonic_nanos());
        self.outbox.events = events;
        self.census.begin(0);
        refusals
    }

    fn learn_running_processes(&mut self) {
        // A command begins as a fork of this process.
        let is_command = self.options.scope == Scope::Descendants;
        self.readers.scan(if is_command {
            Scope::Process(std::process::id())
        } else {
            self.options.scope
        });
        while (self.readers.is_scanning() || self.pipeline.preload_runtimes())
            && self.wait(Vec::new(), FIRST_SCAN_TIMEOUT)
        {
            self.handle_messages();
        }
        sys::release_free_memory();
    }

    pub fn run(mut self) {
        let mut interval = Duration::ZERO;
        loop {
            self.wait(self.source.fds(), interval);
            let earlier_syncs = self.syncs.len();
            let is_asked = self.handle_messages();
            let until_census = self.take_census(is_asked);
            let now = sys::monotonic_nanos();
            // A query waits for the threads that its census has found, too.
            self.syncs[earlier_syncs..].iter_mut().for_each(|(asked, _)| *asked = now);
            interval = self.drain(now);
            let is_drained = !interval.is_zero();
            let waiting_since =
                self.pipeline.poll(if is_asked { Urgency::Asked } else { Urgency::Routine });
            interval = interval.min(self.serve_requests()).min(until_census).min(self.survey(now));
            self.check_heap();
            let has_chores = self.chores.are_due(now);
            if has_chores {
                self.do_chores(now);
            }

            let timeout =
                if self.stopped.is_some() { self.policy.stop_timeout } else { SYNC_NANOS };
            let is_settled = |asked: u64| {
                let has_everything = is_drained
                    && self.surveying.is_none_or(|since| since > asked)
                    && self.pipeline.inbox.samples.is_empty()
                    && waiting_since.is_none_or(|since| since > asked)
                    && self.pipeline.count_unfinished(asked) == 0;
                has_everything || now > asked + timeout
            };
            if self.is_told_to_stop && self.stopped.is_some_and(is_settled) {
                self.pipeline.retry(u64::MAX);
                self.collect(now, true);
                let in_use = self.pipeline.ledger.finish();
                self.add_in_batches(in_use, now, true);
                self.outbox.complete_until = now;
                return self.hand_on(now, true);
            }
            let settled: Vec<_> =
                self.syncs.extract_if(.., |(asked, _)| is_settled(*asked)).collect();
            if let Some(asked) = settled.iter().map(|(asked, _)| *asked).max() {
                self.health.late_samples.set(self.pipeline.count_unfinished(asked) as u64);
                self.chores.last_query = now;
            }
            self.collect(now, !settled.is_empty());
            let must_hurry = self
                .pipeline
                .stacks
                .catalog
                .found_volatile_at
                .is_some_and(|found| now < found + HURRY_NANOS);
            if has_chores || !settled.is_empty() || must_hurry || self.outbox.is_full() {
                self.advance_watermark();
                self.hand_on(now, false);
            }
            settled.into_iter().for_each(|(_, done)| _ = done.send(()));
            interval = interval.min(self.longest_sleep(now, waiting_since.is_some()));
        }
    }

    /// Call when all that the pipeline has finished is in the outbox.
    fn advance_watermark(&mut self) {
        let has_census = self.census_interval().is_some();
        let census = has_census.then(|| self.pipeline.ledger.next_census_reaches());
        let outside = census.into_iter().chain(self.surveying).min();
        self.outbox.complete_until = self.pipeline.advance_watermark(outside);
    }

    fn check_heap(&mut self) {
        if let Some(cause) = self.source.check_heap() {
            self.health.report(Health::HEAP, Some(format!("it stopped early, as {cause}")));
            self.stop();
        }
    }

    fn stop(&mut self) {
        self.take_census(true);
        self.health.budget.limit_to(None);
        self.stopped.get_or_insert(sys::monotonic_nanos());
        self.source.stop();
        self.source.request(KernelRequest::Finish);
    }

    fn longest_sleep(&self, now: u64, is_pipeline_waiting: bool) -> Duration {
        let may_hurry = !self.governor.is_overdrawn();
        if self.outbox.events.has(Event::ALLOCATED) {
            return Pace::AT_ONCE;
        }
        if let Some(interval) = self.pipeline.drain_interval().filter(|_| may_hurry) {
            return interval;
        }
        let is_waiting = is_pipeline_waiting || !self.syncs.is_empty() || self.stopped.is_some();
        let period =
            if self.outbox.is_quiet && !is_waiting { QUIET_INTERVAL } else { USUAL_INTERVAL };
        let until_sweep = period.saturating_sub(Duration::from_nanos(now - self.chores.sweep));
        until_sweep.min(self.policy.drain_interval)
    }

    /// Waits for the mailbox's bell or one of `others`. Returns false if neither came.
    fn wait(&self, others: Vec<BorrowedFd<'_>>, timeout: Duration) -> bool {
        let sources = others.into_iter().chain([self.mailbox.bell.as_fd()]);
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let ready = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
        _ = rustix::io::read(&self.mailbox.bell, &mut [0; 8]);
        ready != Ok(0)
    }

    /// Returns the longest that the loop may sleep.
    fn drain(&mut self, now: u64) -> Duration {
        for _ in 0..MAX_DRAINS {
            match self.source.drain(&mut self.pipeline.inbox) {
                Drained::Until(time) if time < now => self.pipeline.advance(at(time)),
                drained => {
                    self.pipeline.advance(at(now));
                    // A sample newer than `now` may be the one that rang, whose process is about to end.
                    let has_more =
                        drained != Drained::Everything || !self.pipeline.inbox.samples.is_empty();
                    return if has_more { Duration::ZERO } else { Duration::MAX };
                }
            }
        }
        Duration::ZERO
    }

    fn collect(&mut self, now: u64, flush: bool) {
        // Very many waiting threads are all charged at once, which is more than one batch holds.
        let finished =
            Vec::from_iter(self.pipeline.take_finished(self.stopped.unwrap_or(now), flush));
        self.add_in_batches(finished, now, self.stopped.is_some());
        self.outbox.add_late_names(&mut self.pipeline.stacks.from_runtimes.late_names);
    }

    /// With `wait`, each full batch waits for room.
    fn add_in_batches(&mut self, samples: impl IntoIterator<Item = Sample>, now: u64, wait: bool) {
        for sample in samples {
            let was_full = self.outbox.is_full();
            self.outbox.add(sample, &self.health);
            if self.outbox.is_full() && (wait || !was_full) {
                self.hand_on(now, wait);
            }
        }
    }

    fn publish_health(&mut self, now: u64) {
        let Counts { taken, lost, cpus } = self.source.counts();
        let (health, dropped) = (&self.health, self.pipeline.ledger.dropped());
        let (taken, lost) = (taken + dropped, lost + dropped);
        self.outbox.add_lost(lost.saturating_sub(health.lost_in_ring.get()));
        health.taken.set(taken + self.outbox.lost_repeats);
        health.lost_in_ring.set(lost);
        health.lost_process_events.add(std::mem::take(&mut self.pipeline.processes.dropped));
        health.frequency.set(self.frequency().into());
        health.cpus.set(cpus as u64);
        health.processes.set(self.pipeline.processes.count() as u64);
        health.heartbeat.set(now);
        health.report("counting on every CPU", self.source.missing_counters());
        health.report("sampling evenly", self.source.bias());
    }

    fn hand_on(&mut self, now: u64, is_last: bool) {
        self.publish_health(now);
        self.outbox.hand_on(self.stopped.unwrap_or(now), is_last);
    }
}
