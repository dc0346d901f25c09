//! Reads of a thread that stands still what the kernel program reads of one that runs.

pub(crate) mod interpreter;
pub(crate) mod stack;

use std::sync::Arc;

use profiler_common::{SMALL_STACK, StackHint, interpreter::Binding, walk_program::WalkProgram};
use profiler_sys::thread_files::ThreadFiles;

use crate::RawSample;

/// A thread that the census found asleep.
pub struct Asleep {
    pub sample: RawSample,
    /// As the kernel has been told of it.
    pub interpreter: Option<(Binding, Arc<WalkProgram>)>,
}

/// Adds the stack and the interpreter's frames of each thread that is still where it was. Also returns the records for
/// runtimes. This can block like a file that is mapped there.
pub fn read(threads: Vec<Asleep>) -> (Vec<RawSample>, Vec<Vec<u8>>) {
    let (mut reader, mut buffer, mut records) =
        (interpreter::Reader::default(), Vec::new(), Vec::new());
    let read = |Asleep { sample: bare, interpreter }: Asleep| {
        let (header, mut sample) = (bare.header, bare.clone());
        let (ends, hint) = (
            [header.thread_pointer(), header.stack_end],
            StackHint { head: 2 * SMALL_STACK, ..StackHint::default() },
        );
        stack::copy(&mut sample, ends, &hint, &mut buffer);
        if let Some((binding, walk_program)) = interpreter {
            let addresses = binding.addresses.map(|it| it.wrapping_add(header.code_start));
            let mut send = |record: Vec<u8>| {
                records.push(record);
                true
            };
            reader.attach_frames(
                &mut sample,
                (ends, &mut 0),
                &Binding { addresses, ..binding },
                &walk_program,
                &mut send,
            );
        }
        let place =
            ThreadFiles::new(header.pid, header.tid, false).blocked().map(|it| (it.sp, it.ip));
        if place == Some((header.registers.sp, header.registers.ip)) { sample } else { bare }
    };
    (threads.into_iter().map(read).collect(), records)
}
