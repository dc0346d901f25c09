//! Reads the frames of PHP. The offsets are those of 64-bit Linux, taken from each version's headers.

use std::{mem::offset_of, sync::Arc};

use profiler_common::{interpreter::anchor, walk_program::WalkProgram, x86_64::UserRegisters};

use crate::interpreted::{
    assembler::{Text, Value, assemble},
    code::part,
};

const FRAME_OPERATION: i32 = 0;
const FRAME_FUNCTION: i32 = 24;
const FRAME_FLAGS: i32 = 40;
const FRAME_PREVIOUS: i32 = 48;
/// The frame is the outermost of its call of `execute_ex`.
const IS_TOP: i32 = 1 << 17;
const FUNCTION_NAME: i32 = 8;
const FUNCTION_CLASS: i32 = 16;
/// The first byte of a function that is written in C.
const INTERNAL: i32 = 1;
const CLASS_NAME: i32 = 8;
const OPERATION_SIZE: i32 = 32;
const OPERATION_LINE: i32 = 24;

pub struct Layout {
    /// In the executor's globals.
    current_frame: i32,
    /// The rest are in a function. Its first line follows its file.
    file: i32,
    operations: i32,
    operation_count: i32,
    handler: i32,
}

impl Layout {
    pub fn of(version: (u32, u32)) -> Option<Self> {
        let (current_frame, file, operations, operation_count, handler) = match version {
            (7, 4) => (488, 136, 64, 60, 48),
            (8, 0 | 1) => (488, 144, 72, 68, 56),
            (8, 2) => (488, 152, 88, 80, 72),
            (8, 3) => (488, 144, 80, 76, 72),
            (8, 4) => (488, 168, 104, 96, 88),
            (8, 5) => (512, 168, 104, 96, 88),
            _ => return None,
        };
        Some(Self { current_frame, file, operations, operation_count, handler })
    }
}

fn string(object: Value<'_>) -> Text<'_> {
    (object + 24).text(object.at(16))
}

pub fn write(layout: &Layout) -> Arc<WalkProgram> {
    assemble(|a, done| {
        let frame = a.address(0).at(layout.current_frame);
        // The interpreter keeps its frame and its operation in these, and saves the latter only before a call.
        let [running_frame, running_operation] =
            [(offset_of!(UserRegisters, r14), 27), (offset_of!(UserRegisters, r15), 28)]
                .map(|(offset, number)| a.either_register(offset, number));
        a.repeat(|_| {
            done.leave_if(frame.is_zero());
            let function = frame.at(FRAME_FUNCTION);
            a.when(function.is_set(), || {
                let is_internal = function.u8_at(0).is(INTERNAL);
                let (name, class) =
                    (function.at(FUNCTION_NAME), function.at(FUNCTION_CLASS).at(CLASS_NAME));
                let (name, class, file, first_line) =
                    (string(name), string(class), a.text_variable(), a.variable(0));
                a.when(!is_internal, || {
                    file.set(string(function.at(layout.file)));
                    first_line.set(function.u32_at(layout.file + 8));
                });
                let code = a.code(&[name.hash(), class.hash(), file.hash(), first_line]);
                a.describe(code, || {
                    a.send(part::NAME, name, 0);
                    a.send(part::SCOPE, class, 0);
                    a.send(part::FILE, file, 0);
                    first_line
                });
                let internal = || {
                    // A fiber begins with a function that has no name.
                    a.when(name.len.is_set(), || {
                        a.frame(code, 0, (anchor::FUNCTION, function.at(layout.handler)))
                    });
                };
                a.either(is_internal, internal, || {
                    let operations = function.at(layout.operations);
                    let size = function.u32_at(layout.operation_count) * OPERATION_SIZE;
                    let (line, run_by) = (a.variable(0), a.variable(0));
                    let take = |operation: Value<'_>| {
                        a.when(operation.is_within(operations, size), || {
                            line.set(operation.u32_at(OPERATION_LINE))
                        });
                    };
                    take(frame.at(FRAME_OPERATION));
                    a.when(frame.is(running_frame), || take(running_operation));
                    a.when(frame.u32_at(FRAME_FLAGS).has(IS_TOP), || run_by.set(a.address(1)));
                    a.frame(code, line, (anchor::LOOP, run_by));
                });
            });
            frame.set(frame.at(FRAME_PREVIOUS));
        });
    })
}
