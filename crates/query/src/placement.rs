//! Puts work under the roofs of the machine that it ran on.

use profiler_machine_code::effect::Precision;
use profiler_profile::machine::{DRAM, Machine, Peak, RoofKind};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::{
    View,
    work::{Footprint, Work},
};

/// With fewer samples, a time is too uncertain for a rate.
const MIN_SAMPLES: f64 = 20.0;
/// A kind of arithmetic chooses the roof if it does this share of the operations.
const NOTABLE_SHARE: f64 = 0.25;
/// A rate may be this much above a roof and still be under it.
const NOISE: f64 = 1.1;

/// The machine and the run.
pub struct Host<'a> {
    pub machine: Option<&'a Machine>,
    /// How many ranks ran for each that was counted. They all share the memory.
    crowd: f64,
    /// What a sample stands for, in seconds.
    period: f64,
    is_exact: bool,
}

/// A roof's name and height.
pub type Ceiling = (String, f64);

/// Rates and roofs are of all the threads together, a second.
pub struct Placement {
    pub threads: f64,
    /// Wall time.
    pub seconds: f64,
    /// `None` if there is no work of that kind.
    pub compute: Option<Ceiling>,
    pub bandwidth: Option<Ceiling>,
    /// The height of the nearest cache, and that of the level which holds the footprint.
    pub levels: [f64; 2],
    /// The widest vectors' share of this many bits does the arithmetic.
    pub width: f64,
}

/// What counts add to a loop or a function. All is null without them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
pub struct Figures {
    pub flop: Option<u64>,
    pub flop_kinds: Option<Vec<FlopKind>>,
    pub bytes: Option<u64>,
    pub bytes_loaded: Option<u64>,
    pub bytes_stored: Option<u64>,
    pub instructions: Option<u64>,
    /// False if the second run differed from the first, or some of it was missed.
    pub exact: Option<bool>,
    /// Operations a byte.
    pub intensity: Option<f64>,
    /// The bytes that one process touched, inner loops included. It is an estimate.
    pub footprint: Option<u64>,
    /// The rest need enough samples too.
    pub threads: Option<f64>,
    pub gflops: Option<f64>,
    pub gb_per_second: Option<f64>,
    /// The name of the roof that limits it.
    pub bound: Option<String>,
    pub bound_kind: Option<RoofKind>,
    /// How many times faster it would be at that roof.
    pub gain: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct FlopKind {
    /// `half`, `single`, `double` or `extended`.
    pub precision: String,
    /// 0 for scalar arithmetic.
    pub vector_bits: u32,
    pub fma: bool,
    pub flop: u64,
}

/// The first of `roofs` that is not below `rate`, or else the last.
fn first_above(roofs: impl Iterator<Item = Ceiling>, rate: f64) -> Option<Ceiling> {
    roofs.reduce(|lower, higher| if rate <= NOISE * lower.1 { lower } else { higher })
}

impl<'a> Host<'a> {
    pub fn of(view: &'a View<'_>, crowd: f64) -> Self {
        let run = view.dictionary.counted.as_ref();
        Self {
            machine: run.and_then(|it| it.machine.as_ref()),
            crowd,
            period: view.summary.total / view.summary.samples.max(1) as f64,
            is_exact: run.is_some_and(|it| it.is_exact),
        }
    }

    /// The part of a roof that is these threads'.
    pub fn roof(&self, name: &str, threads: f64) -> Option<Ceiling> {
        let machine = self.machine?;
        let crowd = self.crowd.min(f64::from(machine.cpus) / threads).max(1.0);
        Some((name.into(), machine.roof(name, threads * crowd)? / crowd))
    }

    /// The levels of memory, from the one that holds the footprint to the nearest.
    fn levels(
        &self,
        machine: &'a Machine,
        footprint: Option<Footprint>,
        threads: f64,
    ) -> impl Iterator<Item = &'a str> {
        let holds = |cache: &profiler_profile::machine::Cache| {
            let Some(footprint) = footprint else { return false };
            let all =
                footprint.at_once(threads).min(footprint.of_thread as f64 * threads) * self.crowd;
            let caches = (threads * self.crowd / f64::from(cache.cpus.max(1))).max(1.0);
            (all / caches).max(footprint.of_thread as f64) <= cache.bytes as f64
        };
        let holding = machine.caches.iter().position(holds).unwrap_or(machine.caches.len());
        Vec::from_iter(machine.caches.iter().map(|it| &*it.name).chain([DRAM]).take(holding + 1))
            .into_iter()
            .rev()
    }

    /// `cpu_seconds` are those that the work took in the first run.
    pub fn place(
        &self,
        work: &Work,
        footprint: Option<Footprint>,
        cpu_seconds: f64,
    ) -> Option<Placement> {
        let machine = self
            .machine
            .filter(|_| cpu_seconds >= MIN_SAMPLES * self.period && work.instructions > 0)?;
        let threads = work.threads().min(machine.cpus.max(1).into());
        let (seconds, flop) = (cpu_seconds / threads, work.all_flop() as f64);

        let is_notable = |part: u64| part as f64 >= NOTABLE_SHARE * flop;
        let own_peak = match () {
            () if is_notable(work.flop_where(|it| it.lanes > 1 && it.is_fused)) => Peak::Fused,
            () if is_notable(work.flop_where(|it| it.lanes > 1)) => Peak::Vector,
            () => Peak::Scalar,
        };
        let is_double = work.double_flop() as f64 >= flop / 2.0;
        let peaks = Peak::ALL
            .into_iter()
            .filter(|it| *it >= own_peak)
            .filter_map(|it| self.roof(&it.roof_name(is_double), threads));
        let bits =
            work.flop.keys().map(|it| it.vector_bits()).max().filter(|_| own_peak != Peak::Scalar);

        // Data that is used again soon comes from a nearer cache, so a loop can be faster than its footprint suggests.
        let levels: Vec<Ceiling> = self
            .levels(machine, footprint, threads)
            .filter_map(|it| self.roof(it, threads))
            .collect();
        Some(Placement {
            threads,
            seconds,
            compute: first_above(peaks, flop / seconds).filter(|_| flop > 0.0),
            levels: [levels.last()?.1, levels.first()?.1],
            bandwidth: first_above(levels.into_iter(), work.bytes() as f64 / seconds)
                .filter(|_| work.bytes() > 0),
            width: bits.map_or(1.0, |bits| {
                (f64::from(bits) / f64::from(machine.vector_bits.max(1))).min(1.0)
            }),
        })
    }

    pub fn figures(
        &self,
        work: &Work,
        footprint: Option<Footprint>,
        cpu_seconds: f64,
        is_exact: bool,
    ) -> Figures {
        let placement = self.place(work, footprint, cpu_seconds);
        let (placement, flop, bytes) = (placement.as_ref(), work.all_flop(), work.bytes());
        // The roof at which the work would take the longest.
        let bound = placement.and_then(|it| {
            let roofs = [
                (&it.compute, RoofKind::Compute, flop),
                (&it.bandwidth, RoofKind::Bandwidth, bytes),
            ];
            let gains = roofs.into_iter().filter_map(|(roof, kind, amount)| {
                roof.as_ref()
                    .map(|(name, height)| (name, kind, it.seconds * height / amount as f64))
            });
            // Without a footprint the level is unknown, and only a loop that DRAM would not limit has a known bound.
            let is_known =
                |(_, kind, _): &(_, RoofKind, _)| footprint.is_some() || *kind == RoofKind::Compute;
            gains.min_by(|a, b| a.2.total_cmp(&b.2)).filter(is_known)
        });
        let kinds = work.flop.iter().map(|(kind, flop)| FlopKind {
            precision: match kind.precision {
                Precision::Half => "half",
                Precision::Single => "single",
                Precision::Double => "double",
                Precision::Extended => "extended",
            }
            .into(),
            vector_bits: kind.vector_bits(),
            fma: kind.is_fused,
            flop: *flop,
        });
        Figures {
            flop: Some(flop),
            flop_kinds: Some(kinds.collect()),
            bytes: Some(bytes),
            bytes_loaded: Some(work.loaded),
            bytes_stored: Some(work.stored),
            instructions: Some(work.instructions),
            exact: Some(is_exact && self.is_exact),
            intensity: (bytes > 0).then(|| flop as f64 / bytes as f64),
            footprint: footprint.map(|it| it.of_process),
            threads: placement.map(|it| it.threads),
            gflops: placement.map(|it| flop as f64 / it.seconds / 1e9),
            gb_per_second: placement.map(|it| bytes as f64 / it.seconds / 1e9),
            bound: bound.map(|(name, ..)| name.clone()),
            bound_kind: bound.map(|(_, kind, _)| kind),
            gain: bound.map(|(.., gain)| gain),
        }
    }
}
