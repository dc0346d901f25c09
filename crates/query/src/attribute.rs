//! Self and total time of anything that frames can be grouped by.

use std::hash::Hash;

use indexmap::IndexSet;
use profiler_profile::{Dictionary, LocationId, Part, Sample, StackId, memory};
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Spent in the group's own code.
    pub own: i64,
    /// Spent while the group was on the stack, however many times.
    pub total: i64,
}

/// Adds up the cost of groups, part by part. It takes time in proportion to the stack tree, not the
/// samples' depth.
pub struct Attribution<K> {
    keys: IndexSet<K, FxBuildHasher>,
    /// Location `n` has the groups from `starts[n]` to `starts[n + 1]`.
    groups: Vec<u32>,
    starts: Vec<u32>,
    costs: Vec<Cost>,
}

#[inline]
fn groups_in<'a>(
    groups: &'a [u32],
    starts: &[u32],
    at: LocationId,
) -> impl DoubleEndedIterator<Item = usize> + Clone + use<'a> {
    groups[starts[at.index()] as usize..starts[at.index() + 1] as usize]
        .iter()
        .map(|group| *group as usize)
}

impl<K: Hash + Eq> Attribution<K> {
    /// `groups_of` appends a location's groups, outermost first. A sample's own time goes to the last
    /// group of its innermost location.
    pub fn new(
        dictionary: &Dictionary,
        mut groups_of: impl FnMut(LocationId, &mut Vec<K>),
    ) -> Self {
        let mut keys = IndexSet::default();
        let (mut groups, mut starts, mut found) = (Vec::new(), vec![0], Vec::new());
        for location in 0..dictionary.locations().len() {
            groups_of(LocationId(location as u32), &mut found);
            if memory::reserve(found.len() * (size_of::<K>() + 2 * size_of::<Cost>())).is_err() {
                found.clear();
            }
            groups.extend(found.drain(..).map(|key| keys.insert_full(key).0 as u32));
            starts.push(groups.len() as u32);
        }
        Self { costs: vec![Cost::default(); keys.len()], keys, groups, starts }
    }

    /// Groups in which no time was spent are left out.
    pub fn finish(self) -> Vec<(K, Cost)> {
        self.keys
            .into_iter()
            .zip(self.costs)
            .filter(|(_, cost)| cost.total != 0 || cost.own != 0)
            .collect()
    }

    pub fn add(&mut self, part: &Part) {
        let rest = self.add_one_by_one(part);
        if !rest.is_empty() {
            self.add_as_tree(part, rest);
        }
    }

    /// Where stacks have little in common, this is faster and needs no memory for each frame. Returns the samples
    /// that are left once it is plain that they have more.
    fn add_one_by_one<'a>(&mut self, part: &'a Part) -> &'a [Sample] {
        let has_long_branches = part.stacks.len() > 8 * part.samples.len();
        let mut steps_left = if has_long_branches { 3 * part.stacks.len() } else { 0 };
        let mut last_counted = vec![u32::MAX; self.costs.len()];
        for (index, &Sample { mut stack, value, .. }) in part.samples.iter().enumerate() {
            if steps_left == 0 {
                return &part.samples[index..];
            }
            let mut is_innermost = true;
            while stack != StackId::EMPTY {
                let node = part.stacks[stack.index()];
                let groups = groups_in(&self.groups, &self.starts, node.location);
                if let Some(innermost) = groups.clone().next_back().filter(|_| is_innermost) {
                    self.costs[innermost].own += value;
                }
                for group in groups {
                    if std::mem::replace(&mut last_counted[group], index as u32) != index as u32 {
                        self.costs[group].total += value;
                    }
                }
                (stack, is_innermost, steps_left) =
                    (node.parent, false, steps_left.saturating_sub(1));
            }
        }
        &[]
    }

    fn add_as_tree(&mut self, part: &Part, samples: &[Sample]) {
        let Self { keys, groups, starts, costs } = self;
        let groups_at = |node: usize| groups_in(groups, starts, part.stacks[node].location);
        let mut below = vec![0_i64; part.stacks.len()];
        for sample in samples {
            below[sample.stack.index()] += sample.value;
        }
        for (node, value) in below.iter().enumerate().skip(1) {
            if let Some(innermost) = groups_at(node).next_back() {
                costs[innermost].own += value;
            }
        }
        // Links by index, in which 0 means none: the root is nobody's child.
        let mut first_child = vec![0_u32; part.stacks.len()];
        let mut next_sibling = vec![0_u32; part.stacks.len()];
        for node in (1..part.stacks.len()).rev() {
            let parent = part.stacks[node].parent.index();
            below[parent] += below[node];
            if below[node] != 0 || first_child[node] != 0 {
                next_sibling[node] = std::mem::replace(&mut first_child[parent], node as u32);
            }
        }

        let mut on_stack = vec![0_u32; keys.len()];
        let mut node = first_child[0] as usize;
        while node != 0 {
            for group in groups_at(node) {
                if on_stack[group] == 0 {
                    costs[group].total += below[node];
                }
                on_stack[group] += 1;
            }
            let mut next = first_child[node] as usize;
            while next == 0 && node != 0 {
                groups_at(node).for_each(|group| on_stack[group] -= 1);
                next = next_sibling[node] as usize;
                node = part.stacks[node].parent.index();
            }
            node = next;
        }
    }
}
