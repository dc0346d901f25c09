//! What the kernel boundary knows of the CPU.

use bytemuck::{Pod, Zeroable};

pub const PAGE_SIZE: u64 = 4096;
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
    pub fn is_32_bit(&self) -> bool {
        // With FRED, the upper bits of the segment word hold other state.
        self.cs & 0xffff == USER32_CODE_SEGMENT
    }
}
