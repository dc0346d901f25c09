//! Samples the growth of resident memory, each time that the kernel changes its count of a process's pages.

use aya_ebpf::{
    EbpfContext,
    macros::map,
    maps::{LruHashMap, PerCpuArray},
};
use profiler_common::{detail::Growth, event::Control};

use super::{
    control, now,
    rate::{Rate, random_below},
    sample::{self, Cause, Lane},
    setting,
    task::{SWAPPED, Task, pages},
};

/// The kernel adds at least this many single pages to its count at once.
const BATCH: u64 = 32;
/// A change of this many pages is the doing of one fault or call, such as a huge page.
const BULK: u64 = 256;
/// A process gets this part of the frequency.
const BUDGET_DIVISOR: u64 = 4;

/// By memory descriptor.
#[map]
static GROWTH: LruHashMap<u64, Process> = LruHashMap::with_max_entries(2048, 0);

#[map]
static GROWTH_OF_CPU: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Process {
    /// By kind of page.
    counts: [i64; 4],
    /// When the process started for which the rest holds. A later one may get the same descriptor.
    start_time: u64,
    /// In pages.
    rate: Rate,
    /// Growth is cut into strides, and each has one sample at a random page, which stands for all of it. These are the
    /// pages until that sample and after it, and the stride's units.
    left: i64,
    rest: u64,
    planned: u64,
    /// Units that wait for a stack.
    due: u64,
}

/// With this, most changes need no look-up.
#[repr(C)]
struct Cpu {
    mm: u64,
    counts: [i64; 4],
    /// If not 0, a sample is taken after this many more changes.
    countdown: u64,
    samples: Rate,
}

#[inline(always)]
fn pages_a_unit(control: &Control) -> u64 {
    control.growth_unit.checked_div(setting!(page_bytes)).unwrap_or(0).max(1)
}

impl Process {
    #[inline(always)]
    fn new(counts: [i64; 4], start_time: u64, control: &Control) -> Self {
        // SAFETY: a rate is plain integers.
        let rate = unsafe { core::mem::zeroed() };
        let mut process = Self { counts, start_time, rate, left: 0, rest: 0, planned: 0, due: 0 };
        process.plan(1, pages_a_unit(control), 0);
        process
    }

    /// Begins a stride, of which `done` pages have grown already.
    #[inline(always)]
    fn plan(&mut self, units: u64, unit: u64, done: i64) {
        let pages = 1 + random_below(units * unit);
        (self.planned, self.left, self.rest) = (units, pages as i64 - done, units * unit - pages);
    }

    #[inline(always)]
    fn grow(&mut self, pages: u64, control: &Control) {
        let unit = pages_a_unit(control);
        self.rate.add(now(), pages);
        let stride = self.rate.stride(unit * control.frequency / BUDGET_DIVISOR).max(1);
        // What follows a burst must neither wait for a long stride's sample, nor get its weight.
        if self.planned > 2 * stride {
            self.plan(stride, unit, 0);
        }
        self.left -= pages as i64;
        // One change can pass a stride's sample, whole units after its end, and the sample of the next.
        for _ in 0..2 {
            if self.left <= 0 {
                let past_end = -self.left - self.rest as i64;
                let passed = past_end.max(0) as u64 / unit;
                self.due += self.planned + passed;
                self.plan(stride, unit, past_end - (passed * unit) as i64);
            }
        }
    }
}

#[inline(always)]
fn process(mm: u64, control: &Control) -> Option<&'static mut Process> {
    if GROWTH.get_ptr(mm).is_none() {
        _ = GROWTH.insert(
            mm,
            Process::new([0, 1, 2, 3].map(|kind| pages(mm, kind)), 0, control),
            0,
        );
    }
    // SAFETY: the entry is in a map. A race between CPUs miscounts one batch.
    GROWTH.get_ptr_mut(mm).map(|it| unsafe { &mut *it })
}

#[inline(always)]
pub fn change(ctx: &impl EbpfContext, mm: u64, kind: u32) -> Option<()> {
    let (kind, index) = (kind & 3, kind as usize & 3);
    // SAFETY: it is this CPU's.
    let (cpu, count) = (unsafe { &mut *GROWTH_OF_CPU.get_ptr_mut(0)? }, pages(mm, kind));
    let is_unchanged = cpu.mm == mm && cpu.counts[index] == count;
    if is_unchanged && cpu.countdown != 1 {
        cpu.countdown = cpu.countdown.saturating_sub(1);
        return None;
    }
    let is_awaited = is_unchanged;
    if cpu.mm != mm {
        (cpu.mm, cpu.countdown) = (mm, 0);
    }
    cpu.counts[index] = count;
    let control = control().filter(|_| kind != SWAPPED)?;
    let process = process(mm, control)?;
    let growth =
        u64::try_from(count - core::mem::replace(&mut process.counts[index], count)).ok()?;
    // `fork` fills another's memory.
    let task = (growth > 0 || is_awaited).then(Task::current)?.filter(|task| task.mm == mm)?;
    let start_time = task.process_start_time();
    if process.start_time != start_time {
        *process = Process::new(process.counts, start_time, control);
    }
    process.grow(growth, control);
    let is_fault = (process.due > 0).then(|| !task.is_in_call())?;
    // The fault that ends a batch could be the same one of a cycle each time. If the next batch ends before the
    // countdown does, faults map many pages each.
    if growth < BULK && is_fault && cpu.countdown == 0 && setting!(reports_every_page) != 0 {
        cpu.countdown = 1 + random_below(BATCH - 1);
        return None;
    } else if !is_fault && growth < if setting!(reports_every_page) != 0 { 1 } else { 2 * BATCH } {
        // A call that frees memory, or that only adds up the faults before it.
        return None;
    }
    cpu.countdown = 0;
    let units = core::mem::take(&mut process.due);
    sample::with(Lane::Task, |task, scratch| {
        let units = units * cpu.samples.choose(now(), control.frequency)?;
        scratch.take(ctx, task, &Cause::with(Growth { units }, control.growth_unit, 0))
    })
}
