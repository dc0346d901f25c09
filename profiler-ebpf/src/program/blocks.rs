//! Chooses the blocks to sample, and tells when they end.
//!
//! A stack can be read only as its thread blocks, when nobody knows for how long. So the choice is
//! by rate: all blocks of a thread that has few, and a random one in `n` of one that has many. That
//! one weighs `n`, which depends only on the past, so totals are unbiased.

use aya_ebpf::{
    helpers::generated::{bpf_get_prandom_u32, bpf_ktime_get_ns},
    macros::map,
    maps::{Array, HashMap, PerCpuArray},
};
use profiler_common::{WakeUp, counter, record_kind};

use super::{
    count,
    memory::kernel,
    ring::Ring,
    sample::{self, Lane, Scratch},
    setting,
    task::Task,
};

const TASK_RUNNING: u32 = 0;
const TASK_DEAD: u32 = 0x80;
const SECOND: u64 = 1_000_000_000;
/// A CPU may sample as many blocks as this many threads.
const THREADS_A_CPU: u64 = 4;

/// How many of one thread's blocks are sampled in a second.
#[map]
static BLOCK_RATE: Array<u32> = Array::with_max_entries(1, 0);
/// By task. The daemon makes it larger if blocks are sampled.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, 0);
#[map]
static CPU_RATE: PerCpuArray<Rate> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Rate {
    second: u64,
    now: u32,
    before: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Thread {
    rate: Rate,
    /// Its ID while it is in a sampled block, else 0.
    blocked: u64,
}

impl Rate {
    /// Counts a block. Returns how many it stands for, if it is chosen.
    #[inline(always)]
    fn choose(&mut self, second: u64, budget: u64) -> Option<u64> {
        if second != self.second {
            let before = if second == self.second + 1 { self.now } else { 0 };
            *self = Self { second, now: 0, before };
        }
        self.now = self.now.wrapping_add(1);
        let stride = u64::from(self.now.max(self.before)).checked_div(budget)?.max(1);
        // SAFETY: the helper takes no arguments.
        u64::from(unsafe { bpf_get_prandom_u32() }).is_multiple_of(stride).then_some(stride)
    }
}

/// For the running task, which is giving up the CPU. Returns the sample's weight too.
#[inline(always)]
pub fn choose(task: u64) -> Option<(Task, &'static mut Scratch, u64)> {
    match kernel(task, setting!(offsets.task_state)) {
        TASK_RUNNING => return None,
        TASK_DEAD => return THREADS.remove(task).ok().and(None),
        _ => {}
    }
    if THREADS.get_ptr(task).is_none() {
        sample::begin(Lane::Scheduler).filter(|(task, _)| !task.is_kernel_thread())?;
        if THREADS.insert(task, Thread::default(), 0).is_err() {
            count(counter::TAKEN);
            count(counter::LOST);
        }
    }
    // SAFETY: a task runs on one CPU at a time, and the rate is this CPU's.
    let (thread, cpu, second) = unsafe {
        let (thread, cpu) = (THREADS.get_ptr_mut(task)?, CPU_RATE.get_ptr_mut(0)?);
        (&mut *thread, &mut *cpu, bpf_ktime_get_ns() / SECOND)
    };
    let budget = u64::from(*BLOCK_RATE.get(0)?);
    let weight =
        thread.rate.choose(second, budget)? * cpu.choose(second, budget * THREADS_A_CPU)?;
    let (task, scratch) = sample::begin(Lane::Scheduler)?;
    thread.blocked = scratch.sample.tid.into();
    Some((task, scratch, weight))
}

/// For the task that is about to run.
#[inline(always)]
pub fn resume(task: u64) -> Option<()> {
    // SAFETY: a task runs on one CPU at a time.
    let thread = unsafe { &mut *THREADS.get_ptr_mut(task)? };
    if thread.blocked != 0 {
        let (ring, kind, tid) = (Ring::of_this_cpu()?, record_kind::WAKE_UP, thread.blocked as u32);
        // SAFETY: the helper takes no arguments, and the length is the record's.
        unsafe {
            let mut record = WakeUp { kind, tid, time: bpf_ktime_get_ns() };
            if ring.send((&raw mut record).cast(), size_of::<WakeUp>(), false) {
                thread.blocked = 0;
            }
        }
    }
    Some(())
}
