//! Deletes what is too old or does not fit, and tidies what stays. Times are nanoseconds since 1970.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use profiler_settings::Retention;
use profiler_sys::NANOS_PER_SECOND;

use crate::{Version, error::SegmentError, folder, folder::Folder, rollup, segment::Segment};

/// A segment is at most this fraction of what is retained, as the oldest is deleted whole.
pub const SEGMENTS_RETAINED: u64 = 8;

/// Deletes the oldest files, damaged ones too, until the rest leave room for the `open` segment. This
/// comes first: on a full disk, only deleting can make the room that all else needs.
pub fn enforce_size(folder: &Folder, retention: Retention, open: &Path) {
    let room = retention.max_size.0 - retention.max_size.0 / SEGMENTS_RETAINED;
    let mut used = 0;
    for file in folder.all_files().iter().rev().filter(|file| *file != open) {
        used += folder::size(file);
        if used > room {
            folder::delete(file);
        }
    }
}

/// What a damaged file covers is unknown, but it ends no later than the file was last written.
pub fn expire_damaged_files(folder: &Folder, expiry: i64) {
    for file in folder.damaged_files() {
        if fs::metadata(&file).is_ok_and(|it| it.mtime().saturating_mul(NANOS_PER_SECOND) < expiry)
        {
            folder::delete(&file);
        }
    }
}

/// Rolls up a segment's windows, and deletes those that have expired. A closed segment goes with its last.
pub fn maintain(path: &Path, is_open: bool, times: rollup::Times) -> Result<(), SegmentError> {
    let segment = Segment::open_to_write(path)?;
    if !is_open && segment.coverage()?.iter().all(|span| span.end < times.expiry) {
        folder::delete(path);
        return Ok(());
    }
    if segment.version == Version::CURRENT {
        segment.version.logs().iter().try_for_each(|log| segment.compact(log))?;
    }
    rollup::maintain(&segment, times)
}
