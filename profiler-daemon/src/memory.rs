//! Keeps the daemon within its memory while it reads history, by refusing the work that would take it past that.
//!
//! What the daemon has is measured, so it includes sampling, other queries and unread answers. Only the next step is estimated.

use std::{
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use profiler_sys::proc;

/// The shipped unit's `MemoryMax`, for a daemon whose cgroup has no limit.
const DEFAULT_MAX: usize = 1 << 30;
/// Work that claims less than this in all is never refused, so that small questions are answered beside large ones.
const ALWAYS_GRANTED: usize = 16 << 20;
/// Memory is measured again after claims of this much.
const MEASURING_STEP: usize = 1 << 20;

/// The sum of each thread's latest claim, which may not be resident yet.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// Runs work that [claims](profiler_profile::memory::claim) its memory.
pub fn bounded<T>(work: impl FnOnce() -> T) -> T {
    let mut account = Account { ceiling: ceiling(), claimed: 0, unmeasured: 0, promised: 0 };
    profiler_profile::memory::guarded(move |bytes| account.grant(bytes), work)
}

/// The helper may take half of the service's memory. An eighth is for code, the kernel's buffers and errors of estimate.
fn ceiling() -> usize {
    let of_cgroup = proc::cgroup(std::process::id()).and_then(|cgroup| {
        fs::read_to_string(format!("/sys/fs/cgroup{cgroup}/memory.max")).ok()?.trim().parse().ok()
    });
    of_cgroup.unwrap_or(DEFAULT_MAX) / 8 * 3
}

/// Without mapped files, which the kernel can drop.
fn resident() -> usize {
    let kibibytes = proc::status(std::process::id()).and_then(|it| it.rssanon);
    kibibytes.unwrap_or(0) as usize * 1024
}

struct Account {
    ceiling: usize,
    claimed: usize,
    unmeasured: usize,
    /// Its part of [`PROMISED`].
    promised: usize,
}

impl Account {
    fn grant(&mut self, bytes: usize) -> bool {
        self.claimed = self.claimed.saturating_add(bytes);
        self.unmeasured = self.unmeasured.saturating_add(bytes);
        if self.claimed < ALWAYS_GRANTED || self.unmeasured < MEASURING_STEP {
            return true;
        }
        self.unmeasured = 0;
        self.promise(bytes.min(self.ceiling));
        let fits = || resident() + PROMISED.load(Relaxed) <= self.ceiling;
        let is_granted = fits() || {
            profiler_sys::release_free_memory();
            fits()
        };
        if !is_granted {
            self.promise(0);
        }
        is_granted
    }

    fn promise(&mut self, bytes: usize) {
        PROMISED.fetch_add(bytes, Relaxed);
        PROMISED.fetch_sub(std::mem::replace(&mut self.promised, bytes), Relaxed);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.promise(0);
    }
}
