//! Assembles a profile, storing each distinct part once.

use std::{collections::BTreeMap, hash::Hash};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    FrameKind, Function, FunctionId, Labels, LabelsId, Line, Location, LocationId, Meta, Module,
    ModuleId, Profile, Sample, SourceFile, StackId, StackTree,
};
use crate::code::FunctionCode;

type Set<T> = IndexSet<T, FxBuildHasher>;

/// Callers pass only IDs that the same builder gave them.
#[derive(Default)]
pub struct ProfileBuilder {
    modules: Set<Module>,
    functions: Set<Function>,
    locations: Set<Location>,
    stacks: StackTree,
    labels: Set<Labels>,
    samples: Vec<Sample>,
    code: BTreeMap<(ModuleId, u64), FunctionCode>,
    sources: BTreeMap<String, SourceFile>,
    /// The sum of the values' magnitudes, which bounds every sum that a query forms.
    magnitude: u64,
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
        self.stacks.child(parent, location)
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
        self.samples.len() + self.stacks.nodes.len()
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

    /// Adds some samples of another profile, and only what they use.
    pub(super) fn append_samples(
        &mut self,
        other: &Profile,
        samples: &[Sample],
        edit: impl Fn(&Labels) -> Labels,
    ) {
        let (mut locations, mut labels) = (FxHashMap::default(), FxHashMap::default());
        for sample in samples {
            let frames: Vec<LocationId> = other.frames(sample.stack).collect();
            let stack = frames.into_iter().rev().fold(StackId::EMPTY, |stack, at| {
                let location = *locations.entry(at).or_insert_with(|| {
                    let mut location = other.location(at).clone();
                    location.module = self.module(other.module(location.module).clone());
                    for line in &mut location.lines {
                        line.function = self.function(other.function(line.function).clone());
                    }
                    self.location(location)
                });
                self.stack(stack, location)
            });
            let labels = *labels
                .entry(sample.labels)
                .or_insert_with(|| self.labels(edit(other.labels(sample.labels))));
            self.sample(Sample { stack, labels, ..*sample });
        }
    }

    /// Returns `None` if the values are too large to be summed.
    pub fn finish(self, meta: Meta) -> Option<Profile> {
        i64::try_from(self.magnitude).ok()?;
        Some(self.finish_within_bounds(meta))
    }

    pub(super) fn finish_within_bounds(self, meta: Meta) -> Profile {
        Profile {
            meta,
            modules: self.modules.into_iter().collect(),
            functions: self.functions.into_iter().collect(),
            locations: self.locations.into_iter().collect(),
            stacks: self.stacks.nodes,
            labels: self.labels.into_iter().collect(),
            samples: self.samples,
            code: self.code,
            sources: self.sources,
        }
    }
}
