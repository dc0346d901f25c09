//! The threads that the profiler cannot do without.

use std::{
    io, panic,
    thread::{Builder, JoinHandle},
};

/// If the thread panics, the process exits, so that it is restarted and not left half alive.
pub fn spawn_essential(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    Builder::new().name(name.into()).spawn(|| {
        if panic::catch_unwind(panic::AssertUnwindSafe(body)).is_err() {
            std::process::exit(1);
        }
    })
}

/// Whether a thread is still there. It takes one system call and no file.
pub fn exists(process: u32, thread: u32) -> bool {
    // SAFETY: the call takes only numbers, and signal 0 is none.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// For a thread that empties a buffer beside many busy ones. It gets the highest priority, if that is allowed, and
/// short time slices, with which Linux 6.12 and later run it soon after it wakes. Threads that it starts inherit both.
pub fn hurry() {
    const SLICE_NANOS: u64 = 100_000;
    const HIGHEST: i32 = -20;
    let own = rustix::process::getpriority_process(None).unwrap_or(0);
    for sched_nice in [own, HIGHEST] {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_OTHER as u32,
            sched_flags: 0,
            sched_nice,
            sched_priority: 0,
            sched_runtime: SLICE_NANOS,
            sched_deadline: 0,
            sched_period: 0,
        };
        // SAFETY: the call reads this structure, which states its own size.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    }
}
