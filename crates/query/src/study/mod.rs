//! The sampled functions with their loops, time and counts: what `loops`, `roofline` and `offload` go by.

mod source_loop;
mod steps;
mod trips;

use std::cell::OnceCell;

use indexmap::IndexMap;
use profiler_machine_code::{
    data_flow::{self, DataFlow},
    effect::Effect,
    loops::{self, Loop},
};
use profiler_profile::{code::CodeSource, counts::FunctionCounts};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

pub use self::{source_loop::SourceLoops, trips::Trips};
use crate::{
    View,
    attribute::Cost,
    counted::{Counts, Key, key_at},
    machine_function::MachineFunction,
    placement::Host,
    work::{Footprint, Work},
};

/// One machine function.
pub struct Study<'a> {
    pub name: &'a str,
    /// As the toolchain spelled it.
    pub raw_name: &'a str,
    pub module: &'a str,
    pub function: MachineFunction<'a>,
    /// These two are by instruction.
    pub effects: Vec<Effect>,
    pub edges: Vec<Vec<usize>>,
    pub loops: SourceLoops<'a>,
    pub counts: Option<&'a FunctionCounts>,
    pub cost: Cost,
    /// By source loop.
    pub costs: Vec<Cost>,
    /// These two are by machine loop.
    self_times: Vec<i64>,
    flows: Vec<OnceCell<Option<DataFlow>>>,
}

/// A hot function that has no counts.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Uncounted {
    pub function: String,
    pub module: String,
    #[serde(rename = "self")]
    pub own: f64,
    pub reason: String,
}

pub struct Studies<'a> {
    pub all: IndexMap<Key, Study<'a>>,
    pub host: Host<'a>,
    pub uncounted: Vec<Uncounted>,
}

/// What a sample counts for in a function.
#[derive(PartialEq, Eq, Hash)]
enum Group {
    Function,
    /// A source loop, with those within it.
    Loop(usize),
    /// For self time: the innermost source loop and machine loop.
    Own {
        owner: Option<usize>,
        part: Option<usize>,
    },
}

/// What was found while a view was made ready.
pub struct Preparation {
    /// Why the code of some binaries is missing.
    pub notes: Vec<String>,
    /// The time of all ranks over that of the counted ones.
    crowd: f64,
}

/// Gets the code, and leaves out the ranks that were not counted.
pub fn prepare(view: &mut View<'_>, code: CodeSource<'_>) -> Preparation {
    let total = view.summary.total;
    if let Some(run) = view.dictionary.counted.clone().filter(|run| !run.ranks.is_empty()) {
        view.keep_labels(|labels| run.includes(labels));
        let ranks = Vec::from_iter(run.ranks.iter().map(u32::to_string)).join(", ");
        view.summary.warnings.push(format!("this shows only the ranks that were counted: {ranks}"));
    }
    Preparation {
        notes: view.fetch_code(|_, _| true, code),
        crowd: (total / view.summary.total).round().max(1.0),
    }
}

impl<'a> Studies<'a> {
    pub fn of(view: &'a View<'_>, preparation: &Preparation) -> Self {
        let (dictionary, counts) = (&view.dictionary, Counts::of(view));
        let mut all: IndexMap<Key, Study<'a>> = IndexMap::new();
        let costs = view.attribute(|at, groups| {
            let (Some(key), Some(frame)) =
                (key_at(dictionary, at), view.symbols.frames(at).first())
            else {
                return;
            };
            if !all.contains_key(&key) && !MachineFunction::has_room(&dictionary.code[&key]) {
                return;
            }
            let names = (
                &*view.symbols.of(frame).name,
                frame.function.map_or("", |it| &*dictionary.function(it).name),
            );
            let study =
                all.entry(key).or_insert_with(|| Study::new(view, key, names, counts.get(key)));
            let instruction = study.function.instruction_at(dictionary.location(at).address);
            let owner = instruction.and_then(|it| study.loops.owner[it]);
            let part = instruction.and_then(|it| study.function.innermost[it]);
            groups.push((key, Group::Function));
            groups.extend(study.loops.enclosing(owner).map(|index| (key, Group::Loop(index))));
            groups.push((key, Group::Own { owner, part }));
        });
        for ((key, group), cost) in costs {
            let study = &mut all[&key];
            match group {
                Group::Function => study.cost.total = cost.total,
                Group::Loop(index) => study.costs[index].total = cost.total,
                Group::Own { owner, part } => {
                    study.cost.own += cost.own;
                    owner.inspect(|index| study.costs[*index].own += cost.own);
                    part.inspect(|index| study.self_times[*index] += cost.own);
                }
            }
        }
        let refusal = |(key, judged): (&Key, &Result<_, &str>)| {
            let (study, reason) =
                (all.get(key).filter(|it| it.cost.own > 0)?, judged.err()?.into());
            Some(Uncounted {
                function: study.name.into(),
                module: study.module.into(),
                own: view.share(study.cost.own).0,
                reason,
            })
        };
        let mut uncounted: Vec<Uncounted> = counts.0.iter().filter_map(refusal).collect();
        uncounted.sort_by(|a, b| b.own.total_cmp(&a.own));
        Self { all, host: Host::of(view, preparation.crowd), uncounted }
    }
}

impl<'a> Study<'a> {
    fn new(
        view: &'a View<'_>,
        key: Key,
        (name, raw_name): (&'a str, &'a str),
        counts: Option<&'a FunctionCounts>,
    ) -> Self {
        let code = &view.dictionary.code[&key];
        let (function, effects) = (MachineFunction::of(code), profiler_machine_code::effects(code));
        let source_loops = SourceLoops::of(&function, &effects);
        Self {
            name,
            raw_name,
            module: view.dictionary.module(key.0).name(),
            edges: loops::successors(&function.instructions),
            counts,
            cost: Cost::default(),
            costs: vec![Cost::default(); source_loops.all.len()],
            self_times: vec![0; function.loops.len()],
            flows: function.loops.iter().map(|_| OnceCell::new()).collect(),
            loops: source_loops,
            function,
            effects,
        }
    }

    /// Of a machine loop. If it has run, the paths that it never took are left out.
    pub fn flow(&self, part: usize) -> Option<&DataFlow> {
        let follow = || {
            let Loop { parent, header, ref body } = self.function.loops[part];
            let has_run = |it: &usize| self.executions(*it) > Some(0);
            let body = body.iter().copied().filter(|it| has_run(it) || !has_run(&header)).collect();
            data_flow::of_loop(&self.effects, &self.edges, &Loop { parent, header, body })
        };
        self.flows[part].get_or_init(follow).as_ref()
    }

    /// Of a machine loop, without the remainders of the loops within it.
    pub fn arithmetic(&self, part: usize) -> (&'static str, Option<u32>) {
        let is_loose = |instruction: &usize| {
            self.loops.owner[*instruction]
                .is_some_and(|it| !self.loops.all[it].parts.contains(&part))
        };
        self.function.arithmetic(self.function.own(part).filter(|it| !is_loose(it)))
    }

    pub fn executions(&self, instruction: usize) -> Option<u64> {
        Some(self.counts?.block_at(self.function.instructions[instruction].address).executions)
    }

    /// The part of a source loop that does the most.
    pub fn busiest_part(&self, index: usize) -> usize {
        let weight = |part: &usize| {
            let body = || self.function.loops[*part].body.iter().copied();
            (
                self.work(body()).map(|it| it.instructions),
                self.self_times[*part],
                self.arithmetic(*part).1,
            )
        };
        self.loops.all[index].parts.iter().copied().max_by_key(weight).unwrap_or(0)
    }

    pub fn work(&self, instructions: impl Iterator<Item = usize>) -> Option<Work> {
        let (mut work, counts) = (Work::default(), self.counts?);
        instructions.for_each(|it| {
            work.add_instruction(counts, self.function.instructions[it].address, &self.effects[it])
        });
        Some(work)
    }

    pub fn footprint(&self, instructions: impl Iterator<Item = usize>) -> Option<Footprint> {
        Footprint::of(
            self.counts?,
            instructions.map(|it| (self.function.instructions[it].address, &self.effects[it])),
        )
    }

    /// The name of what an instruction calls.
    pub fn callee(&self, instruction: usize) -> Option<String> {
        let callee = profiler_machine_code::callee(
            self.function.code,
            &self.function.instructions[instruction],
        )?;
        let name = callee.name.as_deref()?;
        Some(
            profiler_profile::names::Spellings::of(name.strip_suffix("@plt").unwrap_or(name)).short,
        )
    }

    /// `solver.c:12-15`, or where a loop without lines is in its binary.
    pub fn loop_name(&self, index: usize) -> String {
        let found = &self.loops.all[index];
        found.source.map_or_else(
            || format!("{}+{}", self.module, self.function.address(found.parts[0])),
            |it| it.name(),
        )
    }
}
