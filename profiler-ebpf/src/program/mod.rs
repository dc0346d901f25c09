//! Takes one sample on each tick of a per-CPU timer.

mod cgroup;
mod go;
mod memory;
mod ring;
mod stack;
mod task;

use aya_ebpf::{
    EbpfContext, Global,
    helpers::generated::{bpf_get_smp_processor_id, bpf_get_stack, bpf_ktime_get_ns},
    macros::{map, perf_event},
    maps::{Array, PerCpuArray},
    programs::PerfEventContext,
};
use aya_log_ebpf::warn;
use profiler_common::{MAX_KERNEL_FRAMES, Sample, Settings, counter, record_kind, sample_flag};

use self::{ring::Ring, stack::Plan, task::Task};

const SEEN_SLOTS: u32 = 4096;
const KERNEL_FRAMES_MASK: usize = MAX_KERNEL_FRAMES * size_of::<u64>();
const _: () = assert!((MAX_KERNEL_FRAMES + 1).is_power_of_two());

#[unsafe(no_mangle)]
static SETTINGS: Global<Settings> =
    // SAFETY: `Settings` is plain integers, so all zeroes is a value.
    Global::new(unsafe { core::mem::zeroed() });

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);
#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);
/// By the low bits of its PID, a signature of the process that the daemon was last told of.
#[map]
static SEEN: Array<u64> = Array::with_max_entries(SEEN_SLOTS, 0);

/// What does not fit the 512 bytes of a BPF stack. The first two fields are the record as sent.
#[repr(C)]
struct Scratch {
    sample: Sample,
    kernel_frames: [u64; MAX_KERNEL_FRAMES],
    plan: Plan,
    warned: u64,
}

/// Reads one field of the settings. The read is volatile because the loader replaces them.
macro_rules! setting {
    ($($field:tt)+) => {{
        let settings = (&raw const $crate::program::SETTINGS).cast::<profiler_common::Settings>();
        // SAFETY: `Global<Settings>` is a transparent wrapper around an initialized value.
        unsafe { (&raw const (*settings).$($field)+).read_volatile() }
    }};
}
pub(crate) use setting;

#[perf_event]
fn sample(ctx: PerfEventContext) -> u32 {
    take_sample(&ctx);
    // 0 stops perf from writing a sample of its own.
    0
}

#[inline(always)]
fn take_sample(ctx: &PerfEventContext) -> Option<()> {
    // SAFETY: the slot is this CPU's, and the kernel never nests perf programs.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    let sample = &mut scratch.sample;
    let task = Task::current()?;
    task.identify(sample)?;
    count(counter::TAKEN);

    sample.kind = record_kind::SAMPLE;
    // SAFETY: these helpers take no arguments, and the context is the kernel's.
    unsafe {
        sample.cpu = bpf_get_smp_processor_id();
        sample.time = bpf_ktime_get_ns();
        sample.weight = (*ctx.ctx).sample_period;
    }
    if task.describe(sample).is_none() && scratch.warned == 0 {
        scratch.warned = 1;
        warn!(ctx, "cannot read the credentials of a task: only root will see its samples");
    }

    let Some(ring) = Ring::of_cpu(sample.cpu) else {
        count(counter::LOST);
        return None;
    };
    let cgroup = cgroup::Node::of(&task);
    sample.cgroup = cgroup.id;
    let is_new = announce(&ring, &task, sample, &cgroup);

    if sample.flags & sample_flag::NO_USER_STACK == 0 && !sample.registers.is_32_bit() {
        scratch.plan.make(&task, sample);
        if !scratch.plan.copy(&ring, sample) {
            sample.flags |= sample_flag::STACK_DROPPED;
        }
    }

    let room = size_of_val(&scratch.kernel_frames);
    let frames = scratch.kernel_frames.as_mut_ptr().cast();
    // SAFETY: the buffer has `room` bytes.
    let written = unsafe { bpf_get_stack(ctx.as_ptr(), frames, room as u32, 0) } as usize;
    // Older verifiers follow a mask, but lose track of a comparison.
    let written = memory::opaque(if written <= room { written as u64 } else { 0 }) as usize
        & KERNEL_FRAMES_MASK;
    let len = size_of::<Sample>() + written;
    // SAFETY: the sample and the frames are adjacent in `Scratch`, and `len` stays within them.
    if !unsafe { ring.send((&raw mut *scratch).cast(), len, is_new) } {
        count(counter::LOST);
    }
    Some(())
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

#[inline(always)]
fn count(index: u32) {
    if let Some(value) = COUNTERS.get_ptr_mut(index) {
        // SAFETY: the slot is this CPU's.
        unsafe { *value += 1 };
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program in which this can be reached.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
