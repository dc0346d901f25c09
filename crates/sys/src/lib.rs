//! System calls, clocks, threads and `/proc`. All `unsafe` code outside the kernel program and the agent is here.

mod allocator;
pub mod bpf;
pub mod bytes;
pub mod kernels;
pub mod launch;
pub mod limits;
pub mod memory;
pub mod perf;
pub mod proc;
mod shared_bytes;
pub mod shared_memory;
pub mod signals;
pub mod stand_in;
pub mod thread_files;
pub mod threads;
pub mod trace;
pub mod users;
pub mod workers;

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, BorrowedFd},
    path::PathBuf,
};

use rustix::time::{ClockId, clock_gettime};

pub use self::{
    allocator::{release_free_memory, reusing_memory, tune_allocator},
    shared_bytes::SharedBytes,
};

/// On the wall clock, and on the monotonic one.
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const SECOND: u64 = NANOS_PER_SECOND as u64;

fn nanos(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec.saturating_mul(NANOS_PER_SECOND).saturating_add(time.tv_nsec)
}

/// The clock of samples and process events. It stands still during suspend.
pub fn monotonic_nanos() -> u64 {
    stand_in::current().map_or_else(|| nanos(ClockId::Monotonic) as u64, |it| it.now())
}

/// The CPU time of the calling thread.
pub fn thread_cpu_nanos() -> u64 {
    nanos(ClockId::ThreadCPUTime) as u64
}

/// Also returns the CPU time that the work took on this thread.
pub fn cpu_nanos_of<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let before = thread_cpu_nanos();
    (work(), thread_cpu_nanos() - before)
}

pub fn boot_nanos() -> u64 {
    nanos(ClockId::Boottime) as u64
}

pub fn wall_nanos() -> i64 {
    nanos(ClockId::Realtime)
}

/// Added to the monotonic clock, this gives the wall clock.
pub fn monotonic_to_wall() -> i64 {
    wall_nanos() - nanos(ClockId::Monotonic)
}

/// In a container, only the variable can tell the machine's.
pub fn host_name() -> String {
    let given = std::env::var("PROFILER_HOST_NAME").ok().filter(|name| !name.is_empty());
    given.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
}

/// Returns how many bytes could be read. Nothing is stopped or signalled, but this can block like a file
/// that is mapped there.
pub fn read_process_memory(tid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    use nix::sys::uio::{RemoteIoVec, process_vm_readv};
    if let Some(stand_in) = stand_in::current() {
        return stand_in.read(address, buffer);
    }
    let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    Ok(process_vm_readv(
        nix::unistd::Pid::from_raw(tid.cast_signed()),
        &mut [io::IoSliceMut::new(buffer)],
        &remote,
    )?)
}

/// A path that opens the same file as the descriptor, even if it has been deleted.
pub fn fd_path(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// A file in memory with these contents.
pub fn copy_to_memory(mut contents: impl io::Read) -> io::Result<File> {
    let mut copy = match rustix::fs::memfd_create("copy", rustix::fs::MemfdFlags::CLOEXEC) {
        // Before Linux 3.17.
        Err(rustix::io::Errno::NOSYS) => tempfile::tempfile_in("/dev/shm")?,
        made => File::from(made?),
    };
    io::copy(&mut contents, &mut copy)?;
    Ok(copy)
}

/// A static program cannot load the host's name service modules: they belong to another glibc.
pub fn limit_name_service() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        for (database, services) in
            [(c"passwd", c"files"), (c"group", c"files"), (c"hosts", c"files dns")]
        {
            // SAFETY: both arguments are C strings.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}

/// The supplementary groups that a socket's peer had when it connected.
pub fn peer_groups(socket: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
    let mut groups = vec![0_u32; 64];
    loop {
        let mut len = size_of_val(groups.as_slice()) as libc::socklen_t;
        let (fd, buffer) = (socket.as_raw_fd(), groups.as_mut_ptr().cast());
        // SAFETY: the buffer has `len` bytes.
        let result = unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut len)
        };
        let error = io::Error::last_os_error();
        groups.resize(len as usize / size_of::<u32>(), 0);
        if result == 0 {
            return Ok(groups);
        } else if error.raw_os_error() != Some(libc::ERANGE) {
            return Err(error);
        }
    }
}
