//! Adds parts up into one of a bounded size, for the answers that hold stacks.
//!
//! Beyond the bound, steps of time get longer, and then the smallest stacks lose their middle: `main;a;b;c;leaf` becomes
//! `main;[merged];leaf`. So the total stays, and so does the self time of every function, unless there
//! are too many leaves as well.

use indexmap::IndexMap;
use profiler_profile::{
    Dictionary, LabelsId, LocationId, Meta, Part, Profile, ReadError, Sample, SampleSource,
    StackId, StackTree, marker::MERGED, memory, steps,
};
use rustc_hash::FxBuildHasher;

use crate::summary::percent;

pub(crate) struct Merger {
    marker: LocationId,
    /// Of stack frames and samples.
    limit: usize,
    stacks: StackTree,
    /// Counts and values, by step too.
    sums: IndexMap<(StackId, LabelsId, u32), (u64, i64), FxBuildHasher>,
    /// How many of the source's steps make one.
    step_factor: u32,
}

impl Merger {
    pub fn new(marker: LocationId, limit: usize) -> Self {
        Self {
            marker,
            limit,
            stacks: StackTree::default(),
            sums: IndexMap::default(),
            step_factor: 1,
        }
    }

    fn size(&self) -> usize {
        self.stacks.nodes.len() + self.sums.len()
    }

    pub fn add(&mut self, part: &Part) {
        if memory::reserve(part.working_bytes()).is_err() {
            return;
        }
        self.add_above(part, 1, true, self.step_factor);
        while self.size() > self.limit
            && self.sums.len() > self.limit / 4
            && self.has_several_steps()
        {
            let part = self.take();
            self.step_factor *= 2;
            self.add_above(&part, 1, true, 2);
        }
        if self.size() > self.limit {
            self.shrink();
        }
    }

    fn has_several_steps(&self) -> bool {
        let steps = || self.sums.keys().map(|(.., step)| step);
        self.step_factor < 1 << 31 && steps().min() != steps().max()
    }

    /// Of the stacks that weigh less than `least`, only the callers that weigh more are kept, and perhaps the leaf.
    fn add_above(&mut self, part: &Part, least: u64, keeps_leaves: bool, step_factor: u32) {
        let weights = weigh(part);
        // By stack: its deepest caller that is kept, which may be itself.
        let mut kept = vec![StackId::EMPTY; part.stacks.len()];
        for (index, node) in part.stacks.iter().enumerate().skip(1) {
            let parent = kept[node.parent.index()];
            kept[index] = if weights[index] >= least {
                self.stacks.child(parent, node.location)
            } else {
                parent
            };
        }
        let is_kept = |stack: StackId| stack == StackId::EMPTY || weights[stack.index()] >= least;
        for sample in &part.samples {
            let (mut stack, leaf) = (kept[sample.stack.index()], part.stacks[sample.stack.index()]);
            if !is_kept(sample.stack) {
                let loses_frames = !is_kept(leaf.parent) || !keeps_leaves;
                if loses_frames && self.stacks.nodes[stack.index()].location != self.marker {
                    stack = self.stacks.child(stack, self.marker);
                }
                if keeps_leaves {
                    stack = self.stacks.child(stack, leaf.location);
                }
            }
            let (count, value) =
                self.sums.entry((stack, sample.labels, sample.step / step_factor)).or_default();
            (*count, *value) = (count.saturating_add(sample.count), *value + sample.value);
        }
    }

    /// To half the limit, so that it is seldom needed.
    fn shrink(&mut self) {
        let part = self.take();
        let mut weights = weigh(&part);
        let (total, rank) = (weights[0], (self.limit / 8).min(weights.len() - 1));
        let first = weights.select_nth_unstable_by(rank, |a, b| b.cmp(a)).1.saturating_add(1);
        drop(weights);

        let rising = move || {
            std::iter::successors(Some(first), move |least| {
                (*least <= total).then(|| least.saturating_mul(4))
            })
        };
        // With more leaves and labels than fit, the small stacks' leaves must go too.
        let attempts = rising().map(|least| (least, true)).take_while(|(least, _)| *least <= total);
        for (least, keeps_leaves) in attempts.chain(rising().map(|least| (least, false))) {
            self.take();
            self.add_above(&part, least, keeps_leaves, 1);
            if self.size() <= self.limit / 2 {
                break;
            }
        }
        // Labels are never merged, so they alone may fill it.
        self.limit = self.limit.max(2 * self.size());
    }

    fn take(&mut self) -> Part {
        // The samples are copied, and the stacks are then weighed or folded.
        if memory::reserve(size_of::<Sample>() * self.sums.len() + 16 * self.stacks.nodes.len())
            .is_err()
        {
            (self.sums, self.stacks) = Default::default();
        }
        let sample =
            |((stack, labels, step), (count, value))| Sample { stack, labels, count, value, step };
        Part {
            samples: std::mem::take(&mut self.sums).into_iter().map(sample).collect(),
            stacks: std::mem::take(&mut self.stacks).nodes,
        }
    }

    /// Notes in `meta` what was merged.
    pub fn finish(mut self, meta: &mut Meta) -> Part {
        meta.first_step =
            meta.first_step.and_then(|first| steps::lengthened(first, self.step_factor));
        let part = self.take();
        let is_merged = part.fold_stacks(false, |above, at| above || at == self.marker);
        let merged: i64 = part
            .samples
            .iter()
            .filter(|it| is_merged[it.stack.index()])
            .map(|it| it.value.abs())
            .sum();
        if is_merged.contains(&true) {
            let share = percent(merged as f64, part.total() as f64);
            meta.warnings.push(format!(
                "there are too many different stacks, so in the smallest ({share}% of the total) {MERGED} stands for \
                 some calls: a shorter range has them all"
            ));
        }
        part
    }
}

fn weigh(part: &Part) -> Vec<u64> {
    part.weigh_stacks(|sample| sample.value.unsigned_abs().max(1))
}

/// All of a source as one profile of at most about `limit` stack frames and samples.
pub fn collect(source: &mut dyn SampleSource, limit: usize) -> Result<Profile, ReadError> {
    let mut dictionary = Dictionary::default();
    // A source adds to the dictionary while it is read, so the marker's ID is known only afterwards.
    const UNKNOWN_MARKER: LocationId = LocationId(u32::MAX - 1);
    let mut merger = Merger::new(UNKNOWN_MARKER, limit);
    let mut meta = source.read(&mut dictionary, &mut |_, part| merger.add(&part))?;
    let mut part = merger.finish(&mut meta);
    for node in part.stacks.iter_mut().filter(|node| node.location == UNKNOWN_MARKER) {
        node.location = dictionary.add_marker(MERGED);
    }

    Ok(Profile { meta, dictionary, part })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_too_many_leaves_a_heavy_stack_still_stays_whole() {
        let small: String = (0..5000).map(|leaf| format!("main;a;f{leaf} 1\n")).collect();
        let mut source =
            profiler_formats::read(format!("main;b;hot 900\n{small}").as_bytes(), None).unwrap();
        let merged =
            profiler_profile::symbols::NamedProfile::new(collect(&mut source, 1000).unwrap());
        assert_eq!(
            profiler_formats::folded::write(&merged),
            b"main;a;[merged] 5000\nmain;b;hot 900\n"
        );
    }
}
