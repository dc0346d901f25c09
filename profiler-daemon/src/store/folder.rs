//! The data folder: its lock, and the segments in it.

use std::{
    fs::{self, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

use super::{FORMAT_VERSION, StoreStatus, segment, timestamp};

const PREFIX: &str = "history-";
const SUFFIX: &str = ".db";
const DAMAGED_SUFFIX: &str = ".damaged";
/// A daemon killed while it starts its helper leaves the lock with that child, until its `exec`.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub struct Folder {
    path: PathBuf,
    /// Locked for as long as it is open.
    _lock: File,
}

impl Folder {
    /// Changes nothing in a folder that it refuses.
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display();
        let opened = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .and_then(|()| File::open(path));
        let lock = opened.with_context(|| {
            format!("cannot use {shown} for history (choose another with --data-dir)")
        })?;
        let patience = Instant::now() + LOCK_PATIENCE;
        let mut locked = lock.try_lock();
        while matches!(locked, Err(fs::TryLockError::WouldBlock)) && Instant::now() < patience {
            thread::sleep(Duration::from_millis(20));
            locked = lock.try_lock();
        }
        match locked {
            Err(fs::TryLockError::WouldBlock) => {
                bail!(
                    "another daemon is using {shown}: stop it, or choose another folder with --data-dir"
                )
            }
            other => other.with_context(|| format!("cannot lock {shown}"))?,
        }
        let folder = Self { path: path.into(), _lock: lock };
        let newest =
            folder.segments().iter().filter_map(|path| segment::stated_version(path)).max();
        if let Some(version) = newest.filter(|version| *version > FORMAT_VERSION) {
            bail!(
                "the history in {shown} has format {version}, and this version reads up to \
                 {FORMAT_VERSION}: upgrade the profiler, or choose another folder with --data-dir"
            );
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each file's number, and what follows that in its name. Oldest first.
    fn numbered(&self) -> Vec<(u64, String, PathBuf)> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (number, suffix) = name.strip_prefix(PREFIX)?.split_once('.')?;
            Some((number.parse().ok()?, format!(".{suffix}"), entry.path()))
        };
        let mut files: Vec<_> = entries.filter_map(parse).collect();
        files.sort();
        files
    }

    fn with_suffix(&self, wanted: &str) -> Vec<PathBuf> {
        self.numbered()
            .into_iter()
            .filter(|(_, suffix, _)| suffix == wanted)
            .map(|(_, _, path)| path)
            .collect()
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<PathBuf> {
        self.with_suffix(SUFFIX)
    }

    pub(super) fn next_segment(&self) -> PathBuf {
        let number = self.numbered().last().map_or(1, |(number, ..)| number.saturating_add(1));
        self.path.join(format!("{PREFIX}{number:06}{SUFFIX}"))
    }

    pub(super) fn set_aside(&self, segment: &Path, cause: &str) {
        let aside = segment.with_extension(&DAMAGED_SUFFIX[1..]);
        if fs::rename(segment, &aside).is_ok() {
            _ = fs::rename(
                segment.with_extension("db-journal"),
                segment.with_extension("damaged-journal"),
            );
            log::error!(
                "{} is damaged ({cause}) and was set aside as {}",
                segment.display(),
                aside.display()
            );
        }
    }

    pub fn status(&self) -> StoreStatus {
        let segments = self.segments();
        let covered: Vec<_> = segments
            .iter()
            .flat_map(|path| segment::open(path).and_then(|it| segment::coverage(&it)))
            .flatten()
            .collect();
        StoreStatus {
            format_version: FORMAT_VERSION,
            bytes: segments.iter().map(|path| size(path)).sum(),
            start: covered.iter().map(|span| span.start).min().map(timestamp),
            end: covered.iter().map(|span| span.end).max().map(timestamp),
            damaged_files: self
                .with_suffix(DAMAGED_SUFFIX)
                .iter()
                .map(|path| path.display().to_string())
                .collect(),
        }
    }
}

pub(super) fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}
