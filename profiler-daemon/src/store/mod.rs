//! History.
//!
//! # Format, version 1
//!
//! The data folder holds segments, `history-NNNNNN.db`. Each is an SQLite database that stands
//! alone, with [`segment::APPLICATION_ID`] and the format version in its header. Retention deletes
//! whole segments, interned stacks and names included, and damage to one costs only its own time.
//!
//! | table | a row is |
//! | --- | --- |
//! | `meta` | a key and a value: when the segment was begun, and the latest boot |
//! | `dictionary` | some [`format::Additions`]: the next modules, labels, locations and stacks |
//! | `names` | some lists of [`format::NameBlock`]: functions and lines for locations; later rows win |
//! | `code` | a hot function: a [`FunctionCode`](profiler_analysis::code::FunctionCode) |
//! | `windows` | the counts of one span of time: a [`format::Counts`] |
//! | `coverage` | a span in which the timers ran, in nanoseconds since 1970 |
//!
//! Every blob is postcard, compressed by zstd with a checksum. IDs are positions: the first location
//! in the first row of `dictionary` is 0. Stacks form a tree in which 0 is the empty stack.
//!
//! Windows form a tree too, by the tiers in [`rollup::TIERS`]. A window that has a `parent` is also
//! counted in that one, which has every label but the thread ID. Old children are deleted.

mod dictionary;
mod folder;
mod format;
mod history;
mod naming;
mod plan;
mod reader;
mod rollup;
mod segment;
mod service;
mod tables;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    folder::Folder,
    format::Key,
    history::History,
    naming::Urgency,
    reader::{Origins, ReadError, Request, read},
    service::{Store, StoreHandle},
};

/// Raise it, and add a migration, whenever a table or a type in [`format`] changes.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoreStatus {
    pub format_version: u32,
    pub bytes: u64,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub damaged_files: Vec<String>,
}

fn timestamp(nanos: i64) -> Timestamp {
    // Every 64-bit count of nanoseconds is within the range of a timestamp.
    Timestamp::from_nanosecond(nanos.into()).unwrap_or_default()
}

/// How many kinds of block these uncompressed bytes are valid as. For fuzzing.
pub(crate) fn decode_as_every_block(bytes: &[u8]) -> usize {
    let mut tables = tables::Tables::default();
    let (additions, rest) =
        postcard::take_from_bytes(bytes).map_or((None, bytes), |(it, rest)| (Some(it), rest));
    let is_dictionary = additions.is_some_and(|block| tables.extend(block).is_ok());
    let mut names = tables::NameTables::new(&tables);
    let is_names =
        postcard::from_bytes(rest).is_ok_and(|block| names.extend(block, &mut Vec::new()).is_ok());
    let is_window = postcard::from_bytes::<format::Counts>(bytes)
        .is_ok_and(|it| it.entries().count() == it.len());
    usize::from(is_dictionary) + usize::from(is_names) + usize::from(is_window)
}
