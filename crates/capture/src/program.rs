//! Loads the eBPF program and talks to its maps.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, ArrayOfMaps, HashMap, Map, MapData, PerCpuArray, RingBuf},
    programs::ProgramFd,
};
use aya_log::EbpfLogger;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use profiler_common::{
    Offsets, Sample, SeenProcess, Settings, StackHint, counter,
    event::Control,
    interpreter::{Binding, MAX_WALK_PROGRAMS},
    walk_program::WalkProgram,
};
use profiler_profile::{Event, EventSet, event::Trigger};
use profiler_sys::{SECOND, bpf::RawMap};
use rustc_hash::FxHashMap;

use crate::{
    Inbox,
    hooks::Hooks,
    object::{OBJECT, explain, explain_rejection},
    rings::RingSizes,
    support,
};

/// The most threads whose waits are followed: so many for each CPU, within these bounds.
const THREADS_A_CPU: u32 = 2048;
const FOLLOWED_THREADS: (u32, u32) = (1 << 13, 1 << 17);
/// The lower bound if blocks are sampled from the start, as every sleeping thread then takes a place.
const MIN_BLOCKING_THREADS: u32 = 1 << 15;
/// The most sampled allocations that are in use, and the most threads that are in an allocator.
pub const MAX_ALLOCATIONS: u32 = 1 << 17;
const MAX_ALLOCATING: u32 = 1 << 13;
/// For the size of the rings: the allocations that may be sampled in a second on a CPU.
const ALLOCATION_RATE: u32 = 4000;
/// At one sample a second, each would stand for this growth of memory.
const GROWTH_A_SECOND: u64 = 32 << 20;
const MIN_GROWTH_UNIT: u64 = 128 << 10;
const MAX_BINDINGS: usize = 1024;

type SeenBytes = [u8; size_of::<SeenProcess>()];
type HintBytes = [u8; size_of::<StackHint>()];

/// Which processes of the PID namespace the kernel samples.
#[derive(Clone, Copy, Default)]
pub struct Filter {
    pub only_pid: u32,
    pub started_after: u64,
}

pub struct Program {
    fd: ProgramFd,
    pub rings: Vec<RingBuf<MapData>>,
    hints: HashMap<MapData, u32, HintBytes>,
    counters: PerCpuArray<MapData, u64>,
    seen: Array<MapData, SeenBytes>,

    /// The IDs of those in the kernel, by slot, and how many have been put there.
    walk_programs: ([u64; MAX_WALK_PROGRAMS as usize], u32),
    /// What the kernel has been told, for the threads that it does not sample.
    bindings: FxHashMap<u64, (Binding, Arc<WalkProgram>)>,
    offsets: Offsets,
    hooks: Hooks,
    control: Control,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// The kernel empties an array of maps when its last descriptor is closed.
    _ring_array: ArrayOfMaps<MapData, MapData>,
    ebpf: Ebpf,
}

impl Program {
    /// The buffers are made for these events.
    pub fn load(filter: Filter, frequency: u32, events: EventSet) -> Result<Self> {
        let has_heap = events.has(Event::ALLOCATED);
        let is_steady =
            |event: &Event| *event == Event::OFF_CPU || !matches!(event.trigger(), Trigger::Traced);
        let rate = frequency * events.iter().filter(is_steady).count().max(1) as u32
            + if has_heap { ALLOCATION_RATE } else { 0 };
        // A virtual machine may have hundreds that could be plugged in. Those that are share these rings.
        let cpus = crate::cpus::online()?.len() as u32;
        let RingSizes { ring_count, ring_bytes, wake_bytes } = RingSizes::new(cpus, rate);
        let (least, most) = FOLLOWED_THREADS;
        let threads = (cpus * THREADS_A_CPU)
            .clamp(if events.has(Event::OFF_CPU) { MIN_BLOCKING_THREADS } else { least }, most);
        let offsets = support::read_offsets()?;
        let settings = Settings {
            started_after: filter.started_after,
            only_pid: filter.only_pid,
            offsets,
            pid_namespace: support::pid_namespace()?,
            ring_count,
            ring_bytes,
            wake_bytes,
            page_bytes: rustix::param::page_size() as u64,
            reports_every_page: (offsets.mm_pages_stride as usize > size_of::<u64>()).into(),
        };
        // A rejected program is verified again for its log, which takes far longer if that has each step.
        let detail = if log::log_enabled!(log::Level::Trace) {
            VerifierLogLevel::DEBUG
        } else {
            VerifierLogLevel::DISABLE
        };
        let mut ebpf = EbpfLoader::new()
            .verifier_log_level(detail | VerifierLogLevel::STATS)
            .btf(None)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .map_max_entries("THREADS", threads)
            .map_max_entries("ALLOCATED", if has_heap { MAX_ALLOCATIONS } else { 1 })
            .map_max_entries("ALLOCATING", if has_heap { MAX_ALLOCATING } else { 1 })
            .load(OBJECT)
            .map_err(|error| explain(error.into()))?;
        let logger = EbpfLogger::init(&mut ebpf).ok();

        let mut take = |name: &str| ebpf.take_map(name).with_context(|| format!("no map {name}"));
        let (hints, counters) = (take("HINTS")?.try_into()?, take("COUNTERS")?.try_into()?);
        let seen = take("SEEN")?.try_into()?;

        let mut ring_array: ArrayOfMaps<MapData, MapData> = take("RINGS")?.try_into()?;
        let mut rings = Vec::new();
        for index in 0..ring_count {
            let shape =
                aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, ring_bytes, 0);
            let ring =
                MapData::create(shape, "samples", None).map_err(|error| explain(error.into()))?;
            ring_array.set(index, &ring, 0)?;
            rings.push(Map::RingBuf(ring).try_into()?);
        }

        let fd = load_program(&mut ebpf, "sample")?;

        Ok(Self {
            fd,
            rings,
            hints,
            counters,
            seen,

            walk_programs: Default::default(),
            bindings: FxHashMap::default(),
            offsets,
            hooks: Hooks::default(),
            control: bytemuck::Zeroable::zeroed(),
            logger,
            _ring_array: ring_array,
            ebpf,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Passes on what the program has logged.
    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    /// The samples taken, and those of them that were lost, since loading.
    pub fn counts(&self) -> (u64, u64) {
        (self.sum(counter::TAKEN), self.sum(counter::LOST))
    }

    pub fn sum(&self, counter: u32) -> u64 {
        self.counters.get(&counter, 0).map_or(0, |values| values.iter().sum())
    }

    /// A failure leaves the thread with the default copy, which is larger and no less correct.
    pub fn set_hint(&mut self, tid: u32, hint: Option<&StackHint>) {
        _ = match hint {
            Some(hint) => self.hints.insert(tid, bytemuck::cast::<_, HintBytes>(*hint), 0),
            None => self.hints.remove(&tid),
        };
    }

    /// Sets an entry in a map that only a runtime knows.
    pub fn update(&self, name: &str, key: &[u8], value: &[u8]) -> Result<()> {
        let Some(Map::HashMap(map) | Map::LruHashMap(map) | Map::Array(map)) = self.ebpf.map(name)
        else {
            bail!("the eBPF object has no such map");
        };
        Ok(RawMap::new(map.fd().as_fd())?.update(key, value)?)
    }

    /// A process whose walk program loses its slot to another has samples without frames, and is bound again.
    pub fn bind(
        &mut self,
        key: u64,
        binding: Binding,
        walk_program: &Arc<WalkProgram>,
    ) -> Result<()> {
        let (ids, count) = self.walk_programs;
        let held = ids.iter().position(|id| *id == walk_program.id);
        let slot = held.map_or(count % MAX_WALK_PROGRAMS, |slot| slot as u32);
        if held.is_none() {
            self.update("WALK_PROGRAMS", &slot.to_ne_bytes(), bytemuck::bytes_of(&**walk_program))?;
            (self.walk_programs.0[slot as usize], self.walk_programs.1) =
                (walk_program.id, count.wrapping_add(1));
        }
        let binding = Binding { id: walk_program.id, slot, ..binding };
        if self.bindings.len() >= MAX_BINDINGS {
            self.bindings.clear();
        }
        self.bindings.insert(key, (binding, walk_program.clone()));
        self.update("INTERPRETERS", &key.to_ne_bytes(), bytemuck::bytes_of(&binding))
    }

    pub fn interpreter_of(&self, sample: &Sample) -> Option<(Binding, Arc<WalkProgram>)> {
        let keys =
            [profiler_common::mix(sample.image, sample.pid.into()), sample.image, sample.program];
        keys.iter().find_map(|key| self.bindings.get(key)).cloned()
    }

    /// Has the kernel ready for an event, which [`Self::control`] then turns on.
    pub fn prepare(&mut self, event: Event) -> Result<()> {
        self.hooks.attach(&mut self.ebpf, event, &self.offsets)
    }

    pub fn allocator_program(&mut self) -> Result<ProgramFd> {
        load_program(&mut self.ebpf, "allocator")
    }

    /// Turns these events on, and all others off.
    pub fn control(&mut self, events: EventSet, frequency: u32) -> Result<()> {
        let (before, frequency) = (EventSet(self.control.events), u64::from(frequency.max(1)));
        let waits = |events: EventSet| [Event::OFF_CPU, Event::RUN_QUEUE].map(|it| events.has(it));
        self.control = Control {
            events: events.0,
            began: if waits(before) == waits(events) && before.0 != 0 {
                self.control.began
            } else {
                profiler_sys::boot_nanos()
            },
            frequency,
            period: SECOND / frequency,
            growth_unit: (GROWTH_A_SECOND / frequency).next_power_of_two().max(MIN_GROWTH_UNIT),
        };
        self.update("CONTROL", &0_u32.to_ne_bytes(), bytemuck::bytes_of(&self.control))?;
        self.hooks.keep_only(&mut self.ebpf, events);
        Ok(())
    }

    pub fn take_census(&mut self, inbox: &mut Inbox) -> Result<()> {
        self.hooks.take_census(&mut self.ebpf, inbox)
    }

    /// Makes the program announce every process and its cgroup again.
    pub fn forget_processes(&mut self) {
        for index in 0..self.seen.len() {
            _ = self.seen.set(index, SeenBytes::default(), 0);
        }
    }
}

fn load_program(ebpf: &mut Ebpf, name: &str) -> Result<ProgramFd> {
    let program = ebpf.program_mut(name).context("the eBPF object lacks a program")?;
    let loaded = match program {
        aya::programs::Program::PerfEvent(program) => program.load(),
        aya::programs::Program::UProbe(program) => program.load(),
        _ => bail!("{name} is of a type that does not sample"),
    };
    loaded.map_err(explain_rejection)?;
    Ok(program.fd()?.try_clone()?)
}
