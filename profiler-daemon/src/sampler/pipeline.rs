//! Applies process events and unwinds samples, both in the order in which they happened.

use std::{collections::VecDeque, rc::Rc, sync::Arc};

use profiler_analysis::profile::{FrameKind, Truncation};
use profiler_common::{StackHint, sample_flag};

use super::{
    Options, Rules, Scope, Tap,
    inbox::{Inbox, RawSample},
    resolver::Resolver,
};
use crate::{
    binary::Catalog,
    health::Health,
    kernel::{
        sideband::{Change, Event},
        symbols::{KernelSymbols, loaded_modules},
    },
    process::{AddressSpace, ProcessTable},
    sample::{Frame, Module, ModuleInfo, Naming, Sample, Task},
    sys,
    unwind::{Code, CodeMap, Unwinder, hints::Hints},
};

/// A sample waits at most this long for a binary to be read.
const MAX_WAIT_NANOS: u64 = 10_000_000_000;
const MAX_WAITING_BYTES: usize = 16 << 20;

/// A sample, with what was known of its process at the time.
struct Located {
    raw: RawSample,
    task: Task,
    space: Rc<AddressSpace>,
    /// Outermost first.
    kernel_frames: Vec<Frame>,
}

impl Located {
    fn size(&self) -> usize {
        size_of::<Self>() + self.raw.stack.size()
    }
}

/// What the pipeline asks of the loop around it.
#[derive(Default)]
pub struct Requests {
    /// By thread; `None` removes the hint.
    pub hints: Vec<(u32, Option<StackHint>)>,
    /// Processes that ran code of which no event told.
    pub scan_processes: Vec<u32>,
    pub scan_all: bool,
}

pub struct Pipeline {
    pub inbox: Inbox,
    pub events: Vec<Event>,
    pub processes: ProcessTable,
    pub catalog: Catalog,
    pub rules: Rules,
    pub requests: Requests,
    pub finished: Vec<Sample>,
    waiting: VecDeque<Located>,
    waiting_bytes: usize,
    kernel: KernelSymbols,
    kernel_modules: String,
    unwinder: Unwinder,
    hints: Hints,
    /// In the order of [`Truncation::ALL`].
    markers: [Arc<Module>; Truncation::ALL.len()],
    only_followed: bool,
    /// Added to the monotonic clock, this gives the wall clock.
    to_wall: i64,
    tap: Option<Tap>,
    health: Arc<Health>,
}

impl Pipeline {
    pub fn new(
        options: Options,
        launcher: (u32, u32),
        catalog: Catalog,
        health: Arc<Health>,
    ) -> Self {
        let only_followed = options.scope == Scope::Descendants;
        let marker = |reason: Truncation| {
            Arc::new(Module {
                info: ModuleInfo::named(&reason.frame_name(), FrameKind::Marker),
                naming: Naming::None,
            })
        };
        Self {
            inbox: Inbox::default(),
            events: Vec::new(),
            processes: ProcessTable::new(only_followed.then_some(launcher)),
            catalog,
            rules: options.rules,
            requests: Requests::default(),
            finished: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            kernel_modules: loaded_modules(),
            kernel: KernelSymbols::read(),
            unwinder: Unwinder::default(),
            hints: Hints::default(),
            markers: Truncation::ALL.map(marker),
            only_followed,
            to_wall: 0,
            tap: options.tap,
            health,
        }
    }

    /// Handles what happened before `cutoff`, a time noted before the buffers were drained. Of
    /// later things, some may still be on their way.
    pub fn advance(&mut self, cutoff: u64) {
        self.to_wall = sys::wall_nanos() - sys::monotonic_nanos() as i64;
        self.refresh_kernel_symbols();
        self.events.sort_by_key(|event| event.time);
        self.inbox.samples.sort_by_cached_key(|sample| sample.header.time);
        let events: Vec<_> =
            self.events.drain(..self.events.partition_point(|it| it.time < cutoff)).collect();
        let due = self.inbox.samples.partition_point(|it| it.header.time < cutoff);
        let samples: Vec<_> = self.inbox.samples.drain(..due).collect();
        let mut events = events.into_iter().peekable();
        for sample in samples {
            while let Some(event) = events.next_if(|event| event.time <= sample.header.time) {
                self.apply(event);
            }
            self.admit(sample);
        }
        events.for_each(|event| self.apply(event));
    }

    /// Loading a module sends no event, so the list is checked whenever one may have been sampled.
    fn refresh_kernel_symbols(&mut self) {
        let mut addresses = self.inbox.samples.iter().flat_map(|sample| &sample.kernel_frames);
        if addresses.any(|address| self.kernel.is_beyond_core(*address)) {
            let modules = loaded_modules();
            if modules != self.kernel_modules {
                (self.kernel, self.kernel_modules) = (KernelSymbols::read(), modules);
            }
        }
    }

    fn apply(&mut self, Event { time, change }: Event) {
        match change {
            Change::Map { pid, region } => self.processes.map(pid, region, time),
            Change::Exec { pid } => {
                self.processes.exec(pid, time);
                self.forget_hint(pid);
            }
            Change::Fork { pid, tid, parent_pid, parent_tid } => {
                self.processes.fork((pid, tid), (parent_pid, parent_tid), time);
            }
            Change::Exit { pid, tid } => {
                self.processes.exit(pid, tid, time);
                self.forget_hint(tid);
            }
            Change::KernelCodeAdded { address, len, name } => {
                self.kernel.add_code(address, len, &name)
            }
            Change::KernelCodeRemoved { address } => self.kernel.remove_code(address),
            Change::Lost { count } => {
                self.health.lost_process_events.add(count);
                self.requests.scan_all = true;
            }
        }
    }

    fn forget_hint(&mut self, tid: u32) {
        if self.hints.forget(tid) {
            self.requests.hints.push((tid, None));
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
        let task = Task {
            pid: header.pid,
            start_time: header.start_time,
            uid: header.uid,
            private: header.flags & sample_flag::PRIVATE != 0,
            process_name: header.process_name,
            thread_name: header.thread_name,
            cgroup,
        };
        // All but the first are return addresses, which may lie past the end of their function.
        let addresses = raw
            .kernel_frames
            .iter()
            .enumerate()
            .map(|(depth, it)| it.wrapping_sub((depth > 0).into()));
        let shown = if self.kernel.are_hidden() { 1 } else { usize::MAX };
        let kernel_frames =
            addresses.rev().take(shown).map(|address| self.kernel.frame(address)).collect();
        let space = process.map(|process| process.space.clone()).unwrap_or_default();
        self.attempt(Located { raw, task, space, kernel_frames }, true);
        while let Some(oldest) =
            self.waiting.pop_front_if(|_| self.waiting_bytes > MAX_WAITING_BYTES)
        {
            self.waiting_bytes -= oldest.size();
            self.attempt(oldest, false);
        }
    }

    /// The time of the oldest sample that waits for a binary.
    pub fn waiting_since(&self) -> Option<u64> {
        self.waiting.front().map(|sample| sample.raw.header.time)
    }

    /// Tries the waiting samples again. Those that have waited too long by `now` are cut short.
    pub fn retry(&mut self, now: u64) {
        self.waiting_bytes = 0;
        for sample in std::mem::take(&mut self.waiting) {
            let may_wait = now < sample.raw.header.time + MAX_WAIT_NANOS;
            self.attempt(sample, may_wait);
        }
    }

    fn attempt(&mut self, sample: Located, may_wait: bool) {
        let Some((user_frames, truncation)) = self.user_frames(&sample, may_wait) else {
            self.waiting_bytes += sample.size();
            self.waiting.push_back(sample);
            return;
        };
        let Located { raw: RawSample { header, stack, .. }, task, kernel_frames, .. } = sample;
        let marker = truncation.map(|reason| {
            self.health.truncated[reason as usize].add(1);
            Frame::whole(&self.markers[reason as usize])
        });
        let frames =
            marker.into_iter().chain(user_frames.into_iter().rev()).chain(kernel_frames).collect();
        let time = header.time as i64 + self.to_wall;
        self.finished.push(Sample { time, weight: header.weight, task, tid: header.tid, frames });
        self.inbox.recycle(stack);
    }

    /// Innermost first, or `None` if the sample must wait.
    fn user_frames(
        &mut self,
        sample: &Located,
        may_wait: bool,
    ) -> Option<(Vec<Frame>, Option<Truncation>)> {
        let header = &sample.raw.header;
        let has = |flag: u32| header.flags & flag != 0;
        if has(sample_flag::NO_USER_STACK) {
            return Some((Vec::new(), None));
        }
        let mut resolver = Resolver::new(&mut self.catalog, &sample.space, header.tid, may_wait);
        if header.registers.is_32_bit() {
            let frames = match resolver.find(header.registers.ip) {
                Code::Pending => return None,
                Code::Unreadable { module, file_offset: address } => {
                    vec![Frame { module, address, entry: address }]
                }
                _ => Vec::new(),
            };
            return Some((frames, Some(Truncation::Process32Bit)));
        }

        let unwound = self.unwinder.unwind(sample.raw.capture(), &mut resolver)?;
        if let Some(tap) = &mut self.tap {
            tap(sample.raw.capture(), &sample.space);
        }
        let mut truncation = unwound.truncation;
        if has(sample_flag::STACK_DROPPED) {
            truncation = truncation.and(Some(Truncation::BufferFull));
        } else if truncation != Some(Truncation::UnknownMapping)
            && let Some(hint) = self.hints.learn(
                header.tid,
                &unwound.usage,
                has(sample_flag::PARTIAL_STACK),
                header.stack_end,
            )
        {
            self.requests.hints.push((header.tid, Some(hint)));
        }
        if unwound.places.is_empty() {
            self.requests.scan_processes.push(header.pid);
        }
        let frames = unwound.places.into_iter().map(|it| Frame {
            module: it.module,
            address: it.address,
            entry: it.entry,
        });
        Some((frames.collect(), truncation))
    }
}
