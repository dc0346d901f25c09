//! What every answer begins with.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::doctor;
use crate::{Profile, profile::Unit, time::Span};

/// Grows only when a field changes its meaning or goes. New fields may appear at any time.
pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub schema_version: u32,
    pub event: String,
    pub value_unit: Unit,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub gaps: Vec<Span>,
    pub samples: u64,
    /// Samples of any process that were lost in the range.
    pub lost_samples: u64,
    /// Samples whose stack is truncated, or whose innermost user code lacks a name or lines.
    pub affected_samples: u64,
    pub total: f64,
}

impl Default for Summary {
    /// Of no CPU samples.
    fn default() -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            event: "cpu".into(),
            value_unit: Unit::Nanoseconds,
            start: None,
            end: None,
            gaps: Vec::new(),
            samples: 0,
            lost_samples: 0,
            affected_samples: 0,
            total: 0.0,
        }
    }
}

impl Summary {
    pub(super) fn of(profile: &Profile) -> Self {
        let meta = &profile.meta;
        Self {
            schema_version: SCHEMA_VERSION,
            event: meta.event.clone(),
            value_unit: meta.unit,
            start: meta.span.map(|span| span.start),
            end: meta.span.map(|span| span.end),
            gaps: meta.gaps.clone(),
            samples: profile.sample_count(),
            lost_samples: meta.lost_samples,
            affected_samples: doctor::affected_samples(profile),
            total: meta.unit.present(profile.total()),
        }
    }

    /// A value as answers give it, and its percentage of the total.
    pub(super) fn share(&self, value: i64) -> (f64, f64) {
        let value = self.value_unit.present(value);
        (value, percent(value, self.total))
    }

    /// The share of samples for which `profctl doctor` has advice, if it is worth a mention.
    pub fn notable_affected_percent(&self) -> Option<f64> {
        Some(percent(self.affected_samples as f64, self.samples as f64)).filter(|it| *it > 5.0)
    }
}

/// Rounded to two decimals; 0 of nothing is 0.
pub(super) fn percent(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { (part / whole * 1e4).round() / 100.0 }
}
