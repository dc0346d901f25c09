//! Takes one sample of a task.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_smp_processor_id, bpf_get_stack},
    macros::map,
    maps::PerCpuArray,
};
use aya_log_ebpf::warn;
use profiler_common::{
    MAX_KERNEL_FRAMES, Sample, counter,
    detail::{Detail, Packed},
    event::Runner,
    record_kind, sample_flag,
};

use super::{
    count, count_lost,
    interpreter::Walk,
    memory, now, process,
    ring::Ring,
    stack::Plan,
    task::{Namespace, Task},
    v8,
};

const HINT_REQUEST_INTERVAL: u64 = 250_000_000;
const KERNEL_FRAMES_MASK: usize = MAX_KERNEL_FRAMES * size_of::<u64>();
const _: () = assert!((MAX_KERNEL_FRAMES + 1).is_power_of_two());

/// The programs of one lane may interrupt those of the next, and never each other.
#[derive(Clone, Copy)]
pub enum Lane {
    Perf,
    Scheduler,
    /// These can be preempted, and a sample that finds the lane in use is lost.
    Task,
}

const LANES: u32 = 3;

/// The fields are a [`Sample`]'s.
pub struct Cause {
    pub event: u64,
    pub weight: u64,
    pub packed: Packed,
    pub flags: u32,
    pub is_in_kernel: bool,
}

impl Cause {
    #[inline(always)]
    pub fn new(event: u64, weight: u64) -> Self {
        Self { event, weight, packed: Packed::NONE, flags: 0, is_in_kernel: false }
    }

    /// Of the event that has this detail.
    #[inline(always)]
    pub fn with<T: Detail>(detail: T, weight: u64, flags: u32) -> Self {
        Self { packed: detail.pack(), flags: flags | T::FLAGS, ..Self::new(T::EVENT, weight) }
    }
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(LANES, 0);

/// What does not fit the 512 bytes of a BPF stack. The first two fields are the record as sent.
#[repr(C)]
pub struct Scratch {
    pub sample: Sample,
    kernel_frames: [u64; MAX_KERNEL_FRAMES],
    pub kernel_bytes: u64,
    is_in_use: u64,
    is_urgent: u64,
    /// Set when a task's credentials could not be read, and doubled once that has been logged.
    lacks_user: u64,
    /// When this CPU last woke the daemon for a thread that needs a hint. Some never get one.
    hint_asked: u64,
    namespace: Namespace,
    plan: Plan,
    interpreter: Walk,
    closures: v8::Walk,
}

#[inline(always)]
fn scratch(lane: Lane) -> Option<&'static mut Scratch> {
    // SAFETY: the slot is this CPU's and this lane's.
    SCRATCH.get_ptr_mut(lane as u32).map(|scratch| unsafe { &mut *scratch })
}

/// Declares a step in taking the sample of a lane. The verifier checks an exported function once, whatever has led to
/// it. Inlined, these took the scheduler's program past the limit of Linux 6.1. Each returns 0 if it fails.
macro_rules! step {
    (fn $name:ident($scratch:ident $(, $argument:ident)*) $body:block) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(lane: u64 $(, $argument: u64)*) -> u64 {
            let Some(scratch) = SCRATCH.get_ptr_mut(lane as u32) else { return memory::opaque(0) };
            // SAFETY: the caller has the lane, and waits for this.
            let $scratch = unsafe { &mut *scratch };
            memory::opaque($body)
        }
    };
}

enum Interpreter {
    Absent,
    NeedsStack,
    Suffices,
}

step!(fn plan_copy(scratch, address, mm) {
    let Scratch { plan, sample, is_urgent, hint_asked, .. } = scratch;
    if plan.make(&Task::with_memory(address, mm), sample) && sample.time > *hint_asked + HINT_REQUEST_INTERVAL {
        (*is_urgent, *hint_asked) = (1, sample.time);
    }
    *is_urgent |= u64::from(Ring::of_this_cpu().is_some_and(|it| it.is_filling_fast(plan.bytes, sample.weight)));
    1
});

step!(fn walk_interpreter(scratch, address) {
    (match scratch.interpreter.attach_to(&Task::bare(address), &mut scratch.sample) {
        None => Interpreter::Absent,
        Some(true) => Interpreter::NeedsStack,
        Some(false) => Interpreter::Suffices,
    }) as u64
});

step!(fn copy_stack(scratch) {
    Ring::of_this_cpu().is_some_and(|ring| scratch.plan.copy(&ring, &scratch.sample)).into()
});

step!(fn read_closures(scratch) {
    Ring::of_this_cpu().map(|ring| scratch.closures.attach_to(&scratch.sample, &ring)).is_some().into()
});

/// Runs `work` if the running task is in scope.
#[inline(always)]
pub fn with(lane: Lane, work: impl FnOnce(&Task, &mut Scratch) -> Option<()>) -> Option<()> {
    with_task(lane, &Task::current()?, work)
}

#[inline(always)]
pub fn with_task(
    lane: Lane,
    task: &Task,
    work: impl FnOnce(&Task, &mut Scratch) -> Option<()>,
) -> Option<()> {
    let scratch = scratch(lane)?;
    let is_in_use = &raw mut scratch.is_in_use;
    // SAFETY: the pointer is to a field. Volatile keeps the accesses in their place.
    if unsafe { is_in_use.read_volatile() } != 0 {
        count_lost();
        return None;
    }
    // SAFETY: as above, and the helper takes no arguments.
    unsafe {
        is_in_use.write_volatile(1);
        scratch.sample.lane = bpf_get_smp_processor_id() * LANES + lane as u32;
    }
    let result = task
        .identify(&mut scratch.namespace, &mut scratch.sample)
        .and_then(|()| work(task, scratch));
    memory::clear(&mut scratch.is_in_use);
    result
}

/// Describes the task that the clock has just found, whether or not it was sampled.
#[inline(always)]
pub fn describe_runner(task: &Task, was_sampled: bool, runner: &mut Runner) {
    let Some(Scratch { sample, .. }) = scratch(Lane::Perf) else { return };
    if !was_sampled {
        task.describe(sample);
        (sample.time, sample.cgroup) = (now(), 0);
    }
    (runner.time, runner.cgroup, runner.flags) = (sample.time, sample.cgroup, sample.flags.into());
    (runner.pid, runner.uid) = (sample.pid, sample.uid);
    memory::kernel_into(&mut runner.name, &raw const sample.process_name as u64, 0);
}

impl Scratch {
    /// Fails if the ring had no room for it.
    #[inline(always)]
    pub fn take(&mut self, ctx: &impl EbpfContext, task: &Task, cause: &Cause) -> Option<()> {
        self.describe(task, cause);
        self.complete(ctx, task, cause)
    }

    #[inline(always)]
    pub fn take_without_stack(&mut self, task: &Task, cause: &Cause) -> Option<()> {
        self.describe(task, cause);
        let ring = Ring::of_this_cpu()?;
        process::place(&ring, task, &mut self.sample);
        (self.kernel_bytes, self.is_urgent) = (0, 0);
        self.send(&ring)
    }

    #[inline(always)]
    pub fn describe(&mut self, task: &Task, cause: &Cause) {
        let sample = &mut self.sample;
        (sample.kind, sample.event, sample.weight) =
            (record_kind::SAMPLE, cause.event, cause.weight);
        (sample.time, sample.packed) = (now(), cause.packed);
        self.lacks_user |= u64::from(task.describe(sample).is_none());
        sample.flags |= cause.flags;
    }

    /// Adds the stacks to a sample that has been described, and sends it.
    #[inline(always)]
    pub fn complete(&mut self, ctx: &impl EbpfContext, task: &Task, cause: &Cause) -> Option<()> {
        if self.lacks_user == 1 {
            self.lacks_user = 2;
            warn!(ctx, "cannot read the credentials of a task: only root will see its samples");
        }
        let ring = Ring::of_this_cpu()?;
        self.is_urgent = process::place(&ring, task, &mut self.sample).into();
        self.kernel_bytes = 0;
        if cause.is_in_kernel {
            // SAFETY: the helper is given a buffer with its size.
            self.read_kernel_stack(|frames, room| unsafe {
                bpf_get_stack(ctx.as_ptr(), frames, room, 0)
            });
        }
        let (sample, lane) = (&self.sample, u64::from(self.sample.lane % LANES));
        if sample.flags & sample_flag::NO_USER_STACK == 0 && !sample.registers.is_32_bit() {
            plan_copy(lane, task.address, task.mm);
            let interpreter = walk_interpreter(lane, task.address);
            if interpreter != Interpreter::Suffices as u64 && copy_stack(lane) == 0 {
                self.sample.flags |= sample_flag::STACK_DROPPED;
            } else if interpreter == Interpreter::Absent as u64 {
                read_closures(lane);
            }
        }
        self.send(&ring)
    }

    #[inline(always)]
    pub fn read_kernel_stack(&mut self, read: impl FnOnce(*mut c_void, u32) -> i64) {
        let room = size_of_val(&self.kernel_frames) as u64;
        let written = read(self.kernel_frames.as_mut_ptr().cast(), room as u32) as u64;
        self.kernel_bytes = if written <= room { written } else { 0 };
    }

    /// The sample and its frames, which are adjacent, and their length.
    #[inline(always)]
    pub fn record(&mut self) -> (*mut c_void, usize) {
        // Older verifiers follow a mask, but lose track of a comparison.
        let frames = memory::opaque(self.kernel_bytes) as usize & KERNEL_FRAMES_MASK;
        ((&raw mut *self).cast(), size_of::<Sample>() + frames)
    }

    #[inline(always)]
    fn send(&mut self, ring: &Ring) -> Option<()> {
        self.sample.sent = now();
        let (record, len) = self.record();
        // SAFETY: that is the record's length.
        if !unsafe { ring.send(record, len, self.is_urgent != 0) } {
            count_lost();
            return None;
        } else if self.sample.flags & sample_flag::UNCOUNTED == 0 {
            count(counter::TAKEN);
        }
        Some(())
    }
}
