//! What the selected threads waited for, in all.

use std::{cmp::Reverse, collections::BTreeMap};

use profiler_profile::key;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::View;

pub(crate) const KEYS: [&str; 2] = [key::WAIT, key::BEHIND];
const MAX_BEHIND: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Wait {
    pub name: String,
    pub total: f64,
    pub total_percent: f64,
    /// For `busy`: the processes that had the CPU most. Their percentages are of this wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<Wait>,
}

/// The largest first. Empty unless the event is one of waiting.
pub(crate) fn waits(view: &View<'_>) -> Vec<Wait> {
    let label_sets = view.dictionary.label_sets();
    if label_sets.iter().all(|labels| labels.get(key::WAIT).is_none()) {
        return Vec::new();
    }
    let mut by_labels = vec![0_i64; label_sets.len()];
    view.for_each_part(|part| {
        part.samples.iter().for_each(|it| by_labels[it.labels.index()] += it.value)
    });
    let mut sums: BTreeMap<&str, (i64, BTreeMap<&str, i64>)> = BTreeMap::new();
    for (labels, value) in label_sets.iter().zip(by_labels).filter(|(_, value)| *value != 0) {
        let Some((total, behind)) = labels.get(key::WAIT).map(|name| sums.entry(name).or_default())
        else {
            continue;
        };
        *total += value;
        labels.get(key::BEHIND).inspect(|name| *behind.entry(name).or_default() += value);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, (total, _))| Reverse(*total));
    let wait = |(name, (whole, behind)): (&str, (i64, BTreeMap<&str, i64>))| {
        let (mut behind, (total, total_percent)) = (Vec::from_iter(behind), view.share(whole));
        behind.sort_by_key(|(_, value)| Reverse(*value));
        let runner = |(name, value): (&str, i64)| Wait {
            name: name.into(),
            total: view.share(value).0,
            total_percent: crate::summary::percent(value as f64, whole as f64),
            behind: Vec::new(),
        };
        Wait {
            name: name.into(),
            total,
            total_percent,
            behind: behind.into_iter().take(MAX_BEHIND).map(runner).collect(),
        }
    };
    sums.into_iter().map(wait).collect()
}
