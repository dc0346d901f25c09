//! perf's own sample records.

use bytemuck::Zeroable;
use profiler_common::{Sample, UserRegisters, host::PERF_REGISTERS, sample_flag};
use profiler_perf_record::{self as perf_record, Fields, context, field};
use profiler_profile::Event;
use profiler_sys::{bytes::read, perf::bindings};

use crate::{attributes::Attributes, inbox::RawSample};

/// A record's size has 16 bits, and the kernel shortens the copy to fit.
const STACK_BYTES: u32 = 65528;
const REGISTER_COUNT: usize = PERF_REGISTERS.count_ones() as usize;

pub const FIELDS: u64 = field::IDENTIFIER
    | field::TID
    | field::TIME
    | field::PERIOD
    | field::CALLCHAIN
    | field::REGS_USER
    | field::STACK_USER;

pub fn ask_for_stacks(attributes: &mut Attributes) {
    attributes.sample_type |= FIELDS;
    attributes.set_exclude_callchain_user(1);
    // Any event of a buffer may be the one to report that records were lost, and all reports must look alike.
    attributes.set_sample_id_all(1);
    (attributes.sample_regs_user, attributes.sample_stack_user) = (PERF_REGISTERS, STACK_BYTES);
}

/// `event_of` knows the events by their IDs.
pub fn parse_sample(
    body: Fields<'_>,
    event_of: impl Fn(u64) -> Option<Event>,
) -> Option<RawSample> {
    let perf_record::Sample {
        identifier, pid, tid, time, period, chain, rest: Fields(body), ..
    } = perf_record::Sample::parse(FIELDS, body)?;
    let (event, weight) = (event_of(identifier?)?.index().into(), period?);
    let mut sample = RawSample::new(Sample { pid, tid, time, weight, event, ..Sample::zeroed() });
    sample.kernel_frames = chain.words().filter(|address| *address < context::FIRST).collect();
    if read::<u64>(body, 0)? == u64::from(bindings::PERF_SAMPLE_REGS_ABI_NONE) {
        sample.header.flags = sample_flag::NO_USER_STACK;
        return Some(sample);
    }
    let words: [u64; REGISTER_COUNT + 1] = read(body, 8)?;
    let [registers @ .., room] = words;
    sample.header.registers =
        UserRegisters::from_perf(&registers, !sample.kernel_frames.is_empty());
    let (stack, rest) = body.get(8 + size_of_val(&words)..)?.split_at_checked(room as usize)?;
    let copied: u64 = read(rest, 0).unwrap_or(0);
    if copied == 0 && !sample.kernel_frames.is_empty() {
        // In `exec` or `exit`, the memory is gone.
        sample.header.flags = sample_flag::NO_USER_STACK;
    }
    sample.stack.push(sample.header.registers.sp, stack.get(..copied as usize)?);
    Some(sample)
}
