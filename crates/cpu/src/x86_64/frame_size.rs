//! How far a function's frame pointer is from its stack pointer, for a thread whose registers are not all known.

use iced_x86::{FlowControl, Mnemonic, OpKind, Register};

use super::instructions::{Decoded, decoder};

/// No call has more bytes of arguments on the stack than this, as far as we believe it.
const MAX_ARGUMENT_BYTES: i64 = 256;

/// By how much an instruction makes the frame grow. `None` if that is not a constant.
fn growth(it: &Decoded) -> Option<i64> {
    let is_stack_pointer = it.op_count() > 0
        && it.op0_kind() == OpKind::Register
        && it.op0_register() == Register::RSP;
    match it.mnemonic() {
        _ if it.is_invalid() => None,
        Mnemonic::Push => Some(8),
        Mnemonic::Sub if is_stack_pointer => Some(it.try_immediate(1).ok()?.cast_signed()),
        Mnemonic::Add if is_stack_pointer => Some(-it.try_immediate(1).ok()?.cast_signed()),
        // This is a loop that touches each page of a large frame.
        Mnemonic::Cmp if is_stack_pointer => None,
        // These belong to an epilogue.
        Mnemonic::Lea if is_stack_pointer && it.memory_base() == Register::RBP => Some(0),
        _ => (!is_stack_pointer).then_some(0),
    }
}

/// `code` is the function from its start to the end of a call, in which it is. `None` if its frame has no fixed size.
pub fn at_call(code: &[u8]) -> Option<u64> {
    let sets_frame_pointer = |it: &Decoded| {
        it.mnemonic() == Mnemonic::Mov
            && (it.op0_register(), it.op1_register()) == (Register::RBP, Register::RSP)
    };
    let mut instructions = decoder(0, code).into_iter();
    instructions.find(sets_frame_pointer)?;
    let (mut prologue, mut block) = (None, 0);
    let mut arguments = 0;
    for instruction in instructions {
        // What is taken off the stack belonged to an earlier call.
        block = (block + growth(&instruction)?).max(0);
        if instruction.flow_control() != FlowControl::Next {
            arguments = if prologue.is_some() { block } else { 0 };
            prologue.get_or_insert(block);
            block = 0;
        }
        if arguments > MAX_ARGUMENT_BYTES {
            return None;
        }
    }
    u64::try_from(prologue? + arguments).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// push rbp; mov rbp, rsp; push rbx; sub rsp, 40
    const PROLOGUE: &[u8] = b"\x55\x48\x89\xe5\x53\x48\x83\xec\x28";
    const CALL: &[u8] = b"\xe8\0\0\0\0";

    #[test]
    fn a_frame_has_its_prologue_and_the_arguments_of_its_call() {
        assert_eq!(at_call(&[PROLOGUE, CALL].concat()), Some(48));
        // push 1; push 2
        assert_eq!(at_call(&[PROLOGUE, CALL, b"\x6a\x01\x6a\x02", CALL].concat()), Some(64));
    }

    #[test]
    fn a_frame_that_grows_or_is_aligned_has_no_size() {
        // sub rsp, rax, and: and rsp, -32
        for change in [&b"\x48\x29\xc4"[..], b"\x48\x83\xe4\xe0"] {
            assert_eq!(at_call(&[PROLOGUE, change, CALL].concat()), None);
        }
    }
}
