//! Takes signals in a command's place, and gives the command those dispositions that this process began with.
//!
//! The kernel is called directly, as the C library hides two of the signals.

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

pub use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGSTOP, SIGTERM, SIGTTIN, SIGTTOU, SIGXCPU};

/// Signals are numbered from 1 to this.
pub const COUNT: i32 = 64;
/// From here on each one that is sent is delivered, where two of the others may become one.
pub const FIRST_QUEUED: i32 = 32;
/// All but the two with which the C library's threads signal each other.
pub const ALL: u64 = !(bit(32) | bit(33));

static FIRST_IGNORED: AtomicU64 = AtomicU64::new(0);
static FIRST_BLOCKED: AtomicU64 = AtomicU64::new(0);
/// A bit for each standard descriptor that was closed.
static FIRST_CLOSED: AtomicU64 = AtomicU64::new(0);

/// It runs before Rust's runtime, which ignores `SIGPIPE` and opens the standard descriptors.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER: extern "C" fn() = {
    extern "C" fn remember() {
        let ignored = (1..=COUNT).filter(|it| exchange_handler(*it, None) == libc::SIG_IGN);
        FIRST_IGNORED.store(ignored.map(bit).sum(), Relaxed);
        FIRST_BLOCKED.store(change_mask(libc::SIG_BLOCK, 0), Relaxed);
        // SAFETY: the call takes only numbers.
        let closed = (0..3).filter(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } < 0);
        FIRST_CLOSED.store(closed.map(|fd| 1 << fd).sum(), Relaxed);
    }
    remember
};

/// A signal in a set.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// `handler` is the default action or that of ignoring. Returns the one before.
fn exchange_handler(signal: i32, handler: Option<libc::sighandler_t>) -> libc::sighandler_t {
    let (action, mut before) = (handler.map(|it| [it, 0, 0, 0]), [0; 4]);
    let action = action.as_ref().map_or(std::ptr::null(), |it| it.as_ptr());
    // SAFETY: the kernel's `sigaction` has four words, and the handler is no function.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, action, &raw mut before, 8_usize) };
    before[0]
}

/// For this thread. Returns the set before.
fn change_mask(how: i32, signals: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: the kernel's set is one word.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const signals, &raw mut before, 8_usize)
    };
    before
}

/// From now on signals only come through [`take`]. Call it before any thread is started.
pub fn block_all() {
    change_mask(libc::SIG_BLOCK, ALL);
    // If it is ignored, children leave no status.
    exchange_handler(SIGCHLD, Some(libc::SIG_DFL));
}

pub fn was_ignored(signal: i32) -> bool {
    FIRST_IGNORED.load(Relaxed) & bit(signal) != 0
}

pub(crate) fn restore_for(command: &mut Command) {
    let restore = || {
        for signal in 1..=COUNT {
            exchange_handler(
                signal,
                Some(if was_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL }),
            );
        }
        for fd in (0..3).filter(|fd| FIRST_CLOSED.load(Relaxed) & 1 << fd != 0) {
            // SAFETY: the call takes only numbers.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        change_mask(libc::SIG_SETMASK, FIRST_BLOCKED.load(Relaxed));
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(restore) };
}

#[derive(Clone, Copy)]
pub struct Received {
    pub signal: i32,
    /// `None` if the kernel raised it, and 0 for a process outside this PID namespace.
    pub sender: Option<u32>,
    /// Set if it was sent with one.
    value: Option<usize>,
}

/// The next of these blocked signals.
pub fn take(signals: u64, timeout: Duration) -> Option<Received> {
    let timeout = rustix::time::Timespec::try_from(timeout).ok()?;
    // SAFETY: the pointers are to a set of one word, a `siginfo_t`, for which zeroes are valid, and a `timespec`. The
    // sender and the value are read only where the code says that they are there.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let call = libc::SYS_rt_sigtimedwait;
        let signal =
            libc::syscall(call, &raw const signals, &raw mut info, &raw const timeout, 8_usize);
        (signal > 0).then(|| Received {
            signal: signal as i32,
            sender: (info.si_code <= 0).then(|| info.si_pid().cast_unsigned()),
            value: (info.si_code == libc::SI_QUEUE).then(|| info.si_value().sival_ptr as usize),
        })
    }
}

impl Received {
    pub fn pass_to(self, process: rustix::process::Pid) {
        let pid = process.as_raw_pid();
        // SAFETY: both calls take only numbers.
        unsafe {
            match self.value {
                Some(value) => {
                    libc::sigqueue(pid, self.signal, libc::sigval { sival_ptr: value as _ })
                }
                None => libc::kill(pid, self.signal),
            };
        }
    }
}

/// Has a signal do to this process what it does by default. Returns if that is to suspend it, once it is continued.
pub fn suffer(signal: i32) {
    exchange_handler(signal, Some(libc::SIG_DFL));
    let (pid, tid) = (std::process::id(), rustix::thread::gettid().as_raw_pid());
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) };
    // The terminal's own may be pending too. With both pending, the SIGCONT that ends one suspension erases the other.
    let blocked = change_mask(libc::SIG_UNBLOCK, bit(signal));
    change_mask(libc::SIG_SETMASK, blocked);
}
