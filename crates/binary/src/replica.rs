//! The copy that stands in for a file on a removable mount.
//!
//! A descriptor or mapping of the file itself would make `umount` fail. One through a private clone of the mount would
//! be worse: `umount` would succeed, and leave the device in use and unwritten. So the file is copied in small pieces,
//! while a process keeps the mount busy anyway. A copy that was cut short goes on when the program next runs.

use std::{
    collections::HashMap,
    fs::File,
    hash::Hash,
    io,
    os::unix::fs::FileExt,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{
    copy_plan::Plan,
    elf::{Elf, ElfError, Source},
    original::Original,
    private_copy::PrivateCopy,
    spool::Spool,
    status::Version,
};

/// The file is open for as long as it takes to read this much.
const PIECE: u64 = 128 << 10;
/// So much of what is essential is read after the program has ended, if the file is still there.
const MAX_READ_LATE: u64 = 4 << 20;
/// A copy that was used this lately is not evicted, as its program may have ended and not yet been named.
const KEPT_NANOS: u64 = 60 * profiler_sys::SECOND;

type Registry<K, V> = LazyLock<Mutex<HashMap<K, Weak<V>>>>;

static BY_VERSION: Registry<Version, Replica> = LazyLock::new(Mutex::default);
/// Each container has the files of its image on a device of its own.
static BY_CONTENTS: Registry<[u8; 32], PrivateCopy> = LazyLock::new(Mutex::default);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The one that is in use under this key, or else `new`.
fn share<K: Hash + Eq, V>(registry: &Registry<K, V>, key: K, new: Arc<V>) -> Arc<V> {
    let mut all = lock(registry);
    if all.len() == all.capacity() {
        all.retain(|_, it| it.strong_count() > 0);
    }
    let entry = all.entry(key).or_default();
    let shared = entry.upgrade().unwrap_or(new);
    *entry = Arc::downgrade(&shared);
    shared
}

/// How much of a file can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// More may come when its program next runs.
    #[default]
    Unfinished,
    /// There was no room for its code and debug information.
    Essentials,
    Whole,
}

#[derive(Debug, Default)]
pub struct Replica {
    progress: Mutex<Option<Progress>>,
    last_used: AtomicU64,
}

#[derive(Debug)]
struct Progress {
    copy: Arc<PrivateCopy>,
    /// What is left to do.
    plan: Plan,
    /// What has been taken out of the copy at [`Plan::debug_names`].
    hidden_names: Vec<(u64, [u8; 4])>,
    /// Set once the copy is whole.
    content_hash: Option<[u8; 32]>,
    may_read_late: u64,
}

impl Replica {
    pub(crate) fn of(version: Version) -> Arc<Self> {
        share(&BY_VERSION, version, Arc::default())
    }

    /// Copies what can still be had, and opens the copy.
    pub(crate) fn reader(&self, original: &Original) -> io::Result<File> {
        self.last_used.store(profiler_sys::monotonic_nanos(), Ordering::Relaxed);
        let mut guard = lock(&self.progress);
        let progress = match &mut *guard {
            Some(progress) => progress,
            empty => empty.insert(Progress::begin(original)?),
        };
        match progress.advance(original) {
            Err(error) if !progress.plan.essential.is_empty() => Err(error),
            _ => File::open(profiler_sys::fd_path(&progress.copy.file)),
        }
    }

    pub(crate) fn coverage(&self) -> Coverage {
        match &*lock(&self.progress) {
            Some(Progress { content_hash: Some(_), .. }) => Coverage::Whole,
            Some(Progress { plan, .. }) if !plan.is_whole && plan.essential.is_empty() => {
                Coverage::Essentials
            }
            _ => Coverage::Unfinished,
        }
    }

    pub(crate) fn lacks_debug_info(&self) -> bool {
        lock(&self.progress).as_ref().is_some_and(|it| !it.hidden_names.is_empty())
    }

    pub(crate) fn content_hash(&self) -> Option<[u8; 32]> {
        lock(&self.progress).as_ref()?.content_hash
    }
}

/// Evicts the least recently used copies until a whole file fits. They are made again when they are needed.
fn make_room(spool: &Spool, size: u64) {
    if spool.fits_whole(size) || size > spool.largest_copy() {
        return;
    }
    let last_used = |replica: &Arc<Replica>| replica.last_used.load(Ordering::Relaxed);
    let mut all: Vec<_> = lock(&BY_VERSION).values().filter_map(Weak::upgrade).collect();
    all.retain(|it| last_used(it) + KEPT_NANOS < profiler_sys::monotonic_nanos());
    all.sort_by_cached_key(last_used);
    for replica in all.iter().take_while(|_| !spool.fits_whole(size)) {
        _ = replica.progress.try_lock().map(|mut progress| progress.take());
    }
}

impl Progress {
    fn begin(original: &Original) -> io::Result<Self> {
        let size = original.version.size;
        let elf = match Elf::parse(original) {
            Err(ElfError::Io(error)) => return Err(error),
            // Headers that could not be read look absent or damaged.
            parsed => original.fill(&mut [], 0).map(|()| parsed.ok())?,
        };
        let begin_in = |spool: Spool| {
            let plan = elf.as_ref().map_or(Plan::of_header(size), |elf| {
                make_room(&spool, size);
                Plan::of(elf, size, spool.fits_whole(size))
            });
            let copy = Arc::new(spool.create(size, plan.bytes())?);
            let (hidden_names, may_read_late) = (Vec::new(), MAX_READ_LATE);
            Ok(Self { copy, plan, hidden_names, content_hash: None, may_read_late })
        };
        // Not every file system has nameless files. The start of a file that is no binary stays off the disk.
        let first = if elf.is_some() { Spool::choose() } else { Spool::MEMORY };
        begin_in(first).or_else(|_: io::Error| begin_in(Spool::MEMORY))
    }

    fn advance(&mut self, original: &Original) -> io::Result<()> {
        let mut buffer = Vec::new();
        while let Some(range) = self.plan.essential.front_mut() {
            if !original.is_in_use() {
                let left = self.may_read_late.checked_sub(PIECE.min(range.end - range.start));
                self.may_read_late = left.ok_or_else(|| {
                    io::Error::other("its program ended before it could be copied from its mount")
                })?;
            }
            range.start += copy_piece(original, range, &self.copy.file, &mut buffer)?;
            self.plan.essential.pop_front_if(|range| range.is_empty());
        }
        self.hide_debug_sections()?;
        while let Some(range) = self.plan.bulk.front_mut() {
            if !original.is_in_use() {
                return Ok(());
            }
            range.start += copy_piece(original, range, &self.copy.file, &mut buffer)?;
            self.plan.bulk.pop_front_if(|range| range.is_empty());
        }
        if self.plan.is_whole && self.content_hash.is_none() { self.finish() } else { Ok(()) }
    }

    fn hide_debug_sections(&mut self) -> io::Result<()> {
        // In a crafted file the headers may lie in the bulk, where they have not been copied yet.
        while let Some(offset) = self.plan.debug_names.pop() {
            let mut name = [0; 4];
            self.copy.file.read_exact_at(&mut name, offset)?;
            if name != [0; 4] {
                self.hidden_names.push((offset, name));
                self.copy.file.write_all_at(&[0; 4], offset)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.hidden_names
            .iter()
            .try_for_each(|(at, name)| self.copy.file.write_all_at(name, *at))?;
        self.hidden_names.clear();
        let contents = File::open(profiler_sys::fd_path(&self.copy.file))?;
        let hash = blake3::Hasher::new().update_reader(contents)?.finalize().into();
        (self.copy, self.content_hash) = (share(&BY_CONTENTS, hash, self.copy.clone()), Some(hash));
        Ok(())
    }
}

/// Copies the start of a range, and returns how many bytes that was.
fn copy_piece(
    original: &Original,
    range: &std::ops::Range<u64>,
    copy: &File,
    buffer: &mut Vec<u8>,
) -> io::Result<u64> {
    let len = PIECE.min(range.end - range.start);
    buffer.resize(len as usize, 0);
    original.fill(buffer, range.start)?;
    copy.write_all_at(buffer, range.start)?;
    Ok(len)
}
