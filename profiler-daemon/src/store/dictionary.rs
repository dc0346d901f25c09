//! Interns the modules, labels, locations, stacks and functions of the segment being written.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use indexmap::IndexSet;
use profiler_analysis::{
    code::FunctionCode,
    profile::{Function, FunctionId, Line, Team},
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{
    format::{Additions, Context, FunctionList, Key, Location, NameBlock},
    naming::Urgency,
    tables::{NameTables, Tables},
};
use crate::{
    bytes::text,
    event::{Event, Trigger},
    sample::{Frame, LateName, Module, ModuleInfo, Naming, Sample, Task},
    symbolize::{Named, Names, Target},
};

/// Roughly what an entry of each kind takes in memory, besides its strings.
const STACK_BYTES: usize = 36;
const LOCATION_BYTES: usize = 48;
const RECORD_BYTES: usize = 200;

/// Most contexts are of processes that have ended. One that comes back after this is stored again.
const CONTEXT_LIFE: Duration = Duration::from_secs(300);

/// A function's code is kept once it has had this much CPU time in a few seconds. Keeping that of
/// every function ever sampled would take more space than the samples.
const HOT_NANOS: u64 = 100_000_000;
/// Of the samples in the functions that it calls, one in this many counts.
const CALLEES_DIVISOR: u64 = 4;

/// Locations of one module that have no names yet.
pub struct Unnamed {
    pub module: Arc<Module>,
    pub locations: Vec<u32>,
    pub targets: Vec<Target>,
}

/// Functions of one module whose code is to be kept.
pub struct Hot {
    pub module: Arc<Module>,
    pub entries: Vec<u64>,
}

#[derive(Default)]
pub struct Dictionary {
    modules: FxHashMap<ModuleInfo, u32>,
    /// Each with its number, and when it was last used.
    contexts: FxHashMap<Context, (u32, Instant)>,
    next_context: u32,
    locations: FxHashMap<(u32, u64), u32>,
    /// By parent, module and address: the stack and its location. A known frame takes this one look-up.
    stacks: FxHashMap<(u32, u32, u64), (u32, u32)>,
    functions: IndexSet<Function, FxBuildHasher>,
    bytes: usize,
    /// Locations that an earlier run stored and was killed before it named.
    never_named: FxHashSet<u32>,
    /// By module.
    first_named: FxHashMap<u32, Instant>,
    /// Shortcuts that last for one batch, while its `Arc`s keep their addresses from being reused.
    recent_modules: FxHashMap<usize, u32>,
    last_module: (usize, u32),
    /// Counts samples, of which some warm their callers.
    seen: u64,
    recent_tasks: FxHashMap<(Task, Event, u64, Option<Team>), u32>,
    /// By module and entry: the CPU time beneath each function lately, or `None` once it has been hot.
    heat: FxHashMap<(u32, u64), Option<u64>>,
    /// By module.
    hot: FxHashMap<u32, Hot>,
    /// What has not been written yet.
    pub code: Vec<(u32, FunctionCode)>,
    pub additions: Additions,
    pub names: Vec<NameBlock>,
    /// By module.
    unnamed: FxHashMap<u32, Unnamed>,
    /// By module, the new locations that a runtime has named.
    named: FxHashMap<u32, (Vec<u32>, Names)>,
}

impl Dictionary {
    /// Goes on with a segment that an earlier run wrote.
    pub fn resume(tables: Tables, names: &NameTables) -> Self {
        let now = Instant::now();
        let records = tables.modules.len() + tables.contexts.len();
        Self {
            bytes: tables.stacks.len() * STACK_BYTES
                + tables.locations.len() * LOCATION_BYTES
                + records * RECORD_BYTES,
            never_named: names
                .by_location
                .iter()
                .zip(0..)
                .filter(|(it, _)| it.source.is_none())
                .map(|(_, id)| id)
                .collect(),
            modules: tables.modules.into_iter().zip(0..).collect(),
            next_context: tables.contexts.len() as u32,
            contexts: tables.contexts.into_iter().zip((0..).map(|id| (id, now))).collect(),
            locations: tables.locations.iter().map(|it| (it.module, it.address)).zip(0..).collect(),
            stacks: (tables.stacks.iter().zip(0..).skip(1))
                .map(|(&(parent, location), id)| {
                    let Location { module, address, .. } = tables.locations[location as usize];
                    ((parent, module, address), (id, location))
                })
                .collect(),
            ..Self::default()
        }
    }

    /// The memory that it takes at most, and that reading its segment does.
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn end_batch(&mut self) {
        self.recent_modules.clear();
        self.last_module = (0, 0);
        self.recent_tasks.clear();
        for (module, (locations, names)) in std::mem::take(&mut self.named) {
            self.add_names(module, &locations, Named { names, source: 0 });
        }
    }

    pub fn key(&mut self, sample: &Sample, boot: u64) -> Key {
        // A counter's sample is about as much time as the clock's.
        let heat = match sample.event.trigger() {
            Trigger::Clock => sample.weight,
            Trigger::Block => 0,
            Trigger::Counter { .. } => HOT_NANOS / 10,
        };
        self.seen += 1;
        let warms_callers = self.seen.is_multiple_of(CALLEES_DIVISOR);
        let innermost =
            sample.frames.iter().rposition(|it| matches!(it.module.naming, Naming::File(_)));
        let stack = sample.frames.iter().enumerate().fold(0, |parent, (depth, frame)| {
            self.stack(
                parent,
                frame,
                if Some(depth) == innermost || warms_callers { heat } else { 0 },
            )
        });
        Key { context: self.context(sample, boot), tid: sample.tid, stack }
    }

    fn context(&mut self, Sample { task, event, weight, team, .. }: &Sample, boot: u64) -> u32 {
        *self.recent_tasks.entry((task.clone(), *event, *weight, *team)).or_insert_with(|| {
            let context = Context {
                event: event.name().into(),
                team: *team,
                weight: *weight,
                boot,
                pid: task.pid,
                start_time: task.start_time,
                uid: task.uid,
                private: task.private,
                process: text(&task.process_name),
                thread: text(&task.thread_name),
                cgroup: task.cgroup.as_deref().map(String::from),
            };
            let now = Instant::now();
            let (id, used) = self.contexts.entry(context).or_insert_with_key(|context| {
                self.bytes += RECORD_BYTES + context.cgroup.as_ref().map_or(0, String::len);
                self.additions.contexts.push(context.clone());
                self.next_context += 1;
                (self.next_context - 1, now)
            });
            *used = now;
            *id
        })
    }

    pub fn forget_idle_contexts(&mut self, now: Instant) {
        self.contexts.retain(|_, (_, used)| now.duration_since(*used) < CONTEXT_LIFE);
    }

    fn module(&mut self, module: &Arc<Module>) -> u32 {
        *self.recent_modules.entry(Arc::as_ptr(module).addr()).or_insert_with(|| {
            if let Some(id) = self.modules.get(&module.info) {
                return *id;
            }
            let id = self.modules.len() as u32;
            self.bytes += RECORD_BYTES + module.info.path.len();
            self.modules.insert(module.info.clone(), id);
            self.additions.modules.push(module.info.clone());
            id
        })
    }

    fn stack(&mut self, parent: u32, frame: &Frame, weight: u64) -> u32 {
        let pointer = Arc::as_ptr(&frame.module).addr();
        if self.last_module.0 != pointer {
            self.last_module = (pointer, self.module(&frame.module));
        }
        let module = self.last_module.1;
        self.warm(module, frame, weight);
        let known = self.stacks.get(&(parent, module, frame.address)).copied();
        let (id, location) = known.unwrap_or_else(|| self.add_stack(parent, module, frame));
        if !self.never_named.is_empty() && self.never_named.remove(&location) {
            self.find_name(module, location, frame);
        }
        id
    }

    /// Returns its location too.
    fn add_stack(&mut self, parent: u32, module: u32, frame: &Frame) -> (u32, u32) {
        let (id, next_location) = (self.stacks.len() as u32 + 1, self.locations.len() as u32);
        let location = *self.locations.entry((module, frame.address)).or_insert(next_location);
        if location == next_location {
            self.add_location(module, frame);
            self.find_name(module, location, frame);
        }
        self.bytes += STACK_BYTES;
        self.additions.stack_parents.push(id - parent);
        self.additions.stack_locations.push(if location == next_location {
            0
        } else {
            location + 1
        });
        self.stacks.insert((parent, module, frame.address), (id, location));
        (id, location)
    }

    fn warm(&mut self, module: u32, frame: &Frame, weight: u64) {
        if weight == 0 || frame.module.file().is_none() {
            return;
        }
        let heat = self.heat.entry((module, frame.entry)).or_insert(Some(0));
        *heat = heat.map(|nanos| nanos.saturating_add(weight));
        if heat.take_if(|nanos| *nanos >= HOT_NANOS).is_some() {
            self.hot
                .entry(module)
                .or_insert_with(|| Hot { module: frame.module.clone(), entries: Vec::new() })
                .entries
                .push(frame.entry);
        }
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
        self.hot
            .extract_if(|id, it| {
                Urgency::of(&it.module, self.first_named.get(id).copied()) >= least
            })
            .collect()
    }

    /// Forgets the heat of the functions that have not become hot.
    pub fn cool(&mut self) {
        self.heat.retain(|_, heat| heat.is_none());
    }

    fn add_location(&mut self, module: u32, frame: &Frame) {
        self.bytes += LOCATION_BYTES;
        self.additions.location_modules.push(module);
        self.additions
            .location_entries
            .push(frame.entry.wrapping_sub(frame.module.info.code.start));
        self.additions.location_offsets.push(frame.address.wrapping_sub(frame.entry));
    }

    fn name(&mut self, module: u32, location: u32, function: &Function, line: u64) {
        let (locations, names) = self.named.entry(module).or_default();
        let line = if line == 0 { function.start_line } else { line as u32 };
        locations.push(location);
        names.lines.push(vec![Line { function: FunctionId(names.functions.len() as u32), line }]);
        names.functions.push(function.clone());
        names.complete = true;
    }

    pub fn add_late_names(&mut self, late_names: &[LateName]) {
        for LateName { module, address, function } in late_names {
            let Some(module) = self.modules.get(&module.info).copied() else { continue };
            if let Some(location) = self.locations.get(&(module, *address)) {
                self.name(module, *location, function, 0);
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
        let ready: Vec<_> =
            self.unnamed.extract_if(|_, it| !matches!(it.module.naming, Naming::File(_))).collect();
        for (id, Unnamed { module, locations, targets }) in ready {
            let mut names = Names { complete: true, ..Names::default() };
            for target in targets {
                let name = match &module.naming {
                    Naming::Table(table) => table.name(target.address),
                    Naming::Fixed(name) => Some(name.as_str()),
                    Naming::File(_) | Naming::None => None,
                };
                let line = name
                    .map(|_| Line { function: FunctionId(names.functions.len() as u32), line: 0 });
                names.lines.push(line.into_iter().collect());
                let name = name.map(profiler_analysis::names::without_clone_suffix);
                names
                    .functions
                    .extend(name.map(|name| Function { name: name.into(), ..Function::default() }));
            }
            self.add_names(id, &locations, Named { names, source: 0 });
        }
    }

    pub fn add_names(&mut self, module: u32, locations: &[u32], named: Named) {
        self.first_named.entry(module).or_insert_with(Instant::now);
        let list =
            if self.functions.is_empty() { FunctionList::Restart } else { FunctionList::Continue };
        let mut block = NameBlock { list, ..name_block(module, locations, named) };
        let mut ids = Vec::new();
        for function in std::mem::take(&mut block.functions) {
            let (id, is_new) = self.functions.insert_full(function.clone());
            ids.push(id as u32);
            if is_new {
                self.bytes += RECORD_BYTES / 2 + function.name.len() + function.file.len();
                block.functions.push(function);
            }
        }
        block.line_functions.iter_mut().for_each(|function| *function = ids[*function as usize]);
        self.names.push(block);
    }
}

/// A block with its own list of functions.
pub fn name_block(module: u32, locations: &[u32], Named { names, source }: Named) -> NameBlock {
    let steps = locations.iter().scan(0, |previous, location| {
        Some(location.wrapping_sub(std::mem::replace(previous, *location)))
    });
    NameBlock {
        module,
        source,
        complete: names.complete,
        problem: names.problem,
        list: FunctionList::Private,
        functions: names.functions,
        locations: steps.collect(),
        depths: names.lines.iter().map(|lines| lines.len() as u32).collect(),
        line_functions: names.lines.iter().flatten().map(|line| line.function.0).collect(),
        line_numbers: names.lines.iter().flatten().map(|line| line.line).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_context_is_stored_again_under_a_new_number() {
        let mut dictionary = Dictionary::default();
        let mut number_after = |idle: Duration, pid: u32| {
            dictionary.forget_idle_contexts(Instant::now() + idle);
            let (process_name, thread_name) = Default::default();
            let task = Task {
                pid,
                start_time: 1,
                uid: 0,
                private: false,
                process_name,
                thread_name,
                cgroup: None,
            };
            let sample = Sample {
                time: 0,
                event: Event::CPU,
                count: 1,
                is_repeat: false,
                team: None,
                weight: 1,
                task,
                tid: pid,
                frames: Vec::new(),
            };
            let number = dictionary.key(&sample, 0).context;
            dictionary.end_batch();
            assert_eq!(dictionary.additions.contexts[number as usize].pid, pid);
            number
        };
        let steps =
            [(Duration::ZERO, 7), (Duration::ZERO, 8), (Duration::ZERO, 7), (CONTEXT_LIFE, 8)];
        assert_eq!(steps.map(|(idle, pid)| number_after(idle, pid)), [0, 1, 0, 2]);
    }
}
