//! Stores each distinct stack once, as its caller's stack and one more location.

use rustc_hash::FxHashMap;

use crate::{LocationId, StackId, StackNode};

pub struct StackTree {
    /// Entry 0 stands for [`StackId::EMPTY`].
    pub nodes: Vec<StackNode>,
    /// Most stacks directly follow their parent, and finding them there spares a miss in a large hash table.
    other_children: FxHashMap<StackNode, StackId>,
}

impl Default for StackTree {
    fn default() -> Self {
        Self { nodes: vec![StackNode::ROOT], other_children: FxHashMap::default() }
    }
}

impl StackTree {
    /// The stack in which `parent` calls `location`.
    #[inline(always)]
    pub fn child(&mut self, parent: StackId, location: LocationId) -> StackId {
        let node = StackNode { parent, location };
        match self.nodes.get(parent.index() + 1) {
            None => self.append(node),
            Some(follower) if *follower == node => StackId(parent.0 + 1),
            Some(_) => self.other_child(node),
        }
    }

    fn other_child(&mut self, node: StackNode) -> StackId {
        let next = StackId(self.nodes.len() as u32);
        let id = *self.other_children.entry(node).or_insert(next);
        if id == next { self.append(node) } else { id }
    }

    /// Does not look whether the stack is known, so it may then be there twice.
    #[inline(always)]
    pub fn append(&mut self, node: StackNode) -> StackId {
        self.nodes.push(node);
        StackId(self.nodes.len() as u32 - 1)
    }
}
