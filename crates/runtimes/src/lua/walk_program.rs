//! Reads the frames of Lua 5.4. The offsets are those of 64-bit Linux, taken from its source.
//!
//! Nothing says which state a thread runs, but the interpreter passes it to every function. So it is in a
//! register, or not far up the stack.

use std::sync::Arc;

use profiler_common::{
    host::{GENERAL_REGISTERS, KEPT_REGISTERS},
    interpreter::anchor,
    walk_program::{WalkProgram, input},
};

use super::names::{self, CODE};
use crate::interpreted::{
    assembler::{Assembler, Exit, Value, assemble},
    code::part,
};

/// A state is a coroutine, or the main one.
const STATE_GLOBALS: i32 = 24;
const STATE_CALL: i32 = 32;
const STATE_STACK: i32 = 48;
/// On the native stack: where an error jumps to.
const STATE_HANDLER: i32 = 88;
const STATE_FIRST_CALL: i32 = 96;
/// The main state is right before the globals.
const STATE_SIZE: i32 = 200;
const CALL_PREVIOUS: i32 = 16;
const CALL_INSTRUCTION: i32 = 32;
const CALL_FLAGS: i32 = 62;
const IS_C: i32 = 1 << 1;
const IS_FROM_C: i32 = 1 << 2;
const IS_IN_HOOK: i32 = 1 << 3;
const IS_TAIL_CALL: i32 = 1 << 5;
const VALUE_TYPE: i32 = 8;
const TYPE_STATE: i32 = 8;
const TYPE_C_CLOSURE: i32 = 0x66;
/// The function of a closure in C, or the prototype of one in Lua. Upvalues follow.
const CLOSURE_CODE: i32 = 24;
const INSTRUCTION_COUNT: i32 = 24;
const LINE_COUNT: i32 = 28;
const LINE_INDEX_COUNT: i32 = 40;
const FIRST_LINE: i32 = 44;
const LINES: i32 = 88;
const LINE_INDEX: i32 = 96;
const CHUNK_NAME: i32 = 112;
const STACK_WORDS: i32 = 192;
const MAX_COROUTINES: i32 = 32;

pub fn write() -> Arc<WalkProgram> {
    assemble(|a, done| {
        let (stack_size, is_innermost) = (a.stack_size(), a.variable(1));
        let state = running_state(a, stack_size, done);
        let (main, resumer) = (state.at(STATE_GLOBALS) - STATE_SIZE, a.variable(state));
        // Each turn takes the innermost of the coroutines that have not had theirs.
        let limit = a.variable(0);
        a.count_to(MAX_COROUTINES, |_, _| {
            a.repeat(|innermost| {
                let resumed = resumed_by(a, resumer, stack_size);
                innermost.leave_if(!limit.is_below(resumed.at(STATE_HANDLER)));
                resumer.set(resumed);
            });
            calls(a, resumer, is_innermost);
            done.leave_if(resumer.is(main));
            limit.set(resumer.at(STATE_HANDLER));
            resumer.set(main);
            require_running(a, resumer, stack_size, done);
        });
    })
}

/// Leaves unless it is a state that this thread is in a call of.
fn require_running<'a>(
    a: &'a Assembler,
    state: Value<'a>,
    stack_size: Value<'a>,
    not_so: Exit<'a>,
) {
    const TYPE_AND_STATUS: i32 = 0xff_00ff;
    not_so.leave_if(!(state.u32_at(8) & TYPE_AND_STATUS).is(TYPE_STATE));
    not_so.leave_if(!state.at(STATE_FIRST_CALL).is(state.at(STATE_STACK)));
    let globals = state.at(STATE_GLOBALS);
    not_so.leave_if(!globals.at(STATE_GLOBALS - STATE_SIZE).is(globals));
    not_so.leave_if(state.at(STATE_CALL).is(state + STATE_FIRST_CALL));
    let handler = state.at(STATE_HANDLER);
    a.when(handler.is_set(), || not_so.leave_if(!handler.is_within(a.stack_pointer(), stack_size)));
}

fn running_state<'a>(a: &'a Assembler, stack_size: Value<'a>, none: Exit<'a>) -> Value<'a> {
    let (state, memo) = (a.variable(0), a.input(input::MEMO));
    a.block(|found| {
        a.count_to(GENERAL_REGISTERS + STACK_WORDS, |index, _| {
            a.either(
                index.is_below(GENERAL_REGISTERS),
                || state.set(a.nth_user_register(index)),
                || state.set((a.stack_pointer() + index * 8).at(-8 * GENERAL_REGISTERS)),
            );
            a.block(|other| {
                require_running(a, state, stack_size, other);
                found.leave();
            });
        });
        // Without a handler, nothing shows that it is still this thread's.
        state.set(memo);
        none.leave_if(state.at(STATE_HANDLER).is_zero());
        require_running(a, state, stack_size, none);
    });
    memo.set(state);
    state
}

/// The coroutine that a state has resumed, or 0: the argument of `resume`, or the upvalue of what `wrap` made.
fn resumed_by<'a>(a: &'a Assembler, state: Value<'a>, stack_size: Value<'a>) -> Value<'a> {
    let (call, resumed) = (state.at(STATE_CALL), a.variable(0));
    a.block(|done| {
        done.leave_if(!call.u8_at(CALL_FLAGS).has(IS_C));
        let function = call.at(0);
        let other = function.at(16);
        a.when(function.u8_at(VALUE_TYPE).is(TYPE_C_CLOSURE), || {
            other.set(function.at(0).at(CLOSURE_CODE + 8))
        });
        require_running(a, other, stack_size, done);
        done.leave_if(!other.at(STATE_HANDLER).is_below(state.at(STATE_HANDLER) - 1));
        resumed.set(other);
    });
    resumed
}

fn prototype_of(call: Value<'_>) -> Value<'_> {
    call.at(0).at(0).at(CLOSURE_CODE)
}

fn calls<'a>(a: &'a Assembler, state: Value<'a>, is_innermost: Value<'a>) {
    let call = state.at(STATE_CALL);
    a.repeat(|first| {
        let (caller, flags, name) =
            (call.at(CALL_PREVIOUS), call.u8_at(CALL_FLAGS), a.text_variable());
        first.leave_if(caller.is_zero());
        a.when(
            ((flags & IS_TAIL_CALL) | (caller.u8_at(CALL_FLAGS) & (IS_C | IS_IN_HOOK))).is_zero(),
            || {
                name.set(names::callee(a, prototype_of(caller), caller.at(CALL_INSTRUCTION) - 4));
            },
        );

        let in_c = || {
            let function = call.at(0).at(0);
            a.when(call.at(0).u8_at(VALUE_TYPE).is(TYPE_C_CLOSURE), || {
                function.set(function.at(CLOSURE_CODE))
            });
            a.frame(names::code_in_c(a, name), 0, (anchor::FUNCTION, function));
        };
        a.either(flags.has(IS_C), in_c, || {
            let prototype = prototype_of(call);
            let file = names::file_in(a, names::string(a, prototype.at(CHUNK_NAME)));
            let (first_line, count) =
                (prototype.u32_at(FIRST_LINE), prototype.u32_at(INSTRUCTION_COUNT));
            let code = a.code(&[prototype, count, first_line, name.hash(), file.hash()]);
            a.describe(code, || {
                a.send(part::NAME, name, 0);
                a.send(part::FILE, file, 0);
                a.send(part::LINES, prototype.at(LINES).text(prototype.u32_at(LINE_COUNT)), 0);
                a.send(
                    part::LINE_INDEX,
                    prototype.at(LINE_INDEX).text(prototype.u32_at(LINE_INDEX_COUNT) * 8),
                    0,
                );
                first_line
            });
            let (start, next, run_by) =
                (prototype.at(CODE), call.at(CALL_INSTRUCTION), a.variable(0));
            // It is saved only before a call. Until then it is in a register, if that has not been put aside.
            a.when(is_innermost.is_set(), || {
                a.count_to(KEPT_REGISTERS.end - KEPT_REGISTERS.start, |index, _| {
                    let value = a.nth_user_register(index + KEPT_REGISTERS.start);
                    a.when(value.is_within(start + 4, count * 4), || next.set(value));
                });
            });
            a.when(flags.has(IS_FROM_C), || run_by.set(a.address(1)));
            a.frame(code, ((next - start) >> 2) - 1, (anchor::LOOP, run_by));
        });
        is_innermost.set(0);
        call.set(caller);
    });
}
