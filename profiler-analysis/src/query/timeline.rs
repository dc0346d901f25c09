//! Who used how much, step by step. Only history has times; a file is one step.

use std::{cmp::Reverse, collections::BTreeMap};

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{Query, Summary, View};
use crate::{profile::Labels, time::Span};

const DEFAULT_SERIES: usize = 8;
const MAX_STEPS: i64 = 100_000;

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    /// What a series stands for
    #[arg(long, value_enum, default_value_t, value_name = "GROUPING")]
    pub by: Grouping,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    /// All processes of one name
    #[default]
    Process,
    Unit,
    Container,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    #[serde(flatten)]
    pub summary: Summary,
    pub by: Grouping,
    /// The first step, which the others follow. `None` if the input has no times.
    pub first_step: Option<Span>,
    /// The largest first, and then the sum of the rest.
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    /// `None` for the rest, and for what has no such label.
    pub name: Option<String>,
    pub total: f64,
    /// One for each step.
    pub values: Vec<f64>,
}

pub fn timeline(view: &View, options: &Options) -> Timeline {
    let profile = &view.profile;
    let labelled = || profile.samples().iter().map(|it| (profile.labels(it.labels), it.value));
    let name = |labels: &Labels| match options.by {
        Grouping::Process => labels.process.clone(),
        Grouping::Unit => labels.unit.clone(),
        Grouping::Container => labels.container.clone(),
    };
    let first = labelled().filter_map(|(labels, _)| labels.step).min_by_key(|step| step.start);
    let index = |labels: &Labels| {
        let (first, own) = first.zip(labels.step)?;
        let seconds = own.start.duration_since(first.start).as_secs();
        Some(seconds.checked_div(first.duration().as_secs())?.min(MAX_STEPS) as usize)
    };
    let steps = labelled().filter_map(|(labels, _)| index(labels)).max().unwrap_or(0) + 1;

    let mut totals: BTreeMap<String, i64> = BTreeMap::new();
    for (name, value) in labelled().filter_map(|(labels, value)| Some((name(labels)?, value))) {
        *totals.entry(name).or_default() += value;
    }
    let mut names: Vec<_> = totals.into_iter().collect();
    names.sort_by_key(|(_, total)| Reverse(*total));
    names.truncate(
        options
            .query
            .shaping
            .limit
            .map_or(DEFAULT_SERIES, |it| if it == 0 { 100 } else { it.min(100) }),
    );
    let mut values = vec![vec![0_i64; steps]; names.len() + 1];
    for (labels, value) in labelled() {
        let own = name(labels);
        let series = names.iter().position(|(name, _)| Some(name) == own.as_ref());
        values[series.unwrap_or(names.len())][index(labels).unwrap_or(0)] += value;
    }
    let present = |value: i64| view.summary.share(value).0;
    let names = names.into_iter().map(|(name, _)| Some(name)).chain([None]);
    let series = names.zip(values).map(|(name, values)| Series {
        name,
        total: present(values.iter().sum()),
        values: values.into_iter().map(present).collect(),
    });
    Timeline {
        summary: view.summary.clone(),
        by: options.by,
        first_step: first.or(profile.meta.span),
        series: series.filter(|series| series.total != 0.0).collect(),
    }
}
