//! Reads the frames of Perl. The offsets are those of 64-bit Linux, taken from each version's headers.

use std::sync::Arc;

use profiler_common::{interpreter::anchor, walk_program::WalkProgram};

use crate::interpreted::{
    assembler::{Assembler, Text, Value, assemble},
    code::part,
    threads,
};

const STACK_CONTEXTS: i32 = 8;
const STACK_PREVIOUS: i32 = 16;
const STACK_TOP: i32 = 32;
/// The statement that began the context.
const CONTEXT_STATEMENT: i32 = 16;
/// 0 if it returns to native code.
const CONTEXT_RETURN: i32 = 48;
const KIND_SORT_BLOCK: i32 = 0;
const KIND_SUB: i32 = 9;
const KIND_EVAL: i32 = 11;
/// `eval { }` or `try`, which is part of the function around it.
const EVAL_IS_BLOCK: i32 = 0xc0;
const STATEMENT_LINE: i32 = 36;
const SUB_PACKAGE: i32 = 32;
const SUB_START: i32 = 40;
/// The glob that names it, or with [`HAS_OWN_NAME`] its name.
const SUB_GLOB: i32 = 56;
const SUB_FILE: i32 = 64;
const SUB_FLAGS: i32 = 92;
const HAS_OWN_NAME: i32 = 0x8000;
const GLOB_NAME: i32 = 32;
const GLOB_PACKAGE: i32 = 40;

pub struct Layout {
    is_threaded: bool,
    /// In a threaded interpreter. The stack of contexts is two words further.
    current_statement: i32,
    context_size: i32,
    context_sub: i32,
    /// Whether a package has its name in its body, and not after its buckets.
    has_name_in_body: bool,
}

impl Layout {
    pub fn of(version: u8, is_threaded: bool) -> Option<Self> {
        let (current_statement, context_size, context_sub) = match version {
            26 | 28 | 30 => (224, 96, 64),
            32 => (224, 104, 72),
            34 | 36 | 38 | 40 | 42 | 44 => (208, 104, 72),
            _ => return None,
        };
        Some(Self {
            is_threaded,
            current_statement,
            context_size,
            context_sub,
            has_name_in_body: version >= 36,
        })
    }
}

pub fn write(layout: &Layout) -> Arc<WalkProgram> {
    assemble(|a, done| {
        let (statement, stack) = if layout.is_threaded {
            let interpreter = interpreter_of_thread(a);
            (
                interpreter.at(layout.current_statement),
                interpreter.at(layout.current_statement + 16),
            )
        } else {
            (a.address(0).at(0), a.address(1).at(0))
        };
        done.leave_if(stack.is_zero());
        a.repeat(|outermost| {
            let (contexts, count) =
                (stack.at(STACK_CONTEXTS), (stack.u32_at(STACK_TOP) + 1) & i32::MAX);
            let context = contexts + count * layout.context_size;
            a.repeat(|first| {
                first.leave_if(context.is(contexts));
                context.set(context - layout.context_size);
                a.block(|next| {
                    let flags = context.u8_at(0);
                    let (kind, run_by) = (flags & 15, a.variable(0));
                    a.when(kind.is(KIND_SORT_BLOCK), || a.stand_in((anchor::LOOP, a.address(2))));
                    next.leave_if(!kind.is_within(KIND_SUB, KIND_EVAL - KIND_SUB + 1));
                    a.when(context.at(CONTEXT_RETURN).is_zero(), || run_by.set(a.address(2)));
                    a.either(
                        kind.is(KIND_SUB),
                        || sub(a, context.at(layout.context_sub), statement, run_by, layout),
                        || {
                            next.leave_if(flags.has(EVAL_IS_BLOCK));
                            file_level(a, statement, run_by, layout);
                        },
                    );
                    statement.set(context.at(CONTEXT_STATEMENT));
                });
            });
            stack.set(stack.at(STACK_PREVIOUS));
            outermost.leave_if(stack.is_zero());
        });
        // The first function of a thread, or one that a host has called, is called by no statement.
        done.leave_if(statement.u32_at(STATEMENT_LINE).is_zero());
        file_level(a, statement, a.address(2), layout);
    })
}

/// Each thread has its interpreter as the value of a `pthread_key_t`.
fn interpreter_of_thread(a: &Assembler) -> Value<'_> {
    let ((values, stride), key) = (threads::key_values(a), a.address(0).u32_at(0));
    let interpreter = a.variable(0);
    a.when(key.is_below(threads::KEYS), || interpreter.set((values + key * stride).at(0)));
    interpreter
}

fn file_of<'a>(statement: Value<'a>, layout: &Layout) -> Text<'a> {
    if layout.is_threaded {
        return statement.at(48).c_string();
    }
    // A glob whose name is the file's, after `_<`.
    let name = symbol(statement.at(48).at(0).at(GLOB_NAME));
    (name.address + 2).c_string()
}

fn symbol(key: Value<'_>) -> Text<'_> {
    (key + 8).text(key.u32_at(4))
}

fn package_name<'a>(a: &'a Assembler, package: Value<'a>, layout: &Layout) -> Text<'a> {
    let body = package.at(0);
    let extra =
        if layout.has_name_in_body { body + 32 } else { package.at(16) + body.at(24) * 8 + 8 };
    let name = extra.at(0);
    // It has several names.
    a.when(extra.u32_at(28).is_set(), || name.set(name.at(0)));
    symbol(name)
}

fn sub<'a>(
    a: &'a Assembler,
    sub: Value<'a>,
    statement: Value<'a>,
    run_by: Value<'a>,
    layout: &Layout,
) {
    let body = sub.at(0);
    let (name, package) = (body.at(SUB_GLOB), body.at(SUB_PACKAGE));
    a.when(!body.u32_at(SUB_FLAGS).has(HAS_OWN_NAME), || {
        let glob = name.at(0);
        package.set(glob.at(GLOB_PACKAGE));
        name.set(glob.at(GLOB_NAME));
    });
    let (name, package, file) =
        (symbol(name), package_name(a, package, layout), body.at(SUB_FILE).c_string());
    let (start, file_hash) = (body.at(SUB_START), file.hash());
    let first_line = start.u32_at(STATEMENT_LINE);
    let code = a.code(&[name.hash(), package.hash(), file_hash, first_line]);
    a.describe(code, || {
        for (part, text) in [(part::NAME, name), (part::SCOPE, package)] {
            a.send(part, text, (text.address + text.len).u8_at(1));
        }
        a.send(part::FILE, file, 0);
        // Its first operation is nearly always a statement.
        a.when(!file_of(start, layout).hash().is(file_hash), || first_line.set(0));
        first_line
    });
    // Until its first statement, the current one is its caller's.
    let line = statement.u32_at(STATEMENT_LINE);
    a.when(!file_of(statement, layout).hash().is(file_hash), || line.set(0));
    a.frame(code, line, (anchor::LOOP, run_by));
}

/// The code of a file or a string that is in no function.
fn file_level<'a>(a: &'a Assembler, statement: Value<'a>, run_by: Value<'a>, layout: &Layout) {
    let file = file_of(statement, layout);
    let code = a.code(&[file.hash()]);
    a.describe(code, || {
        a.send(part::FILE, file, 0);
        a.number(1)
    });
    a.frame(code, statement.u32_at(STATEMENT_LINE), (anchor::LOOP, run_by));
}
