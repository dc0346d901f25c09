//! The contents of a segment's blobs. Postcard does not name fields, so any change to a type that
//! is serialized here, or to one that it contains, is a new format version.

use profiler_analysis::profile::{Function, Problem, Team};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::segment::SegmentError;
use crate::{sample::ModuleInfo, symbolize::SourceId};

const MAX_BLOB: u64 = 256 << 20;

/// For what is written every few seconds, and for what is written once.
const QUICK: i32 = 1;
pub const THOROUGH: i32 = 6;

pub fn compress(plain: &[u8], level: i32) -> Result<Vec<u8>, SegmentError> {
    let compress = || {
        let mut compressor = zstd::bulk::Compressor::new(level)?;
        compressor.include_checksum(true)?;
        compressor.compress(plain)
    };
    compress().map_err(|error| SegmentError::Unavailable(error.to_string()))
}

pub fn decompress(blob: &[u8]) -> Result<Vec<u8>, SegmentError> {
    let size = zstd::zstd_safe::get_frame_content_size(blob)
        .ok()
        .flatten()
        .filter(|size| *size <= MAX_BLOB);
    let size = size.ok_or_else(|| SegmentError::damaged("a block has no valid header"))?;
    zstd::bulk::decompress(blob, size as usize).map_err(SegmentError::damaged)
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, SegmentError> {
    let plain = postcard::to_stdvec(value);
    compress(&plain.map_err(|error| SegmentError::Unavailable(error.to_string()))?, QUICK)
}

pub fn decode<T: DeserializeOwned>(blob: &[u8]) -> Result<T, SegmentError> {
    postcard::from_bytes(&decompress(blob)?).map_err(SegmentError::damaged)
}

/// The labels of samples, and what each of them weighs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Context {
    pub event: String,
    pub weight: u64,
    pub boot: u64,
    pub pid: u32,
    pub start_time: u64,
    pub uid: u32,
    pub private: bool,
    pub process: String,
    pub thread: String,
    pub cgroup: Option<String>,
    pub team: Option<Team>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub module: u32,
    pub address: u64,
    pub entry: u64,
}

/// Locations and stacks are in columns, which compress better.
#[derive(Default, Serialize, Deserialize)]
pub struct Additions {
    pub modules: Vec<ModuleInfo>,
    pub contexts: Vec<Context>,
    pub location_modules: Vec<u32>,
    /// Where the function begins, from the start of the module's code.
    pub location_entries: Vec<u64>,
    /// The address, from where the function begins.
    pub location_offsets: Vec<u64>,
    /// How many IDs before the stack its parent is.
    pub stack_parents: Vec<u32>,
    /// 0 for the first location that no stack has used yet, else the location's ID plus one.
    pub stack_locations: Vec<u32>,
}

/// Which list of functions a [`NameBlock`] extends and refers to.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FunctionList {
    /// The running list.
    Continue,
    /// A new running list.
    Restart,
    /// One of its own. Queries write such blocks, beside the daemon's.
    Private,
}

/// Names for some locations of one module.
#[derive(Serialize, Deserialize)]
pub struct NameBlock {
    pub module: u32,
    pub source: SourceId,
    pub complete: bool,
    pub problem: Option<Problem>,
    pub list: FunctionList,
    pub functions: Vec<Function>,
    /// Each from the one before it, wrapping.
    pub locations: Vec<u32>,
    /// How many lines each location has. With none, it keeps those that it had.
    pub depths: Vec<u32>,
    pub line_functions: Vec<u32>,
    pub line_numbers: Vec<u32>,
}

/// What a window counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub context: u32,
    /// 0 in a roll-up.
    pub tid: u32,

    pub stack: u32,
}

/// Entries in the order of their keys.
#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    /// The context, thread and length of each run of entries that share them.
    runs: Vec<[u32; 3]>,
    /// Each from the one before it in its run.
    stacks: Vec<u32>,
    counts: Vec<u64>,
}

impl Counts {
    /// Adds up entries that have one key.
    pub fn new(mut entries: Vec<(Key, u64)>) -> Self {
        // A stable sort, because it is the one that merges runs which are already in order.
        entries.sort_by_key(|(key, _)| *key);
        let mut counts = Self::default();
        for run in entries.chunk_by(|(a, _), (b, _)| Key { stack: b.stack, ..*a } == *b) {
            let (before, mut previous) = (counts.len(), 0);
            for same in run.chunk_by(|(a, _), (b, _)| a.stack == b.stack) {
                counts
                    .stacks
                    .push(same[0].0.stack - std::mem::replace(&mut previous, same[0].0.stack));
                counts
                    .counts
                    .push(same.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count)));
            }
            let Key { context, tid, .. } = run[0].0;
            counts.runs.push([context, tid, (counts.len() - before) as u32]);
        }
        counts
    }

    pub fn len(&self) -> usize {
        self.stacks.len()
    }

    /// Each run's key, with no stack, and the run's stacks and counts.
    pub fn runs(&self) -> impl Iterator<Item = (Key, impl Iterator<Item = (u32, u64)>)> {
        let mut rest = (self.stacks.as_slice(), self.counts.as_slice());
        self.runs.iter().map_while(move |&[context, tid, len]| {
            let (stacks, counts);
            (stacks, rest.0) = rest.0.split_at_checked(len as usize)?;
            (counts, rest.1) = rest.1.split_at_checked(len as usize)?;
            let entries = stacks.iter().zip(counts).scan(0_u32, |stack, (step, count)| {
                *stack = stack.wrapping_add(*step);
                Some((*stack, *count))
            });
            Some((Key { context, tid, stack: 0 }, entries))
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = (Key, u64)> {
        self.runs().flat_map(|(key, entries)| {
            entries.map(move |(stack, count)| (Key { stack, ..key }, count))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn counts_survive_encoding(entries in prop::collection::vec((0..3_u32, 0..3_u32, 0..50_u32, 1..9_u64), 0..200)) {
            let entries: Vec<_> = entries.into_iter().map(|(context, tid, stack, count)| (Key { context, tid, stack }, count)).collect();
            let mut expected = BTreeMap::new();
            entries.iter().for_each(|(key, count)| *expected.entry(*key).or_insert(0) += count);
            let decoded: Counts = decode(&encode(&Counts::new(entries)).unwrap()).unwrap();
            prop_assert_eq!(decoded.entries().collect::<Vec<_>>(), Vec::from_iter(expected));
        }

        #[test]
        fn a_flipped_bit_never_changes_a_count_silently(position in any::<prop::sample::Index>(), bit in 0..8) {
            let entries: Vec<_> = (0..40).map(|stack| (Key { context: 1, tid: 2, stack }, u64::from(stack) * 7)).collect();
            let mut blob = encode(&Counts::new(entries.clone())).unwrap();
            *position.get_mut(&mut blob) ^= 1_u8 << bit;
            if let Ok(decoded) = decode::<Counts>(&blob) {
                prop_assert_eq!(decoded.entries().collect::<Vec<_>>(), entries);
            }
        }
    }
}
