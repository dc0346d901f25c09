//! History.
//!
//! # Format, version 2
//!
//! The data folder holds segments, `history-NNNNNN.db`. Each is an SQLite database that stands alone, with
//! [`segment::APPLICATION_ID`] and the format version in its header. Retention deletes whole segments,
//! interned stacks and names included, and damage to one costs only its own time.
//!
//! | table | a row is |
//! | --- | --- |
//! | `meta` | a key and a value: the architecture, when the segment was begun, and the latest boot |
//! | `contexts` | some records `Context`: who ran samples, with their labels |
//! | `stacks` | some records `Additions`: the next modules, locations and stacks |
//! | `names` | some records `NamesOfModule`: functions and lines for locations; later rows win |
//! | `code` | a hot function: a `Code` |
//! | `windows` | the counts of one span of time, with the labels of single samples: a `Window` |
//! | `coverage` | a span in which the timers ran, in nanoseconds since 1970 |
//!
//! Every blob is one of [`disk::messages`], or a list of them, compressed by zstd with a checksum, and followed by
//! a parity that mends a flipped bit. IDs are
//! positions: the first location in the first row of `stacks` is 0. Stacks form a tree in which 0 is the
//! empty stack.
//!
//! Windows form a tree too, by the tiers in [`window::TIERS`]. A window that has a `parent` is also
//! counted in that one, which has every label but the thread ID and those whose values never come again. Old children are deleted.
//!
//! Segments of [version 1](disk::v1) are read as they are, until maintenance has [written them anew](upgrade).

#![forbid(unsafe_code)]

mod dictionary;
mod disk;
mod error;
mod folder;
mod heat;
mod history;
mod interner;
mod naming;
mod plan;
mod reader;
mod retention;
mod rollup;
mod segment;
mod service;
mod stacks;
mod tables;
mod upgrade;
mod window;

use jiff::Timestamp;

use self::disk::Version;
pub use self::{
    disk::Key,
    folder::{Contents, Folder},
    history::History,
    naming::Urgency,
    reader::{Bookmark, Finding, Origins, Reader, Request},
    service::{Store, StoreHandle},
};

/// That of new segments. Adding a field does not raise it.
pub const FORMAT_VERSION: u32 = Version::CURRENT as u32;

fn timestamp(nanos: i64) -> Timestamp {
    // Every 64-bit count of nanoseconds is within the range of a timestamp.
    Timestamp::from_nanosecond(nanos.into()).unwrap_or_default()
}

/// How many kinds of row, of all versions, these uncompressed bytes are valid as. For fuzzing.
pub fn decode_as_every_row(bytes: &[u8]) -> usize {
    let valid_kinds = |version: Version| {
        let mut tables = stacks::Tables::default();
        let is_stacks = tables.add_row(version, bytes).is_ok();
        interner::Interner::resume(&tables);
        let is_names = tables::NameTables::new(&tables).add_row(version, bytes, |_| true).is_ok();
        let blob = disk::compress(bytes, 1).unwrap_or_default();
        let is_window =
            version.decode_counts(&blob).is_ok_and(|it| it.entries().count() == it.len());
        let mut contexts = tables::Contexts::default();
        let is_contexts = contexts.add_row(version, bytes).is_ok() && contexts.get(0).is_ok();
        [is_contexts, is_stacks, is_names, is_window, version.decode_code(&blob).is_ok()]
    };
    [Version::One, Version::Two]
        .into_iter()
        .flat_map(valid_kinds)
        .filter(|is_valid| *is_valid)
        .count()
}
