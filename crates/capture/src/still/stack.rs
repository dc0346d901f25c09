//! Copies the stack of a thread that stands still.

use profiler_agent::stack::Plan;
use profiler_common::{StackHint, sample_flag};
use profiler_sys::read_process_memory;

use crate::RawSample;

/// `ends` are those of [`Plan::new`].
pub fn copy(sample: &mut RawSample, ends: [u64; 2], hint: &StackHint, buffer: &mut Vec<u8>) {
    let plan = Plan::new(sample.header.registers.sp, ends, Some(hint), 0);
    sample.header.stack_end = plan.end;
    sample.header.flags |= if plan.is_partial { sample_flag::PARTIAL_STACK } else { 0 };
    plan.copy(Some(hint), |start, len| {
        buffer.resize(buffer.len().max(len as usize), 0);
        let read = read_process_memory(sample.header.tid, start, &mut buffer[..len as usize]);
        read.is_ok_and(|copied| {
            sample.stack.push(start, &buffer[..copied]);
            copied > 0
        })
    });
}
