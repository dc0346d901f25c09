//! What every answer begins with.

use jiff::Timestamp;
use profiler_profile::{Dictionary, LocationId, Meta, Part, Profile, Unit, time::Span};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::flaws::Flaws;

/// Grows only when a field changes its meaning or goes. New fields may appear at any time.
pub const SCHEMA_VERSION: u32 = 1;
const NOTABLE_PERCENT: f64 = 5.0;

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Summary {
    pub schema_version: u32,
    pub event: String,
    pub value_unit: Unit,
    #[ts(as = "Option<String>")]
    pub start: Option<Timestamp>,
    #[ts(as = "Option<String>")]
    pub end: Option<Timestamp>,
    pub gaps: Vec<Span>,
    pub samples: u64,
    /// Samples of any process that were lost in the range.
    pub lost_samples: u64,
    /// Samples whose stack is truncated, or whose innermost user code lacks a name or lines.
    pub affected_samples: u64,
    /// Those of them that lack frames, and those that lack only a name.
    #[serde(skip)]
    pub lacking: [u64; 2],
    pub total: f64,
    /// What a reader must know so as not to be misled, each a sentence.
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl Default for Summary {
    /// Of no CPU samples.
    fn default() -> Self {
        Self::of(&Meta::cpu())
    }
}

/// Adds up a summary, part by part.
#[derive(Default)]
pub(crate) struct Totals {
    /// By location.
    flaws: Vec<Flaws>,
    samples: u64,
    affected: u64,
    lacking: [u64; 2],
    value: i64,
}

impl Totals {
    pub fn add(&mut self, dictionary: &Dictionary, part: &Part) {
        let new = self.flaws.len() as u32..dictionary.locations().len() as u32;
        self.flaws.extend(new.map(|at| Flaws::at(dictionary, LocationId(at))));
        let by_stack =
            part.fold_stacks(Flaws::default(), |caller, at| caller.calling(self.flaws[at.index()]));
        for sample in &part.samples {
            let flaws = by_stack[sample.stack.index()];
            self.affected =
                self.affected.saturating_add(if flaws.any() { sample.count } else { 0 });
            if flaws.lacks_frames || flaws.lacks_name() {
                let sum = &mut self.lacking[usize::from(!flaws.lacks_frames)];
                *sum = sum.saturating_add(sample.count);
            }
        }
        self.samples = self.samples.saturating_add(part.sample_count());
        self.value += part.total();
    }

    pub fn summary(&self, meta: &Meta) -> Summary {
        Summary {
            schema_version: SCHEMA_VERSION,
            event: meta.event.clone(),
            value_unit: meta.unit,
            start: meta.span.map(|span| span.start),
            end: meta.span.map(|span| span.end),
            gaps: meta.gaps.clone(),
            samples: self.samples,
            lost_samples: meta.lost_samples,
            affected_samples: self.affected,
            lacking: self.lacking,
            total: meta.present(self.value),
            warnings: meta.warnings.clone(),
        }
    }
}

impl Summary {
    pub fn of_profile(profile: &Profile) -> Self {
        let mut totals = Totals::default();
        totals.add(profile, &profile.part);
        totals.summary(&profile.meta)
    }

    /// Of no samples.
    pub(crate) fn of(meta: &Meta) -> Self {
        Totals::default().summary(meta)
    }

    /// The share of samples for which `profctl doctor` has advice, if it is worth a mention.
    pub fn notable_affected_percent(&self) -> Option<f64> {
        Some(percent(self.affected_samples as f64, self.samples as f64))
            .filter(|it| *it > NOTABLE_PERCENT)
    }

    /// The share of an answer that lacks something, if it is worth a mention. Missing frames spoil every
    /// total. Of the rest, only `in_rows` percent are shown, or all if that is `None`.
    pub fn doubtful_percent(&self, in_rows: Option<f64>) -> Option<f64> {
        let [frames, names] = self.lacking.map(|count| percent(count as f64, self.samples as f64));
        Some((frames + in_rows.unwrap_or(names)).min(100.0)).filter(|it| *it > NOTABLE_PERCENT)
    }
}

/// Rounded to two decimals; 0 of nothing is 0.
pub(super) fn percent(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { (part / whole * 1e4).round() / 100.0 }
}
