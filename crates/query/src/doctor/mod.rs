//! How good a profile is, module by module, and how to make it better.

mod advice;

use std::{cmp::Reverse, collections::BTreeMap};

use clap::Args;
use profiler_profile::{Dictionary, FrameKind, Location, LocationId, ModuleId, Part, Truncation};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

pub use self::advice::Advice;
pub(crate) use self::advice::remedy_for_lines;
use crate::{
    Query, QueryError, Reply, Summary, View,
    attribute::Attribution,
    flaws::{has_source, lacks_name, lacks_source},
    kind::{Inputs, Kind},
    summary::percent,
};

/// A binary with names for this share of its frames has a symbol table.
const MOSTLY: f64 = 0.95;

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn answer(&self, Inputs { view, .. }: Inputs<'_, '_, '_>) -> Result<Reply, QueryError> {
        Reply::json(&view, doctor(&view, self)).map(Reply::without_quality_warning)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
pub struct Diagnosis {
    #[serde(flatten)]
    pub summary: Summary,
    pub whole_stacks_percent: f64,
    /// By self time, largest first.
    pub modules: Vec<ModuleReport>,
    pub more_modules: usize,
    /// By the time affected, largest first.
    pub problems: Vec<Advice>,
}

/// The last three percentages are of the module's frames, weighted by their samples.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct ModuleReport {
    pub name: String,
    pub path: String,
    pub build_id: String,
    #[serde(rename = "self")]
    pub own: f64,
    pub total: f64,
    /// Of the stacks that pass through the module.
    pub whole_stacks_percent: f64,
    pub named_percent: f64,
    pub lines_percent: f64,
    pub inline_info_percent: f64,
}

#[derive(Clone, Copy, Default)]
struct FrameCounts {
    all: f64,
    named: f64,
    lines: f64,
    inline_info: f64,
}

pub fn doctor(view: &View<'_>, options: &Options) -> Diagnosis {
    let (dictionary, summary) = (&view.dictionary, &view.summary);
    let module_of = |at: LocationId| dictionary.location(at).module;
    let by_module = |is_wanted: fn(&Dictionary, &Location) -> bool| {
        Attribution::new(dictionary, |at, groups| {
            groups.extend(is_wanted(dictionary, dictionary.location(at)).then(|| module_of(at)))
        })
    };
    let mut of_all_stacks =
        [by_module(|_, _| true), by_module(lacks_name), by_module(lacks_source)];
    let (mut in_whole_stacks, mut whole_total) = (by_module(|_, _| true), 0);
    let mut truncated: BTreeMap<(Truncation, Option<ModuleId>), i64> = BTreeMap::new();
    let mut counts = vec![FrameCounts::default(); dictionary.modules().len()];
    view.for_each_part(|part| {
        of_all_stacks.iter_mut().for_each(|attribution| attribution.add(part));
        count_frames(dictionary, part, &mut counts);
        // A truncated stack is charged to its outermost real frame, where unwinding stopped.
        let cuts = part.fold_stacks(None, |above, at| match above {
            None => dictionary.truncation_at(at).map(|reason| (reason, None)),
            Some((reason, None)) => Some((reason, Some(module_of(at)))),
            known => known,
        });
        let mut whole = Part { stacks: part.stacks.clone(), samples: Vec::new() };
        for sample in &part.samples {
            match cuts[sample.stack.index()] {
                Some(cut) => *truncated.entry(cut).or_default() += sample.value,
                None => whole.samples.push(*sample),
            }
        }
        in_whole_stacks.add(&whole);
        whole_total += whole.total();
    });
    let [costs, unnamed, sourceless] = of_all_stacks.map(|it| BTreeMap::from_iter(it.finish()));
    let in_whole_stacks = BTreeMap::from_iter(in_whole_stacks.finish());
    let mut costs = Vec::from_iter(costs);
    costs.retain(|(module, _)| dictionary.module(*module).kind != FrameKind::Marker);
    costs.sort_by_key(|(_, cost)| Reverse((cost.own, cost.total)));

    let mut problems = Vec::new();
    for ((reason, module), value) in truncated {
        let advice = advice::for_truncation(reason, module.map(|id| dictionary.module(id)));
        problems.push(advice.affecting(view.share(value)));
    }
    for (id, cost) in &costs {
        let (module, counts) = (dictionary.module(*id), counts[id.index()]);
        // Start-up code and hand-written assembly lack lines even in a binary built with -g.
        let sourceless =
            sourceless.get(id).filter(|it| counts.lines == 0.0 || it.own * 20 > cost.own);
        let unnamed = unnamed.get(id);
        let affected = [unnamed, sourceless, Some(cost).filter(|_| module.problem.is_some())];
        // Unless it is asked for, an interpreter is only in the stacks that lack its language's frames.
        if module.is_interpreter && !options.query.shaping.show_interpreter {
            problems.push(advice::for_interpreter(module).affecting(view.share(cost.total)));
        } else if let Some(advice) = advice::for_unread_interpreter(module) {
            problems.push(advice.affecting(view.share(cost.total)));
        } else if let Some(value) = affected.iter().flatten().map(|cost| cost.total).max() {
            let is_stripped = unnamed.is_some() && counts.named < MOSTLY * counts.all;
            let advice = if unnamed.is_some()
                && counts.lines > 0.0
                && module.kind == FrameKind::Native
                && module.problem.is_none()
                && sourceless.is_none_or(|it| it.own == 0)
            {
                advice::for_code_without_symbol(module)
            } else {
                advice::for_symbols(module, is_stripped)
            };
            problems.push(advice.affecting(view.share(value)));
        }
    }
    if summary.lost_samples > 0 {
        problems.push(advice::for_lost_samples(summary.lost_samples));
    }
    problems.sort_by(|a, b| b.affected.total_cmp(&a.affected));

    let more_modules = options.query.shaping.cut(&mut costs);
    let modules = costs.into_iter().map(|(id, cost)| {
        let (module, counts) = (dictionary.module(id), counts[id.index()]);
        let in_whole = in_whole_stacks.get(&id).map_or(0, |cost| cost.total);
        ModuleReport {
            name: module.name().into(),
            path: module.path.clone(),
            build_id: module.build_id.clone(),
            own: view.share(cost.own).0,
            total: view.share(cost.total).0,
            whole_stacks_percent: percent(in_whole as f64, cost.total as f64),
            named_percent: percent(counts.named, counts.all),
            lines_percent: percent(counts.lines, counts.all),
            inline_info_percent: percent(counts.inline_info, counts.all),
        }
    });
    Diagnosis {
        summary: summary.clone(),
        whole_stacks_percent: view.share(whole_total).1,
        modules: modules.collect(),
        more_modules,
        problems,
    }
}

fn count_frames(dictionary: &Dictionary, part: &Part, counts: &mut [FrameCounts]) {
    for (node, weight) in
        part.stacks.iter().zip(part.weigh_stacks(|sample| sample.value.unsigned_abs())).skip(1)
    {
        let (weight, location) = (weight as f64, dictionary.location(node.location));
        let counts = &mut counts[location.module.index()];
        counts.all += weight;
        let Some(outermost) = location.lines.last() else { continue };
        counts.named += weight;
        if has_source(dictionary, location) {
            counts.lines += weight;
        }
        // A declaration line comes from the same records as inlined calls. A line table alone
        // gives neither.
        if location.lines.len() > 1 || dictionary.function(outermost.function).start_line != 0 {
            counts.inline_info += weight;
        }
    }
}
