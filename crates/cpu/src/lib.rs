//! What differs between processors: registers, where a return address is, and what an instruction
//! does. Each processor is a folder that implements [`Cpu`], and a line in [`ALL`].

#![forbid(unsafe_code)]

pub mod aarch64;
pub mod assembler;
pub mod effect;
mod instruction;
mod registers;
mod stack;
mod x86_64;

use profiler_profile::code::Architecture;

pub use self::{
    instruction::{Arithmetic, Flow, Instruction},
    registers::{Abi, Finding, PlainRule, Registers},
    stack::{StackCopy, StepError},
};

pub const ALL: [&dyn Cpu; 2] = [&x86_64::X86_64, &aarch64::Arm64];
pub const IS_ARM64: bool = profiler_common::IS_ARM64;
/// The one that this program runs on.
pub const HOST: &dyn Cpu = if IS_ARM64 { &aarch64::Arm64 } else { &x86_64::X86_64 };

/// `None` for code from a processor that this version does not know.
pub fn of(architecture: &Architecture) -> Option<&'static dyn Cpu> {
    ALL.into_iter().find(|cpu| cpu.name() == architecture.0)
}

/// Gives the machine code from an address on, or `None` where there is none to be had.
pub type CodeAt<'a, 'code> = &'a dyn Fn(u64) -> Option<&'code [u8]>;

pub trait Cpu: Sync {
    /// As `uname -m` gives it.
    fn name(&self) -> &'static str;
    /// ELF's `e_machine`.
    fn elf_machine(&self) -> u16;
    /// The type of ELF relocation that adds the load address to a constant.
    fn relative_relocation(&self) -> u32;
    fn abi(&self) -> &'static Abi;

    /// `sampled` are the words of the processor's `UserRegisters`.
    fn registers(&self, sampled: &[u64]) -> Registers;
    /// If so, the instruction pointer is past the instruction that runs, like a return address.
    fn is_in_system_call(&self, sampled: &[u64]) -> bool;
    /// Whether the thread is returning from the call that made it, on a stack that is still empty.
    fn is_new_thread(&self, sampled: &[u64]) -> bool;

    /// The rule of a frame with `size` bytes besides its return address. Unless it is empty, it begins
    /// with the caller's frame pointer.
    fn frame_of_size(&self, size: i32) -> PlainRule;
    /// The same for a frame of Go, by the size that its table gives.
    fn frame_of_go(&self, size: i32) -> PlainRule {
        self.frame_of_size(size)
    }
    /// Derives a rule from the machine code that follows `start`.
    fn scan(&self, start: u64, is_return_address: bool, code_at: CodeAt<'_, '_>) -> Finding;
    /// Derives a rule from code in which no branch is taken: an epilogue up to its return, or the rest
    /// of a prologue, at whose end `rule_at_end` holds.
    fn follow(&self, code: &[u8], rule_at_end: Option<PlainRule>) -> Option<PlainRule>;
    /// From a function's code up to a return address: how far its frame pointer is above its stack pointer there.
    fn frame_pointer_distance(&self, _code: &[u8]) -> Option<u64> {
        None
    }

    /// If `address` is in code that returns from a signal handler: where that begins.
    fn signal_return_around(&self, address: u64, code_at: CodeAt<'_, '_>) -> Option<u64>;
    /// The registers that the signal interrupted.
    fn leave_signal_frame(
        &self,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Result<Registers, StepError>;

    fn decode(&self, address: u64, bytes: &[u8]) -> Vec<Instruction>;
    /// The text of each instruction that [`Cpu::decode`] gives.
    fn disassemble(&self, address: u64, bytes: &[u8]) -> Vec<String>;
    /// What each of those does to data.
    fn effects(&self, address: u64, bytes: &[u8]) -> Vec<effect::Effect>;
    /// `None` if functions cannot be counted on this processor.
    fn assembler(&self) -> Option<&'static dyn assembler::Assembler>;
    /// The target of the direct call whose last byte is at `address`, if there is one.
    fn call_ending_at(&self, address: u64, code_at: CodeAt<'_, '_>) -> Option<u64>;
}
