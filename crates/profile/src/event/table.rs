//! Every event, each described once.

use perf_event_open_sys::bindings as perf;

use crate::Unit;

const MIB: f64 = (1 << 20) as f64;

/// What makes a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// CPU time passes.
    Clock,
    /// Something that the eBPF program follows, such as a thread's stopping to wait.
    Traced,
    /// A perf counter overflows.
    Counter { kind: u32, config: u32 },
}

/// What the sum of an event's values means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sum {
    /// How much happened. It grows with the range.
    Total,
    /// The same for things that are so rare that each one matters.
    Occurrences,
    /// Each value is a size times the seconds for which it held, and answers give the mean over time.
    MeanLevel,
    /// How much there was at the end.
    FinalLevel,
}

/// Other events are given by their names.
pub struct Descriptor {
    pub name: &'static str,
    pub unit: Unit,
    pub trigger: Trigger,
    pub sum: Sum,
    /// False for one that is only a part of others.
    pub is_selectable: bool,
    /// What is sampled for it, if that is not just itself.
    pub sampled: &'static [&'static str],
    /// Those whose samples add up to it, if that is not just itself.
    pub summands: &'static [&'static str],
    /// The least change of its rate that `explain` tells of: in all, and as a part of the larger side.
    pub notable: (f64, f64),
}

impl Descriptor {
    /// Also that of a file's event that is none of ours.
    pub const OTHER: Self = traced("", Unit::Count);
}

const fn traced(name: &'static str, unit: Unit) -> Descriptor {
    Descriptor {
        name,
        unit,
        trigger: Trigger::Traced,
        sum: Sum::Total,
        is_selectable: true,
        sampled: &[],
        summands: &[],
        notable: (1000.0, 0.5),
    }
}

const fn part(name: &'static str, unit: Unit) -> Descriptor {
    Descriptor { is_selectable: false, ..traced(name, unit) }
}

const fn counter(name: &'static str, kind: u32, config: u32) -> Descriptor {
    Descriptor { trigger: Trigger::Counter { kind, config }, ..traced(name, Unit::Count) }
}

const fn software(name: &'static str, config: u32) -> Descriptor {
    counter(name, perf::PERF_TYPE_SOFTWARE, config)
}

const fn hardware(name: &'static str, config: u32) -> Descriptor {
    counter(name, perf::PERF_TYPE_HARDWARE, config)
}

const fn load_misses(name: &'static str, cache: u32) -> Descriptor {
    let config = cache
        | perf::PERF_COUNT_HW_CACHE_OP_READ << 8
        | perf::PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
    counter(name, perf::PERF_TYPE_HW_CACHE, config)
}

const WALL_PARTS: &[&str] = &["cpu", "off-cpu", "run-queue"];

/// Counters go by perf's names. History stores sets of events by position, so a new one goes at the end.
pub(super) const EVENTS: &[Descriptor] = &[
    Descriptor {
        trigger: Trigger::Clock,
        notable: (0.1, 0.25),
        ..traced("cpu", Unit::Nanoseconds)
    },
    Descriptor {
        summands: &["off-cpu", "woken", "goroutines"],
        notable: (0.25, 0.25),
        ..traced("off-cpu", Unit::Nanoseconds)
    },
    software("page-faults", perf::PERF_COUNT_SW_PAGE_FAULTS),
    software("minor-faults", perf::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    software("major-faults", perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    hardware("cycles", perf::PERF_COUNT_HW_CPU_CYCLES),
    hardware("ref-cycles", perf::PERF_COUNT_HW_REF_CPU_CYCLES),
    hardware("instructions", perf::PERF_COUNT_HW_INSTRUCTIONS),
    hardware("cache-references", perf::PERF_COUNT_HW_CACHE_REFERENCES),
    hardware("cache-misses", perf::PERF_COUNT_HW_CACHE_MISSES),
    hardware("branches", perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    hardware("branch-misses", perf::PERF_COUNT_HW_BRANCH_MISSES),
    hardware("stalled-cycles-frontend", perf::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND),
    hardware("stalled-cycles-backend", perf::PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
    load_misses("L1-dcache-load-misses", perf::PERF_COUNT_HW_CACHE_L1D),
    load_misses("LLC-load-misses", perf::PERF_COUNT_HW_CACHE_LL),
    load_misses("dTLB-load-misses", perf::PERF_COUNT_HW_CACHE_DTLB),
    Descriptor { notable: (0.1, 0.25), ..traced("run-queue", Unit::Nanoseconds) },
    Descriptor { sampled: WALL_PARTS, summands: WALL_PARTS, ..traced("wall", Unit::Nanoseconds) },
    Descriptor {
        sampled: &["memory", "resident", "oom-kills"],
        notable: (64.0 * MIB, 0.5),
        ..traced("memory", Unit::Bytes)
    },
    Descriptor { sampled: &["inuse_space", "alloc_space"], ..traced("heap", Unit::Bytes) },
    Descriptor {
        sum: Sum::MeanLevel,
        notable: (24.0 * MIB, 0.05),
        ..traced("resident", Unit::Bytes)
    },
    Descriptor {
        sum: Sum::Occurrences,
        notable: (f64::MIN_POSITIVE, 0.0),
        ..traced("oom-kills", Unit::Count)
    },
    Descriptor { sum: Sum::FinalLevel, notable: (MIB, 0.25), ..part("inuse_space", Unit::Bytes) },
    Descriptor { notable: (MIB, 0.25), ..part("alloc_space", Unit::Bytes) },
    part("woken", Unit::Nanoseconds),
    part("goroutines", Unit::Nanoseconds),
];
