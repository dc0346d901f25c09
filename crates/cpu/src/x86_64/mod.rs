//! x86-64, with the System V calling convention.

mod assembler;
mod effects;
mod frame_size;
mod instructions;
mod operations;
mod scan;

use profiler_common::{from_words, x86_64::UserRegisters};

use crate::{Abi, CodeAt, Cpu, Finding, Instruction, PlainRule, Registers, StackCopy, StepError};

const FP: u8 = 6;
const SP: u8 = 7;
const IP: u8 = 16;

static ABI: Abi = Abi {
    register_count: 17,
    stack_pointer: SP,
    frame_pointer: FP,
    instruction_pointer: IP,
    link_register: None,
    address_mask: u64::MAX,
    instruction_unit: 1,
    // `rbx`, `rbp` and `r12` to `r15`.
    callee_saved: [3, FP, 12, 13, 14, 15],
    // After `push rbp; mov rbp, rsp`.
    frame_pointer_rule: rule(FP, 16, [0, -16, 0, 0, 0, 0]),
};

/// A call pushes its return address.
const fn rule(base: u8, offset: i32, saved: [i16; 6]) -> PlainRule {
    PlainRule::new(base, offset, -8, saved)
}

pub struct X86_64;

impl Cpu for X86_64 {
    fn name(&self) -> &'static str {
        "x86_64"
    }

    fn elf_machine(&self) -> u16 {
        object::elf::EM_X86_64
    }

    fn relative_relocation(&self) -> u32 {
        object::elf::R_X86_64_RELATIVE
    }

    fn abi(&self) -> &'static Abi {
        &ABI
    }

    fn registers(&self, sampled: &[u64]) -> Registers {
        let at: UserRegisters = from_words(sampled);
        let values = [
            at.rax, at.rdx, at.rcx, at.rbx, at.rsi, at.rdi, at.rbp, at.sp, at.r8, at.r9, at.r10,
            at.r11, at.r12, at.r13, at.r14, at.r15, at.ip,
        ];
        Registers::new(&ABI, &values)
    }

    /// `syscall` leaves its own end in `rcx`.
    fn is_in_system_call(&self, sampled: &[u64]) -> bool {
        let at: UserRegisters = from_words(sampled);
        at.rcx == at.ip && at.orig_rax as i64 >= 0
    }

    fn is_new_thread(&self, sampled: &[u64]) -> bool {
        const CLONE: [u64; 2] = [56, 435];
        let at: UserRegisters = from_words(sampled);
        self.is_in_system_call(sampled) && at.rax == 0 && CLONE.contains(&at.orig_rax)
    }

    fn frame_of_size(&self, size: i32) -> PlainRule {
        let saved = if size > 0 { ABI.frame_pointer_rule.saved } else { Default::default() };
        rule(SP, size.saturating_add(8), saved)
    }

    fn scan(&self, start: u64, is_return_address: bool, code_at: CodeAt<'_, '_>) -> Finding {
        scan::scan(start, is_return_address, code_at)
    }

    fn follow(&self, code: &[u8], rule_at_end: Option<PlainRule>) -> Option<PlainRule> {
        scan::follow(code, rule_at_end)
    }

    fn frame_pointer_distance(&self, code: &[u8]) -> Option<u64> {
        frame_size::at_call(code)
    }

    fn signal_return_around(&self, address: u64, code_at: CodeAt<'_, '_>) -> Option<u64> {
        /// `rt_sigreturn`, with its number moved into `rax` or into `eax`.
        const FORMS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
        /// How far into that code a thread can be.
        const OFFSETS: [u64; 4] = [0, 5, 7, 9];
        let begins_at = |start: &u64| {
            code_at(*start).is_some_and(|code| FORMS.iter().any(|it| code.starts_with(it)))
        };
        OFFSETS.into_iter().map(|offset| address.wrapping_sub(offset)).find(begins_at)
    }

    /// The stack pointer points at a `ucontext_t`.
    fn leave_signal_frame(
        &self,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Result<Registers, StepError> {
        const FIRST_REGISTER: u64 = 40;
        const ORDER: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, 3, 1, 0, 2, SP, IP];
        let context = registers.sp()?.wrapping_add(FIRST_REGISTER);
        let mut interrupted = *registers;
        for (register, index) in ORDER.into_iter().zip(0..) {
            interrupted.set(register, Ok(stack.word(context.wrapping_add(index * 8))?));
        }
        Ok(interrupted)
    }

    fn decode(&self, address: u64, bytes: &[u8]) -> Vec<Instruction> {
        instructions::decode(address, bytes)
    }

    fn disassemble(&self, address: u64, bytes: &[u8]) -> Vec<String> {
        instructions::disassemble(address, bytes)
    }

    fn effects(&self, address: u64, bytes: &[u8]) -> Vec<crate::effect::Effect> {
        effects::effects(address, bytes)
    }

    fn assembler(&self) -> Option<&'static dyn crate::assembler::Assembler> {
        Some(&assembler::X86Assembler)
    }

    fn call_ending_at(&self, address: u64, code_at: CodeAt<'_, '_>) -> Option<u64> {
        const CALL_LEN: usize = 5;
        let start = address.checked_sub(CALL_LEN as u64 - 1)?;
        self.decode(start, code_at(start)?.get(..CALL_LEN)?).first()?.call_target
    }
}
