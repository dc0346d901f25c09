//! Takes threads from the traps in counted functions to the copies, and keeps the copies from signal handlers.
//!
//! A handler may throw an exception, take a backtrace or look at the instruction pointer. So it is shown the
//! original of the instruction that was interrupted, and when the thread comes back there, it is taken to the copy.
//! Go's handler has it come back much later and by a plain return, which only a trap can catch. So where the original
//! is no trap, only a fault is treated in this way.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use profiler_agent::{
    counting::{Loaded, Original, Place},
    pool::SURPRISE_WORDS,
};
use profiler_common::mix;

use super::{
    entries::Call,
    frame::{Context, Info},
    process::{INSTALLED, Visit},
    system::{self, SIGTRAP, bit, mask, number},
};

/// By a hash of the stack pointer: where in a copy a thread was interrupted.
static INTERRUPTIONS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// Set once the recorder has missed a step of the loader. Other code may then be where a counted binary was.
pub static IS_UNWATCHED: AtomicBool = AtomicBool::new(false);
static HIGHEST_COUNTERS: AtomicU64 = AtomicU64::new(0);

fn interruption(sp: u64) -> &'static AtomicU64 {
    &INTERRUPTIONS[mix(0, sp) as usize % INTERRUPTIONS.len()]
}

fn arena() -> u64 {
    // SAFETY: the pointer is to a static.
    unsafe { (&raw const (*INSTALLED.as_ptr()).arena).read_volatile() }
}

pub fn is_on() -> bool {
    arena() != 0
}

/// For the calling thread. `answer` is one more than their offset in the arena. With 0 it keeps those that it has.
pub fn use_counters(answer: u64) {
    const SET_GS: u64 = 0x1001;
    if let Some(offset) = answer.checked_sub(1) {
        HIGHEST_COUNTERS.fetch_max(offset, Relaxed);
        system::plain(number::ARCH_PRCTL, [SET_GS, arena() + offset]);
    }
}

/// Unmaps the part of the arena that no thread of this process has had. Call it once no more are handed out.
pub fn shrink_arena() {
    // SAFETY: the pointer is to a static.
    let [of_thread, all] =
        unsafe { (&raw const (*INSTALLED.as_ptr()).arena_bytes).read_volatile() };
    let used = HIGHEST_COUNTERS.load(Relaxed) + of_thread;
    if is_on() && used < all {
        system::plain(number::MUNMAP, [arena() + used, all - used]);
    }
}

fn binaries() -> impl Iterator<Item = &'static Loaded> {
    // SAFETY: the recorder changes an entry only while none of its binary's code runs.
    unsafe { &(*INSTALLED.as_ptr()).counted }.iter().filter(|it| !it.is_empty())
}

fn tables(binary: &Loaded) -> (&[Original], &[Place]) {
    let originals = (binary.copies + binary.copies_len) as *const Original;
    // SAFETY: the recorder has put them there.
    unsafe {
        let places = originals.add(binary.originals as usize).cast();
        (
            core::slice::from_raw_parts(originals, binary.originals as usize),
            core::slice::from_raw_parts(places, binary.places as usize),
        )
    }
}

fn original_of(copy: u64) -> Option<u64> {
    let binary = binaries().find(|it| copy.wrapping_sub(it.copies) < it.copies_len)?;
    let (originals, _) = tables(binary);
    let index = originals.binary_search_by_key(&(copy - binary.copies), |it| it.offset).ok()?;
    Some(originals.get(index)?.address.wrapping_add(binary.bias))
}

/// With where it leads.
fn place_at(address: u64) -> Option<(Place, u64)> {
    binaries().find_map(|binary| {
        let (_, places) = tables(binary);
        let index =
            places.binary_search_by_key(&address.wrapping_sub(binary.bias), |it| it.address);
        let place = *places.get(index.ok()?)?;
        Some((place, binary.copies + u64::from(place.offset)))
    })
}

/// Where in a copy a thread goes on that is about to run the original at `ip`.
fn way_back(ip: u64, sp: u64) -> Option<u64> {
    let interrupted = interruption(sp).load(Relaxed);
    if original_of(interrupted) == Some(ip) {
        interruption(sp).store(0, Relaxed);
        return Some(interrupted);
    }
    let (place, copy) = place_at(ip)?;
    if let Some(pool) = Visit::begin().filter(|_| place.is_door == 0) {
        let function = usize::from(place.function);
        pool.surprises[function / 64 % SURPRISE_WORDS].fetch_or(1 << (function % 64), Relaxed);
    }
    Some(copy)
}

/// Returns false if the trap is the program's own.
pub fn leave_trap(context: &mut Context) -> bool {
    let trap = context.ip.wrapping_sub(1);
    let is_ours = place_at(trap).is_some_and(|(place, _)| place.is_trap != 0);
    is_ours && way_back(trap, context.sp).map(|copy| context.ip = copy).is_some()
}

/// Before a handler of the program's runs.
pub fn show_original(info: &mut Info, context: &mut Context) {
    // SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV, if an instruction raised them.
    let is_fault = matches!(info.signal, 4 | 5 | 7 | 8 | 11) && info.code > 0;
    let Some(original) = original_of(context.ip) else { return };
    if is_fault && info.address == context.ip {
        info.address = original;
    }
    if is_fault || place_at(original).is_some_and(|(place, _)| place.is_trap != 0) {
        interruption(context.sp).store(context.ip, Relaxed);
        context.ip = original;
    }
}

/// A handler's context is at the stack pointer when it returns.
#[inline(never)]
pub fn on_signal_return(sp: u64) {
    if is_on() {
        // SAFETY: the kernel is about to read the same structure.
        let context = unsafe { &mut *(sp as *mut Context) };
        let was_shown = original_of(interruption(context.sp).load(Relaxed)) == Some(context.ip);
        if was_shown || !IS_UNWATCHED.load(Relaxed) {
            context.ip = way_back(context.ip, context.sp).unwrap_or(context.ip);
        }
    }
}

/// Makes an `rt_sigprocmask`, and keeps `SIGTRAP` out of it: a trap kills a thread that has that blocked.
#[inline(never)]
pub fn set_mask(call: &Call) -> Option<i64> {
    let [how, signals, ..] = call.arguments;
    if !is_on() || signals == 0 || how == mask::UNBLOCK {
        return None;
    }
    // A signal that this call releases should find the thread in the program's code, which can be unwound.
    let wanted = Visit::begin().and_then(|_pool| system::read_value::<u64>(signals));
    if wanted.is_some_and(|it| it & bit(SIGTRAP) == 0) {
        return None;
    }
    // SAFETY: it is the program's own call.
    let result = unsafe { system::call(call.number, call.arguments) };
    system::change_mask(mask::UNBLOCK, bit(SIGTRAP));
    Some(result)
}
