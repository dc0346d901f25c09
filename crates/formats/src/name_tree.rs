//! Stacks by the names in them, for the formats that know a frame only by its name. Each name is held once, however
//! deep the stacks are.

use std::ops::Range;

use indexmap::IndexSet;
use profiler_profile::{
    LocationId, ReadError, StackId, StackTree, marker::NO_STACK, memory, symbols::NamedProfile,
    text::printable,
};
use rustc_hash::FxBuildHasher;

/// About what a node takes, with its values and its place in an order.
const NODE_BYTES: usize = 64;

/// A parent precedes its children, and node 0 is above the outermost frames.
#[derive(Default)]
pub struct NameTree {
    /// They are printable, and have no semicolon.
    pub names: IndexSet<String, FxBuildHasher>,
    /// A node's location is the index of its name.
    nodes: StackTree,
}

impl NameTree {
    /// Returns the node and the width of each sample.
    pub fn add(&mut self, named: &NamedProfile) -> Result<Vec<(usize, i64)>, ReadError> {
        let NamedProfile { profile, symbols } = named;
        memory::reserve(symbols.bytes_as_rows() + 16 * profile.part.size())?;
        let mut intern = |name: &str| {
            LocationId(self.names.insert_full(printable(name).replace(';', ":")).0 as u32)
        };
        let (no_stack, names) =
            (intern(NO_STACK), Vec::from_iter(symbols.all.iter().map(|it| intern(&it.name))));
        let of_stack = profile.part.fold_stacks(StackId::EMPTY, |parent, at| {
            let frames = symbols.frames(at);
            if memory::reserve(NODE_BYTES * frames.len()).is_err() {
                return parent;
            }
            frames.iter().fold(parent, |node, it| self.nodes.child(node, names[it.symbol as usize]))
        });
        // The caller's own values for each node come on top.
        memory::reserve(NODE_BYTES / 2 * self.len())?;
        let samples = profile.part.samples.iter().map(|sample| {
            let node = match of_stack[sample.stack.index()] {
                StackId::EMPTY => self.nodes.child(StackId::EMPTY, no_stack),
                node => node,
            };
            (node.index(), profile.meta.width(sample))
        });
        Ok(samples.collect())
    }

    pub fn len(&self) -> usize {
        self.nodes.nodes.len()
    }

    pub fn parent(&self, node: usize) -> usize {
        self.nodes.nodes[node].parent.index()
    }

    /// Its index among the names.
    pub fn name_of(&self, node: usize) -> usize {
        self.nodes.nodes[node].location.index()
    }

    /// By node, the sum of the widths of its own samples.
    pub fn sums(&self, samples: &[(usize, i64)]) -> Vec<i64> {
        let mut sums = vec![0_i64; self.len()];
        samples.iter().for_each(|(node, width)| sums[*node] = sums[*node].saturating_add(*width));
        sums
    }
}

/// The part of `entries`, which are sorted by their parents, that is right below `node`.
pub fn below<T>(entries: &[T], node: usize, parent_of: impl Fn(&T) -> usize) -> Range<usize> {
    entries.partition_point(|it| parent_of(it) < node)
        ..entries.partition_point(|it| parent_of(it) <= node)
}
