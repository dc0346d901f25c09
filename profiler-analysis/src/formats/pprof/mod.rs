//! The pprof format.
//!
//! Addresses are written as the ELF file numbers them, each with a mapping that says so, because
//! one profile merges processes that loaded a binary at different places.

mod read;
mod write;

use serde::{Deserialize, Serialize};

pub use self::{
    read::read,
    write::{write, write_plain},
};
use crate::{
    profile::{FrameKind, Problem},
    time::Span,
};

/// Begins the comment that holds [`Extras`]. `go tool pprof` hides comments that begin with `#`.
const EXTRAS_PREFIX: &str = "#profiler ";

/// What pprof has no field for, as JSON. Fields are only ever added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    version: u32,
    lost_samples: u64,
    gaps: Vec<Span>,
    mappings: Vec<MappingExtras>,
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
}
