//! Samples allocations by their bytes, and tells when those are freed.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_current_pid_tgid},
    macros::map,
    maps::HashMap,
    programs::ProbeContext,
};
use profiler_common::{
    counter,
    detail::Allocation,
    event::{ALLOC_SPACE, ALLOCATION_STEP, Freed, probe},
    record_kind,
};

use super::{
    control, count, count_lost,
    memory::user,
    now,
    rate::random_below,
    ring::Ring,
    sample::{self, Cause, Lane},
};

/// A call this near below another on the stack is part of it. After so many, the other was left by an exception.
const NESTED_BYTES: u64 = 2048;
const MAX_NESTED: u64 = 4;
const PUSHED_BY_CALL: u64 = if profiler_common::host::HAS_LINK_REGISTER { 0 } else { 8 };

/// By thread, the outermost call that it is in. The daemon chooses the sizes of both maps.
#[map]
static ALLOCATING: HashMap<u64, Call> = HashMap::with_max_entries(1, 0);

/// By process and address, the sampled allocations, each with its PID as the daemon knows it.
#[map]
static ALLOCATED: HashMap<[u64; 2], u32> = HashMap::with_max_entries(1, 0);

#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    size: u64,
    sp: u64,
    /// Where it puts the address, or 0 if it returns it.
    result: u64,
    nested: u64,
    /// Of `realloc`: the sampled allocation that it frees unless it fails. Its PID is 0 if there is none.
    replaced: Freed,
}

#[inline(always)]
pub fn probe(ctx: &ProbeContext) -> Option<()> {
    control().filter(|it| it.has(ALLOC_SPACE))?;
    // SAFETY: the context is the kernel's.
    let (place, thread) =
        unsafe { (bpf_get_attach_cookie(ctx.as_ptr()), bpf_get_current_pid_tgid()) };
    let at = super::registers(ctx);
    if place >= probe::RETURNED {
        return finish(ctx, thread, at.result(), at.sp, place == probe::RETURNED);
    }
    count(counter::ALLOCATOR_CALLS);
    // SAFETY: as above. The verifier refuses a load from the context whose place depends on a condition.
    let [first, second, third] =
        at.arguments().map(|it| unsafe { core::ptr::from_ref(it).read_volatile() });
    // Another thread can get the address before `realloc` returns, so it is taken out now.
    let is_freeing = place == probe::FREE || place == probe::REALLOC;
    let replaced = take_out([thread >> 32, if is_freeing { first } else { 0 }]);
    let (size, result) = match place {
        probe::MALLOC => (first, 0),
        probe::CALLOC => (first.wrapping_mul(second), 0),
        probe::REALLOC | probe::MEMALIGN => (second, 0),
        probe::POSIX_MEMALIGN => (third, first),
        _ => return report(replaced),
    };
    // SAFETY: the entry is this thread's.
    let outer = ALLOCATING.get_ptr_mut(thread).map(|it| unsafe { &mut *it });
    if let Some(outer) = outer.filter(|it| {
        (1..NESTED_BYTES).contains(&it.sp.wrapping_sub(at.sp)) && it.nested < MAX_NESTED
    }) {
        outer.nested += 1;
        // The outer call has taken out what it frees.
        return report(replaced);
    }
    if ALLOCATING.insert(thread, Call { size, sp: at.sp, result, nested: 0, replaced }, 0).is_err()
    {
        count_lost();
        report(replaced);
    }
    None
}

#[inline(always)]
fn take_out(key: [u64; 2]) -> Freed {
    let mut freed = Freed { kind: record_kind::FREED, pid: 0, time: 0, address: key[1] };
    // SAFETY: the entry is in a map.
    if let Some(pid) = (key[1] != 0).then(|| unsafe { ALLOCATED.get(key) }).flatten() {
        (freed.pid, freed.time) = (*pid, now());
        _ = ALLOCATED.remove(key);
    }
    freed
}

#[inline(always)]
fn report(mut freed: Freed) -> Option<()> {
    (freed.pid != 0 && !Ring::post(&mut freed)).then(count_lost)
}

#[inline(always)]
fn finish(
    ctx: &ProbeContext,
    thread: u64,
    returned: u64,
    sp: u64,
    has_returned: bool,
) -> Option<()> {
    let sp = if has_returned { sp - PUSHED_BY_CALL } else { sp };
    // SAFETY: the entry is this thread's.
    let call = unsafe { ALLOCATING.get(thread) }.copied().filter(|call| sp == call.sp)?;
    _ = ALLOCATING.remove(thread);
    let address = match call.result {
        0 => returned,
        result if returned as u32 == 0 => user(result),
        _ => 0,
    };
    if address == 0 && call.size != 0 && call.replaced.pid != 0 {
        return ALLOCATED.insert([thread >> 32, call.replaced.address], call.replaced.pid, 0).ok();
    }
    report(call.replaced);
    if address == 0 || random_below(ALLOCATION_STEP) >= call.size {
        return None;
    }
    let cause = Cause::with(Allocation { address }, call.size.max(ALLOCATION_STEP), 0);
    sample::with(Lane::Task, |task, scratch| {
        ALLOCATED
            .insert([thread >> 32, address], scratch.sample.pid, 0)
            .map_err(|_| count_lost())
            .ok()?;
        scratch.describe(task, &cause);
        // The stack is the caller's, within its call.
        let registers = &mut scratch.sample.registers;
        let caller = if has_returned { registers.ip } else { registers.return_address(user) };
        registers.return_to(caller, sp + PUSHED_BY_CALL);
        scratch.complete(ctx, task, &cause)
    })
}
