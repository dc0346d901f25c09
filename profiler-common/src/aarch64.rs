//! What the kernel boundary knows of arm64. Each name means what it does in [`x86_64`](crate::x86_64).

use bytemuck::{Pod, Zeroable};

use crate::event::Awaited;

pub const IS_ARM64: bool = true;
pub const ADDRESS_BITS: u32 = 48;
pub const HAS_LINK_REGISTER: bool = true;
pub const PERF_REGISTERS: u64 = (1 << 33) - 1;
/// The kernel copies the register here whenever the thread leaves a CPU.
pub const THREAD_POINTER: &str = "thread.uw.tp_value";
pub const GENERAL_REGISTERS: i32 = 29;
pub const KEPT_REGISTERS: core::ops::Range<i32> = 19..29;
/// Go keeps its caller's frame pointer there.
pub const RED_ZONE: u64 = 16;

const IS_32_BIT: u64 = 1 << 4;
const NO_CALL: i32 = -1;

/// The start of the kernel's `struct pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct UserRegisters {
    pub x: [u64; 31],
    pub sp: u64,
    pub ip: u64,
    pub state: u64,
    /// Of a system call, whose result replaces it in `x0`.
    pub first_argument: u64,
    pub call: i32,
    unused: u32,
}

impl UserRegisters {
    pub const CALL_NUMBER: usize = core::mem::offset_of!(Self, call);

    pub fn in_call(return_address: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.return_to(return_address, sp);
        registers
    }

    #[inline(always)]
    pub fn return_to(&mut self, return_address: u64, sp: u64) {
        (self.ip, self.sp, self.call) = (return_address.wrapping_sub(1), sp, NO_CALL);
    }

    pub fn asleep(ip: u64, sp: u64, call: i64, arguments: [u64; 3]) -> Self {
        let (x, first_argument) = (crate::from_words(&arguments), arguments[0]);
        Self { x, ip, sp, first_argument, call: call as i32, ..Self::default() }
    }

    /// Nothing tells a system call from an interrupt here, and the unwind rule is the same either way.
    pub fn from_perf(words: &[u64], _: bool) -> Self {
        Self { call: NO_CALL, ..crate::from_words(words) }
    }

    #[inline(always)]
    pub fn frame_pointer(&self) -> u64 {
        self.x[29]
    }

    #[inline(always)]
    pub fn arguments(&self) -> [&u64; 3] {
        [&self.x[0], &self.x[1], &self.x[2]]
    }

    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.x[0]
    }

    #[inline(always)]
    pub fn return_address(&self, _: impl FnOnce(u64) -> u64) -> u64 {
        self.x[30] & ((1 << ADDRESS_BITS) - 1)
    }

    #[inline(always)]
    pub fn goroutine(&self) -> Option<u64> {
        Some(self.x[28])
    }

    #[inline(always)]
    pub fn is_in_call(&self) -> bool {
        self.call >= 0
    }

    #[inline(always)]
    pub fn awaited(&self) -> Awaited {
        match (self.call, self.first_argument, self.x[1]) {
            // futex, futex_waitv, futex_wait, semop, semtimedop, fcntl and flock.
            (98 | 449 | 455 | 193 | 192 | 25 | 32, ..) => Awaited::Lock,
            // The C library's `pause` is a ppoll on nothing, without a timeout.
            (73, _, 0) if self.x[2] == 0 => Awaited::Work,
            // nanosleep and clock_nanosleep; pselect6 and ppoll on nothing.
            (101 | 115, ..) | (72, 0, _) | (73, _, 0) => Awaited::Time,
            // connect, the sends and receives; ppoll on one descriptor.
            (203 | 206 | 207 | 211 | 212 | 243 | 269, ..) | (73, _, 1) => Awaited::Network,
            // sync, fsync, fdatasync, sync_file_range, msync and syncfs.
            (81..=84 | 227 | 267, ..) => Awaited::Disk,
            // The other selects and polls, epoll, accept, and the waits for signals, children and completions.
            (72 | 73 | 22 | 441 | 202 | 242 | 133 | 137 | 95 | 260 | 4 | 292 | 426, ..) => {
                Awaited::Work
            }
            _ => Awaited::Unknown,
        }
    }

    pub fn is_32_bit(&self) -> bool {
        self.state & IS_32_BIT != 0
    }
}
