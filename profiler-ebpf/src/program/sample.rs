//! Takes one sample of the running task.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_smp_processor_id, bpf_get_stack, bpf_ktime_get_ns},
    macros::map,
    maps::{Array, PerCpuArray, ProgramArray},
};
use aya_log_ebpf::warn;
use profiler_common::{MAX_KERNEL_FRAMES, Sample, counter, record_kind, sample_flag};

use super::{cgroup, count, memory, python::Walk, ring::Ring, stack::Plan, task::Task};

const SEEN_SLOTS: u32 = 4096;
const KERNEL_FRAMES_MASK: usize = MAX_KERNEL_FRAMES * size_of::<u64>();
const _: () = assert!((MAX_KERNEL_FRAMES + 1).is_power_of_two());

/// The kernel never nests perf programs, but a hardware counter can interrupt the scheduler's.
#[derive(Clone, Copy)]
pub enum Lane {
    Perf,
    Scheduler,
}
const LANES: u32 = 2;

pub struct Cause {
    pub event: u64,
    pub weight: u64,
    pub is_in_kernel: bool,
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(LANES, 0);
/// By the low bits of its PID, a signature of the process that the daemon was last told of.
#[map]
static SEEN: Array<u64> = Array::with_max_entries(SEEN_SLOTS, 0);

/// What does not fit the 512 bytes of a BPF stack. The first two fields are the record as sent.
#[repr(C)]
pub struct Scratch {
    pub sample: Sample,
    kernel_frames: [u64; MAX_KERNEL_FRAMES],
    kernel_bytes: u64,
    is_urgent: u64,
    warned: u64,
    plan: Plan,
    python: Walk,
}

#[inline(always)]
fn scratch(lane: Lane) -> Option<&'static mut Scratch> {
    // SAFETY: the slot is this CPU's and this lane's.
    SCRATCH.get_ptr_mut(lane as u32).map(|scratch| unsafe { &mut *scratch })
}

/// Returns `None` if the running task is out of scope.
#[inline(always)]
pub fn begin(lane: Lane) -> Option<(Task, &'static mut Scratch)> {
    let (task, scratch) = (Task::current()?, scratch(lane)?);
    task.identify(&mut scratch.sample)?;
    // SAFETY: the helper takes no arguments.
    scratch.sample.lane = unsafe { bpf_get_smp_processor_id() } * LANES + lane as u32;
    Some((task, scratch))
}

/// Reads the next Python frames of the sample that is under way, and sends it after the last.
#[inline(always)]
pub fn go_on(ctx: &impl EbpfContext, lane: Lane, python: &ProgramArray) -> Option<()> {
    let (scratch, ring) = (scratch(lane)?, Ring::of_this_cpu()?);
    if scratch.python.advance(&ring, &mut scratch.sample) {
        // SAFETY: nothing on the stack needs dropping.
        unsafe { python.tail_call(ctx, 0) };
    }
    scratch.send(&ring);
    Some(())
}

impl Scratch {
    /// Does not return if the task runs Python: `python` then finishes the sample.
    #[inline(always)]
    pub fn take(
        &mut self,
        ctx: &impl EbpfContext,
        task: &Task,
        Cause { event, weight, is_in_kernel }: Cause,
        python: &ProgramArray,
    ) {
        count(counter::TAKEN);
        let sample = &mut self.sample;
        (sample.kind, sample.event, sample.weight) = (record_kind::SAMPLE, event, weight);
        // SAFETY: the helper takes no arguments.
        sample.time = unsafe { bpf_ktime_get_ns() };
        if task.describe(sample).is_none() && self.warned == 0 {
            self.warned = 1;
            warn!(ctx, "cannot read the credentials of a task: only root will see its samples");
        }

        let Some(ring) = Ring::of_this_cpu() else { return count(counter::LOST) };
        let cgroup = cgroup::Node::of(task);
        sample.cgroup = cgroup.id;
        self.is_urgent = announce(&ring, task, sample, &cgroup).into();

        self.kernel_bytes = 0;
        if is_in_kernel {
            let room = size_of_val(&self.kernel_frames) as u64;
            let frames = self.kernel_frames.as_mut_ptr().cast();
            // SAFETY: the buffer has `room` bytes.
            let written = unsafe { bpf_get_stack(ctx.as_ptr(), frames, room as u32, 0) } as u64;
            self.kernel_bytes = if written <= room { written } else { 0 };
        }

        if sample.flags & sample_flag::NO_USER_STACK == 0 && !sample.registers.is_32_bit() {
            self.plan.make(task, sample);
            if !self.plan.copy(&ring, sample) {
                sample.flags |= sample_flag::STACK_DROPPED;
            } else if self.python.prepare(task, sample) {
                // SAFETY: nothing on the stack needs dropping.
                unsafe { python.tail_call(ctx, 0) };
            }
        }
        self.send(&ring);
    }

    #[inline(always)]
    fn send(&mut self, ring: &Ring) {
        // SAFETY: the helper takes no arguments.
        self.sample.sent = unsafe { bpf_ktime_get_ns() };
        // Older verifiers follow a mask, but lose track of a comparison.
        let frames = memory::opaque(self.kernel_bytes) as usize & KERNEL_FRAMES_MASK;
        let (len, is_urgent) = (size_of::<Sample>() + frames, self.is_urgent != 0);
        // SAFETY: the sample and the frames are adjacent, and `len` stays within them.
        if !unsafe { ring.send((&raw mut *self).cast(), len, is_urgent) } {
            count(counter::LOST);
        }
    }
}

/// Sends the cgroup's name if this is the first sample since the process began, mapped code or
/// moved. Such a sample also wakes the daemon, which opens the process's files while it lives.
#[inline(always)]
fn announce(ring: &Ring, task: &Task, sample: &Sample, cgroup: &cgroup::Node) -> bool {
    let Some(slot) = SEEN.get_ptr_mut(sample.pid % SEEN_SLOTS) else { return false };
    let signature = sample.start_time ^ task.memory_id() ^ (cgroup.id << 20);
    // SAFETY: the slot is in a map. A race between CPUs costs only a second announcement.
    unsafe {
        if *slot == signature {
            return false;
        }
        if cgroup.send_name(ring) {
            *slot = signature;
        }
    }
    true
}
