//! Gives the stacks of the segment being written their IDs, and notes the new ones.

use profiler_profile::{LocationId, StackId, StackTree};
use rustc_hash::FxHashMap;

use crate::{
    disk::Branches,
    stacks::{Location, Tables},
};

/// Roughly what an entry of each kind takes in memory.
const STACK_BYTES: usize = 8;
const BRANCH_BYTES: usize = 20;
const LOCATION_BYTES: usize = 50;
const FUNCTION_BYTES: usize = 40;
const CALLEE_BYTES: usize = 20;

/// What the writer keeps of a location. Ranks are as [`Branches`] has them.
#[derive(Clone, Copy)]
struct Ranked {
    function: u32,
    rank: u32,
    callees: u32,
}

#[derive(Default)]
pub struct Interner {
    tree: StackTree,
    branches: usize,
    /// By module and address.
    ids: FxHashMap<(u32, u64), u32>,
    locations: Vec<Ranked>,
    /// By module and entry: the function's ID, and how many locations it has.
    functions: FxHashMap<(u32, u64), (u32, u32)>,
    /// By the caller's location, or [`u32::MAX`] for none, and the function: its rank.
    callees: FxHashMap<(u32, u32), u32>,
    outermost_functions: u32,
    /// Whether the stack that is being interned has left the known ones.
    is_in_branch: bool,
    pub unwritten: Branches,
}

/// A frame that has been interned.
pub struct Interned {
    pub stack: u32,
    pub location: u32,
    pub is_new_location: bool,
}

impl Interner {
    /// Ranks follow from the order of the stacks, so interning those again restores them. `None` if one is stored twice.
    pub fn resume(tables: &Tables) -> Option<Self> {
        let mut interner = Self::default();
        for id in 1..tables.stacks.len() as u32 {
            interner.add_stored(tables, id, 0)?;
        }
        Some(Self { unwritten: Branches::default(), ..interner })
    }

    /// Adds the next stack of `tables`, and returns whether it ends a branch. `None` if it gets other IDs here.
    pub fn add_stored(&mut self, tables: &Tables, id: u32, code_start: u64) -> Option<bool> {
        let (parent, location) = tables.stacks[id as usize];
        let is_last = tables.stacks.get(id as usize + 1).is_none_or(|(next, _)| *next != id);
        let interned = self.add(parent, tables.locations[location as usize], code_start, is_last);
        ((interned.stack, interned.location) == (id, location)).then_some(is_last)
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        self.tree.nodes.len() * STACK_BYTES
            + self.branches * BRANCH_BYTES
            + self.locations.len() * LOCATION_BYTES
            + self.functions.len() * FUNCTION_BYTES
            + self.callees.len() * CALLEE_BYTES
    }

    pub fn location_id(&self, module: u32, address: u64) -> Option<u32> {
        self.ids.get(&(module, address)).copied()
    }

    /// Takes the frames of a stack in turn, outermost first. `code_start` is that of the frame's module.
    pub fn add(&mut self, parent: u32, at: Location, code_start: u64, is_last: bool) -> Interned {
        let (next_location, next_stack) = (self.locations.len() as u32, self.tree.nodes.len());
        let location = *self.ids.entry((at.module, at.address)).or_insert(next_location);
        let stack = self.tree.child(StackId(parent), LocationId(location));
        let interned =
            Interned { stack: stack.0, location, is_new_location: location == next_location };
        if stack.index() < next_stack {
            return interned;
        }

        match self.unwritten.lengths.last_mut().filter(|_| self.is_in_branch) {
            Some(length) => *length += 1,
            None => {
                self.branches += 1;
                self.unwritten.parents.push(parent);
                self.unwritten.lengths.push(1);
            }
        }
        self.is_in_branch = !is_last;
        let known_functions = self.functions.len() as u32;
        if interned.is_new_location {
            self.add_location(at, code_start);
        }
        let Ranked { function, rank, .. } = self.locations[location as usize];
        self.add_call(parent, function, function == known_functions);
        let Branches { call_locations, last_locations, .. } = &mut self.unwritten;
        let column = if is_last { last_locations } else { call_locations };
        column.push(if interned.is_new_location { 0 } else { rank });
        interned
    }

    fn add_location(&mut self, Location { module, address, entry }: Location, code_start: u64) {
        let next = self.functions.len() as u32;
        let (function, locations) = self.functions.entry((module, entry)).or_insert_with(|| {
            self.unwritten.function_modules.push(module);
            self.unwritten.function_entries.push(entry.wrapping_sub(code_start));
            (next, 0)
        });
        *locations += 1;
        self.locations.push(Ranked { function: *function, rank: *locations, callees: 0 });
        self.unwritten.offsets.push(address.wrapping_sub(entry));
    }

    fn add_call(&mut self, parent: u32, function: u32, is_new: bool) {
        let caller = (parent != 0).then(|| self.tree.nodes[parent as usize].location.0);
        let count = caller
            .map_or(&mut self.outermost_functions, |at| &mut self.locations[at as usize].callees);
        let caller = caller.unwrap_or(u32::MAX);
        let rank = *self.callees.entry((caller, function)).or_insert(*count + 1);
        if rank > *count {
            *count = rank;
            self.unwritten.callees.push(0);
            self.unwritten.functions.push(if is_new { 0 } else { function + 1 });
        } else {
            self.unwritten.callees.push(rank);
        }
    }
}

#[cfg(test)]
mod tests {
    use profiler_profile::FrameKind;
    use profiler_sample::ModuleInfo;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{Version, disk};

    fn location((module, address): (u32, u64)) -> Location {
        Location { module, address, entry: address / 4 * 4 }
    }

    #[test]
    fn a_stack_that_is_stored_twice_is_not_resumed() {
        let mut tables = Tables::default();
        tables.locations.push(location((0, 0)));
        tables.stacks.extend([(0, 0), (0, 0), (2, 0)]);
        assert!(Interner::resume(&tables).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

        #[test]
        fn stacks_read_back_across_rows_joins_and_restarts(
            steps in prop::collection::vec((prop::collection::vec((0..2_u32, 0..12_u64), 0..6), 0..12), 1..80),
        ) {
            let (mut interner, mut rows, mut ids) = (Interner::default(), Vec::<Vec<u8>>::new(), Vec::new());
            interner.unwritten.modules = vec![ModuleInfo::named("", FrameKind::Native).into(); 2];
            let read = |rows: &[Vec<u8>]| {
                let mut tables = Tables::default();
                rows.iter().for_each(|row| tables.add_row(Version::Two, &disk::decompress(row).unwrap()).unwrap());
                tables
            };
            for (index, (frames, then)) in steps.iter().enumerate() {
                let add = |stack, (depth, at): (usize, &_)| interner.add(stack, location(*at), 0, depth + 1 == frames.len()).stack;
                ids.push(frames.iter().enumerate().fold(0, add));
                if *then < 3 || index + 1 == steps.len() {
                    rows.push(disk::compress(&std::mem::take(&mut interner.unwritten).encode().unwrap(), 1).unwrap());
                }
                match then {
                    0 => interner = Interner::resume(&read(&rows)).unwrap(),
                    1 => rows = vec![disk::join("stacks", rows.iter().map(Vec::as_slice)).unwrap()],
                    _ => {}
                }
            }
            let tables = read(&rows);
            for ((frames, _), mut stack) in steps.iter().zip(ids) {
                for frame in frames.iter().rev() {
                    let (parent, at) = tables.stacks[stack as usize];
                    prop_assert_eq!(tables.locations[at as usize], location(*frame));
                    stack = parent;
                }
                prop_assert_eq!(stack, 0);
            }
        }
    }
}
