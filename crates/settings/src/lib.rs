//! What a user can configure, in a file or by flags.

mod rules;
mod values;
mod variables;

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;

pub use self::{
    rules::{CgroupPath, RuleSet, Rules},
    values::{Age, CpuBudget, Frequency, Percent, Size, Url},
    variables::Variables,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub max_age: Age,
    pub max_size: Size,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Symbols {
    pub debug_dirs: Vec<PathBuf>,
    pub debuginfod_urls: Vec<Url>,
    pub debuginfod_cache_size: Size,
    /// For the helper process.
    pub memory_limit: Size,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Age(Duration::from_hours(14 * 24)), max_size: Size(1 << 30) }
    }
}

impl Default for Symbols {
    fn default() -> Self {
        Self {
            debug_dirs: Vec::new(),
            debuginfod_urls: Vec::new(),
            debuginfod_cache_size: Size(1 << 30),
            memory_limit: Size(512 << 20),
        }
    }
}

impl Retention {
    pub fn max_age_nanos(&self) -> i64 {
        self.max_age.0.as_nanos().try_into().unwrap_or(i64::MAX)
    }
}
