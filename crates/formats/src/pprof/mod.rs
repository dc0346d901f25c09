//! The pprof format.
//!
//! Addresses are written as the ELF file numbers them, each with a mapping that says so, because
//! one profile merges processes that loaded a binary at different places.
//!
//! pprof has no times. Ours are in a field of each sample that it does not define, and which other
//! readers skip: see [`TimedSample`]. With several events, each has a sample type, and a sample has a
//! value for only one.
//!
//! A recording that has not ended is a *journal*: one gzip member for each part. Their contents are one
//! message, since a protocol buffer's lists go on wherever their field comes again.

mod read;
mod write;

use std::collections::BTreeMap;

use pprof::protos as proto;
use profiler_profile::{FrameKind, Problem, time::Span};
use serde::{Deserialize, Serialize};

pub use self::{
    read::read,
    write::{Journal, check_size, write, write_events, write_plain, write_to},
};

/// In the gzip header of each part of a journal.
pub(crate) const JOURNAL_COMMENT: &[u8] = b"profiler journal";

/// The tag of `Profile.sample`.
const SAMPLE_FIELD: u32 = 2;

/// pprof's `Sample`, and when it was taken.
#[derive(prost::Message)]
struct TimedSample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<proto::Label>,
    /// Three numbers for each step after [`Extras::first_step`] in which it was: the step, the count and the value.
    /// Step and value are differences from those before.
    #[prost(sint64, repeated, tag = "1000")]
    times: Vec<i64>,
    /// In a recording: the stack of the thread that released a lock, from its leaf to its marker. It goes before
    /// `location_id`, where another reader would give it the waiter's time.
    #[prost(uint64, repeated, tag = "1001")]
    releaser: Vec<u64>,
}

/// Begins the comment that holds [`Extras`]. `go tool pprof` hides comments that begin with `#`.
const EXTRAS_PREFIX: &str = "#profiler ";

/// The unit of a profile whose counts have fractions.
const MILLIONTHS: &str = "millionths";
const BYTE_SECONDS: &str = "byte-seconds";

/// What pprof has no field for, as JSON. Fields are only ever added. Of a journal's, the last holds, but each has
/// only its own part's mappings.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    version: u32,
    lost_samples: u64,
    gaps: Vec<Span>,
    mappings: Vec<MappingExtras>,
    warnings: Vec<String>,
    is_whole_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_step: Option<Span>,
    /// By sample type, for the events after the first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    periods: BTreeMap<String, i64>,
}

/// Matched to its mapping by file and build ID too, since other tools renumber mappings.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct MappingExtras {
    id: u64,
    path: String,
    build_id: String,
    kind: FrameKind,
    content_hash: String,
    built: Option<jiff::Timestamp>,
    problem: Option<Problem>,
    is_interpreter: bool,
    language: Option<profiler_profile::Language>,
}
