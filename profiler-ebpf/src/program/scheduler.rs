//! What is done when a thread leaves a CPU, is woken, or exits.

use aya_ebpf::EbpfContext;
use profiler_common::{
    detail::Released,
    event::{OFF_CPU, OOM_KILLS, RUN_QUEUE},
    sample_flag::{NO_USER_STACK, PREEMPTED, UNCOUNTED},
};

use super::{
    blocks, control, now, run_queue,
    sample::{self, Cause, Lane},
    task::Task,
    threads::{self, Verdict},
};

#[inline(always)]
pub fn switch(
    ctx: &impl EbpfContext,
    is_preemption: bool,
    leaving: u64,
    coming: u64,
) -> Option<()> {
    if let Some(thread) = blocks::watched(coming) {
        blocks::end(thread);
    }
    let verdict = threads::judge(leaving);
    if matches!(verdict, Verdict::Pass) {
        return None;
    }
    let control = control()?;
    let (thread, switches) = threads::follow(leaving, verdict, now(), control)?;
    if thread.block.weight != 0 {
        blocks::end(thread);
    }
    let task = Task::bare(leaving);
    let is_preempted = is_preemption || task.is_runnable();
    let needs_stack =
        control.has(RUN_QUEUE) && run_queue::leave(&task, thread, is_preempted, control);
    let blocks =
        if control.has(OFF_CPU) && !is_preempted { blocks::choose(thread, control) } else { None };
    let cause = match blocks {
        Some(blocks) => Cause { is_in_kernel: true, ..Cause::new(OFF_CPU, blocks * switches) },
        None if !needs_stack => return None,
        None if is_preempted => Cause { flags: UNCOUNTED | PREEMPTED, ..Cause::new(RUN_QUEUE, 0) },
        None => Cause { flags: UNCOUNTED, is_in_kernel: true, ..Cause::new(RUN_QUEUE, 0) },
    };
    sample::with(Lane::Scheduler, |task, scratch| {
        scratch.take(ctx, task, &cause)?;
        thread.queueing.debts[usize::from(is_preempted)].has_stack = 1;
        (cause.event == OFF_CPU)
            .then(|| blocks::watch(leaving, thread, cause.weight, &scratch.sample.registers))
    })
}

/// The running task wakes another.
#[inline(always)]
pub fn wake(ctx: &impl EbpfContext, woken: u64) -> Option<()> {
    let thread = blocks::watched(woken).filter(|thread| thread.block.woken == 0)?;
    thread.block.woken = now();
    if thread.block.is_on_lock == 0 || !control()?.has(OFF_CPU) {
        return None;
    }
    let cause =
        Cause { is_in_kernel: true, ..Cause::with(Released { tid: thread.tid }, 0, UNCOUNTED) };
    sample::with(Lane::Scheduler, |task, scratch| {
        scratch.describe(task, &cause);
        // Otherwise this is an interrupt, as when a wait times out.
        scratch.sample.registers.is_in_call().then(|| scratch.complete(ctx, task, &cause))?
    })
}

#[inline(always)]
pub fn exit() -> Option<()> {
    let control = control()?;
    let result = sample::with(Lane::Task, |task, scratch| {
        if control.has(OOM_KILLS)
            && let Some(victim) = task.as_oom_victim()
        {
            scratch.take_without_stack(
                &victim,
                &Cause { flags: NO_USER_STACK, ..Cause::new(OOM_KILLS, 1) },
            );
        }
        if !control.has(RUN_QUEUE) || task.is_kernel_thread() {
            return None;
        }
        let thread = threads::find(task.address, control)
            .or_else(|| threads::add(task, scratch.sample.tid, control))?;
        run_queue::settle(task, &mut thread.queueing);
        let factor = run_queue::last_factor(&thread.queueing, control)?;
        scratch.take_without_stack(
            task,
            &Cause { flags: NO_USER_STACK | UNCOUNTED, ..Cause::new(RUN_QUEUE, 0) },
        );
        for (debt, was_preempted) in thread.queueing.debts.iter_mut().zip(0..) {
            run_queue::pay(task.address, thread.tid, was_preempted, debt, factor);
        }
        Some(())
    });
    threads::remove(Task::current()?.address);
    result
}
