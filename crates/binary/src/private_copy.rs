//! `cp` and some linkers write over a program in place, and may do so the moment it exits, before
//! its addresses have been named. So a small one that no package manager looks after is copied.

use std::{
    fs::File,
    io::Read,
    sync::atomic::{AtomicU64, Ordering},
};

const MAX_COPIED: u64 = 4 << 20;
const MAX_ALL_COPIED: u64 = 32 << 20;

static COPIED_BYTES: AtomicU64 = AtomicU64::new(0);

/// A binary's contents, in a file that has no name.
#[derive(Debug)]
pub struct PrivateCopy {
    pub file: File,
    pub size: u64,
    /// The total that it is part of.
    account: &'static AtomicU64,
}

impl PrivateCopy {
    /// Whether the file at this path could be overwritten at any moment.
    pub fn is_volatile(path: &str) -> bool {
        path.starts_with('/') && !path.starts_with("/usr/")
    }

    pub(crate) fn counted(file: File, account: &'static AtomicU64) -> std::io::Result<Self> {
        let size = file.metadata()?.len();
        Ok(Self::of_size(file, size, account))
    }

    pub(crate) fn of_size(file: File, size: u64, account: &'static AtomicU64) -> Self {
        account.fetch_add(size, Ordering::Relaxed);
        Self { file, size, account }
    }

    pub(crate) fn room(account: &AtomicU64, limit: u64) -> u64 {
        limit.saturating_sub(account.load(Ordering::Relaxed))
    }

    /// `open` must fail if the file has changed since it had this size.
    pub fn if_volatile(
        path: &str,
        size: u64,
        open: impl Fn() -> std::io::Result<File>,
    ) -> Option<Self> {
        let has_room = size <= MAX_COPIED && Self::room(&COPIED_BYTES, MAX_ALL_COPIED) > 0;
        if !Self::is_volatile(path) || !has_room {
            return None;
        }
        let contents = profiler_sys::copy_to_memory(open().ok()?.take(MAX_COPIED)).ok()?;
        let copy = Self::counted(contents, &COPIED_BYTES).ok()?;
        // This fails if the file changed meanwhile.
        open().ok().and(Some(copy))
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        self.account.fetch_sub(self.size, Ordering::Relaxed);
    }
}
