//! Samples from the eBPF program.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use profiler_common::counter;
use profiler_profile::{Event, EventSet};
use profiler_sys as sys;

use profiler_sys::launch::Gate;

use super::{Counts, Drained, Inbox, KernelRequest, Source};
use crate::{
    RawSample, Scope, attributes,
    cpus::Cpus,
    heap::HeapProbes,
    program::{Filter, Program},
    source::Options,
    still::Asleep,
};

/// The most bytes taken from a ring before they are unwound: few enough to stay in the CPU's cache.
const MAX_DRAIN: usize = 64 << 10;

pub struct Ebpf {
    options: Options,
    program: Program,
    cpus: Cpus,
    /// Those that are on.
    events: EventSet,
    heap: Option<HeapProbes>,
}

impl Ebpf {
    /// Listens for process events at once.
    pub fn open(options: &Options) -> Result<Self> {
        let filter = match options.scope {
            Scope::All => Filter::default(),
            Scope::Process(only_pid) => Filter { only_pid, ..Filter::default() },
            Scope::Descendants => Filter { started_after: sys::boot_nanos(), ..Filter::default() },
        };
        let program = Program::load(filter, options.frequency, options.events)?;
        let mut cpus = Cpus::default();
        cpus.listen()?;
        Ok(Self {
            options: options.clone(),
            program,
            cpus,
            events: EventSet::default(),
            heap: None,
        })
    }

    fn prepare(&mut self, event: Event) -> Result<()> {
        attributes::check(event)?;
        if [Event::IN_USE, Event::ALLOCATED].contains(&event) && self.heap.is_none() {
            self.heap =
                Some(HeapProbes::start(&self.options, || self.program.allocator_program())?);
        }
        self.program.prepare(event)
    }
}

impl Source for Ebpf {
    fn choose(&mut self, wanted: EventSet) -> Vec<(Event, anyhow::Error)> {
        let refusals: Vec<_> =
            wanted.iter().filter_map(|event| Some((event, self.prepare(event).err()?))).collect();
        self.events = wanted
            .iter()
            .filter(|event| refusals.iter().all(|(refused, _)| refused != event))
            .collect();
        refusals
    }

    fn start(&mut self, frequency: u32) -> Result<bool> {
        let has_new_cpu = self.cpus.listen()?;
        self.program.control(self.events, frequency)?;
        self.cpus.start_timers(self.program.fd(), self.events, frequency)?;
        Ok(has_new_cpu)
    }

    fn missing_counters(&self) -> Option<String> {
        let names = Vec::from_iter(self.cpus.missing.iter().map(Event::name)).join(" or ");
        (!names.is_empty()).then(|| {
            format!("some CPUs have no counter for {names}, so what runs there is missing from it")
        })
    }

    fn launch(&mut self, gate: Gate) {
        match &self.heap {
            Some(heap) => heap.launch(gate),
            None => gate.open(|_| Ok(())),
        }
    }

    fn shift_phase(&mut self) {
        self.cpus.restart_clocks();
    }

    fn stop(&mut self) {
        self.cpus.stop_timers();
    }

    fn fds(&self) -> Vec<BorrowedFd<'_>> {
        self.program.rings.iter().map(AsFd::as_fd).chain(self.cpus.fds()).collect()
    }

    /// Samples are taken before events, so that every sample has all the events that precede it.
    fn drain(&mut self, inbox: &mut Inbox) -> Drained {
        let mut until = None::<u64>;
        for ring in &mut self.program.rings {
            let mut drained = 0;
            while let Some(record) = ring.next() {
                let complete = inbox.samples.len();
                inbox.receive(&record);
                drained += record.len();
                if let Some(last) = inbox.samples.get(complete).filter(|_| drained > MAX_DRAIN) {
                    until = Some(last.header.time.min(until.unwrap_or(u64::MAX)));
                    break;
                }
            }
        }
        let known = inbox.events.len();
        self.cpus.drain(&mut inbox.events);
        self.heap.iter_mut().for_each(|heap| heap.follow(&inbox.events[known..]));
        until.map_or(Drained::Everything, Drained::Until)
    }

    fn take_census(&mut self, inbox: &mut Inbox) -> Result<()> {
        self.program.take_census(inbox)
    }

    fn describe_asleep(&self, sample: RawSample) -> Asleep {
        Asleep { interpreter: self.program.interpreter_of(&sample.header), sample }
    }

    fn check_heap(&mut self) -> Option<String> {
        self.heap.as_mut()?.check(self.program.sum(counter::ALLOCATOR_CALLS))
    }

    fn request(&mut self, request: KernelRequest) {
        match request {
            KernelRequest::Hint { tid, hint } => self.program.set_hint(tid, hint.as_ref()),
            KernelRequest::Update { map, key, value } => {
                // The runtime sees that its samples lack frames, and asks again.
                if let Err(error) = self.program.update(map, &key, &value) {
                    log::debug!("cannot update {map}: {error:#}");
                }
            }
            KernelRequest::Interpreter { key, pid, binding, walk_program } => {
                let key = pid.map_or(key, |pid| profiler_common::mix(key, pid.into()));
                if let Err(error) = self.program.bind(key, binding, &walk_program) {
                    log::debug!("cannot tell the kernel of an interpreter: {error:#}");
                }
            }
            KernelRequest::ResendCgroups => self.program.forget_processes(),
            KernelRequest::StackCut { .. } => {}
            KernelRequest::Finish => {
                _ = self.program.control(EventSet::default(), 1);
                self.heap = None;
            }
        }
    }

    fn counts(&mut self) -> Counts {
        self.program.flush_log();
        let (taken, lost) = self.program.counts();
        Counts { taken, lost, cpus: self.cpus.count() }
    }
}
