//! The daemon's health, as `/v1/status` gives it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use profiler_health::Usage;
use profiler_profile::Truncation;
use profiler_query::Summary;
use serde::{Deserialize, Serialize};

/// The answer of `/v1/status`. Its summary is of the samples stored since the daemon started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub summary: Summary,
    pub version: String,
    pub pid: u32,
    pub frequency: u64,
    /// Those of the configured ones that are on.
    #[serde(default)]
    pub events: Vec<String>,
    /// `ebpf` or `perf`.
    #[serde(default)]
    pub source: String,
    pub cpus: u64,
    pub processes: u64,
    pub taken_samples: u64,
    pub excluded_samples: u64,
    pub lost: BTreeMap<String, u64>,
    pub truncated: BTreeMap<Truncation, u64>,
    pub lost_process_events: u64,
    pub daemon: Usage,
    /// CPU time includes that of helpers that have exited.
    pub helper: Usage,
    pub helper_failures: u64,
    /// Answers that were broken off, because their clients did not read them while other queries waited.
    #[serde(default)]
    pub cut_answers: u64,
    pub store: StoreStatus,
    pub push: Vec<PushStatus>,
    pub problems: Vec<String>,
}

/// The counts are since the daemon started, or the backends were last changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PushStatus {
    pub backend: String,
    pub url: String,
    /// Everything before this time has been delivered, skipped or deleted.
    pub done_until: Option<Timestamp>,
    pub delivered_windows: u64,
    /// Refused for good, in whole or in part.
    pub skipped_windows: u64,
    /// The history that retention deleted before it could be delivered.
    pub expired_seconds: u64,
    pub failed_requests: u64,
    pub last_refusal: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoreStatus {
    pub format_version: u32,
    pub bytes: u64,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub damaged_files: Vec<String>,
}
