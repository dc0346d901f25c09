//! What the unwinder knows of the CPU: its registers, its calling convention and its instructions.

pub mod scan;

use profiler_common::UserRegisters;

use super::StackCopy;

/// Registers, by their DWARF numbers.
pub const FP: u8 = 6;
pub const SP: u8 = 7;
pub const IP: u8 = 16;
pub const REGISTER_COUNT: u8 = 17;
/// `rbx`, `rbp` and `r12` to `r15`, which a function must preserve.
pub const CALLEE_SAVED: [u8; 6] = [3, FP, 12, 13, 14, 15];

#[derive(Clone, Copy)]
pub struct Registers {
    values: [u64; REGISTER_COUNT as usize],
    /// A bit for each register whose value is the address at which it could not be read.
    missing: u32,
}

/// Why a step to the caller failed.
#[derive(Clone, Copy, Debug)]
pub enum Stuck {
    /// It needs the stack at this address.
    Missing(u64),
    BadRule,
}

impl Registers {
    pub fn new(at: &UserRegisters) -> Self {
        let values = [
            at.rax, at.rdx, at.rcx, at.rbx, at.rsi, at.rdi, at.rbp, at.sp, at.r8, at.r9, at.r10,
            at.r11, at.r12, at.r13, at.r14, at.r15, at.ip,
        ];
        Self { values, missing: 0 }
    }

    pub fn get(&self, register: u8) -> Result<u64, Stuck> {
        let value = *self.values.get(usize::from(register)).ok_or(Stuck::BadRule)?;
        if self.missing & (1 << register) == 0 { Ok(value) } else { Err(Stuck::Missing(value)) }
    }

    /// A register that cannot be recovered stops the walk only if a later rule needs it.
    pub fn set(&mut self, register: u8, value: Result<u64, Stuck>) {
        let Some(slot) = self.values.get_mut(usize::from(register)) else { return };
        *slot = match value {
            Ok(value) | Err(Stuck::Missing(value)) => value,
            Err(Stuck::BadRule) => 0,
        };
        self.missing = self.missing & !(1 << register) | u32::from(value.is_err()) << register;
    }
}

pub fn load(stack: &StackCopy, address: u64) -> Result<u64, Stuck> {
    stack.word(address).ok_or(Stuck::Missing(address))
}

/// Whether the thread is in a `syscall` instruction, which leaves its own end in `rcx`.
pub fn is_in_system_call(at: &UserRegisters) -> bool {
    at.rcx == at.ip && at.orig_rax as i64 >= 0
}

/// Whether the thread is returning from the `clone` that made it, on a stack that is still empty.
pub fn is_new_thread(at: &UserRegisters) -> bool {
    const CLONE: [u64; 2] = [56, 435];
    is_in_system_call(at) && at.rax == 0 && CLONE.contains(&at.orig_rax)
}

/// The rule of nearly every frame:
///
/// ```text
/// cfa = base + offset
/// sp' = cfa
/// ip' = *(cfa - 8)
/// r'  = *(cfa + saved[r])   for each callee-saved r with saved[r] != 0
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainRule {
    pub base: u8,
    pub offset: i32,
    /// In the order of [`CALLEE_SAVED`].
    pub saved: [i16; CALLEE_SAVED.len()],
}

impl PlainRule {
    /// After `push rbp; mov rbp, rsp`.
    pub const FRAME_POINTER: Self = Self { base: FP, offset: 16, saved: [0, -16, 0, 0, 0, 0] };
    pub const RETURN_ADDRESS: i64 = -8;

    /// A Go frame of `size` bytes, which begins with the caller's frame pointer unless it is empty.
    pub fn go(size: i32) -> Self {
        let saved = if size > 0 { Self::FRAME_POINTER.saved } else { Default::default() };
        Self { base: SP, offset: size.saturating_add(8), saved }
    }

    pub fn apply(&self, registers: &Registers, stack: &StackCopy) -> Result<Registers, Stuck> {
        let cfa = registers.get(self.base)?.wrapping_add_signed(self.offset.into());
        let mut caller = *registers;
        caller.set(SP, Ok(cfa));
        caller.set(IP, Ok(load(stack, cfa.wrapping_add_signed(Self::RETURN_ADDRESS))?));
        for (register, offset) in
            CALLEE_SAVED.into_iter().zip(self.saved).filter(|(_, offset)| *offset != 0)
        {
            caller.set(register, load(stack, cfa.wrapping_add_signed(offset.into())));
        }
        Ok(caller)
    }
}

/// Whether `code` begins with the system call that returns from a signal handler.
pub fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05")
        || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

/// The offsets into that code at which a thread can be.
pub const SIGNAL_RETURN_OFFSETS: [u64; 4] = [0, 5, 7, 9];

/// The interrupted registers, from the `ucontext_t` that the stack pointer points at.
pub fn leave_signal_frame(registers: &Registers, stack: &StackCopy) -> Result<Registers, Stuck> {
    const FIRST_REGISTER: u64 = 40;
    const ORDER: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, 3, 1, 0, 2, SP, IP];
    let context = registers.get(SP)?.wrapping_add(FIRST_REGISTER);
    let mut interrupted = *registers;
    for (register, index) in ORDER.into_iter().zip(0..) {
        interrupted.set(register, Ok(load(stack, context.wrapping_add(index * 8))?));
    }
    Ok(interrupted)
}
