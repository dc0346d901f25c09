//! Reads of a thread that stands still what the kernel program reads of one that runs.

pub(crate) mod interpreter;
pub(crate) mod stack;

use std::sync::Arc;

use profiler_common::{
    SMALL_STACK, StackHint, detail::Sleeper, interpreter::Binding, walk_program::WalkProgram,
};
use profiler_sys::thread_files::ThreadFiles;

use crate::RawSample;

/// A thread that the census found asleep.
pub struct Asleep {
    pub sample: RawSample,
    /// As the kernel has been told of it.
    pub interpreter: Option<(Binding, Arc<WalkProgram>)>,
}

#[derive(Default)]
pub struct Reader {
    interpreter: interpreter::Reader,
    buffer: Vec<u8>,
}

impl Reader {
    /// Adds the thread's stack and its interpreter's frames to a sample, and the records for runtimes to `records`.
    /// `ends` are the thread pointer and the end of the first thread's stack. This can block like a file that is mapped
    /// there.
    pub fn read(
        &mut self,
        sample: &mut RawSample,
        ends: [u64; 2],
        interpreter: Option<&(Binding, Arc<WalkProgram>)>,
        records: &mut Vec<Vec<u8>>,
    ) {
        let hint = StackHint { head: 2 * SMALL_STACK, ..StackHint::default() };
        stack::copy(sample, ends, &hint, &mut self.buffer);
        if let Some((binding, walk_program)) = interpreter {
            let addresses = binding.addresses.map(|it| it.wrapping_add(sample.header.code_start));
            let binding = Binding { addresses, ..*binding };
            let mut send = |record: Vec<u8>| {
                records.push(record);
                true
            };
            self.interpreter.attach_frames(
                sample,
                (ends, &mut 0),
                &binding,
                walk_program,
                &mut send,
            );
        }
    }
}

/// Reads each thread that is still where it was. Also returns the records for runtimes.
pub fn read(threads: Vec<Asleep>) -> (Vec<RawSample>, Vec<Vec<u8>>) {
    let (mut reader, mut records) = (Reader::default(), Vec::new());
    let read = |Asleep { sample: bare, interpreter }: Asleep| {
        let (header, mut sample) = (bare.header, bare.clone());
        let ends = [header.detail().map_or(0, |it: Sleeper| it.thread_pointer), header.stack_end];
        reader.read(&mut sample, ends, interpreter.as_ref(), &mut records);
        let place =
            ThreadFiles::new(header.pid, header.tid, false).blocked().map(|it| (it.sp, it.ip));
        if place == Some((header.registers.sp, header.registers.ip)) { sample } else { bare }
    };
    (threads.into_iter().map(read).collect(), records)
}
