//! Which stack the agent's signal handler runs on. A signal's frame takes a few KB, which a coroutine's may not have.
//!
//! A thread has one stack for signals. If the program has handlers that use it, it is the program's to provide. If
//! not, the agent gives each thread one, and hides that from the program. A handler that the program installs
//! later is led back to the stack that it would have run on.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use profiler_agent::call;
use profiler_common::RED_ZONE;

use super::{
    entries::Call,
    process::{self, Visit},
    system::{self, address_of, number},
};

/// Ours are known by this size. The word after one says where its thread's own stack is.
const BYTES: u64 = (64 << 10) - 48;
/// A stack pointer further than this from there is on some other stack.
const MAX_OWN_STACK: u64 = 1 << 30;
/// The kernel accepts stacks that are too small for a signal's frame with AVX-512.
const ENOUGH_BYTES: u64 = 8 << 10;
const IN_USE: u64 = 1;
const DISABLED: u64 = 2;

/// The kernel's `stack_t`: a start, flags and a size.
pub type Stack = [u64; 3];
const NONE: Stack = [0, DISABLED, 0];

/// The signals whose handlers use it.
pub static USERS: AtomicU64 = AtomicU64::new(0);
static PROVIDED: AtomicU64 = AtomicU64::new(0);
/// Set once new memory counts against the program's limit of locked memory.
pub static IS_MEMORY_LOCKED: AtomicBool = AtomicBool::new(false);
static PROGRAM_HAS_ONE: AtomicBool = AtomicBool::new(false);
static PROGRAM_HAS_SMALL_ONE: AtomicBool = AtomicBool::new(false);

/// One that no handler uses may have long been freed.
pub fn is_usable() -> bool {
    !PROGRAM_HAS_SMALL_ONE.load(Relaxed)
        && (USERS.load(Relaxed) != 0 || !PROGRAM_HAS_ONE.load(Relaxed))
}

/// Whether a thread may have one of ours, from which it cannot be taken without interrupting it.
pub fn may_be_in_place() -> bool {
    PROVIDED.load(Relaxed) > 1 || (PROVIDED.load(Relaxed) == 1 && Visit::begin().is_none())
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
    } else if memory.load(Relaxed) == 0 && !IS_MEMORY_LOCKED.load(Relaxed) {
        let (read_and_write, private_and_unreserved) = (3, 0x4022);
        let mapped = system::plain(
            number::MMAP,
            [0, BYTES, read_and_write, private_and_unreserved, u64::MAX],
        );
        memory.store(mapped.max(0) as u64, Relaxed);
    }
    let start = memory.load(Relaxed);
    if start != 0 {
        // SAFETY: the word is in the mapping's last page.
        unsafe { ((start + BYTES) as *mut u64).write(address_of(&start)) };
        PROVIDED.fetch_add(1, Relaxed);
    }
    exchange(Some(&if start == 0 { NONE } else { [start, 0, BYTES] }));
}

/// Takes ours from the calling thread.
pub fn withdraw() {
    if exchange(None)[2] == BYTES {
        exchange(Some(&NONE));
    }
}

/// If the kernel has put a signal's `frame` on our stack: copies it to where it would have been, and returns how far
/// that is. The interrupted stack pointer was `former_sp`, and is `sp` if the frame above has been moved too.
///
/// A collector scans a thread's stack from its handler's frame up. But Go takes over a signal stack that it finds, and
/// its handler must not run on a goroutine's. So only a frame that belongs on the thread's own stack is moved.
pub fn move_frame(&[start, _, size]: &Stack, frame: u64, [former_sp, sp]: [u64; 2]) -> Option<u64> {
    let is_on_it = |address: u64| address.wrapping_sub(start) < BYTES;
    if size != BYTES || !is_on_it(frame) || is_on_it(sp) {
        return None;
    }
    // SAFETY: `provide` has written it.
    if unsafe { ((start + BYTES) as *const u64).read() }.abs_diff(sp) > MAX_OWN_STACK {
        return None;
    }
    let end = if is_on_it(former_sp) { former_sp.wrapping_sub(RED_ZONE) } else { start + BYTES };
    // The processor's saved state needs this alignment.
    let distance = sp.wrapping_sub(RED_ZONE).wrapping_sub(end) & !63;
    let (from, to) = (frame as *const u8, frame.wrapping_add(distance) as *mut u8);
    // SAFETY: the kernel would have written the same bytes there.
    unsafe { core::ptr::copy_nonoverlapping(from, to, end.wrapping_sub(frame) as usize) };
    Some(distance)
}

/// Makes a `sigaltstack`, and returns its result.
#[inline(never)]
pub fn set(call: &Call) -> i64 {
    let [new, old, ..] = call.arguments;
    if let Some(_pool) = Visit::begin().filter(|_| new != 0 && process::is_own())
        && let Some([_, flags, size]) = call.read::<Stack>(new)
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
