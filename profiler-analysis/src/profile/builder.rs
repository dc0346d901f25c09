//! Assembles a profile, storing each distinct part once.

use std::{collections::BTreeMap, hash::Hash};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::{
    FrameKind, Function, FunctionId, Labels, LabelsId, Line, Location, LocationId, Meta, Module,
    ModuleId, Profile, Sample, SourceFile, StackId, StackNode,
};
use crate::code::FunctionCode;

type Set<T> = IndexSet<T, FxBuildHasher>;

/// Callers pass only IDs that the same builder gave them.
pub struct ProfileBuilder {
    modules: Set<Module>,
    functions: Set<Function>,
    locations: Set<Location>,
    stacks: Set<StackNode>,
    labels: Set<Labels>,
    samples: Vec<Sample>,
    code: BTreeMap<(ModuleId, u64), FunctionCode>,
    sources: BTreeMap<String, SourceFile>,
    /// The sum of the values' magnitudes, which bounds every sum that a query forms.
    magnitude: u64,
}

impl Default for ProfileBuilder {
    fn default() -> Self {
        let empty = StackNode { parent: StackId::EMPTY, location: LocationId(u32::MAX) };
        Self {
            modules: Set::default(),
            functions: Set::default(),
            locations: Set::default(),
            stacks: Set::from_iter([empty]),
            labels: Set::default(),
            samples: Vec::new(),
            code: BTreeMap::new(),
            sources: BTreeMap::new(),
            magnitude: 0,
        }
    }
}

fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    set.insert_full(value).0 as u32
}

impl ProfileBuilder {
    pub fn module(&mut self, module: Module) -> ModuleId {
        ModuleId(intern(&mut self.modules, module))
    }

    pub fn function(&mut self, function: Function) -> FunctionId {
        FunctionId(intern(&mut self.functions, function))
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        LocationId(intern(&mut self.locations, location))
    }

    /// A location of which only the name is known.
    pub fn named_location(&mut self, module: Module, name: &str) -> LocationId {
        let module = self.module(module);
        let function = self.function(Function { name: name.into(), ..Function::default() });
        let lines = vec![Line { function, line: 0 }];
        self.location(Location { module, address: 0, entry: 0, lines })
    }

    /// A frame that is a note and not code.
    pub fn marker(&mut self, name: &str) -> LocationId {
        self.named_location(Module::named("", FrameKind::Marker), name)
    }

    /// The stack in which `parent` calls `location`.
    pub fn stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        StackId(intern(&mut self.stacks, StackNode { parent, location }))
    }

    pub fn labels(&mut self, labels: Labels) -> LabelsId {
        LabelsId(intern(&mut self.labels, labels))
    }

    pub fn sample(&mut self, sample: Sample) {
        self.magnitude = self.magnitude.saturating_add(sample.value.unsigned_abs());
        self.samples.push(sample);
    }

    /// The number of samples and stack frames so far.
    pub fn size(&self) -> usize {
        self.samples.len() + self.stacks.len()
    }

    /// Adds everything in another profile.
    pub fn append(&mut self, other: Profile) {
        let modules: Vec<_> = other.modules.into_iter().map(|it| self.module(it)).collect();
        let functions: Vec<_> = other.functions.into_iter().map(|it| self.function(it)).collect();
        let labels: Vec<_> = other.labels.into_iter().map(|it| self.labels(it)).collect();
        let mut locations = Vec::with_capacity(other.locations.len());
        for mut location in other.locations {
            location.module = modules[location.module.index()];
            for line in &mut location.lines {
                line.function = functions[line.function.index()];
            }
            locations.push(self.location(location));
        }
        self.code.extend(
            other
                .code
                .into_iter()
                .map(|((module, address), code)| ((modules[module.index()], address), code)),
        );
        self.sources.extend(other.sources);
        let mut stacks = vec![StackId::EMPTY];
        for node in &other.stacks[1..] {
            stacks.push(self.stack(stacks[node.parent.index()], locations[node.location.index()]));
        }
        for sample in other.samples {
            let (stack, labels) = (stacks[sample.stack.index()], labels[sample.labels.index()]);
            self.sample(Sample { stack, labels, ..sample });
        }
    }

    /// Returns `None` if the values are too large to be summed.
    pub fn finish(self, meta: Meta) -> Option<Profile> {
        i64::try_from(self.magnitude).ok()?;
        Some(Profile {
            meta,
            modules: self.modules.into_iter().collect(),
            functions: self.functions.into_iter().collect(),
            locations: self.locations.into_iter().collect(),
            stacks: self.stacks.into_iter().collect(),
            labels: self.labels.into_iter().collect(),
            samples: self.samples,
            code: self.code,
            sources: self.sources,
        })
    }
}
