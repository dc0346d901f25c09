//! Finds the stacks of a Go thread.
//!
//! Goroutine stacks move and are many, so no hint from the daemon could follow them. The runtime's
//! `g` and `m` point at each other, which tells a Go thread from any other without its binary.

use profiler_common::Goroutine;

use super::memory::user;

/// Where the current `g` is, relative to the thread pointer, in a program with no other TLS.
const USUAL_SLOT: i64 = -8;
/// `g.m`, after the stack's bounds, two guards, the panic and the defer.
const G_M: u64 = 48;
/// `g.sched`, which begins with `sp` and `pc`.
const G_SCHED: u64 = 56;
/// `m.curg` moves between releases; it is one of the four words from here.
const M_CURG_CANDIDATES: u64 = 176;

/// Where C created the thread, Go's idea of the stack's end leaves out its own first frames.
const ROOT_FRAMES: u64 = 256;

/// Fills in `goroutine`, and returns the end of the stack that `sp` is on if Go knows it, else 0.
#[inline(always)]
pub fn find_stacks(thread_pointer: u64, slot: i64, sp: u64, goroutine: &mut Goroutine) -> u64 {
    if thread_pointer == 0 {
        return 0;
    }
    let slot = if slot == 0 { USUAL_SLOT } else { slot };
    let g: u64 = user(thread_pointer.wrapping_add_signed(slot));
    let m = owner(g);
    if !is_pointer(m) {
        return 0;
    }
    let g0: u64 = user(m);
    if owner(g0) != m {
        return 0;
    }

    let candidates: [u64; 4] = user(m + M_CURG_CANDIDATES);
    for candidate in candidates {
        if candidate != g0 && owner(candidate) == m {
            [goroutine.stack_low, goroutine.stack_high] = user(candidate);
            [goroutine.saved_sp, goroutine.saved_pc] = user(candidate + G_SCHED);
            break;
        }
    }
    if goroutine.stack_low <= sp && sp < goroutine.stack_high {
        return goroutine.stack_high;
    }
    let [low, high]: [u64; 2] = user(g0);
    if low <= sp && sp < high { high + ROOT_FRAMES } else { 0 }
}

#[inline(always)]
fn owner(g: u64) -> u64 {
    if is_pointer(g) { user(g + G_M) } else { 0 }
}

/// A failed read costs a page fault, so obvious non-pointers are not tried.
#[inline(always)]
fn is_pointer(value: u64) -> bool {
    value >= 0x10000 && value >> 47 == 0 && value.is_multiple_of(8)
}
