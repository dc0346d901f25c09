//! Parallel regions: work, waiting and imbalance. Nested regions and tasks count as the outermost.

mod walk;

use std::{cmp::Reverse, collections::BTreeMap};

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use self::walk::{Site, Walk};
use super::{Query, Summary, View, summary::percent, top::Row};
use crate::{
    parallel::{Joint, outlined_from},
    profile::{FunctionId, Labels, ProcessStart, Sample},
};

const MAX_CALLERS: usize = 8;

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    /// Whether copies of a program are added up or compared
    #[arg(long, value_enum, default_value_t, value_name = "GROUPING")]
    pub by: Grouping,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    /// A row for each region, with the sums of all processes
    #[default]
    Region,
    /// A row for each region of each process
    Process,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Regions {
    #[serde(flatten)]
    pub summary: Summary,
    pub by: Grouping,
    /// The regions with the largest total first.
    pub rows: Vec<Region>,
    pub more_rows: usize,
    /// Spent outside regions, by the processes that have any.
    pub serial: f64,
    /// Spent in the runtime by workers, with no evidence of the region.
    pub unattributed: f64,
}

/// The row's `self` is the useful time, and its `total` includes the spinning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    #[serde(flatten)]
    pub row: Row,
    pub callers: Vec<Caller>,
    pub processes: usize,
    pub useful: f64,
    /// In the runtime while the region is open, which is nearly all waiting at barriers.
    pub spinning: f64,
    /// Workers spinning after it, in case another follows.
    pub idle_spinning: f64,
    /// These need a profile of ours, of CPU time.
    pub threads: Option<u32>,
    pub wall: Option<f64>,
    /// The wall time that would be saved if every thread worked throughout.
    pub gain: Option<f64>,
    pub imbalance_percent: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub total: f64,
    pub share_percent: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Site(Site),
    /// For a body whose opener was never seen.
    Body(Body),
}

type Body = (u32, Option<FunctionId>);
type Process = (Option<u32>, Option<ProcessStart>);

/// One region in one process.
#[derive(Default)]
struct Tally {
    useful: i64,
    spinning: i64,
    idle: i64,
    wall: i64,
    threads: u32,
    cpus: u32,
    callers: BTreeMap<u32, i64>,
    bodies: BTreeMap<Body, i64>,
}

impl Tally {
    fn add(&mut self, walk: &Walk, sample: &Sample, labels: &Labels) {
        *match walk.joint {
            Some(Joint::BetweenRegions) => &mut self.idle,
            _ if walk.is_in_runtime => &mut self.spinning,
            _ => &mut self.useful,
        } += sample.value;
        if let Some(team) = labels.team {
            self.wall += sample.value;
            (self.threads, self.cpus) = (self.threads.max(team.threads), self.cpus.max(team.cpus));
        }
        walk.caller.inspect(|caller| *self.callers.entry(*caller).or_default() += sample.value);
        walk.body.inspect(|body| *self.bodies.entry(*body).or_default() += sample.value);
    }

    fn total(&self) -> i64 {
        self.useful + self.spinning + self.idle
    }

    fn gain(&self) -> i64 {
        self.wall.saturating_sub(self.useful / i64::from(self.threads.min(self.cpus).max(1))).max(0)
    }
}

pub fn regions(view: &View, options: &Options) -> Regions {
    let (profile, walks) = (&view.profile, walk::walks(view));
    let process_of = |sample: &Sample| {
        let labels = profile.labels(sample.labels);
        (labels.pid, labels.process_start)
    };
    // A call into the runtime that never leads to a body or a worker, as to read its clock, opens nothing.
    let (mut sites, mut site_of_body) = (BTreeMap::new(), BTreeMap::new());
    for walk in profile.samples().iter().map(|sample| &walks[sample.stack.index()]) {
        if let Some(site) = walk.site.filter(|_| walk.body.is_some() || walk.joint.is_some()) {
            sites.insert(site, Key::Site(site));
            site_of_body.extend(walk.body.map(|(symbol, _)| (symbol, Key::Site(site))));
        }
    }

    let mut tallies: BTreeMap<Key, BTreeMap<Process, Tally>> = BTreeMap::new();
    let mut outside: BTreeMap<Process, [i64; 2]> = BTreeMap::new();
    for sample in profile.samples() {
        let walk = &walks[sample.stack.index()];
        let key = match (walk.site.filter(|_| walk.has_entered), walk.body) {
            (Some(site), _) => sites.get(&site).copied(),
            (None, body) => {
                body.map(|it| site_of_body.get(&it.0).copied().unwrap_or(Key::Body(it)))
            }
        };
        let process = process_of(sample);
        match key {
            Some(key) => (tallies.entry(key).or_default().entry(process).or_default()).add(
                walk,
                sample,
                profile.labels(sample.labels),
            ),
            None => {
                let is_worker = walk.has_entered && walk.site.is_none();
                outside.entry(process).or_default()[usize::from(is_worker)] += sample.value;
            }
        }
    }
    outside.retain(|process, _| tallies.values().any(|it| it.contains_key(process)));
    let [serial, unattributed] =
        [0, 1].map(|kind| view.summary.share(outside.values().map(|it| it[kind]).sum()).0);

    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_by_cached_key(|(_, it)| Reverse(it.values().map(Tally::total).sum::<i64>()));
    let mut rows = Vec::new();
    for (key, by_process) in &tallies {
        let all: Vec<&Tally> = by_process.values().collect();
        let row = describe(view, *key, &all);
        match options.by {
            Grouping::Region => rows.push(region(view, row, &all)),
            Grouping::Process => rows.extend(
                (by_process.iter())
                    .map(|((pid, _), it)| region(view, Row { pid: *pid, ..row.clone() }, &[it])),
            ),
        }
    }
    let more_rows = options.query.shaping.cut(&mut rows);
    Regions { summary: view.summary.clone(), by: options.by, rows, more_rows, serial, unattributed }
}

/// The largest first.
fn ranked<'a, K: Ord + Copy + 'a>(
    maps: impl Iterator<Item = &'a BTreeMap<K, i64>>,
) -> Vec<(K, i64)> {
    let mut sums = BTreeMap::new();
    maps.flatten().for_each(|(key, value)| *sums.entry(*key).or_insert(0) += value);
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, value)| Reverse(*value));
    sums
}

/// An OpenMP region goes by its body, and one of TBB by the function that opens it.
fn describe(view: &View, key: Key, tallies: &[&Tally]) -> Row {
    let function = |id: Option<FunctionId>| id.map(|id| view.profile.function(id));
    let bodies =
        ranked(tallies.iter().map(|tally| &tally.bodies)).into_iter().map(|(body, _)| body);
    let mut outlined =
        bodies.filter(|(_, id)| function(*id).is_some_and(|it| outlined_from(&it.name).is_some()));
    let (symbol, place, line) = match key {
        Key::Site(site) => (site.symbol, function(site.function), site.line),
        Key::Body((symbol, id)) => {
            (symbol, function(id), function(id).map_or(0, |it| it.start_line))
        }
    };
    let place = place.filter(|place| !place.file.is_empty());
    Row {
        function: Some(view.symbols.all[symbol as usize].name.clone()),
        file: place.map(|place| place.file.clone()),
        line: place.map(|_| line),
        ..Row::of_symbol(view, outlined.next().map_or(symbol, |(symbol, _)| symbol))
    }
}

fn region(view: &View, row: Row, tallies: &[&Tally]) -> Region {
    let sum = |part: fn(&Tally) -> i64| {
        tallies.iter().fold(0_i64, |sum, it| sum.saturating_add(part(it)))
    };
    let value = |value: i64| view.summary.share(value).0;
    let (useful, total, wall) = (sum(|it| it.useful), sum(Tally::total), sum(|it| it.wall));
    let callers = ranked(tallies.iter().map(|tally| &tally.callers)).into_iter().take(MAX_CALLERS);
    let caller = |(symbol, part): (u32, i64)| Caller {
        name: view.symbols.all[symbol as usize].name.clone(),
        total: value(part),
        share_percent: percent(part as f64, total as f64),
    };
    let has_wall = wall > 0;
    Region {
        row: row.costing(super::attribute::Cost { own: useful, total }, &view.summary),
        callers: callers.map(caller).collect(),
        processes: tallies.len(),
        useful: value(useful),
        spinning: value(sum(|it| it.spinning)),
        idle_spinning: value(sum(|it| it.idle)),
        threads: tallies.iter().map(|it| it.threads).max().filter(|_| has_wall),
        wall: has_wall.then(|| value(wall)),
        gain: has_wall.then(|| value(sum(Tally::gain))),
        imbalance_percent: has_wall.then(|| percent(sum(Tally::gain) as f64, wall as f64)),
    }
}
