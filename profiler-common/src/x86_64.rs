//! What the kernel boundary knows of x86-64.

use bytemuck::{Pod, Zeroable};

use crate::event::Awaited;

pub const IS_ARM64: bool = false;
pub const ADDRESS_BITS: u32 = 47;
/// Whether a call leaves its return address in a register, and not on the stack.
pub const HAS_LINK_REGISTER: bool = false;
/// perf's mask of all but the data segments, which the kernel does not give in 64-bit mode.
pub const PERF_REGISTERS: u64 = 0xff_0fff;
/// In `task_struct`.
pub const THREAD_POINTER: &str = "thread.fsbase";
/// The general registers are so many words, the first of [`UserRegisters`].
pub const GENERAL_REGISTERS: i32 = 15;
/// Those that a function must preserve.
pub const KEPT_REGISTERS: core::ops::Range<i32> = 0..6;
/// Bytes below the stack pointer that still hold data. Unwind rules point there in epilogues.
pub const RED_ZONE: u64 = 128;

const USER32_CODE_SEGMENT: u64 = 0x23;

/// The kernel's `struct pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct UserRegisters {
    pub r15: u64,
    pub r14: u64,
    pub r13: u64,
    pub r12: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub r11: u64,
    pub r10: u64,
    pub r9: u64,
    pub r8: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub orig_rax: u64,
    pub ip: u64,
    pub cs: u64,
    pub flags: u64,
    pub sp: u64,
    pub ss: u64,
}

impl UserRegisters {
    /// Where [`Self::is_in_call`] finds a 32-bit number that is not negative.
    pub const CALL_NUMBER: usize = core::mem::offset_of!(Self, orig_rax);

    /// Of a frame that has made a call, of which no more is known.
    pub fn in_call(return_address: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.return_to(return_address, sp);
        registers
    }

    /// Makes them the caller's, within its call.
    #[inline(always)]
    pub fn return_to(&mut self, return_address: u64, sp: u64) {
        (self.ip, self.sp, self.orig_rax) = (return_address.wrapping_sub(1), sp, u64::MAX);
    }

    /// Of a thread that sleeps in a system call, of which no more is known.
    pub fn asleep(ip: u64, sp: u64, call: i64, [rdi, rsi, rdx]: [u64; 3]) -> Self {
        Self { ip, sp, rcx: ip, rdi, rsi, rdx, orig_rax: call.cast_unsigned(), ..Self::default() }
    }

    /// From those of [`PERF_REGISTERS`]. The number of a system call is not among them.
    pub fn from_perf(words: &[u64], is_in_kernel: bool) -> Self {
        let words: [u64; 20] = crate::from_words(words);
        let [rax, rbx, rcx, rdx, rsi, rdi, rbp, sp, ip, flags, cs, ss, ..] = words;
        let [.., r8, r9, r10, r11, r12, r13, r14, r15] = words;
        let orig_rax = if is_in_kernel { 0 } else { u64::MAX };
        bytemuck::cast([
            r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax, ip,
            cs, flags, sp, ss,
        ])
    }

    #[inline(always)]
    pub fn frame_pointer(&self) -> u64 {
        self.rbp
    }

    /// The first three of a function, at its entry.
    #[inline(always)]
    pub fn arguments(&self) -> [&u64; 3] {
        [&self.rdi, &self.rsi, &self.rdx]
    }

    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.rax
    }

    /// At a function's first or last instruction. `read` gives a word of the stack.
    #[inline(always)]
    pub fn return_address(&self, read: impl FnOnce(u64) -> u64) -> u64 {
        read(self.sp)
    }

    /// Where Go code keeps its goroutine, if the thread-local variable does not always have it.
    #[inline(always)]
    pub fn goroutine(&self) -> Option<u64> {
        None
    }

    #[inline(always)]
    pub fn is_in_call(&self) -> bool {
        self.orig_rax.cast_signed() >= 0
    }

    /// For a thread that blocks.
    #[inline(always)]
    pub fn awaited(&self) -> Awaited {
        match (self.orig_rax, self.rdi, self.rsi) {
            // futex, futex_waitv, futex_wait, semop, semtimedop, fcntl and flock.
            (202 | 449 | 455 | 65 | 220 | 72 | 73, ..) => Awaited::Lock,
            // nanosleep and clock_nanosleep; select, pselect6, poll and ppoll on nothing.
            (35 | 230, ..) | (23 | 270, 0, _) | (7 | 271, _, 0) => Awaited::Time,
            // connect, the sends and receives; poll and ppoll on one descriptor.
            (42 | 44..=47 | 299 | 307, ..) | (7 | 271, _, 1) => Awaited::Network,
            // msync, fsync, fdatasync, sync, sync_file_range and syncfs.
            (26 | 74 | 75 | 162 | 277 | 306, ..) => Awaited::Disk,
            // The other selects and polls, epoll, accept, pause, and the waits for signals, children and completions.
            (
                7 | 23 | 270 | 271 | 232 | 281 | 441 | 43 | 288 | 34 | 128 | 130 | 61 | 247 | 208
                | 333 | 426,
                ..,
            ) => Awaited::Work,
            _ => Awaited::Unknown,
        }
    }

    pub fn is_32_bit(&self) -> bool {
        // With FRED, the upper bits of the segment word hold other state.
        self.cs & 0xffff == USER32_CODE_SEGMENT
    }
}
