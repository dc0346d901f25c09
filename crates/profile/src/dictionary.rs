//! What samples refer to: modules, functions, locations and labels, each stored once.

use std::{collections::BTreeMap, hash::Hash};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::{
    code::FunctionCode,
    counts::{CountedRun, FunctionCounts},
    parallel::{Activity, Role, Stitch},
    *,
};

type Set<T> = IndexSet<T, FxBuildHasher>;

/// It only grows, so an ID stays valid. Callers pass only IDs that it gave them.
#[derive(Clone, Debug, Default)]
pub struct Dictionary {
    modules: Set<Module>,
    /// By module.
    roles: Vec<Role>,
    functions: Set<Function>,
    /// By function.
    function_roles: Vec<Role>,
    locations: Set<Location>,
    labels: Set<Labels>,
    /// By module and address.
    pub code: BTreeMap<(ModuleId, u64), FunctionCode>,
    /// By the path in the debug information. Only a pack has any.
    pub sources: BTreeMap<String, SourceFile>,
    /// Only a pack of `record --counts` has these two. The keys are those of `code`.
    pub counted: Option<CountedRun>,
    pub counts: BTreeMap<(ModuleId, u64), FunctionCounts>,
}

fn intern<T: Hash + Eq>(set: &mut Set<T>, value: T) -> u32 {
    set.insert_full(value).0 as u32
}

impl Dictionary {
    pub fn add_module(&mut self, module: Module) -> ModuleId {
        let role = Role::of(&module.path, module.kind);
        let id = intern(&mut self.modules, module);
        self.roles.resize(self.modules.len(), role);
        ModuleId(id)
    }

    pub fn add_function(&mut self, function: Function) -> FunctionId {
        let id = FunctionId(intern(&mut self.functions, function));
        if id.index() == self.function_roles.len() {
            self.function_roles.push(Role::of_function(&self.function(id).name));
        }
        id
    }

    pub fn add_location(&mut self, location: Location) -> LocationId {
        LocationId(intern(&mut self.locations, location))
    }

    /// A location of which only the name is known.
    pub fn add_named_location(&mut self, module: Module, name: &str) -> LocationId {
        let module = self.add_module(module);
        let function = self.add_function(Function::named(name));
        self.add_location(Location {
            module,
            address: 0,
            entry: 0,
            lines: vec![Line { function, line: 0 }],
        })
    }

    /// A frame that is a note and not code.
    pub fn add_marker(&mut self, name: &str) -> LocationId {
        self.add_named_location(Module::named("", FrameKind::Marker), name)
    }

    pub fn add_labels(&mut self, labels: Labels) -> LabelsId {
        LabelsId(intern(&mut self.labels, labels))
    }

    /// Adds a location of another dictionary, with its module and functions.
    pub fn import_location(&mut self, other: &Self, id: LocationId) -> LocationId {
        let mut location = other.location(id).clone();
        location.module = self.add_module(other.module(location.module).clone());
        for line in &mut location.lines {
            line.function = self.add_function(other.function(line.function).clone());
        }
        self.add_location(location)
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.index()]
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()]
    }

    pub fn labels(&self, id: LabelsId) -> &Labels {
        &self.labels[id.index()]
    }

    pub fn modules(&self) -> &Set<Module> {
        &self.modules
    }

    pub fn functions(&self) -> &Set<Function> {
        &self.functions
    }

    /// The length of all its functions' names and files.
    pub fn text_bytes(&self) -> usize {
        self.functions.iter().map(|it| it.name.len() + it.file.len()).sum()
    }

    pub fn locations(&self) -> &Set<Location> {
        &self.locations
    }

    pub fn label_sets(&self) -> &Set<Labels> {
        &self.labels
    }

    pub fn module_at(&self, location: LocationId) -> &Module {
        self.module(self.location(location).module)
    }

    pub fn role_at(&self, location: LocationId) -> Role {
        let Location { module, lines, .. } = self.location(location);
        match (self.roles[module.index()], lines.last()) {
            (Role::User, Some(line)) if self.module(*module).kind == FrameKind::Native => {
                self.function_roles[line.function.index()]
            }
            (role, _) => role,
        }
    }

    /// The name of the location's innermost function, if it has one.
    pub fn name_at(&self, location: LocationId) -> Option<&str> {
        Some(&self.function(self.location(location).lines.first()?.function).name)
    }

    /// `None` for code.
    pub fn marker_at(&self, location: LocationId) -> Option<&str> {
        (self.module_at(location).kind == FrameKind::Marker).then(|| self.name_at(location))?
    }

    pub fn stitch_at(&self, location: LocationId) -> Option<Stitch> {
        Stitch::from_frame_name(self.marker_at(location)?)
    }

    pub fn activity_at(&self, location: LocationId) -> Option<Activity> {
        Activity::from_frame_name(self.marker_at(location)?)
    }

    pub fn truncation_at(&self, location: LocationId) -> Option<Truncation> {
        Truncation::from_frame_name(self.marker_at(location)?)
    }

    /// What code without a name is called: `libfoo.so+0x1a2b0`, after the start of its function. Where generated
    /// functions start is unknown, so those are all `[unnamed java code]`.
    pub fn placeholder(&self, location: &Location) -> String {
        let module = self.module(location.module);
        match module.name() {
            name if module.kind == FrameKind::Jit => {
                format!("[unnamed {} code]", name.trim_matches(['[', ']']))
            }
            "" => format!("{:#x}", location.entry),
            module => format!("{module}+{:#x}", location.entry),
        }
    }
}
