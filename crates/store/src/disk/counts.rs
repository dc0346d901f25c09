//! The counts of one window.

use super::{
    LabelSets,
    column::{pack, unpack},
    messages::Window,
};
use crate::error::SegmentError;
use profiler_profile::{Event, EventSet};
use profiler_sys::proc::CpuTicks;

/// What a window counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub context: u32,
    /// 0 in a roll-up.
    pub tid: u32,
    /// In a recording, how many of its steps after the window's start. Otherwise 0.
    pub step: u8,
    /// The sample's own, by their number in the window's [`LabelSets`].
    pub labels: u32,
    pub stack: u32,
}

/// Entries in the order of their keys.
#[derive(Clone, Default)]
pub struct Counts {
    /// The context, thread and length of each run of entries that share them.
    pub(super) runs: Vec<u32>,
    /// Each from the one before it in its run.
    pub(super) stacks: Vec<u32>,
    pub(super) counts: Vec<u64>,
    /// The machine's clock ticks, as in [`CpuTicks`].
    pub(super) busy_ticks: u64,
    pub(super) stolen_ticks: u64,
    /// The step of each run, unless all are 0.
    pub(super) steps: Vec<u8>,
    /// The same for their labels.
    pub(super) labels: Vec<u32>,
    pub label_sets: LabelSets,
    /// As in [`Conditions`]. Both are 0 where a release wrote them that did not say.
    pub(super) events_on: u64,
    pub(super) events_off: u64,
    /// The start and the end, in seconds, of each part of its time whose counts were lost to damage.
    pub damaged: Vec<i64>,
}

/// What held while samples were taken.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    pub cpu_ticks: CpuTicks,
    /// The events that were on, and those that were off, for any of the time.
    pub on: EventSet,
    pub off: EventSet,
}

impl std::ops::AddAssign for Conditions {
    fn add_assign(&mut self, more: Self) {
        self.cpu_ticks += more.cpu_ticks;
        (self.on.0, self.off.0) = (self.on.0 | more.on.0, self.off.0 | more.off.0);
    }
}

impl Counts {
    /// Adds up entries that have one key.
    pub fn new(mut entries: Vec<(Key, u64)>, label_sets: LabelSets) -> Self {
        // A stable sort, because it is the one that merges runs which are already in order.
        entries.sort_by_key(|(key, _)| *key);
        let mut counts = Self { label_sets, ..Self::default() };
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
            let Key { context, tid, step, labels, .. } = run[0].0;
            counts.runs.extend([context, tid, (counts.len() - before) as u32]);
            counts.steps.push(step);
            counts.labels.push(labels);
        }
        if counts.steps.iter().all(|step| *step == 0) {
            counts.steps.clear();
        }
        if counts.labels.iter().all(|labels| *labels == 0) {
            counts.labels.clear();
        }
        counts
    }

    pub(super) fn pack(&self) -> Result<Window, SegmentError> {
        Ok(Window {
            runs: self.runs.clone(),
            stacks: pack(&self.stacks)?,
            counts: pack(&self.counts)?,
            busy_ticks: self.busy_ticks,
            stolen_ticks: self.stolen_ticks,
            steps: self.steps.clone(),
            labels: self.labels.clone(),
            label_sets: self.label_sets.pack(),
            events_on: self.events_on,
            events_off: self.events_off,
            damaged: self.damaged.clone(),
        })
    }

    pub(super) fn unpack(window: Window) -> Result<Self, SegmentError> {
        let label_sets = LabelSets::unpack(window.label_sets);
        if window.labels.iter().any(|number| *number != 0 && label_sets.get(*number).is_none()) {
            return Err(SegmentError::missing_reference());
        }
        Ok(Self {
            label_sets,
            labels: window.labels,
            runs: window.runs,
            stacks: unpack(window.stacks)?,
            counts: unpack(window.counts)?,
            busy_ticks: window.busy_ticks,
            stolen_ticks: window.stolen_ticks,
            steps: window.steps,
            events_on: window.events_on,
            events_off: window.events_off,
            damaged: window.damaged,
        })
    }

    pub fn under(self, Conditions { cpu_ticks, on, off }: Conditions) -> Self {
        Self {
            busy_ticks: cpu_ticks.busy,
            stolen_ticks: cpu_ticks.stolen,
            events_on: on.0,
            events_off: off.0,
            ..self
        }
    }

    pub fn conditions(&self) -> Conditions {
        // The releases that do not say had none of the events from this one on.
        let off = if self.events_on == 0 {
            u64::MAX << Event::RUN_QUEUE.index()
        } else {
            self.events_off
        };
        let cpu_ticks = CpuTicks { busy: self.busy_ticks, stolen: self.stolen_ticks };
        Conditions { cpu_ticks, on: EventSet(self.events_on), off: EventSet(off) }
    }

    pub fn len(&self) -> usize {
        self.stacks.len()
    }

    /// The work of reading it, in entries or their like.
    pub fn cost(&self) -> i64 {
        (self.len() + self.label_sets.size() / size_of::<(Key, u64)>()) as i64
    }

    /// Each run's key, with no stack, and the run's stacks and counts.
    pub fn runs(&self) -> impl Iterator<Item = (Key, impl Iterator<Item = (u32, u64)>)> {
        let mut rest = (self.stacks.as_slice(), self.counts.as_slice());
        let steps = self.steps.iter().copied().chain(std::iter::repeat(0));
        let labels = self.labels.iter().copied().chain(std::iter::repeat(0));
        let runs = self.runs.as_chunks().0.iter().zip(steps.zip(labels));
        runs.map_while(move |(&[context, tid, len], (step, labels))| {
            let (stacks, counts);
            (stacks, rest.0) = rest.0.split_at_checked(len as usize)?;
            (counts, rest.1) = rest.1.split_at_checked(len as usize)?;
            let entries = stacks.iter().zip(counts).scan(0_u32, |stack, (step, count)| {
                *stack = stack.wrapping_add(*step);
                Some((*stack, *count))
            });
            Some((Key { context, tid, step, labels, stack: 0 }, entries))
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

    use profiler_profile::Labels;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{Version, disk::encode_counts};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn counts_survive_encoding(entries in prop::collection::vec((0..3_u32, 0..3_u32, 0..3_u32, 0..50_u32, 1..9_u64), 0..200)) {
            let entries: Vec<_> = entries.into_iter().map(|(context, tid, labels, stack, count)| (Key { context, tid, step: 0, labels, stack }, count)).collect();
            let mut expected = BTreeMap::new();
            entries.iter().for_each(|(key, count)| *expected.entry(*key).or_insert(0) += count);
            let mut sets = LabelSets::default();
            (1..3).for_each(|number| _ = sets.add(&Labels::default().with("number", number)));
            let decoded = Version::Two.decode_counts(&encode_counts(&Counts::new(entries, sets.clone())).unwrap()).unwrap();
            prop_assert!(decoded.label_sets.iter().eq(sets.iter()));
            prop_assert_eq!(decoded.entries().collect::<Vec<_>>(), Vec::from_iter(expected));
        }

        #[test]
        fn a_flipped_bit_never_changes_a_count_silently(position in any::<prop::sample::Index>(), bit in 0..8) {
            let entries: Vec<_> = (0..40).map(|stack| (Key { context: 1, tid: 2, step: 3, labels: 0, stack }, u64::from(stack) * 7)).collect();
            let mut blob = encode_counts(&Counts::new(entries.clone(), LabelSets::default())).unwrap();
            *position.get_mut(&mut blob) ^= 1_u8 << bit;
            if let Ok(decoded) = Version::Two.decode_counts(&blob) {
                prop_assert_eq!(decoded.entries().collect::<Vec<_>>(), entries);
            }
        }
    }
}
