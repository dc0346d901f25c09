//! Which stack the agent's signal handler runs on. A signal's frame takes a few KB, which a coroutine's may not have.
//!
//! A thread has one stack for signals. If the program has handlers that use it, it is the program's to provide. If
//! not, the agent gives each thread one, and hides that from the program.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use profiler_agent::call;

use super::{
    entries::Call,
    process::{self, Visit},
    system::{self, address_of, number},
};

/// Ours are known by this size. It is large, as a handler that the program installs later may find itself on one.
const BYTES: u64 = (1 << 20) - 48;
/// The kernel accepts stacks that are too small for a signal's frame with AVX-512.
const ENOUGH_BYTES: u64 = 8 << 10;
const IN_USE: u64 = 1;
const DISABLED: u64 = 2;

/// The kernel's `stack_t`: a start, flags and a size.
pub type Stack = [u64; 3];
const NONE: Stack = [0, DISABLED, 0];

/// The signals whose handlers use it.
pub static USERS: AtomicU64 = AtomicU64::new(0);
static PROGRAM_HAS_ONE: AtomicBool = AtomicBool::new(false);
static PROGRAM_HAS_SMALL_ONE: AtomicBool = AtomicBool::new(false);

/// One that no handler uses may have long been freed.
pub fn is_usable() -> bool {
    !PROGRAM_HAS_SMALL_ONE.load(Relaxed)
        && (USERS.load(Relaxed) != 0 || !PROGRAM_HAS_ONE.load(Relaxed))
}

/// Returns the calling thread's stack from before.
fn exchange(stack: Option<&Stack>) -> Stack {
    let mut before = NONE;
    // SAFETY: the call fills a `Stack`.
    unsafe {
        system::call(
            call::SIGALTSTACK.into(),
            [stack.map_or(0, address_of), &raw mut before as u64],
        )
    };
    [before[0], before[1] & u64::from(u32::MAX), before[2]]
}

/// For a new thread, or the only one after a `fork`. `memory` is 0, or a stack that no thread uses.
pub fn provide(memory: &AtomicU64) {
    let [_, flags, size] = exchange(None);
    if flags & DISABLED == 0 && size != BYTES {
        return;
    } else if USERS.load(Relaxed) != 0 {
        return withdraw();
    } else if memory.load(Relaxed) == 0 {
        let (read_and_write, private_and_unreserved) = (3, 0x4022);
        let mapped = system::plain(
            number::MMAP,
            [0, BYTES, read_and_write, private_and_unreserved, u64::MAX],
        );
        const NO_HUGE_PAGES: u64 = 15;
        system::plain(number::MADVISE, [mapped as u64, BYTES, NO_HUGE_PAGES]);
        memory.store(mapped.max(0) as u64, Relaxed);
    }
    let start = memory.load(Relaxed);
    exchange(Some(&if start == 0 { NONE } else { [start, 0, BYTES] }));
}

/// Takes ours from the calling thread.
pub fn withdraw() {
    if exchange(None)[2] == BYTES {
        exchange(Some(&NONE));
    }
}

/// The same from a signal handler, for the stack that the kernel puts back when that returns.
pub fn withdraw_if_wanted(restored: &mut Stack) {
    if restored[2] == BYTES && restored[1] & IN_USE == 0 && USERS.load(Relaxed) != 0 {
        *restored = NONE;
    }
}

/// Makes a `sigaltstack`, and returns its result.
#[inline(never)]
pub fn set(call: &Call) -> i64 {
    let [new, old, ..] = call.arguments;
    if let Some(_pool) = Visit::begin().filter(|_| new != 0 && process::is_own())
        && let Some([_, flags, size]) = system::read_value::<Stack>(new)
        && flags & DISABLED == 0
    {
        PROGRAM_HAS_ONE.store(true, Relaxed);
        PROGRAM_HAS_SMALL_ONE.fetch_or(size < ENOUGH_BYTES, Relaxed);
        super::signals::renew_own_action();
    }
    // SAFETY: it is the program's own call. If it succeeds, it has filled `old`.
    unsafe {
        let result = system::call(call.number, call.arguments);
        let before = (result == 0 && old != 0).then(|| (old as *const Stack).read_unaligned());
        // A handler that finds itself on ours must be told the truth.
        if before.is_some_and(|[_, flags, size]| size == BYTES && flags & IN_USE == 0) {
            (old as *mut Stack).write_unaligned(NONE);
        }
        result
    }
}
