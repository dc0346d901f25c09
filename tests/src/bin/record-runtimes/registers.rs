//! The registers of a thread that is stopped under ptrace.

use nix::{libc, unistd::Pid};
use profiler_common::{IS_ARM64, UserRegisters};

/// The kernel's numbers for two sets of registers.
const GENERAL: usize = 1;
const ARM64_THREAD_POINTER: usize = 0x401;

fn read_set(thread: Pid, set: usize, words: usize) -> Vec<u64> {
    let mut values = vec![0_u64; words];
    let mut buffer = libc::iovec { iov_base: values.as_mut_ptr().cast(), iov_len: 8 * words };
    // SAFETY: the kernel writes no more than the buffer's length.
    let result =
        unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw(), set, &raw mut buffer) };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
    values
}

/// The words of [`UserRegisters`], and then the thread pointer.
pub fn read(thread: Pid) -> Vec<u64> {
    const WORDS: usize = size_of::<UserRegisters>() / 8;
    if !IS_ARM64 {
        return read_set(thread, GENERAL, WORDS + 1);
    }
    // The last two words describe a system call, and the set does not have them.
    let general = UserRegisters::from_perf(&read_set(thread, GENERAL, WORDS - 2), false);
    [bytemuck::cast_slice(&[general]), &read_set(thread, ARM64_THREAD_POINTER, 1)[..]].concat()
}
