//! Copies what a tally uses from a segment's tables into a profile.

use profiler_analysis::profile::{
    FrameKind, FunctionId, Line, Location, LocationId, Module, ModuleId, ProfileBuilder, Sample,
    StackId,
};

use super::tally::Tally;
use crate::{
    bytes::hex,
    store::tables::{NameTables, Tables},
};

const KERNEL: &str = "[kernel]";

pub struct Translator<'a> {
    tables: &'a Tables,
    names: &'a NameTables,
    fold_kernel: bool,
    builder: &'a mut ProfileBuilder,
    modules: Vec<Option<ModuleId>>,
    functions: Vec<Option<FunctionId>>,
    locations: Vec<Option<LocationId>>,
}

impl<'a> Translator<'a> {
    pub fn new(
        tables: &'a Tables,
        names: &'a NameTables,
        fold_kernel: bool,
        builder: &'a mut ProfileBuilder,
    ) -> Self {
        Self {
            tables,
            names,
            fold_kernel,
            builder,
            modules: vec![None; tables.modules.len()],
            functions: vec![None; names.functions.len()],
            locations: vec![None; tables.locations.len()],
        }
    }

    pub fn add(mut self, used: &[bool], mut tally: Tally<'_>) {
        let tables = self.tables;
        let mut stacks = vec![StackId::EMPTY; tables.stacks.len()];
        for (id, (parent, location)) in
            tables.stacks.iter().enumerate().skip(1).filter(|(id, _)| used[*id])
        {
            let above = stacks[*parent as usize];
            let is_folded = self.fold_kernel
                && *parent != 0
                && self.is_kernel(tables.stacks[*parent as usize].1);
            stacks[id] = if is_folded {
                above
            } else {
                let location = self.location(*location);
                self.builder.stack(above, location)
            };
        }
        let labels: Vec<_> = std::mem::take(&mut tally.labels)
            .into_iter()
            .map(|it| self.builder.labels(it))
            .collect();
        for (index, stack, (count, value)) in tally.sums() {
            self.builder.sample(Sample {
                stack: stacks[stack as usize],
                labels: labels[index as usize],
                count,
                value,
            });
        }
    }

    fn is_kernel(&self, location: u32) -> bool {
        self.tables.modules[self.tables.locations[location as usize].module as usize].kind
            == FrameKind::Kernel
    }

    fn location(&mut self, id: u32) -> LocationId {
        if let Some(known) = self.locations[id as usize] {
            return known;
        }
        let stored = self.tables.locations[id as usize];
        let info = &self.tables.modules[stored.module as usize];
        let location = match info.kind {
            FrameKind::Marker => self.builder.marker(&info.path),
            FrameKind::Kernel if self.fold_kernel => {
                self.builder.named_location(Module::named(KERNEL, FrameKind::Kernel), KERNEL)
            }
            _ => {
                let names = self.names;
                let lines = names
                    .lines(id)
                    .iter()
                    .map(|it| Line { function: self.function(it.function), line: it.line })
                    .collect();
                let module = self.module(stored.module as usize);
                self.builder.location(Location {
                    module,
                    address: stored.address,
                    entry: stored.entry,
                    lines,
                })
            }
        };
        *self.locations[id as usize].insert(location)
    }

    fn function(&mut self, id: FunctionId) -> FunctionId {
        *self.functions[id.index()]
            .get_or_insert_with(|| self.builder.function(self.names.functions[id.index()].clone()))
    }

    fn module(&mut self, id: usize) -> ModuleId {
        let info = &self.tables.modules[id];
        *self.modules[id].get_or_insert_with(|| {
            self.builder.module(Module {
                path: info.path.clone(),
                kind: info.kind,
                build_id: hex(&info.build_id),
                content_hash: info.content_hash.map(|hash| hex(&hash)).unwrap_or_default(),
                code: info.code,
                built: info.modified.map(crate::store::timestamp),
                is_interpreter: info.is_interpreter,
                problem: info.problem.clone().or(self.names.problems[id].clone()),
            })
        })
    }
}
