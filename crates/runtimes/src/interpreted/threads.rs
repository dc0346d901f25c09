//! Where the C library keeps what belongs to a thread.
//!
//! On x86-64 the thread pointer points at a thread's control block, and its variables lie below that. On arm64 it
//! points between the two, and they lie the other way round.

use profiler_common::walk_program::input;
use profiler_cpu::IS_ARM64;

use super::assembler::{Assembler, Condition, Value};

/// glibc has the values of the first keys here, each after a counter.
const GLIBC_VALUES: i32 = 0x318;
/// musl has a pointer to all of them.
const MUSL_VALUES: i32 = if IS_ARM64 { -88 } else { 128 };
pub const KEYS: i32 = 32;
/// The control block's size differs between versions, and no two threads are this close.
const MAX_CONTROL_BLOCK: i32 = 2560;

/// Whether a `pthread_t` is the sampled thread's.
pub fn is_own<'a>(a: &'a Assembler, id: Value<'a>) -> Condition {
    let thread = a.input(input::THREAD_POINTER);
    if IS_ARM64 { (thread - id - 1).is_below(MAX_CONTROL_BLOCK) } else { id.is(thread) }
}

/// A word among the thread's variables, by its distance from the thread pointer.
pub fn variable<'a>(a: &'a Assembler, distance: Value<'a>) -> Value<'a> {
    let thread = a.input(input::THREAD_POINTER);
    if IS_ARM64 { thread + distance } else { thread - distance }.at(0)
}

/// Where the thread has the value of its first `pthread_key_t`, and how far it is to the next. That holds
/// for [`KEYS`] of them.
pub fn key_values(a: &Assembler) -> (Value<'_>, Value<'_>) {
    let thread = a.input(input::THREAD_POINTER);
    let (values, stride) = (a.variable(thread + GLIBC_VALUES), a.variable(16));
    let in_musl = || {
        values.set(thread.at(MUSL_VALUES));
        stride.set(8);
    };
    if !IS_ARM64 {
        // Here musl has its list of threads, where glibc has two flags of 32 bits.
        a.when(!thread.u32_at(24).is_below(2), in_musl);
        return (values, stride);
    }
    // glibc follows the values with a pointer to them.
    a.block(|found| {
        let first = thread - 1024;
        a.count_to((MAX_CONTROL_BLOCK - 1024) / 16, |index, _| {
            let block = first - index * 16;
            values.set(block + 8);
            found.leave_if(block.at(KEYS * 16).is(block));
        });
        in_musl();
    });
    (values, stride)
}
