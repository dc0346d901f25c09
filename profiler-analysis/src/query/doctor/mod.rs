//! How good a profile is, module by module, and how to make it better.

mod advice;

use std::{cmp::Reverse, collections::BTreeMap};

use clap::Args;
use serde::{Deserialize, Serialize};

pub use self::advice::Advice;
use super::{Query, Summary, View, attribute::attribute, summary::percent};
use crate::{
    Profile,
    profile::{FrameKind, Location, LocationId, Module, ModuleId, ProblemKind, Truncation},
};

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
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

fn truncation(profile: &Profile, location: LocationId) -> Option<Truncation> {
    let line = profile.location(location).lines.first()?;
    Truncation::from_frame_name(&profile.function(line.function).name)
}

fn has_source(profile: &Profile, location: &Location) -> bool {
    location.lines.first().is_some_and(|line| !profile.function(line.function).file.is_empty())
}

/// The vDSO, stubs and frames of unknown origin have no lines that a user could provide.
fn could_have_source(profile: &Profile, location: &Location) -> bool {
    let module = profile.module(location.module);
    let name = location.lines.first().map_or("", |line| &profile.function(line.function).name);
    let is_stub = name.ends_with("@plt") || name == "[plt]";
    module.kind == FrameKind::Native && module.path.starts_with('/') && !is_stub
}

fn lacks_name(profile: &Profile, location: &Location) -> bool {
    location.lines.is_empty() && profile.module(location.module).path != "[vdso]"
}

fn is_hidden(module: &Module) -> bool {
    let kinds = [ProblemKind::KernelAddressesHidden, ProblemKind::UnknownInterpreter];
    module.problem.as_ref().is_some_and(|it| kinds.contains(&it.kind))
}

/// Callers without names are left out: nearly every stack has one, in a stripped C library.
pub(super) fn affected_samples(profile: &Profile) -> u64 {
    let flaws: Vec<(bool, Option<bool>)> = (profile.locations.iter().zip(0..))
        .map(|(location, index)| {
            let module = profile.module(location.module);
            let lacks_source =
                could_have_source(profile, location) && !has_source(profile, location);
            (
                truncation(profile, LocationId(index)).is_some() || is_hidden(module),
                (module.kind != FrameKind::Kernel && !module.is_interpreter)
                    .then(|| lacks_name(profile, location) || lacks_source),
            )
        })
        .collect();
    let stacks = profile.fold_stacks((false, false), |(anywhere, innermost), location| {
        let (spoils_stack, lacks_symbols) = flaws[location.index()];
        (anywhere || spoils_stack, lacks_symbols.unwrap_or(innermost))
    });
    let affected = profile.samples().iter().filter(|it| stacks[it.stack.index()] != (false, false));
    affected.fold(0, |sum, sample| sum.saturating_add(sample.count))
}

#[derive(Clone, Copy, Default)]
struct FrameCounts {
    all: f64,
    named: f64,
    lines: f64,
    inline_info: f64,
}

pub fn doctor(view: &View, options: &Options) -> Diagnosis {
    let (profile, summary) = (&view.profile, &view.summary);
    let module_of = |location: LocationId| profile.location(location).module;

    // A truncated stack is charged to its outermost real frame, where unwinding stopped.
    let cuts = profile.fold_stacks(None, |above, location| match above {
        None => truncation(profile, location).map(|reason| (reason, None)),
        Some((reason, None)) => Some((reason, Some(module_of(location)))),
        known => known,
    });
    let mut truncated: BTreeMap<(Truncation, Option<ModuleId>), i64> = BTreeMap::new();
    let mut whole = profile.clone();
    whole.samples.retain(|sample| match cuts[sample.stack.index()] {
        Some(cut) => {
            *truncated.entry(cut).or_default() += sample.value;
            false
        }
        None => true,
    });
    let by_module = |profile: &Profile, wanted: &dyn Fn(&Location) -> bool| {
        let costs = attribute(profile, |at, groups| {
            groups.extend(Some(module_of(at)).filter(|_| wanted(profile.location(at))));
        });
        BTreeMap::from_iter(costs)
    };
    let in_whole_stacks = by_module(&whole, &|_| true);
    let unnamed = by_module(profile, &|it| lacks_name(profile, it));
    let sourceless =
        by_module(profile, &|it| could_have_source(profile, it) && !has_source(profile, it));

    let mut costs: Vec<_> = by_module(profile, &|_| true).into_iter().collect();
    costs.retain(|(module, _)| profile.module(*module).kind != FrameKind::Marker);
    costs.sort_by_key(|(_, cost)| Reverse((cost.own, cost.total)));

    let counts = count_frames(profile);
    let mut problems = Vec::new();
    for ((reason, module), value) in truncated {
        let advice = advice::for_truncation(reason, module.map(|id| profile.module(id)));
        problems.push(advice.affecting(summary.share(value)));
    }
    for (id, cost) in &costs {
        let (module, counts) = (profile.module(*id), counts[id.index()]);
        // Start-up code and hand-written assembly lack lines even in a binary built with -g.
        let sourceless =
            sourceless.get(id).filter(|it| counts.lines == 0.0 || it.own * 20 > cost.own);
        let unnamed = unnamed.get(id);
        let affected = [unnamed, sourceless, Some(cost).filter(|_| module.problem.is_some())];
        // Unless it is asked for, an interpreter is only in the stacks that lack its language's frames.
        if module.is_interpreter && !options.query.shaping.show_interpreter {
            problems.push(advice::for_interpreter(module).affecting(summary.share(cost.total)));
        } else if let Some(value) = affected.iter().flatten().map(|cost| cost.total).max() {
            let advice = advice::for_symbols(module, unnamed.is_some());
            problems.push(advice.affecting(summary.share(value)));
        }
    }
    if summary.lost_samples > 0 {
        problems.push(advice::for_lost_samples(summary.lost_samples));
    }
    problems.sort_by(|a, b| b.affected.total_cmp(&a.affected));

    let more_modules = options.query.shaping.cut(&mut costs);
    let modules = costs.into_iter().map(|(id, cost)| {
        let (module, counts) = (profile.module(id), counts[id.index()]);
        let in_whole = in_whole_stacks.get(&id).map_or(0, |cost| cost.total);
        ModuleReport {
            name: module.name().into(),
            path: module.path.clone(),
            build_id: module.build_id.clone(),
            own: summary.share(cost.own).0,
            total: summary.share(cost.total).0,
            whole_stacks_percent: percent(in_whole as f64, cost.total as f64),
            named_percent: percent(counts.named, counts.all),
            lines_percent: percent(counts.lines, counts.all),
            inline_info_percent: percent(counts.inline_info, counts.all),
        }
    });
    Diagnosis {
        summary: summary.clone(),
        whole_stacks_percent: summary.share(whole.total()).1,
        modules: modules.collect(),
        more_modules,
        problems,
    }
}

fn count_frames(profile: &Profile) -> Vec<FrameCounts> {
    let mut below = vec![0.0; profile.stacks.len()];
    for sample in profile.samples() {
        below[sample.stack.index()] += sample.value.abs() as f64;
    }
    let mut counts = vec![FrameCounts::default(); profile.modules.len()];
    for (index, node) in profile.stacks.iter().enumerate().skip(1).rev() {
        let (weight, location) = (below[index], profile.location(node.location));
        below[node.parent.index()] += weight;
        let counts = &mut counts[location.module.index()];
        counts.all += weight;
        let Some(outermost) = location.lines.last() else { continue };
        counts.named += weight;
        if has_source(profile, location) {
            counts.lines += weight;
        }
        // A declaration line comes from the same records as inlined calls. A line table alone
        // gives neither.
        if location.lines.len() > 1 || profile.function(outermost.function).start_line != 0 {
            counts.inline_info += weight;
        }
    }
    counts
}
