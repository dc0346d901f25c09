//! The data folder: its lock, and the segments in it.

use std::{
    collections::BTreeMap,
    fs,
    fs::File,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use profiler_profile::time::Span;
use profiler_sys::NANOS_PER_SECOND;

use crate::{FORMAT_VERSION, rollup, segment, segment::Segment, timestamp};

const PREFIX: &str = "history-";
const SEGMENT: &str = "db";
const DAMAGED: &str = "damaged";
/// A daemon killed while it starts its helper leaves the lock with that child, until its `exec`.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes an empty folder on another disk, if there is one with room.
type Spare = dyn Fn() -> Option<PathBuf> + Send + Sync;

pub struct Folder {
    path: PathBuf,
    /// Locked for as long as it is open.
    lock: Mutex<File>,
    /// Shared by the queries, which may read a segment twice and must find the same windows in it.
    readers: RwLock<()>,
    /// A number is not used again even if the folder is deleted, since a query may still know the old file.
    last_number: AtomicU64,
    /// In seconds since 1970.
    complete_until: AtomicI64,
    is_recording: bool,
    spare: Box<Spare>,
    /// The spare folders in use. Of two files with one name, the later folder's counts.
    extensions: Mutex<Vec<PathBuf>>,
}

/// What a folder holds.
#[derive(Debug, Default)]
pub struct Contents {
    /// Damaged files included.
    pub bytes: u64,
    pub span: Option<Span>,
    pub damaged_files: Vec<PathBuf>,
}

fn create_and_lock(path: &Path) -> Result<File> {
    let shown = path.display();
    let opened = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .and_then(|()| File::open(path));
    let lock = opened.with_context(|| {
        format!("cannot use {shown} for history (choose another with --data-dir)")
    })?;
    let deadline = Instant::now() + LOCK_TIMEOUT;
    let mut locked = lock.try_lock();
    while matches!(locked, Err(fs::TryLockError::WouldBlock)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
        locked = lock.try_lock();
    }
    match locked {
        Err(fs::TryLockError::WouldBlock) => bail!(
            "another daemon is using {shown}: stop it, or choose another folder with --data-dir"
        ),
        other => other.map(|()| lock).with_context(|| format!("cannot lock {shown}")),
    }
}

impl Folder {
    /// Changes nothing in a folder that it refuses.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self {
            path: path.into(),
            lock: Mutex::new(create_and_lock(path)?),
            readers: RwLock::default(),
            last_number: Default::default(),
            complete_until: AtomicI64::new(i64::MAX),
            is_recording: false,
            spare: Box::new(|| None),
            extensions: Mutex::default(),
        };
        let segments = folder.segments();
        let newest = segments.iter().filter_map(|path| segment::stated_version(path)).max();
        if let Some(version) = newest.filter(|version| *version > FORMAT_VERSION) {
            bail!(
                "the history in {} has format {version}, and this version reads up to {FORMAT_VERSION}: \
                 upgrade the profiler, or choose another folder with --data-dir",
                path.display()
            );
        }
        // A query cannot roll back what a kill interrupted, as it never writes.
        for interrupted in segments.iter().filter(|path| journal(path).exists()) {
            _ = Segment::open_to_write(interrupted);
        }
        Ok(folder)
    }

    /// For a new folder that holds one recording. Its samples keep their times to a tenth of a second, and its
    /// windows are neither rolled up nor changed once written, so a reader can ask for the new ones.
    pub fn for_recording(self) -> Self {
        Self { is_recording: true, ..self }
    }

    /// For a temporary folder. When it cannot be written, history goes on in the next that `spare` makes.
    pub fn with_spares(self, spare: impl Fn() -> Option<PathBuf> + Send + Sync + 'static) -> Self {
        Self { spare: Box::new(spare), ..self }
    }

    fn extensions(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.extensions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where new segments go.
    pub(crate) fn latest_path(&self) -> PathBuf {
        self.extensions().last().unwrap_or(&self.path).clone()
    }

    /// Copies the `open` segment, if it exists yet, into a spare folder, and returns its path there. The original
    /// stays for the queries that are reading it.
    pub(crate) fn move_on(&self, open: &Path) -> Option<PathBuf> {
        // The file is whole only with its journal, which the next try at writing rolls back.
        let name = open.file_name().filter(|_| !journal(open).exists())?;
        let has_copy = |spare: &PathBuf| !open.exists() || fs::copy(open, spare.join(name)).is_ok();
        let spare = std::iter::from_fn(&self.spare).find(has_copy)?;
        log::info!(
            "{} cannot be written, so samples now wait in {}",
            self.latest_path().display(),
            spare.display()
        );
        self.extensions().push(spare.clone());
        Some(spare.join(name))
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording
    }

    /// The watermark: every sample from before this time is on disk. It lies between two windows, and goes back
    /// only with the clock.
    pub fn complete_until(&self) -> Timestamp {
        Timestamp::from_second(self.complete_until.load(Relaxed)).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn set_complete_until(&self, nanos: i64) {
        self.complete_until.store(rollup::start_of(0, nanos.div_euclid(NANOS_PER_SECOND)), Relaxed);
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the folder again if it has been deleted.
    pub(crate) fn restore(&self) -> Result<()> {
        let mut lock = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        if fs::metadata(&self.path).ok().map(identity) != lock.metadata().ok().map(identity) {
            *lock = create_and_lock(&self.path)?;
            log::warn!(
                "{} was deleted, with its history, and has been made again",
                self.path.display()
            );
        }
        Ok(())
    }

    pub(crate) fn begin_reading(&self) -> RwLockReadGuard<'_, ()> {
        self.readers.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while a query reads.
    pub(crate) fn exclude_readers(&self) -> Option<RwLockWriteGuard<'_, ()>> {
        self.readers.try_write().ok()
    }

    /// Each file with its number, oldest first.
    fn numbered(&self) -> Vec<(u64, PathBuf)> {
        let folders = [vec![self.path.clone()], self.extensions().clone()].concat();
        let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (number, _) = name.strip_prefix(PREFIX)?.split_once('.')?;
            Some(((number.parse::<u64>().ok()?, name), entry.path()))
        };
        let mut files = BTreeMap::new();
        files.extend(entries.filter_map(parse));
        files.into_iter().map(|((number, _), path)| (number, path)).collect()
    }

    fn with_extensions(&self, wanted: &[&str]) -> Vec<PathBuf> {
        let paths = self.numbered().into_iter().map(|(_, path)| path);
        paths
            .filter(|path| wanted.iter().any(|it| path.extension().is_some_and(|own| own == *it)))
            .collect()
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<PathBuf> {
        self.with_extensions(&[SEGMENT])
    }

    pub fn damaged_files(&self) -> Vec<PathBuf> {
        self.with_extensions(&[DAMAGED])
    }

    /// The segments and the damaged files, oldest first.
    pub(crate) fn all_files(&self) -> Vec<PathBuf> {
        self.with_extensions(&[SEGMENT, DAMAGED])
    }

    pub(crate) fn next_segment(&self) -> PathBuf {
        let on_disk = self.numbered().last().map_or(0, |(number, _)| *number);
        let number = on_disk.max(self.last_number.load(Relaxed)).saturating_add(1);
        self.last_number.store(number, Relaxed);
        self.latest_path().join(format!("{PREFIX}{number:06}.{SEGMENT}"))
    }

    pub(crate) fn set_aside(&self, segment: &Path, cause: &str) {
        let aside = segment.with_extension(DAMAGED);
        if fs::rename(segment, &aside).is_ok() {
            _ = fs::rename(journal(segment), journal(&aside));
            log::error!(
                "{} is damaged ({cause}) and was set aside as {}",
                segment.display(),
                aside.display()
            );
        }
    }

    pub fn contents(&self) -> Contents {
        let segments = self.segments();
        let coverage = segments
            .iter()
            .flat_map(|path| Segment::open_to_read(path).and_then(|it| it.coverage()))
            .flatten();
        Contents {
            bytes: self.all_files().iter().map(|path| size(path)).sum(),
            span: coverage
                .map(|it| Span { start: timestamp(it.start), end: timestamp(it.end) })
                .reduce(Span::hull),
            damaged_files: self.damaged_files(),
        }
    }
}

fn journal(file: &Path) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push("-journal");
    name.into()
}

pub fn size(file: &Path) -> u64 {
    fs::metadata(file).map_or(0, |metadata| metadata.len())
}

pub fn delete(file: &Path) {
    match fs::remove_file(file) {
        Ok(()) => _ = fs::remove_file(journal(file)),
        Err(error) => log::warn!("cannot delete {}: {error}", file.display()),
    }
}
