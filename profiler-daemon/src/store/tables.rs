//! A segment's dictionary and names, decoded and checked.

use std::collections::BTreeSet;

use profiler_analysis::profile::{Function, FunctionId, Line, Problem};
use rusqlite::Connection;

use super::{
    format::{Additions, Context, FunctionList, Location, NameBlock},
    segment::{self, SegmentError},
};
use crate::{sample::ModuleInfo, symbolize::SourceId};

/// Every ID in it is valid.
pub struct Tables {
    pub modules: Vec<ModuleInfo>,
    pub contexts: Vec<Context>,
    pub locations: Vec<Location>,
    /// The parent and location of each stack. Entry 0 is the empty stack.
    pub stacks: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Default)]
pub struct LocationNames {
    first_line: u32,
    depth: u32,
    /// What it was last named from, or `None` if it never was.
    pub source: Option<SourceId>,
    pub complete: bool,
}

pub struct NameTables {
    pub functions: Vec<Function>,
    lines: Vec<Line>,
    pub by_location: Vec<LocationNames>,
    pub problems: Vec<Option<Problem>>,
}

fn require(condition: bool) -> Result<(), SegmentError> {
    if condition {
        Ok(())
    } else {
        Err(SegmentError::damaged("a block refers to something that is missing"))
    }
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            modules: Vec::new(),
            contexts: Vec::new(),
            locations: Vec::new(),
            stacks: vec![(0, 0)],
        }
    }
}

impl Tables {
    pub fn read(connection: &Connection) -> Result<Self, SegmentError> {
        let mut tables = Self::default();
        segment::for_each_block(connection, "dictionary", |block| tables.extend(block))?;
        Ok(tables)
    }

    /// The modules of the stacks that are marked.
    pub fn modules_on(&self, used: &[bool]) -> BTreeSet<u32> {
        let mut is_used = vec![false; self.modules.len()];
        for ((_, location), _) in self.stacks.iter().zip(used).skip(1).filter(|(_, used)| **used) {
            is_used[self.locations[*location as usize].module as usize] = true;
        }
        (0..).zip(is_used).filter_map(|(id, is_used)| is_used.then_some(id)).collect()
    }

    pub fn extend(&mut self, block: Additions) -> Result<(), SegmentError> {
        self.modules.extend(block.modules);
        self.contexts.extend(block.contexts);
        let mut unused_location = self.locations.len() as u32;
        for ((module, entry), offset) in block
            .location_modules
            .into_iter()
            .zip(block.location_entries)
            .zip(block.location_offsets)
        {
            require((module as usize) < self.modules.len())?;
            let entry = entry.wrapping_add(self.modules[module as usize].code.start);
            self.locations.push(Location { module, address: entry.wrapping_add(offset), entry });
        }
        for (distance, location) in block.stack_parents.into_iter().zip(block.stack_locations) {
            let id = self.stacks.len() as u32;
            let location = location.checked_sub(1).unwrap_or_else(|| {
                unused_location += 1;
                unused_location - 1
            });
            require((1..=id).contains(&distance) && (location as usize) < self.locations.len())?;
            self.stacks.push((id - distance, location));
        }
        Ok(())
    }
}

impl NameTables {
    pub fn new(tables: &Tables) -> Self {
        Self {
            functions: Vec::new(),
            lines: Vec::new(),
            by_location: vec![LocationNames::default(); tables.locations.len()],
            problems: vec![None; tables.modules.len()],
        }
    }

    pub fn read(connection: &Connection, tables: &Tables) -> Result<Self, SegmentError> {
        let (mut names, mut running) = (Self::new(tables), Vec::new());
        segment::for_each_block(connection, "names", |blocks: Vec<NameBlock>| {
            blocks.into_iter().try_for_each(|block| names.extend(block, &mut running))
        })?;
        Ok(names)
    }

    /// `running` says where each function of the running list is in `self.functions`.
    pub fn extend(&mut self, block: NameBlock, running: &mut Vec<u32>) -> Result<(), SegmentError> {
        let mut private = Vec::new();
        let list = if block.list == FunctionList::Private { &mut private } else { running };
        if block.list == FunctionList::Restart {
            list.clear();
        }
        list.extend((self.functions.len() as u32..).take(block.functions.len()));
        self.functions.extend(block.functions);
        require((block.module as usize) < self.problems.len())?;
        self.problems[block.module as usize] = block.problem;

        let mut lines = block.line_functions.into_iter().zip(block.line_numbers);
        let mut location = 0_u32;
        for (step, depth) in block.locations.into_iter().zip(block.depths) {
            location = location.wrapping_add(step);
            let first_line = self.lines.len() as u32;
            for (function, line) in lines.by_ref().take(depth as usize) {
                require((function as usize) < list.len())?;
                self.lines.push(Line { function: FunctionId(list[function as usize]), line });
            }
            require(
                (location as usize) < self.by_location.len()
                    && self.lines.len() as u32 - first_line == depth,
            )?;
            let names = &mut self.by_location[location as usize];
            (names.source, names.complete) = (Some(block.source), block.complete);
            if depth > 0 {
                (names.first_line, names.depth) = (first_line, depth);
            }
        }
        Ok(())
    }

    /// Innermost first.
    pub fn lines(&self, location: u32) -> &[Line] {
        let LocationNames { first_line, depth, .. } = self.by_location[location as usize];
        &self.lines[first_line as usize..][..depth as usize]
    }
}
