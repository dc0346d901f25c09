//! The allocations that Go samples by itself, if the program links the code that could write them out.
//!
//! `mbuckets` leads to a list of buckets, one for each stack and size. A bucket is six words, the stack's return
//! addresses, and four sets of counts. The first set is as of the last collection, and so does not take garbage for memory
//! in use. The other three have what has happened since.

use profiler_binary::{OpenFile, elf::Elf, golang::Located};
use profiler_capture::{RawSample, Recorded};
use profiler_common::{
    Sample,
    detail::{Allocation, Detail},
};
use rustc_hash::FxHashMap;

use super::variables::Subject;
use crate::Surveyed;

const OF_MEMORY: u64 = 1;
const MAX_BUCKETS: usize = 1 << 16;
const MAX_UNDER_WAY: u64 = 1 << 16;
const MAX_DEPTH: u64 = 2048;
const KEEPS_NONE: &str = "this Go program keeps no records of its heap: import runtime/pprof or net/http/pprof, and leave runtime.MemProfileRate above 0";
const UNKNOWN: &str = "the heap records of this release of Go cannot be read";

struct Bucket {
    address: u64,
    size: u64,
    stack: Vec<u64>,
    /// Of sampled objects: all that were allocated, and the allocations and frees as of the last collection.
    allocated: u64,
    settled: [u64; 2],
}

#[derive(Default)]
pub struct Reader {
    located: Option<Located>,
    /// By bucket, the bytes that were last reported as allocated and as in use.
    reported: FxHashMap<u64, [u64; 2]>,
}

/// Also returns the next one's address.
fn bucket(subject: &Subject<'_>, address: u64) -> Option<(Bucket, u64)> {
    let [_, next, kind, _, size, depth]: [u64; 6] = subject.read(address)?;
    let mut stack = (kind == OF_MEMORY && depth <= MAX_DEPTH)
        .then(|| subject.words(address + 48, depth + 16))??;
    let counts = stack.split_off(depth as usize);
    // A set is the allocations, the frees, and the bytes of each. The runtime may be between two of those.
    let is_plausible =
        counts.chunks(4).all(|set| (set[2] / size.max(1)).abs_diff(set[0]) <= MAX_UNDER_WAY);
    let allocated = counts.iter().step_by(4).fold(0_u64, |sum, it| sum.saturating_add(*it));
    is_plausible.then_some((
        Bucket { address, size, stack, allocated, settled: [counts[0], counts[1]] },
        next,
    ))
}

impl Reader {
    /// Adds a sample for each bucket that has changed.
    pub fn read(
        &mut self,
        subject: &Subject<'_>,
        file: Option<&OpenFile>,
        surveyed: &mut Surveyed,
    ) {
        let rate =
            match subject.variables.sampling_rate.map(|address| subject.variable::<u64>(address)) {
                None => return surveyed.problem = Some(UNKNOWN.into()),
                Some(Some(0)) => return surveyed.problem = Some(KEEPS_NONE.into()),
                Some(None) => return,
                Some(Some(rate)) => rate as f64,
            };
        if self.located.is_none() {
            self.located =
                file.and_then(|file| Located::find(&Elf::parse(&file.reader().ok()?).ok()?));
        }
        let first = subject
            .variables
            .buckets
            .iter()
            .find_map(|address| bucket(subject, subject.variable(*address)?));
        let buckets = std::iter::successors(first, |(_, next)| bucket(subject, *next));
        let buckets: Vec<Bucket> = buckets.map(|(bucket, _)| bucket).take(MAX_BUCKETS).collect();
        let has_collected = buckets.iter().any(|it| it.settled != [0, 0]);
        for Bucket { address, size, stack, allocated, settled: [made, freed] } in buckets {
            // The chance that an object of this size was sampled.
            let chance = if rate <= 1.0 { 1.0 } else { -(-(size as f64) / rate).exp_m1() };
            let now =
                [allocated, if has_collected { made.saturating_sub(freed) } else { allocated }];
            let now = now.map(|objects| (objects as f64 * size as f64 / chance) as u64);
            let before = self.reported.insert(address, now).unwrap_or_default();
            if now != before {
                let (event, packed) = (Allocation::EVENT, Allocation { address }.pack());
                let weight = now[0].saturating_sub(before[0]);
                let recorded = Some(Recorded {
                    callers: self.machine_frames(stack, subject.bias),
                    bytes_in_use: now[1],
                });
                surveyed.samples.push(RawSample {
                    recorded,
                    ..RawSample::new(Sample { event, weight, packed, ..subject.sample })
                });
            }
        }
    }

    /// Go records an address for each inlined call too, and naming the first gives all of those again.
    fn machine_frames(&self, mut stack: Vec<u64>, bias: u64) -> Vec<u64> {
        let Some(table) = self.located.as_ref().and_then(Located::table) else { return stack };
        let mut inner = None;
        stack.retain(|caller| {
            let address = caller.wrapping_sub(bias).wrapping_sub(1);
            let own = table.find(address).map(|function| (function.entry, function.is_inlined_at(address)));
            !matches!((std::mem::replace(&mut inner, own), own), (Some((entry, true)), Some((same, _))) if entry == same)
        });
        stack
    }
}
