//! Takes a sample of the thread that a timer's signal has interrupted.

use core::sync::atomic::Ordering::Relaxed;

use profiler_agent::{
    STUB_MARK,
    message::{Message, flag, is_after_call, kind},
    pool::{MAX_HINTS, MAX_IMAGES, Takeover},
    stack::Plan,
};
use profiler_common::{
    MAX_HEAD, SMALL_STACK, mix, record_kind, sample_flag, x86_64::UserRegisters,
};

use super::{
    frame::Context,
    interpreter,
    letter::Letter,
    process::{self, SETTINGS, Visit},
    system::{self, clock},
    timers::{self, Timer},
};

/// What is copied of a thread's first large stack, from which the unwinder learns which parts matter.
const FIRST_LARGE_BYTES: u64 = 4 << 20;
/// A perf event copies a little more than this.
const PERF_STACK_BYTES: u64 = 63 << 10;
const MAX_STACK_BYTES: u64 = 1 << 32;
/// The processor sets it in the flags that it saves at a page fault.
const RESUME_FLAG: u64 = 1 << 16;

/// The sample stands for `periods`.
#[inline(never)]
pub fn take(timer: &Timer, periods: u64, context: &Context) {
    let Some(pool) = Visit::begin() else { return };
    if pool.is_closed.load(Relaxed) != 0 {
        return timer.stop();
    }
    let first_tick = timer.take_first_tick();
    let Some(mut letter) = Letter::new(&pool, kind::SAMPLE, [0; 2]) else {
        pool.lost.fetch_add(periods, Relaxed);
        pool.close_if_orphaned();
        return;
    };
    let (settings, image) = (SETTINGS.get(), process::IMAGE.load(Relaxed));
    let entry = &pool.takeovers[image as usize % MAX_IMAGES];
    let takeover = Some(entry.get()).filter(|it| it.image == image).unwrap_or_default();
    let (shares_with_perf, has_interpreter) =
        (settings.has_perf != 0 && takeover.is_active == 0, takeover.binding.id != 0);
    let take_over = |message: &mut Message| {
        entry.set(Takeover { image, is_active: 1, ..takeover });
        message.flags |= flag::TAKES_OVER;
    };
    let message = letter.message();
    set_registers(&mut message.registers, context);
    let is_in_kernel =
        settings.times_kernel != 0 && was_in_kernel(timer, &message.registers, context);
    let is_young = message.time.wrapping_sub(timer.born.load(Relaxed)) < settings.youth();
    let is_all_ours = !shares_with_perf || is_young;
    message.arguments[0] = match first_tick {
        // A perf event first fires after a whole period, and so misses half of one in each thread.
        Some(tick) if !is_all_ours && !is_in_kernel => {
            timers::periods_in(tick.min(settings.period / 2))
        }
        Some(tick) => timers::periods_in(tick),
        None => periods,
    };
    let is_ours =
        if is_in_kernel { settings.takes_kernel != 0 } else { is_all_ours || first_tick.is_some() };
    let is_wanted = is_ours && message.arguments[0] > 0;
    message.flags = if is_in_kernel { flag::IN_KERNEL } else { 0 };
    if shares_with_perf && has_large_stack(message, context.sp) {
        take_over(message);
    }
    if !is_wanted {
        message.flags |= flag::IS_LEFT_TO_PERF;
        if !(shares_with_perf && has_interpreter) {
            return deliver(letter);
        }
    }
    if is_after_call(&message.registers) {
        let registers = &mut message.registers;
        registers.ip = hooked_code_after(registers.ip).unwrap_or(registers.ip);
        (registers.rcx, registers.orig_rax) = (registers.ip, 0);
    }
    if (message.own_code[0]..message.own_code[1]).contains(&message.registers.ip) {
        message.flags |= sample_flag::NO_USER_STACK;
        return deliver(letter);
    }
    copy_stack(&mut letter, &pool, timer);
    let pid = letter.message().pid;
    let own = pool.own_bindings[pid as usize % MAX_IMAGES].get();
    let binding =
        if own.image == mix(image, pid.into()) { &own.binding } else { &takeover.binding };
    let is_interpreting =
        has_interpreter && interpreter::add_frames(&mut letter, &pool, binding, timer);
    if is_interpreting && shares_with_perf {
        take_over(letter.message());
    }
    if settings.has_perf == 0 && process::HAS_NEW_MAPPINGS.swap(false, Relaxed) {
        letter.message().flags |= flag::NEW_MAPPINGS;
    }
    deliver(letter);
}

/// The recorder must read new mappings before they change again or the process ends, and must know from when perf
/// events no longer count.
fn deliver(mut letter: Letter<'_>) {
    if letter.message().flags & (flag::NEW_MAPPINGS | flag::TAKES_OVER) == 0 {
        letter.send();
    } else {
        letter.ask();
    }
}

fn has_large_stack(message: &Message, sp: u64) -> bool {
    let is_large = |end: u64| (PERF_STACK_BYTES..MAX_STACK_BYTES).contains(&end.wrapping_sub(sp));
    // Go's threads have no control block at the end of their stack. One begins with its own address.
    let block = message.thread_pointer;
    match block.wrapping_sub(sp) < message.first_stack_end.wrapping_sub(sp) {
        true => is_large(block) && system::read_value(block) == Some(block),
        false => is_large(message.first_stack_end),
    }
}

/// Whether the tick at which the timer ran out found the thread in the kernel. Some processors also set the resume
/// flag in the middle of a string instruction, so that counts only if some tick did.
fn was_in_kernel(timer: &Timer, registers: &UserRegisters, context: &Context) -> bool {
    let user = system::nanos(clock::USER_TICKS);
    let kernel = system::nanos(clock::ALL_TICKS).wrapping_sub(user);
    let has_grown = timer.kernel_nanos.swap(kernel, Relaxed) < kernel;
    is_after_call(registers)
        || (has_grown && (registers.flags & RESUME_FLAG != 0 || is_after_breakpoint(context)))
}

fn is_after_breakpoint(context: &Context) -> bool {
    const BREAKPOINT: u64 = 3;
    const INT3: u8 = 0xcc;
    context.trap == BREAKPOINT && system::read_value(context.ip.wrapping_sub(1)) == Some(INT3)
}

fn set_registers(to: &mut UserRegisters, context: &Context) {
    [
        to.r8, to.r9, to.r10, to.r11, to.r12, to.r13, to.r14, to.r15, to.rdi, to.rsi, to.rbp,
        to.rbx, to.rdx, to.rax, to.rcx,
    ] = context.general;
    (to.sp, to.ip, to.flags) = (context.sp, context.ip, context.flags);
    (to.cs, to.orig_rax) = (context.segments & 0xffff, u64::MAX);
}

/// If a stub has just made a system call: where the hooked code would be, had it made it.
fn hooked_code_after(ip: u64) -> Option<u64> {
    const LEN: usize = STUB_MARK.len() + 9;
    let code: [u8; LEN] = system::read_value(ip)?;
    let distance = i32::from_le_bytes(*code.last_chunk()?);
    (code.first_chunk().copied().map(u64::from_le_bytes) == Some(u64::from_le_bytes(STUB_MARK)))
        .then(|| ip.wrapping_add(LEN as u64).wrapping_add_signed(distance.into()))
}

fn copy_stack(letter: &mut Letter<'_>, pool: &Visit, timer: &Timer) {
    let tid = letter.tid;
    let hint = pool.hints[tid as usize % MAX_HINTS].get();
    let hint = (hint.tid == tid.into()).then_some(&hint.hint);
    let unhinted = match (letter.has_plenty_of_room(), timer.was_large.load(Relaxed)) {
        (false, _) => SMALL_STACK,
        (true, false) => FIRST_LARGE_BYTES,
        (true, true) => MAX_HEAD,
    };
    let message = letter.message();
    let ends = [message.thread_pointer, message.first_stack_end];
    let plan = Plan::new(message.registers.sp, ends, hint, unhinted);
    message.arguments[1] = plan.end;
    timer.was_large.fetch_or(plan.is_partial, Relaxed);
    message.flags |= if plan.is_partial { sample_flag::PARTIAL_STACK } else { 0 };
    plan.copy(hint, |start, len| {
        let mut done = 0;
        while done < len {
            let (address, rest) = (start + done, (len - done) as usize);
            let part = (record_kind::STACK_CHUNK, address);
            match letter.add(part, [rest.min(1024), rest], |room| system::read(tid, address, room))
            {
                Some(0) => break,
                Some(copied) => done += copied as u64,
                None => {
                    letter.message().flags |= sample_flag::STACK_DROPPED;
                    return true;
                }
            }
        }
        done > 0
    });
}
