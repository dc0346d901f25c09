//! What the runtime did in a region, and at which of the user's lines.

use std::collections::BTreeMap;

use profiler_profile::{FunctionId, parallel::Activity};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::{ranked, walk::Walk};
use crate::{View, summary::percent};

const MAX_WAITS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[ts(rename = "RegionWait")]
pub struct Wait {
    pub activity: Activity,
    pub total: f64,
    /// Of the region's total.
    pub share_percent: f64,
    /// Where the runtime was called. For the barrier at a region's end, and for idling, that is the region's start.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// A symbol, its function and a line.
type Place = (u32, Option<FunctionId>, u32);

#[derive(Default)]
pub struct Waits(BTreeMap<(Activity, Option<Place>), i64>);

impl Waits {
    pub fn add(&mut self, view: &View<'_>, walk: &Walk, value: i64) {
        let frame = walk.place.and_then(|at| view.symbols.frames(at).last());
        let place = frame.map(|it| (it.symbol, it.function, it.line));
        walk.activity.inspect(|activity| *self.0.entry((*activity, place)).or_default() += value);
    }
}

/// The largest first. `total` is the region's.
pub fn list<'a>(view: &View<'_>, all: impl Iterator<Item = &'a Waits>, total: i64) -> Vec<Wait> {
    let wait = |((activity, place), value): ((Activity, Option<Place>), i64)| {
        let file = place
            .and_then(|(_, function, _)| Some(view.dictionary.function(function?).file.clone()));
        Wait {
            activity,
            total: view.share(value).0,
            share_percent: percent(value as f64, total as f64),
            function: place.map(|(symbol, ..)| view.symbols.all[symbol as usize].name.clone()),
            file: file.filter(|it| !it.is_empty()),
            line: place.map(|(.., line)| line).filter(|line| *line != 0),
        }
    };
    ranked(all.map(|it| &it.0)).into_iter().take(MAX_WAITS).map(wait).collect()
}
