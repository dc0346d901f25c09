//! System calls.

use core::{arch::asm, sync::atomic::AtomicU32};

pub const SIGTRAP: u64 = 5;
pub const SECOND: u64 = 1_000_000_000;

pub mod number {
    pub const MMAP: u64 = 9;
    pub const MUNMAP: u64 = 11;
    pub const SIGACTION: u64 = 13;
    pub const SIGPROCMASK: u64 = 14;
    pub const ACCESS: u64 = 21;
    pub const MADVISE: u64 = 28;
    pub const NANOSLEEP: u64 = 35;
    pub const GETPID: u64 = 39;
    pub const SHMDT: u64 = 67;
    pub const GETRLIMIT: u64 = 97;
    pub const GETUID: u64 = 102;
    pub const GETPPID: u64 = 110;
    pub const PRCTL: u64 = 157;
    pub const ARCH_PRCTL: u64 = 158;
    pub const GETTID: u64 = 186;
    pub const FUTEX: u64 = 202;
    pub const TIMER_CREATE: u64 = 222;
    pub const TIMER_SETTIME: u64 = 223;
    pub const TIMER_DELETE: u64 = 226;
    pub const CLOCK_GETTIME: u64 = 228;
    pub const CLOCK_GETRES: u64 = 229;
    pub const TGKILL: u64 = 234;
    pub const TGSIGQUEUEINFO: u64 = 297;
    pub const PROCESS_VM_READV: u64 = 310;
}

pub mod error {
    pub const ESRCH: i64 = -3;
    pub const ENOMEM: i64 = -12;
    pub const ETIMEDOUT: i64 = -110;
}

pub mod clock {
    pub const MONOTONIC: i64 = 1;
    /// The calling thread's CPU time, exactly.
    pub const THREAD: i64 = -2;
    /// The scheduler's ticks that found it in its own code, and those that found it anywhere.
    pub const USER_TICKS: i64 = -3;
    pub const ALL_TICKS: i64 = -4;
}

/// # Safety
///
/// The memory that the call writes must be there to be written.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: u64, arguments: [u64; N]) -> i64 {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// For a call that writes no memory.
#[inline(always)]
pub fn plain<const N: usize>(number: u64, arguments: [u64; N]) -> i64 {
    // SAFETY: every caller names such a call.
    unsafe { call(number, arguments) }
}

pub fn address_of<T>(value: &T) -> u64 {
    core::ptr::from_ref(value) as u64
}

pub fn pid() -> u32 {
    plain(number::GETPID, []) as u32
}

pub fn tid() -> u32 {
    plain(number::GETTID, []) as u32
}

/// Whether the process is the first of a PID namespace, or has joined one. The recorder knows it by another number.
pub fn is_in_other_namespace() -> bool {
    plain(number::GETPPID, []) == 0
}

pub fn nanos(clock: i64) -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: the call fills two words.
    unsafe { call(number::CLOCK_GETTIME, [clock as u64, &raw mut time as u64]) };
    time[0].wrapping_mul(SECOND).wrapping_add(time[1])
}

pub fn thread_pointer() -> u64 {
    const GET_FS: u64 = 0x1003;
    let mut pointer = 0_u64;
    // SAFETY: the call fills one word.
    unsafe { call(number::ARCH_PRCTL, [GET_FS, &raw mut pointer as u64]) };
    pointer
}

pub fn thread_name(name: &mut [u8; 16]) {
    const GET_NAME: u64 = 16;
    // SAFETY: the call fills 16 bytes.
    unsafe { call(number::PRCTL, [GET_NAME, name.as_mut_ptr() as u64]) };
}

/// Copies this process's memory, and returns how much of it was there. Unlike a load, it cannot fault.
pub fn read(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let len = buffer.len() as u64;
    let (to, from) = ([buffer.as_mut_ptr() as u64, len], [address, len]);
    let arguments = [tid.into(), address_of(&to), 1, address_of(&from), 1];
    // SAFETY: the call fills at most the buffer.
    unsafe { call(number::PROCESS_VM_READV, arguments) }.max(0) as usize
}

pub fn read_value<T: bytemuck::Pod>(address: u64) -> Option<T> {
    let mut value = T::zeroed();
    (read(tid(), address, bytemuck::bytes_of_mut(&mut value)) == size_of::<T>()).then_some(value)
}

/// Returns whether the time ran out.
pub fn wait(word: &AtomicU32, value: u32, nanos: u64) -> bool {
    let timeout = [0, nanos];
    plain(number::FUTEX, [address_of(word), 0, value.into(), address_of(&timeout)])
        == error::ETIMEDOUT
}

pub fn wake(word: &AtomicU32) {
    plain(number::FUTEX, [address_of(word), 1, 1]);
}

pub mod mask {
    pub const UNBLOCK: u64 = 1;
    pub const SET: u64 = 2;
}

/// Returns the signals that were blocked before.
pub fn change_mask(how: u64, signals: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: the call fills one word.
    unsafe { call(number::SIGPROCMASK, [how, address_of(&signals), &raw mut before as u64, 8]) };
    before
}

/// A signal's bit in a mask.
pub fn bit(signal: u64) -> u64 {
    1 << (signal.wrapping_sub(1) % 64)
}
