//! Runs an interpreter's walk program on a thread that stands still: in the agent's signal handler, or asleep.

use profiler_common::{
    interpreter::{Binding, FLAGS_SHIFT},
    sample_flag,
    walk_program::{Host, MAX_MEASURED, MAX_STEPS, Machine, TAIL_WORDS, WalkProgram, input},
};

/// What a walk program is told of its thread.
pub struct Inputs<'a> {
    pub thread_pointer: u64,
    pub stack_end: u64,
    pub salt: u64,
    pub memo: &'a mut u64,
    /// Its addresses are absolute.
    pub binding: &'a Binding,
    pub registers: &'a [u64],
}

/// Returns the sample's further flags.
#[inline(always)]
pub fn walk(
    machine: &mut Machine,
    walk_program: &WalkProgram,
    inputs: Inputs<'_>,
    host: &mut impl Host,
) -> u32 {
    machine.begin(inputs.binding.interpreter as u8);
    let mut set = |first: u16, values: &[u64]| {
        let registers = machine.registers.iter_mut().skip(first.into());
        registers.zip(values).for_each(|(register, value)| *register = *value);
    };
    set(input::THREAD_POINTER, &[inputs.thread_pointer]);
    set(input::STACK_END, &[inputs.stack_end]);
    set(input::SALT, &[inputs.salt]);
    set(input::MEMO, &[*inputs.memo]);
    set(input::ADDRESSES, &inputs.binding.addresses);
    set(input::USER, inputs.registers);
    (0..MAX_STEPS).all(|_| machine.step(walk_program, host));
    *inputs.memo = machine.registers[usize::from(input::MEMO)];
    let cut = if machine.is_cut() { sample_flag::INTERPRETER_CUT } else { 0 };
    sample_flag::HAS_INTERPRETER | inputs.binding.interpreter << FLAGS_SHIFT | cut
}

/// Returns how many bytes both have.
pub fn copy(to: &mut [u8], from: &[u8]) -> usize {
    to.iter_mut().zip(from).map(|(to, from)| *to = *from).count()
}

/// A process's memory, read and cached by the block. Each read is a system call, and frames and their objects lie close
/// together.
pub trait Blocks {
    /// The bytes from an address to the end of its block.
    fn rest_of_block(&mut self, address: u64) -> Option<&[u8]>;

    /// Clears the buffer on failure.
    fn read(&mut self, buffer: &mut [u8], address: u64) -> bool {
        let mut done = 0;
        while let Some(wanted @ [_, ..]) = buffer.get_mut(done..) {
            let Some(rest) = self.rest_of_block(address.wrapping_add(done as u64)) else {
                buffer.fill(0);
                return false;
            };
            done += copy(wanted, rest);
        }
        true
    }

    /// For [`Host::read_tail`].
    fn read_into_tail(&mut self, tail: &mut [u64; TAIL_WORDS], address: u64, len: u64) -> bool {
        *tail = [0; TAIL_WORDS];
        bytemuck::bytes_of_mut(tail)
            .get_mut(..len as usize)
            .is_some_and(|it| self.read(it, address))
    }

    /// For [`Host::measure`].
    fn text_len(&mut self, address: u64) -> Option<u64> {
        let mut len = 0;
        while len < MAX_MEASURED {
            let rest = self.rest_of_block(address.wrapping_add(len as u64))?;
            let end = rest.iter().position(|byte| *byte == 0);
            len += end.unwrap_or(rest.len());
            if end.is_some() {
                break;
            }
        }
        Some(len.min(MAX_MEASURED - 1) as u64)
    }
}
