//! Where the copies of files from removable mounts are kept: in nameless files in the data folder, or else in memory.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{OnceLock, atomic::AtomicU64},
};

use rustix::fs::{Mode, OFlags};

use crate::{mounts, private_copy::PrivateCopy};

/// For all copies together. On a disk they also take at most a quarter of what is free.
const MAX_ON_DISK: u64 = 2 << 30;
const MAX_IN_MEMORY: u64 = 128 << 20;
const TMPFS_MAGIC: i64 = 0x0102_1994;

static FOLDER: OnceLock<PathBuf> = OnceLock::new();
static ON_DISK: AtomicU64 = AtomicU64::new(0);
static IN_MEMORY: AtomicU64 = AtomicU64::new(0);

/// From now on this process keeps nothing open on a mount that someone may want to unmount. It reads copies, for which
/// it uses the disk of `folder`.
pub fn leave_mounts_free(folder: &Path) {
    _ = FOLDER.set(folder.into());
    mounts::hold_none_but(folder);
}

pub(crate) struct Spool {
    /// `None` for memory.
    folder: Option<&'static Path>,
    account: &'static AtomicU64,
    limit: u64,
}

impl Spool {
    /// The disk or memory, whichever has more room now.
    pub fn choose() -> Self {
        let on_disk = FOLDER.get().and_then(|folder| {
            let disk = rustix::fs::statfs(folder).ok().filter(|it| it.f_type != TMPFS_MAGIC)?;
            let taken = u64::MAX - PrivateCopy::room(&ON_DISK, u64::MAX);
            let free = disk.f_bavail.saturating_mul(disk.f_bsize as u64).saturating_add(taken);
            Some(Self { folder: Some(folder), account: &ON_DISK, limit: MAX_ON_DISK.min(free / 4) })
        });
        on_disk.filter(|it| it.limit > MAX_IN_MEMORY).unwrap_or(Self::MEMORY)
    }

    pub const MEMORY: Self = Self { folder: None, account: &IN_MEMORY, limit: MAX_IN_MEMORY };

    pub fn largest_copy(&self) -> u64 {
        self.limit / 2
    }

    /// An eighth of the room is kept for what is essential of other files.
    pub fn fits_whole(&self, size: u64) -> bool {
        size <= self.largest_copy().min(PrivateCopy::room(self.account, self.limit / 8 * 7))
    }

    /// An empty file of `size` bytes, of which `bytes` will be written.
    pub fn create(&self, size: u64, bytes: u64) -> io::Result<PrivateCopy> {
        if bytes > self.largest_copy().min(PrivateCopy::room(self.account, self.limit)) {
            return Err(io::Error::other(
                "it is on a removable mount, and there is no room for a copy",
            ));
        }
        let file = match self.folder {
            Some(folder) => {
                let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
                File::from(rustix::fs::open(folder, flags, Mode::empty())?)
            }
            None => profiler_sys::copy_to_memory(io::empty())?,
        };
        // It has no name, so only the helper that is handed it can make use of that.
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
        file.set_len(size)?;
        Ok(PrivateCopy::of_size(file, bytes, self.account))
    }
}
