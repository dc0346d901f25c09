//! The roofs of a machine: the most arithmetic and bandwidth that it gives. Packs have these types as JSON.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

pub const DRAM: &str = "DRAM";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, TS)]
#[serde(default)]
pub struct Machine {
    /// Of its processor.
    pub name: String,
    /// Those that the roofs were measured on.
    pub cpus: u32,
    /// The width of its widest vectors.
    pub vector_bits: u32,
    /// The nearest first.
    pub caches: Vec<Cache>,
    pub roofs: Vec<Roof>,
    /// Whether other programs took CPU time from the measurement, so that roofs may be too low.
    pub was_busy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub struct Cache {
    pub name: String,
    pub bytes: u64,
    /// How many CPUs share one of it.
    pub cpus: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, TS)]
pub struct Roof {
    pub name: String,
    pub kind: RoofKind,
    pub threads: u32,
    /// Floating-point operations or bytes a second, of all threads together.
    pub value: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "lowercase")]
pub enum RoofKind {
    Compute,
    Bandwidth,
}

/// The kinds of arithmetic that have a roof each, the slowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peak {
    Scalar,
    Vector,
    Fused,
}

impl Peak {
    pub const ALL: [Self; 3] = [Self::Scalar, Self::Vector, Self::Fused];

    pub fn roof_name(self, is_double: bool) -> String {
        let kind = match self {
            Self::Scalar => "scalar",
            Self::Vector => "vector",
            Self::Fused => "FMA",
        };
        format!("{kind} {}", if is_double { "double" } else { "single" })
    }
}

impl Machine {
    /// A roof grows with the threads until it reaches that of all.
    pub fn roof(&self, name: &str, threads: f64) -> Option<f64> {
        let named = || self.roofs.iter().filter(|it| it.name == name && it.value > 0.0);
        let best_each =
            named().map(|it| it.value / f64::from(it.threads.max(1))).reduce(f64::max)?;
        Some((best_each * threads).min(named().map(|it| it.value).reduce(f64::max)?))
    }
}
