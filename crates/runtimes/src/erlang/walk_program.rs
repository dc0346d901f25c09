//! Reads the stack of the Erlang process that a scheduler runs. The offsets are those on x86-64.

use std::{mem::offset_of, sync::Arc};

use profiler_common::{
    interpreter::anchor,
    walk_program::{WalkProgram, input},
    x86_64::UserRegisters,
};

use super::code::{Layout, frame_at, modules};
use crate::interpreted::{
    assembler::{Assembler, Exit, Value, assemble},
    threads,
};

/// A scheduler begins with a pointer to its registers, which are on its thread's stack. Calls into C go on below them.
const SCHEDULER_PROCESS: i32 = 168;
const MAX_REGISTERS_DEPTH: i32 = 1 << 18;
/// `rbx` points this far into the registers at most.
const REGISTERS_HEAD: i32 = 256;

const PROCESS_HEAP_TOP: i32 = 80;
/// Its stack pointer, as generated code saves it for a function in C that may use it.
const PROCESS_STACK: i32 = 88;
/// Somewhere from here on are the start and the end of its heap and, a word later, its size.
const PROCESS_HEAP: i32 = 96;
const PROCESS_HEAP_WORDS: i32 = 24;
/// How generated code returns to the Erlang stack: `mov rsp, [r13 + 88]` or `mov rsp, rbp`, with the last byte lowest.
const FROM_PROCESS: i32 = 0x8b_6558;
const FROM_FRAME_POINTER: [i32; 2] = [0x48_89ec, 0x48_8be5];
const MAX_CODE_BYTES: i32 = 96;
const MAX_NATIVE_WORDS: i32 = 64;

pub fn write(layout: &Layout) -> Arc<WalkProgram> {
    assemble(|a, done| {
        let scheduler = scheduler(a, done);
        let (registers, process, modules) =
            (scheduler.at(0), scheduler.at(SCHEDULER_PROCESS), modules(a));
        let (sp, ip) =
            (a.stack_pointer(), a.variable(a.user_register(offset_of!(UserRegisters, ip))));
        a.block(|idle| {
            let (heap, size) = heap_of(a, process, idle);
            let at = a.variable(sp);
            a.either(
                sp.is_within(heap, size),
                || a.input(input::STACK_END).set(sp),
                || {
                    a.when(sp.is_below(registers), || ip.set(registers.at(-8) - 1));
                    at.set(saved_stack_pointer(a, ip, process, registers, heap + size, idle));
                },
            );
            let (last, second, end) = (a.variable(0), a.variable(at + 8), heap + size);
            a.repeat(|outermost| {
                frame_at(a, ip, modules, layout);
                a.cut_if(!at.is_within(heap, size + 1));
                // A return address is the one kind of word with these bits clear. As in Erlang's own
                // backtraces, a function that calls itself from one place is there once.
                a.repeat(|found| {
                    outermost.leave_if(!at.is_below(end));
                    let word = at.at(0);
                    at.set(at + 8);
                    ip.set(word - 1);
                    // That of a call of shared code need not be aligned.
                    found.leave_if(at.is(second));
                    a.when(!word.has(3), || found.leave_if(!ip.is(last)));
                });
                last.set(ip);
            });
        });
        // They belong outside all native frames.
        a.stand_in((anchor::STACK, -1));
    })
}

/// It is the value of a `pthread_key_t`.
fn scheduler<'a>(a: &'a Assembler, none: Exit<'a>) -> Value<'a> {
    let (scheduler, thread) = (a.variable(0), a.input(input::THREAD_POINTER));
    let (values, stride) = threads::key_values(a);
    a.block(|found| {
        a.count_to(threads::KEYS, |key, _| {
            scheduler.set((values + key * stride).at(0));
            a.when(scheduler.is_set(), || {
                // Other values point into the stack too, but not to a line of the cache.
                let registers = scheduler.at(0);
                a.when(!registers.has(63), || {
                    found.leave_if(
                        registers.is_within(thread - MAX_REGISTERS_DEPTH, MAX_REGISTERS_DEPTH),
                    )
                });
            });
        });
        none.leave();
    });
    scheduler
}

/// Its start and its size in bytes. The stack grows down from its end.
fn heap_of<'a>(a: &'a Assembler, process: Value<'a>, none: Exit<'a>) -> (Value<'a>, Value<'a>) {
    let (start, size) = (a.variable(0), a.variable(0));
    none.leave_if(process.is_zero());
    a.block(|found| {
        a.count_to(PROCESS_HEAP_WORDS, |index, _| {
            let fields = process + index * 8 + PROCESS_HEAP;
            start.set(fields.at(0));
            size.set(fields.at(24) * 8);
            a.when(size.is_set(), || {
                a.when(start.is_set(), || found.leave_if(fields.at(8).is(start + size)))
            });
        });
        none.leave();
    });
    (start, size)
}

/// While C runs, the stack pointer is in the process or in `rbp`, and the code after the call says which. 0 if
/// it is not found. The scheduler's own loop has no such code.
fn saved_stack_pointer<'a>(
    a: &'a Assembler,
    ip: Value<'a>,
    process: Value<'a>,
    registers: Value<'a>,
    end: Value<'a>,
    in_scheduler: Exit<'a>,
) -> Value<'a> {
    let (saved, window) = (a.variable(0), a.variable(0));
    a.block(|done| {
        a.block(|in_frame_pointer| {
            a.count_to(MAX_CODE_BYTES, |index, _| {
                window.set(((window << 8) | (ip + index).u8_at(0)) & 0xff_ffff);
                FROM_FRAME_POINTER
                    .into_iter()
                    .for_each(|code| in_frame_pointer.leave_if(window.is(code)));
                a.when(window.is(FROM_PROCESS), || {
                    saved.set(process.at(PROCESS_STACK));
                    done.leave();
                });
            });
            in_scheduler.leave();
        });
        // The first function to use `rbp` has pushed it: before anything else, or right before `rbx`.
        let (first, top) = (registers - 16, process.at(PROCESS_HEAP_TOP));
        let is_in_stack = || saved.is_within(top, end + 1 - top);
        a.count_to(MAX_NATIVE_WORDS, |index, last| {
            let place = first - index * 8;
            last.leave_if(place.is_below(a.stack_pointer() + 8));
            saved.set(place.at(0));
            a.when(is_in_stack(), || {
                done.leave_if(place.at(-8).is_within(registers, REGISTERS_HEAD))
            });
        });
        saved.set(first.at(0));
        a.when(!first.is_below(a.stack_pointer()), || done.leave_if(is_in_stack()));
        saved.set(a.user_register(offset_of!(UserRegisters, rbp)));
        a.when(!is_in_stack(), || saved.set(0));
    });
    saved
}
