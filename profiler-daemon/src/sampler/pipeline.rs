//! Applies process events and unwinds samples, both in the order in which they happened.

use std::{collections::VecDeque, rc::Rc, sync::Arc};

use bytemuck::Zeroable;
use profiler_common::sample_flag;

use super::{
    KernelRequest, Method, Options, Rules, Scope,
    inbox::{Inbox, RawSample},
    requests::Requests,
    stacks::Stacks,
    stitch::{HOLD_NANOS, Stitcher},
    weights::{Blocks, End, round_period},
};
use crate::{
    binary::Resolved,
    event::{Event, Trigger},
    health::Health,
    kernel::sideband::{self, Change},
    process::{AddressSpace, ProcessTable, sleepers::Sleeper},
    random::Random,
    runtime::Interpreter,
    sample::{Frame, Sample, Task},
    sys::{self, SECOND},
};

/// A sample waits at most this long for a binary to be read.
const MAX_WAIT_NANOS: u64 = 10_000_000_000;
const MAX_WAITING_BYTES: usize = 16 << 20;

enum Purpose {
    Sample(Event, Task),
    Block(Task, End),
    /// The stack of a sleeping thread is only evidence for stitching.
    Evidence,
}

/// A sample, with what was known of its process at the time.
struct Located {
    raw: RawSample,
    purpose: Purpose,
    space: Rc<AddressSpace>,
    /// Outermost first.
    kernel_frames: Vec<Frame>,
    deadline: u64,
}

impl Located {
    fn size(&self) -> usize {
        size_of::<Self>() + self.raw.stack.size()
    }
}

pub struct Pipeline {
    pub inbox: Inbox,
    pub processes: ProcessTable,
    pub stacks: Stacks,
    pub stitcher: Stitcher,
    pub rules: Rules,
    pub requests: Requests,
    pub finished: Vec<Sample>,
    waiting: VecDeque<Located>,
    waiting_bytes: usize,
    blocks: Blocks,
    random: Random,
    only_followed: bool,
    /// Everything before this time has been handled.
    now: u64,
    /// When something last happened that calls for draining more often.
    last_stir: u64,
    /// Added to the monotonic clock, this gives the wall clock.
    to_wall: i64,
    health: Arc<Health>,
}

impl Pipeline {
    pub fn new(
        options: &Options,
        launcher: (u32, u32),
        stacks: Stacks,
        health: Arc<Health>,
    ) -> Self {
        // Plain perf events follow a command by themselves.
        let only_followed = options.scope == Scope::Descendants && options.method == Method::Ebpf;
        Self {
            inbox: Inbox::default(),
            processes: ProcessTable::new(only_followed.then_some(launcher)),
            stacks,
            stitcher: Stitcher::default(),
            rules: options.rules.clone(),
            requests: Requests::default(),
            finished: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            blocks: Blocks::new(SECOND / u64::from(options.frequency.max(1))),
            random: Random::default(),
            only_followed,
            now: 0,
            last_stir: 0,
            to_wall: 0,
            health,
        }
    }

    /// Has the interpreters that run already read, so that their first samples find them known.
    /// Returns whether some are still being read.
    pub fn read_interpreters(&mut self) -> bool {
        let mut is_pending = false;
        for (pid, process) in self.processes.iter() {
            for file in process.space.files() {
                if Interpreter::is_likely(&file.region.path) {
                    let resolved = self.stacks.catalog.resolve(file, &process.space, pid);
                    is_pending |= matches!(resolved, Resolved::Pending);
                }
            }
        }
        is_pending
    }

    /// Handles what happened before `cutoff`, a time noted before the buffers were drained. Of
    /// later things, some may still be on their way.
    pub fn advance(&mut self, cutoff: u64) {
        (self.now, self.to_wall) = (cutoff, sys::monotonic_to_wall());
        let Self { inbox, stacks, .. } = self;
        for record in inbox.others.drain(..) {
            stacks
                .runtimes
                .iter_mut()
                .for_each(|it| it.receive(&record, &mut stacks.from_runtimes));
        }
        if std::mem::take(&mut inbox.needs_cgroups) {
            self.requests.kernel.push(KernelRequest::ResendCgroups);
        }
        stacks.refresh_kernel_symbols(&inbox.samples);
        inbox.events.sort_by_key(|event| event.time);
        inbox.samples.sort_by_cached_key(|sample| sample.header.time);
        let due = inbox.events.partition_point(|it| it.time < cutoff);
        let events: Vec<_> = inbox.events.drain(..due).collect();
        let due = inbox.samples.partition_point(|it| it.header.time < cutoff);
        let samples: Vec<_> = inbox.samples.drain(..due).collect();
        let mut events = events.into_iter().peekable();
        for sample in samples {
            while let Some(event) = events.next_if(|event| event.time <= sample.header.time) {
                self.apply(event);
            }
            self.admit(sample);
        }
        events.for_each(|event| self.apply(event));
        if std::mem::take(&mut self.stacks.from_runtimes.is_stirred) {
            self.last_stir = cutoff;
        }
    }

    pub fn is_watchful(&self) -> bool {
        self.now < self.last_stir + SECOND
            || self.stitcher.is_active(self.now as i64 + self.to_wall)
    }

    /// Lets the runtimes read their files. Returns since when something waits for a file.
    pub fn tend(&mut self, is_urgent: bool) -> Option<u64> {
        let Stacks { runtimes, from_runtimes, .. } = &mut self.stacks;
        let busy = runtimes
            .iter_mut()
            .filter_map(|it| it.tend(self.now, is_urgent, from_runtimes).then_some(0));
        let since = busy.chain(self.waiting.front().map(|sample| sample.raw.header.time)).min();
        self.requests.kernel.append(&mut from_runtimes.kernel);
        since
    }

    /// Finishes the samples that are held or still going on: all if `is_urgent`. Blocks are charged
    /// no further than `until`. With `is_looking`, evidence from sleeping threads is on its way.
    pub fn release(&mut self, until: u64, is_urgent: bool, is_looking: bool) {
        self.blocks.charge(self.now.min(until), self.to_wall, is_urgent, &mut self.finished);
        let hold = if is_urgent { None } else { Some(HOLD_NANOS * if is_looking { 3 } else { 1 }) };
        self.stitcher.release(self.now as i64 + self.to_wall, hold, &mut self.finished);
    }

    pub fn sweep(&mut self, now: u64) {
        self.processes.sweep(now);

        let is_alive = |pid: u32| self.processes.get(pid).is_some();
        self.stacks.sweep(now, &is_alive, &mut self.requests);
        self.stitcher.sweep(now as i64 + self.to_wall, is_alive);
    }

    fn apply(&mut self, sideband::Event { time, change }: sideband::Event) {
        match change {
            Change::Map { pid, region } => {
                self.last_stir = time;
                self.processes.map(pid, region, time);
            }
            Change::Exec { pid, .. } => {
                self.processes.exec(pid, time);
                self.stacks.forget_thread(pid, &mut self.requests);
            }
            Change::Fork { pid, tid, parent_pid, parent_tid } => {
                self.processes.fork((pid, tid), (parent_pid, parent_tid), time);
            }
            Change::Exit { pid, tid } => {
                self.processes.exit(pid, tid, time);
                self.stacks.forget_thread(tid, &mut self.requests);
                self.stitcher.thread_exited(pid, tid, time as i64 + self.to_wall);
                self.blocks.end(tid, time);
            }
            Change::WakeUp { tid } => self.blocks.end(tid, time),
            Change::Rename { .. } => {}
            Change::KernelCodeAdded { address, len, name } => {
                self.stacks.kernel.add_code(address, len, &name)
            }
            Change::KernelCodeRemoved { address } => self.stacks.kernel.remove_code(address),
            Change::Lost { count } => {
                self.health.lost_process_events.add(count);
                self.requests.scan_all = true;
            }
        }
    }

    fn admit(&mut self, raw: RawSample) {
        let header = &raw.header;
        let (process, cgroup) = (self.processes.get(header.pid), self.inbox.cgroup(header.cgroup));
        let is_followed = !self.only_followed || process.is_some_and(|process| process.followed);
        if !is_followed || !self.rules.admit(header.uid, cgroup.as_deref().unwrap_or("/")) {
            self.health.excluded.add(1);
            self.inbox.recycle(raw.stack);
            return;
        }
        if header.flags & sample_flag::PARTIAL_STACK != 0 {
            self.last_stir = header.time;
        }
        let task = Task {
            pid: header.pid,
            start_time: header.start_time,
            uid: header.uid,
            private: header.flags & sample_flag::PRIVATE != 0,
            process_name: header.process_name,
            thread_name: header.thread_name,
            cgroup,
        };
        let event = Event::from_index(header.event).unwrap_or(Event::CPU);
        let purpose = if event == Event::OFF_CPU {
            // The end of its last block is missing if the ring was full.
            self.blocks.end(header.tid, header.time);
            Purpose::Block(task, self.blocks.begin(header.tid))
        } else {
            Purpose::Sample(event, task)
        };
        let kernel_frames = self.stacks.kernel_frames(&raw, event);
        self.locate(raw, purpose, kernel_frames);
    }

    pub fn add_sleepers(&mut self, pid: u32, sleepers: Vec<Sleeper>) {
        for Sleeper { tid, time, registers, stack } in sleepers {
            let header =
                profiler_common::Sample { pid, tid, time, registers, ..Zeroable::zeroed() };
            self.locate(
                RawSample { stack, ..RawSample::new(header) },
                Purpose::Evidence,
                Vec::new(),
            );
        }
    }

    fn locate(&mut self, raw: RawSample, purpose: Purpose, kernel_frames: Vec<Frame>) {
        let space =
            self.processes.get(raw.header.pid).map(|it| it.space.clone()).unwrap_or_default();
        let deadline = self.now + MAX_WAIT_NANOS;
        self.attempt(Located { raw, purpose, space, kernel_frames, deadline }, true);
        while let Some(oldest) =
            self.waiting.pop_front_if(|_| self.waiting_bytes > MAX_WAITING_BYTES)
        {
            self.waiting_bytes -= oldest.size();
            self.attempt(oldest, false);
        }
    }

    /// Tries the waiting samples again. Those that have waited too long by `now` are cut short.
    pub fn retry(&mut self, now: u64) {
        self.waiting_bytes = 0;
        for sample in std::mem::take(&mut self.waiting) {
            let may_wait = now < sample.deadline;
            self.attempt(sample, may_wait);
        }
    }

    fn attempt(&mut self, sample: Located, may_wait: bool) {
        let Self { stacks, requests, .. } = self;
        let unwound = match sample.purpose {
            Purpose::Evidence => stacks.native_frames(&sample.raw, &sample.space, may_wait),
            _ => stacks.user_frames(&sample.raw, &sample.space, may_wait, requests),
        };
        let Some((mut frames, truncation)) = unwound else {
            self.waiting_bytes += sample.size();
            self.waiting.push_back(sample);
            return;
        };
        let Located { raw: RawSample { header, stack, .. }, purpose, kernel_frames, .. } = sample;
        self.inbox.recycle(stack);
        frames.extend(kernel_frames);
        let (time, tid, weight) = (header.time as i64 + self.to_wall, header.tid, header.weight);
        let (event, task, end) = match purpose {
            Purpose::Evidence => {
                return self.stitcher.observe_sleeper((header.pid, tid), time, &frames);
            }
            Purpose::Sample(event, task) => (event, task, None),
            Purpose::Block(task, end) => (Event::OFF_CPU, task, Some(end)),
        };
        truncation.inspect(|reason| self.health.truncated[*reason as usize].add(1));
        let weight = match event.trigger() {
            Trigger::Counter { .. } => round_period(weight, &mut self.random),
            Trigger::Clock | Trigger::Block => weight,
        };
        let sample = Sample {
            time,
            event,
            weight,
            count: 1,
            is_repeat: false,
            team: None,
            task,
            tid,
            frames,
        };
        if let Some(end) = end {
            return self.blocks.add(sample, header.sent, end);
        }
        let threads = self.processes.get(header.pid).map_or(0, |process| process.threads.len());
        if self.stitcher.add(sample, threads, &mut self.finished) {
            self.requests.read_sleepers.push(header.pid);
        }
    }
}
