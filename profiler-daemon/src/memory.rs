//! Keeps the daemon within its memory while it reads history, by refusing the work that would take it past that.
//!
//! What the daemon has is measured, so it includes sampling, other queries and unread answers. Only the next step is estimated.

use std::{
    cell::RefCell,
    fs,
    rc::Rc,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use profiler_sys::proc;

/// The shipped unit's `MemoryMax`, for a daemon whose cgroup has no limit.
const DEFAULT_MAX: usize = 1 << 30;
/// Work that reserves less than this in all is never refused, so that small questions are answered beside large ones.
const ALWAYS_GRANTED: usize = 16 << 20;
/// Memory is measured again after reservations of this much.
const MEASURING_STEP: usize = 1 << 20;

/// How long work that was refused waits for other work to end.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The sum of each thread's latest reservation, which may not be resident yet.
static PROMISED: AtomicUsize = AtomicUsize::new(0);
/// How many threads have reserved more than is always granted.
static LARGE: AtomicUsize = AtomicUsize::new(0);
/// Second tries take turns, or two that were refused for each other would be so again.
static SECOND_TRY: Mutex<()> = Mutex::new(());
/// How many wait for theirs.
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Runs work that [reserves](profiler_profile::memory::reserve) its memory. If it fails for lack of what other work has, it
/// runs once more when that has ended.
pub fn bounded<T, E>(mut work: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let (result, was_crowded_out) = try_once(&mut work);
    if result.is_ok() || !was_crowded_out {
        return result;
    }
    WAITING.fetch_add(1, Relaxed);
    let (began, _turn) =
        (Instant::now(), SECOND_TRY.lock().unwrap_or_else(PoisonError::into_inner));
    while LARGE.load(Relaxed) > 0 && began.elapsed() < MAX_WAIT {
        thread::sleep(Duration::from_millis(50));
    }
    WAITING.fetch_sub(1, Relaxed);
    try_once(work).0
}

/// Whether some work waits for memory that other work has.
pub fn is_wanted() -> bool {
    WAITING.load(Relaxed) > 0
}

fn try_once<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let account = Rc::new(RefCell::new(Account::default()));
    let guard = account.clone();
    let result =
        profiler_profile::memory::guarded(move |bytes| guard.borrow_mut().grant(bytes), work);
    (result, account.borrow().was_crowded_out)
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

#[derive(Default)]
struct Account {
    reserved: usize,
    unmeasured: usize,
    /// Its part of [`PROMISED`].
    promised: usize,
    /// Set once it is one of the [`LARGE`].
    ceiling: Option<usize>,
    was_crowded_out: bool,
}

impl Account {
    fn grant(&mut self, bytes: usize) -> bool {
        self.reserved = self.reserved.saturating_add(bytes);
        self.unmeasured = self.unmeasured.saturating_add(bytes);
        if self.reserved < ALWAYS_GRANTED || self.unmeasured < MEASURING_STEP {
            return true;
        }
        let ceiling = *self.ceiling.get_or_insert_with(|| {
            LARGE.fetch_add(1, Relaxed);
            ceiling()
        });
        self.unmeasured = 0;
        self.promise(bytes.min(ceiling));
        let fits = || resident() + PROMISED.load(Relaxed) <= ceiling;
        let is_granted = fits() || {
            profiler_sys::release_free_memory();
            fits()
        };
        if !is_granted {
            self.promise(0);
            self.was_crowded_out = LARGE.load(Relaxed) > 1;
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
        LARGE.fetch_sub(self.ceiling.is_some().into(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use profiler_profile::memory::reserve;

    use super::*;

    #[test]
    fn work_that_fits_alone_is_not_refused_for_other_work() {
        let most = (ceiling() - resident()) / 3 * 2;
        let ((has_reserved, reserved), (may_end, ending)) = (mpsc::channel(), mpsc::channel());
        let other = thread::spawn(move || {
            bounded(|| {
                reserve(most)?;
                has_reserved.send(()).unwrap();
                ending.recv().unwrap();
                reserve(0)
            })
        });
        reserved.recv().unwrap();
        assert!(bounded(|| reserve(ALWAYS_GRANTED / 2)).is_ok());
        let mut refusals = 0;
        let result = bounded(|| {
            reserve(most).inspect_err(|_| {
                refusals += 1;
                may_end.send(()).unwrap();
            })
        });
        assert!(result.is_ok() && refusals == 1 && other.join().unwrap().is_ok());
        assert!(bounded(|| reserve(ceiling())).is_err());
    }
}
