//! The labels of single samples. Each window has its own table of them, so a segment does not grow with their number.

use indexmap::IndexSet;
use profiler_profile::Labels;
use rustc_hash::FxBuildHasher;

use super::messages::LabelSet;

/// About what a label takes besides its text.
const LABEL_BYTES: usize = 64;

/// Numbers the sets from 1. 0 is the empty one.
#[derive(Clone, Default)]
pub struct LabelSets {
    sets: IndexSet<Labels, FxBuildHasher>,
    bytes: usize,
}

impl LabelSets {
    pub fn add(&mut self, labels: &Labels) -> u32 {
        self.find(labels).unwrap_or_else(|| {
            let size = |(key, value): (&str, &str)| LABEL_BYTES + key.len() + value.len();
            self.bytes += labels.iter().map(size).sum::<usize>();
            self.sets.insert(labels.clone());
            self.sets.len() as u32
        })
    }

    pub fn find(&self, labels: &Labels) -> Option<u32> {
        if labels.is_empty() {
            return Some(0);
        }
        self.sets.get_index_of(labels).map(|index| index as u32 + 1)
    }

    /// `None` for the empty set too.
    pub fn get(&self, number: u32) -> Option<&Labels> {
        self.sets.get_index(number.checked_sub(1)? as usize)
    }

    /// In the order of their numbers, beginning with the empty one.
    pub fn iter(&self) -> impl Iterator<Item = Labels> {
        std::iter::once(Labels::default()).chain(self.sets.iter().cloned())
    }

    /// The memory that they take.
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub(super) fn pack(&self) -> Vec<LabelSet> {
        self.sets.iter().map(|it| LabelSet { labels: super::convert::labels(it) }).collect()
    }

    pub(super) fn unpack(stored: Vec<LabelSet>) -> Self {
        let mut all = Self::default();
        for LabelSet { labels } in stored {
            all.add(&labels.into_iter().map(|label| (label.key, label.value)).collect());
        }
        all
    }
}
