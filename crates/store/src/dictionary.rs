//! Interns the contexts, modules, locations, stacks and functions of the segment being written.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Instant,
};

use indexmap::IndexSet;
use profiler_profile::{Event, Function, FunctionId, Labels, Line, names::without_clone_suffix};
use profiler_sample::{Frame, LateName, Module, ModuleInfo, NamedFunction, Naming, Sample};
use profiler_symbolize::{Named, Names, Target};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::{
    disk::{
        Key, messages,
        messages::{NameList, function_list},
    },
    heat::{Heat, Hot},
    interner::{Interned, Interner},
    naming::Urgency,
    stacks::{Location, Tables},
    tables::NameTables,
};

/// Roughly what an entry of each kind takes in memory, besides its strings.
const MODULE_BYTES: usize = 800;
const RECORD_BYTES: usize = 200;
/// Most contexts are of processes that have ended. One that comes back after this is stored again.
const CONTEXT_LIFE_NANOS: i64 = 300 * profiler_sys::NANOS_PER_SECOND;

/// Locations of one module that have no names yet.
pub struct Unnamed {
    pub module: Arc<Module>,
    pub locations: Vec<u32>,
    pub targets: Vec<Target>,
}

/// What has not been written yet.
#[derive(Default)]
pub struct Unwritten {
    pub contexts: Vec<messages::Context>,

    /// Each of these two with its module.
    pub names: Vec<(u32, NameList)>,
    pub code: Vec<(u32, messages::Code)>,
}

/// A context but for its labels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Origin {
    event: Event,
    weight: u64,
    pid: u32,
    start_time: u64,
    uid: u32,
    private: bool,
}

#[derive(Default)]
pub struct Dictionary {
    modules: FxHashMap<ModuleInfo, u32>,
    /// Modules that a later release stored may differ only in what this one does not read.
    next_module: u32,
    /// Each with its number, and the time of its last sample.
    contexts: FxHashMap<(Origin, Arc<Labels>), (u32, i64)>,
    next_context: u32,
    pub stacks: Interner,
    /// By module, its running list. A keyed hash stands for each function.
    functions: FxHashMap<u32, IndexSet<u64, FxBuildHasher>>,
    hasher: RandomState,
    bytes: usize,
    /// Locations that an earlier run stored and was killed before it named.
    never_named: FxHashSet<u32>,
    /// By module.
    first_named: FxHashMap<u32, Instant>,
    /// Shortcuts by the address of an `Arc`. They last for one batch, which keeps those from being reused.
    recent_modules: FxHashMap<usize, u32>,
    last_module: (usize, u32),
    recent_contexts: FxHashMap<(Origin, usize), u32>,
    pub heat: Heat,
    pub unwritten: Unwritten,
    /// By module.
    unnamed: FxHashMap<u32, Unnamed>,
    /// By module, the new locations that a runtime has named.
    named: FxHashMap<u32, (Vec<u32>, Names)>,
}

impl Dictionary {
    /// Goes on with a segment that an earlier run wrote, which has `contexts` of those.
    pub fn resume(contexts: usize, tables: Tables, names: &NameTables) -> Option<Self> {
        let never_named = names.by_location.iter().zip(0..).filter(|(it, _)| it.source.is_none());
        Some(Self {
            bytes: tables.modules.len() * MODULE_BYTES + contexts * RECORD_BYTES,
            never_named: never_named.map(|(_, id)| id).collect(),
            next_context: contexts as u32,
            next_module: tables.modules.len() as u32,
            stacks: Interner::resume(&tables)?,
            modules: tables.modules.into_iter().zip(0..).collect(),
            ..Self::default()
        })
    }

    /// The memory that it takes at most, and that reading its segment does.
    pub fn size(&self) -> usize {
        self.bytes + self.stacks.size()
    }

    pub fn end_batch(&mut self) {
        self.recent_modules.clear();
        self.last_module = (0, 0);
        self.recent_contexts.clear();
        for (module, (locations, names)) in std::mem::take(&mut self.named) {
            self.add_names(module, &locations, Named { names, source: 0 });
        }
    }

    pub fn key(&mut self, sample: &Sample, boot: u64) -> Key {
        let (warmed, nanos) = self.heat.plan(sample);
        let mut stack = 0;
        for (depth, frame) in sample.frames.iter().enumerate() {
            let module = self.module(&frame.module);
            if warmed.contains(&depth) {
                self.heat.warm(module, frame, nanos);
            }
            stack = self.stack(stack, module, frame, depth + 1 == sample.frames.len());
        }
        Key { context: self.context(sample, boot), tid: sample.tid, step: 0, labels: 0, stack }
    }

    fn context(
        &mut self,
        &Sample { ref task, event, weight, time, .. }: &Sample,
        boot: u64,
    ) -> u32 {
        let (pid, start_time, uid, private) = (task.pid, task.start_time, task.uid, task.private);
        let origin = Origin { event, weight, pid, start_time, uid, private };
        *self.recent_contexts.entry((origin, Arc::as_ptr(&task.labels).addr())).or_insert_with(
            || {
                let (id, last_sampled) =
                    self.contexts.entry((origin, task.labels.clone())).or_insert_with(|| {
                        let context = messages::Context {
                            event: event.name().into(),
                            weight,
                            boot,
                            pid,
                            start_time,
                            uid,
                            private,
                            labels: Vec::new(),
                        };
                        self.unwritten.contexts.push(context.with_labels(&task.labels));
                        self.bytes += RECORD_BYTES
                            + task.labels.iter().map(|(_, value)| value.len()).sum::<usize>();
                        self.next_context += 1;
                        (self.next_context - 1, time)
                    });
                *last_sampled = time;
                *id
            },
        )
    }

    pub fn forget_idle_contexts(&mut self, now: i64) {
        self.contexts.retain(|_, (_, last_sampled)| {
            now.saturating_sub(*last_sampled).saturating_abs() < CONTEXT_LIFE_NANOS
        });
    }

    fn module(&mut self, module: &Arc<Module>) -> u32 {
        let pointer = Arc::as_ptr(module).addr();
        if self.last_module.0 == pointer {
            return self.last_module.1;
        }
        let id = *self.recent_modules.entry(pointer).or_insert_with(|| {
            if let Some(id) = self.modules.get(&module.info) {
                return *id;
            }
            let id = self.next_module;
            self.next_module += 1;
            self.bytes += MODULE_BYTES + module.info.path.len();
            self.modules.insert(module.info.clone(), id);
            self.stacks.unwritten.modules.push(module.info.clone().into());
            id
        });
        self.last_module = (pointer, id);
        id
    }

    fn stack(&mut self, parent: u32, module: u32, frame: &Frame, is_last: bool) -> u32 {
        let at = Location { module, address: frame.address, entry: frame.entry };
        let Interned { stack, location, is_new_location } =
            self.stacks.add(parent, at, frame.module.info.code.start, is_last);
        if is_new_location || (!self.never_named.is_empty() && self.never_named.remove(&location)) {
            self.find_name(module, location, frame);
        }
        stack
    }

    /// Removes what awaits the helper and is at least as urgent as `least`.
    pub fn take_unnamed(&mut self, least: Urgency) -> Vec<(u32, Unnamed)> {
        let is_due = |id: &u32, it: &mut Unnamed| {
            it.module.file().is_some()
                && Urgency::of(&it.module, self.first_named.get(id).copied()) >= least
        };
        self.unnamed.extract_if(is_due).collect()
    }

    pub fn take_hot(&mut self, least: Urgency) -> Vec<(u32, Hot)> {
        let is_due = |id: &u32, it: &mut Hot| {
            Urgency::of(&it.module, self.first_named.get(id).copied()) >= least
        };
        self.heat.hot.extract_if(is_due).collect()
    }

    /// For a frame that a runtime has named. A `line` of 0 stands for the function's first.
    fn name(&mut self, module: u32, location: u32, named: &NamedFunction, line: u64) {
        let (locations, names) = self.named.entry(module).or_default();
        let line = match line as u32 {
            0 => named.function.start_line,
            Frame::UNKNOWN_LINE => 0,
            line => line,
        };
        let callers = named.inlined_into.iter().map(|(function, line)| (function, *line));
        let lines = [(&named.function, line)].into_iter().chain(callers).map(|(function, line)| {
            names.functions.push(Function::clone(function));
            Line { function: FunctionId(names.functions.len() as u32 - 1), line }
        });
        names.lines.push(lines.collect());
        locations.push(location);
        names.complete = true;
    }

    pub fn add_late_names(&mut self, late_names: &[LateName]) {
        for LateName { module, address, function } in late_names {
            let Some(module) = self.modules.get(&module.info).copied() else { continue };
            if let Some(location) = self.stacks.location_id(module, *address) {
                self.name(module, location, function, 0);
            }
        }
    }

    fn find_name(&mut self, module: u32, location: u32, frame: &Frame) {
        if let Some(function) = &frame.function {
            self.name(module, location, function, frame.address - frame.entry);
        } else if !matches!(frame.module.naming, Naming::None) {
            let new = || Unnamed {
                module: frame.module.clone(),
                locations: Vec::new(),
                targets: Vec::new(),
            };
            let unnamed = self.unnamed.entry(module).or_insert_with(new);
            unnamed.locations.push(location);
            unnamed.targets.push(Target { address: frame.address, entry: frame.entry });
        }
    }

    /// Names the locations that need no helper.
    pub fn name_from_tables(&mut self) {
        let ready: Vec<_> = self.unnamed.extract_if(|_, it| it.module.file().is_none()).collect();
        for (id, Unnamed { module, locations, targets }) in ready {
            let mut names = Names { complete: true, ..Names::default() };
            for target in targets {
                let name = match &module.naming {
                    Naming::Table(table) => table.name(target.address),
                    Naming::Fixed(name) => Some(name.as_str()),
                    Naming::File(_) | Naming::None => None,
                };
                let line = Line { function: FunctionId(names.functions.len() as u32), line: 0 };
                names.lines.push(Vec::from_iter(name.map(|_| line)));
                names.functions.extend(name.map(without_clone_suffix).map(Function::named));
            }
            self.add_names(id, &locations, Named { names, source: 0 });
        }
    }

    /// Only the functions that the module's running list lacks are stored.
    pub fn add_names(
        &mut self,
        module: u32,
        locations: &[u32],
        Named { mut names, source }: Named,
    ) {
        self.first_named.entry(module).or_insert_with(Instant::now);
        let running = self.functions.entry(module).or_default();
        let function_list =
            if running.is_empty() { function_list::RESTART } else { function_list::CONTINUE };
        let mut positions = Vec::new();
        for function in std::mem::take(&mut names.functions) {
            let (position, is_new) = running.insert_full(self.hasher.hash_one(&function));
            positions.push(FunctionId(position as u32));
            if is_new {
                self.bytes += RECORD_BYTES / 2 + function.name.len() + function.file.len();
                names.functions.push(function);
            }
        }
        names
            .lines
            .iter_mut()
            .flatten()
            .for_each(|line| line.function = positions[line.function.index()]);
        self.unwritten.names.push((
            module,
            NameList { function_list, ..NameList::new(locations, Named { names, source }) },
        ));
    }
}

#[cfg(test)]
mod tests {
    use profiler_profile::FrameKind;
    use profiler_sample::Task;

    use super::*;

    #[test]
    fn a_new_module_follows_stored_ones_that_read_alike() {
        let info = |path: &str| ModuleInfo::named(path, FrameKind::Native);
        let mut tables = Tables::default();
        tables.modules = vec![info("old"); 2];
        let names = NameTables::new(&tables);
        let mut dictionary = Dictionary::resume(0, tables, &names).unwrap();
        assert_eq!(dictionary.module(&Module::new(info("new"), Naming::None)), 2);
    }

    #[test]
    fn a_forgotten_context_is_stored_again_under_a_new_number() {
        let mut dictionary = Dictionary::default();
        let mut number_at = |time: i64, pid: u32| {
            dictionary.forget_idle_contexts(time);
            let number = dictionary
                .key(&Sample::new(time, 1, Task { pid, ..Task::default() }, Vec::new()), 0)
                .context;
            dictionary.end_batch();
            assert_eq!(dictionary.unwritten.contexts[number as usize].pid, pid);
            number
        };
        let steps = [(0, 7), (0, 8), (0, 7), (CONTEXT_LIFE_NANOS, 8)];
        assert_eq!(steps.map(|(time, pid)| number_at(time, pid)), [0, 1, 0, 2]);
    }
}
