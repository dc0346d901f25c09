//! Samples come in parts, so that a query on long history never holds them all.

use std::{io, path::PathBuf};

use rustc_hash::FxHashMap;

use crate::*;

/// Some samples, and the stacks that they use. Locations and labels are those of a [`Dictionary`].
#[derive(Clone, Debug)]
pub struct Part {
    /// A tree in which a parent precedes its children. A stack may be in it twice. Entry 0 stands for [`StackId::EMPTY`].
    pub stacks: Vec<StackNode>,
    pub samples: Vec<Sample>,
}

impl Default for Part {
    fn default() -> Self {
        Self { stacks: vec![StackNode::ROOT], samples: Vec::new() }
    }
}

impl Part {
    /// A measure of its memory: the number of stack frames and samples.
    pub fn size(&self) -> usize {
        self.stacks.len() + self.samples.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.stacks.as_slice()) + size_of_val(self.samples.as_slice())
    }

    /// About the most that one pass of a query over it allocates.
    pub fn working_bytes(&self) -> usize {
        64 * self.size()
    }

    pub fn sample_count(&self) -> u64 {
        self.samples.iter().fold(0, |sum, sample| sum.saturating_add(sample.count))
    }

    /// As in pprof, a negative value counts by its magnitude.
    pub fn total(&self) -> i64 {
        self.samples.iter().map(|sample| sample.value.abs()).sum()
    }

    /// The locations of a stack, innermost first.
    pub fn frames(&self, mut stack: StackId) -> impl Iterator<Item = LocationId> + '_ {
        std::iter::from_fn(move || {
            let node = self.stacks.get(stack.index()).filter(|_| stack != StackId::EMPTY)?;
            stack = node.parent;
            Some(node.location)
        })
    }

    /// Computes a value for every stack from that of its parent and its innermost location.
    pub fn fold_stacks<T: Copy>(
        &self,
        empty: T,
        mut step: impl FnMut(T, LocationId) -> T,
    ) -> Vec<T> {
        let mut values = Vec::with_capacity(self.stacks.len());
        values.push(empty);
        for node in &self.stacks[1..] {
            values.push(step(values[node.parent.index()], node.location));
        }
        values
    }

    /// Like [`Self::fold_stacks`] for one stack, in time proportional to its frames that are not yet `known`.
    pub fn fold_stack<T: Copy>(
        &self,
        stack: StackId,
        empty: T,
        known: &mut FxHashMap<StackId, T>,
        mut step: impl FnMut(T, LocationId) -> T,
    ) -> T {
        let (mut new, mut caller) = (Vec::new(), stack);
        while caller != StackId::EMPTY && !known.contains_key(&caller) {
            new.push(caller);
            caller = self.stacks[caller.index()].parent;
        }
        let mut value = known.get(&caller).copied().unwrap_or(empty);
        for stack in new.into_iter().rev() {
            value = step(value, self.stacks[stack.index()].location);
            known.insert(stack, value);
        }
        value
    }

    /// For every stack, the sum of `weight` over the samples in it and beneath it.
    pub fn weigh_stacks(&self, weight: impl Fn(&Sample) -> u64) -> Vec<u64> {
        let mut sums = vec![0_u64; self.stacks.len()];
        for sample in &self.samples {
            sums[sample.stack.index()] = sums[sample.stack.index()].saturating_add(weight(sample));
        }
        for (index, node) in self.stacks.iter().enumerate().skip(1).rev() {
            sums[node.parent.index()] = sums[node.parent.index()].saturating_add(sums[index]);
        }
        sums
    }

    /// Marks the locations that its samples pass through.
    pub fn mark_locations(&self, is_used: &mut [bool]) {
        let mut has_samples = vec![false; self.stacks.len()];
        self.samples.iter().for_each(|sample| has_samples[sample.stack.index()] = true);
        for (index, node) in self.stacks.iter().enumerate().skip(1).rev() {
            has_samples[node.parent.index()] |= has_samples[index];
            is_used[node.location.index()] |= has_samples[index];
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("its values are too large to be added up: ask for a shorter range")]
    Overflow,
    #[error("the query took too long: ask for a shorter range")]
    TooSlow,
    #[error(
        "there are too many processes to tell each apart: use --by name, select some, or ask for a shorter range"
    )]
    TooManyLabels,
    #[error(
        "the answer needs more memory than the daemon can spare: select fewer processes or a shorter range"
    )]
    OutOfMemory,
    #[error(
        "the stacks are too deep or too many for this format, which would spell out more than {0}: select fewer, \
         or export as svg or firefox"
    )]
    TooLong(&'static str),
    #[error("cannot read {}: {cause}", .path.display())]
    Unavailable { path: PathBuf, cause: String },
}

/// For a writer of files.
impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        Self::other(error)
    }
}

/// A stream of samples that can be read more than once. The magnitudes of all its values add up to
/// less than `i64::MAX`, so no sum that a query forms overflows.
pub trait SampleSource {
    /// The first reading, which fills in the dictionary. It has all that a part refers to by the
    /// time that `visit` gets the part.
    fn read(
        &mut self,
        dictionary: &mut Dictionary,
        visit: &mut dyn FnMut(&mut Dictionary, Part),
    ) -> Result<Meta, ReadError>;

    /// Gives the same parts again, but for the first `skipped`, which is at least 1.
    fn replay(&mut self, skipped: usize, visit: &mut dyn FnMut(Part)) -> Result<(), ReadError>;
}

/// A profile in memory is one part, which its first reading takes.
impl SampleSource for Profile {
    fn read(
        &mut self,
        dictionary: &mut Dictionary,
        visit: &mut dyn FnMut(&mut Dictionary, Part),
    ) -> Result<Meta, ReadError> {
        *dictionary = std::mem::take(&mut self.dictionary);
        visit(dictionary, std::mem::take(&mut self.part));
        Ok(self.meta.clone())
    }

    fn replay(&mut self, _: usize, _: &mut dyn FnMut(Part)) -> Result<(), ReadError> {
        Ok(())
    }
}

/// Lends a source to a query.
impl<S: SampleSource + ?Sized> SampleSource for &mut S {
    fn read(
        &mut self,
        dictionary: &mut Dictionary,
        visit: &mut dyn FnMut(&mut Dictionary, Part),
    ) -> Result<Meta, ReadError> {
        (**self).read(dictionary, visit)
    }

    fn replay(&mut self, skipped: usize, visit: &mut dyn FnMut(Part)) -> Result<(), ReadError> {
        (**self).replay(skipped, visit)
    }
}

/// What a question needs of each sample. History is faster to read with less.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Needs {
    pub labels: Keys,
    pub stacks: bool,
    /// Without them, all locations of one line of a function may be one, at the function's start.
    pub addresses: bool,
    /// Whether [`Sample::step`] is to be filled in.
    pub steps: bool,
}

/// Which labels are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keys {
    Only(Vec<String>),
    AllBut(&'static [&'static str]),
}

impl Needs {
    pub const ALL_BUT_STEPS: Self = Self { steps: false, ..Self::EVERYTHING };
    pub const EVERYTHING: Self =
        Self { labels: Keys::AllBut(&[]), stacks: true, addresses: true, steps: true };

    pub fn has_label(&self, key: &str) -> bool {
        match &self.labels {
            Keys::Only(keys) => keys.iter().any(|it| it == key),
            Keys::AllBut(keys) => !keys.contains(&key),
        }
    }
}
