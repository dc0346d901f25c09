//! Hotspots.

use std::{cmp::Reverse, collections::BTreeSet, rc::Rc};

use clap::Args;
use indexmap::IndexMap;
use profiler_profile::{LocationId, Needs, code::CodeSource, key, symbols::SymbolFrame};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::{
    Grouping, Query, QueryError, Reply, Row, Spread, Summary, View,
    attribute::Cost,
    counted::{Counts, Key, key_at},
    grouping::{GroupingParser, UNKNOWN},
    hot_loops,
    kind::{Inputs, Kind, with_lines},
    spread::{self, Members},
    waits::{self, Wait},
};

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    /// What a row stands for
    #[arg(long, default_value_t, value_name = "GROUPING", value_parser = GroupingParser { allows_code: true })]
    pub by: Grouping,
    /// Also show each function's least, mean and most total time over these
    #[arg(long, value_enum, value_name = "OVER")]
    pub spread: Option<Members>,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn needs(&self) -> Needs {
        Needs { addresses: self.by == Grouping::Loop, ..with_lines(self.keys()) }
    }

    fn is_about_code(&self) -> bool {
        [Grouping::Module, Grouping::File, Grouping::Loop].contains(&self.by)
    }

    fn answer(
        &self,
        Inputs { mut view, code, .. }: Inputs<'_, '_, '_>,
    ) -> Result<Reply, QueryError> {
        let answer = Rc::new(top(&mut view, self, code)?);
        let reply = Reply::json(&view, answer.clone())?;
        Ok(match self.by {
            Grouping::Line | Grouping::File => {
                reply.showing(&answer.rows, |row| row.file.is_none() && row.is_in_binary())
            }
            _ if self.by.is_of_code() => reply.showing(&answer.rows, Row::lacks_name),
            _ => reply.without_quality_warning(),
        })
    }
}

impl Options {
    /// The labels that tell its rows apart.
    fn keys(&self) -> Vec<&str> {
        let identity: &[&str] = match self.by {
            Grouping::Thread => &[key::PID, key::PROCESS_START, key::TID],
            Grouping::Process => &[key::PID, key::PROCESS_START],
            _ => &[],
        };
        [
            self.by.keys().as_slice(),
            identity,
            &waits::KEYS,
            self.spread.map(Members::keys).unwrap_or_default(),
        ]
        .concat()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Top {
    #[serde(flatten)]
    pub summary: Summary,
    pub by: Grouping,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub spread: Option<Members>,
    /// By self time, largest first.
    pub rows: Vec<Row>,
    /// How many rows the limit removed.
    pub more_rows: usize,
    /// Why the loops of some binaries are missing.
    pub notes: Vec<String>,
    /// For an event of waiting: what for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<Wait>,
}

pub fn top(
    view: &mut View<'_>,
    options: &Options,
    code: CodeSource<'_>,
) -> Result<Top, QueryError> {
    if options.spread.is_some() && options.by != Grouping::Function {
        return Err(QueryError::Usage("--spread is of functions: leave out --by".into()));
    }
    let notes =
        if options.by == Grouping::Loop { view.fetch_code(|_, _| true, code) } else { Vec::new() };
    let view = &*view;
    let mut rows = match options.by {
        Grouping::Function => by_function(
            view,
            &options
                .spread
                .map(|over| spread::of_functions(view, over))
                .transpose()?
                .unwrap_or_default(),
        ),
        Grouping::Line => by_line(view),
        Grouping::Loop => hot_loops::rows(view),
        Grouping::File => by_file(view),
        Grouping::Module => by_module(view),
        _ => by_label(view, options),
    };
    rows.sort_by(|(a, a_cost), (b, b_cost)| {
        let size = |cost: &Cost| Reverse((cost.own.abs(), cost.total.abs()));
        (size(a_cost), &a.name, &a.module).cmp(&(size(b_cost), &b.name, &b.module))
    });
    let more_rows = options.query.shaping.cut(&mut rows);
    let rows = rows.into_iter().map(|(row, cost)| row.costing(cost, view)).collect();
    Ok(Top {
        summary: view.summary.clone(),
        by: options.by.clone(),
        spread: options.spread,
        rows,
        more_rows,
        notes,
        waits: waits::waits(view),
    })
}

fn rows_of<K>(costs: Vec<(K, Cost)>, row: impl Fn(K) -> Row) -> Vec<(Row, Cost)> {
    let rows = costs.into_iter().map(|(key, cost)| (row(key), cost));
    rows.take_while(|(row, _)| row.has_room()).collect()
}

fn file_of<'a>(view: &'a View<'_>, frame: &SymbolFrame) -> Option<&'a str> {
    Some(view.dictionary.function(frame.function?).file.as_str()).filter(|file| !file.is_empty())
}

/// `spreads` is empty, or by symbol.
fn by_function(view: &View<'_>, spreads: &[Spread]) -> Vec<(Row, Cost)> {
    #[derive(Clone, Default)]
    struct Seen<'a> {
        inlined: bool,
        called: bool,
        file: Option<&'a str>,
        /// Its machine functions, if there are counts.
        copies: BTreeSet<Option<Key>>,
    }
    let counts = Counts::of(view);
    let mut seen = vec![Seen::default(); view.symbols.all.len()];
    let costs = view.attribute(|location, groups| {
        for frame in view.calls_at(location) {
            let seen = &mut seen[frame.symbol as usize];
            *(if frame.inlined { &mut seen.inlined } else { &mut seen.called }) = true;
            seen.file = seen.file.or(file_of(view, frame));
            seen.copies.extend((!counts.0.is_empty()).then(|| key_at(&view.dictionary, location)));
            groups.push(frame.symbol);
        }
    });
    let row = |symbol: u32| {
        let Seen { inlined, called, file, ref copies } = seen[symbol as usize];
        let (file, calls) =
            (file.map(String::from), counts.calls(&view.dictionary, copies).filter(|_| !inlined));
        Row {
            inlined,
            partly_inlined: inlined && called,
            file,
            calls,
            spread: spreads.get(symbol as usize).cloned(),
            ..Row::of_symbol(view, symbol)
        }
    };
    rows_of(costs, row)
}

fn by_line(view: &View<'_>) -> Vec<(Row, Cost)> {
    let costs = view.attribute(|location, groups| {
        let frames = view.calls_at(location).iter();
        groups.extend(frames.map(|frame| (frame.symbol, file_of(view, frame), frame.line)));
    });
    let row = |(symbol, file, line): (u32, Option<&str>, u32)| {
        let row = Row::of_symbol(view, symbol);
        // A compiler gives line 0 to instructions that come from no one line.
        let name = match file.map(|file| file.rsplit('/').next().unwrap_or(file)) {
            Some(file) if line == 0 => format!("{file} [no line]"),
            Some(file) => format!("{file}:{line}"),
            None => row.name.clone(),
        };
        let (line, file) = (file.map(|_| line).filter(|line| *line != 0), file.map(String::from));
        Row { function: Some(row.name.clone()), name, file, line, ..row }
    };
    rows_of(costs, row)
}

fn module_name<'a>(view: &'a View<'_>, location: LocationId) -> &'a str {
    view.dictionary.module(view.dictionary.location(location).module).name()
}

fn by_file(view: &View<'_>) -> Vec<(Row, Cost)> {
    let costs = view.attribute(|location, groups| {
        let frames = view.calls_at(location).iter();
        groups.extend(frames.map(|frame| (file_of(view, frame), module_name(view, location))));
    });
    let row = |(file, module): (Option<&str>, &str)| Row {
        name: file.unwrap_or(UNKNOWN).into(),
        module: module.into(),
        file: file.map(String::from),
        ..Row::default()
    };
    rows_of(costs, row)
}

fn by_module(view: &View<'_>) -> Vec<(Row, Cost)> {
    let costs = view.attribute(|location, groups| {
        groups.extend((!view.is_stitch(location)).then(|| module_name(view, location)))
    });
    let row = |module: &str| Row {
        name: if module.is_empty() { UNKNOWN } else { module }.into(),
        module: module.into(),
        ..Row::default()
    };
    rows_of(costs, row)
}

fn by_label(view: &View<'_>, options: &Options) -> Vec<(Row, Cost)> {
    let label_sets = view.dictionary.label_sets();
    let mut sums = vec![0_i64; label_sets.len()];
    view.for_each_part(|part| {
        part.samples.iter().for_each(|it| sums[it.labels.index()] += it.value)
    });

    let (by, keys) = (&options.by, options.keys());
    let mut rows: IndexMap<_, Cost> = IndexMap::new();
    for (labels, value) in label_sets.iter().zip(sums).filter(|(_, value)| *value != 0) {
        let identity = |key: &str| labels.get(key).filter(|_| keys.contains(&key));
        let (name, [pid, start, tid]) =
            (by.value(labels), [key::PID, key::PROCESS_START, key::TID].map(identity));
        let cost = rows.entry((name, pid, start, tid)).or_default();
        *cost = Cost { own: cost.own + value, total: cost.total + value };
    }
    rows_of(rows.into_iter().collect(), |(name, pid, _, tid)| {
        let [pid, tid] = [pid, tid].map(|id| id?.parse().ok());
        Row {
            name: name.map_or_else(|| by.name_of_absent(), String::from),
            pid,
            tid,
            ..Row::default()
        }
    })
}
