//! Hotspots.

use std::cmp::Reverse;

use clap::{Args, ValueEnum};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    Frame, Query, Summary, View,
    attribute::{Cost, attribute},
    hot_loops::{self, LoopDetails},
};
use crate::{
    code::CodeSource,
    profile::{FrameKind, Labels, LocationId},
};

const UNKNOWN: &str = "[unknown]";

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    /// What a row stands for
    #[arg(long, value_enum, default_value_t, value_name = "GROUPING")]
    pub by: Grouping,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    Function,
    Line,
    Loop,
    File,
    Module,
    Thread,
    Process,
    Unit,
    Container,
}

impl Grouping {
    /// Whether rows are parts of stacks, and not who ran them.
    pub fn is_of_code(self) -> bool {
        !matches!(self, Self::Thread | Self::Process | Self::Unit | Self::Container)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Top {
    #[serde(flatten)]
    pub summary: Summary,
    pub by: Grouping,
    /// By self time, largest first.
    pub rows: Vec<Row>,
    /// How many rows the limit removed.
    pub more_rows: usize,
    /// Why the loops of some binaries are missing.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    /// Empty for rows that are not code.
    pub module: String,
    #[serde(rename = "self")]
    pub own: f64,
    pub total: f64,
    pub self_percent: f64,
    pub total_percent: f64,
    /// Whether at least one sampled call of it was inlined.
    pub inlined: bool,
    /// Whether others were not.
    pub partly_inlined: bool,
    /// In a tree or a list of calls: whether workers' samples were stitched on here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stitched: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<FrameKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<u32>,
    #[serde(rename = "loop", skip_serializing_if = "Option::is_none")]
    pub details: Option<LoopDetails>,
}

pub fn top(view: &mut View, options: &Options, code: CodeSource<'_>) -> Top {
    let notes =
        if options.by == Grouping::Loop { view.fetch_code(|_, _| true, code) } else { Vec::new() };
    let view = &*view;
    let mut rows = match options.by {
        Grouping::Function => by_function(view),
        Grouping::Line => by_line(view),
        Grouping::Loop => hot_loops::rows(view),
        Grouping::File => by_file(view),
        Grouping::Module => by_module(view),
        Grouping::Thread => by_label(view, |it| (it.thread.as_deref(), it.pid, it.tid)),
        Grouping::Process => by_label(view, |it| (it.process.as_deref(), it.pid, None)),
        Grouping::Unit => {
            by_label(view, |it| (it.unit.as_deref().or(Some("[no unit]")), None, None))
        }
        Grouping::Container => {
            by_label(view, |it| (it.container.as_deref().or(Some("[no container]")), None, None))
        }
    };
    rows.sort_by(|(a, a_cost), (b, b_cost)| {
        let size = |cost: &Cost| Reverse((cost.own.abs(), cost.total.abs()));
        (size(a_cost), &a.name, &a.module).cmp(&(size(b_cost), &b.name, &b.module))
    });
    let more_rows = options.query.shaping.cut(&mut rows);
    let rows = rows.into_iter().map(|(row, cost)| row.costing(cost, &view.summary)).collect();
    Top { summary: view.summary.clone(), by: options.by, rows, more_rows, notes }
}

impl Row {
    pub(super) fn of_symbol(view: &View, symbol: u32) -> Self {
        let symbol = &view.symbols.all[symbol as usize];
        Self {
            name: symbol.name.clone(),
            module: view.profile.module(symbol.module).name().into(),
            kind: Some(symbol.kind),
            ..Self::default()
        }
    }

    pub(super) fn costing(self, cost: Cost, summary: &Summary) -> Self {
        let ((own, self_percent), (total, total_percent)) =
            (summary.share(cost.own), summary.share(cost.total));
        Self { own, total, self_percent, total_percent, ..self }
    }
}

fn file_of<'a>(view: &'a View, frame: &Frame) -> Option<&'a str> {
    Some(view.profile.function(frame.function?).file.as_str()).filter(|file| !file.is_empty())
}

fn by_function(view: &View) -> Vec<(Row, Cost)> {
    #[derive(Clone, Copy, Default)]
    struct Seen<'a> {
        inlined: bool,
        called: bool,
        file: Option<&'a str>,
    }
    let mut seen = vec![Seen::default(); view.symbols.all.len()];
    let costs = attribute(&view.profile, |location, groups| {
        for frame in view.calls_at(location) {
            let seen = &mut seen[frame.symbol as usize];
            *(if frame.inlined { &mut seen.inlined } else { &mut seen.called }) = true;
            seen.file = seen.file.or(file_of(view, frame));
            groups.push(frame.symbol);
        }
    });
    let row = |symbol: u32| {
        let Seen { inlined, called, file } = seen[symbol as usize];
        let file = file.map(String::from);
        Row { inlined, partly_inlined: inlined && called, file, ..Row::of_symbol(view, symbol) }
    };
    costs.into_iter().map(|(symbol, cost)| (row(symbol), cost)).collect()
}

fn by_line(view: &View) -> Vec<(Row, Cost)> {
    let costs = attribute(&view.profile, |location, groups| {
        let frames = view.calls_at(location).iter();
        groups.extend(frames.map(|frame| (frame.symbol, file_of(view, frame), frame.line)));
    });
    let row = |(symbol, file, line): (u32, Option<&str>, u32)| {
        let row = Row::of_symbol(view, symbol);
        let name = match file {
            Some(file) => format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)),
            None => row.name.clone(),
        };
        let (line, file) = (file.map(|_| line), file.map(String::from));
        Row { function: Some(row.name.clone()), name, file, line, ..row }
    };
    costs.into_iter().map(|(key, cost)| (row(key), cost)).collect()
}

fn module_name(view: &View, location: LocationId) -> &str {
    view.profile.module(view.profile.location(location).module).name()
}

fn by_file(view: &View) -> Vec<(Row, Cost)> {
    let costs = attribute(&view.profile, |location, groups| {
        let frames = view.calls_at(location).iter();
        groups.extend(frames.map(|frame| (file_of(view, frame), module_name(view, location))));
    });
    let row = |(file, module): (Option<&str>, &str)| Row {
        name: file.unwrap_or(UNKNOWN).into(),
        module: module.into(),
        file: file.map(String::from),
        ..Row::default()
    };
    costs.into_iter().map(|(key, cost)| (row(key), cost)).collect()
}

fn by_module(view: &View) -> Vec<(Row, Cost)> {
    let costs = attribute(&view.profile, |location, groups| {
        groups.extend((!view.is_joint(location)).then(|| module_name(view, location)))
    });
    let row = |module: &str| Row {
        name: if module.is_empty() { UNKNOWN } else { module }.into(),
        module: module.into(),
        ..Row::default()
    };
    costs.into_iter().map(|(module, cost)| (row(module), cost)).collect()
}

/// A name, a PID and a thread ID.
type LabelGroup<'a> = (Option<&'a str>, Option<u32>, Option<u32>);

fn by_label(view: &View, group_of: fn(&Labels) -> LabelGroup<'_>) -> Vec<(Row, Cost)> {
    let mut by_labels = vec![0_i64; view.profile.labels.len()];
    for sample in view.profile.samples() {
        by_labels[sample.labels.index()] += sample.value;
    }
    let mut groups: IndexMap<_, i64> = IndexMap::new();
    for (labels, value) in
        view.profile.labels.iter().zip(by_labels).filter(|(_, value)| *value != 0)
    {
        let group = group_of(labels);
        *groups.entry((group, group.1.and(labels.process_start))).or_default() += value;
    }
    let row = |(name, pid, tid): LabelGroup| Row {
        name: name.unwrap_or(UNKNOWN).into(),
        pid,
        tid,
        ..Row::default()
    };
    groups.into_iter().map(|((group, _), own)| (row(group), Cost { own, total: own })).collect()
}
