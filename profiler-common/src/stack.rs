//! Which parts of a stack are copied, by the kernel program and by the agent alike.
//!
//! A small stack is copied whole. Of a large one, the copy has the head, which begins at the stack pointer, a window at
//! the far end, and the windows that the unwinder has asked for.

use crate::{MAX_HEAD, MAX_WINDOWS, SMALL_STACK, StackHint, WINDOW};

/// A stack's end this far above the stack pointer belongs to some other stack.
const MAX_STACK: u64 = 4 << 30;

/// Whichever candidate for the stack's end is closest above `sp`, or 0 if neither is plausible.
#[inline(always)]
pub fn nearest_end(sp: u64, first: u64, second: u64) -> u64 {
    let distance = first.wrapping_sub(sp).min(second.wrapping_sub(sp));
    if distance < MAX_STACK { sp.wrapping_add(distance) } else { 0 }
}

/// The part of a stack that is in use.
#[derive(Clone, Copy)]
pub struct Extent {
    pub sp: u64,
    /// 0 if it is unknown.
    pub end: u64,
}

impl Extent {
    #[inline(always)]
    fn len(self) -> u64 {
        if self.end == 0 { u64::MAX } else { self.end.wrapping_sub(self.sp) }
    }

    #[inline(always)]
    pub fn is_small(self) -> bool {
        self.len() <= SMALL_STACK
    }

    /// Until the unwinder has said which parts of a large stack matter, `unhinted` bytes of it are copied.
    #[inline(always)]
    pub fn head_len(self, hint: Option<&StackHint>, unhinted: u64) -> u64 {
        match hint {
            _ if self.is_small() => self.len(),
            Some(hint) if self.end == 0 => hint.head.min(MAX_HEAD),
            Some(hint) => hint.head.min(self.len()),
            None if self.end == 0 => SMALL_STACK,
            None => unhinted.min(self.len()),
        }
    }

    #[inline(always)]
    pub fn reaches_beyond(self, head_len: u64) -> bool {
        head_len < self.len()
    }
}

/// Where the window begins that has the outermost frames of a stack.
#[inline(always)]
pub fn far_window(end: u64) -> u64 {
    end.saturating_sub(WINDOW)
}

impl StackHint {
    /// Tells `visit` where each window begins.
    #[inline(always)]
    pub fn for_each_window(&self, sp: u64, mut visit: impl FnMut(u64)) {
        for index in 0..MAX_WINDOWS {
            if self.windows[index] != 0 {
                visit(Self::window_start(self.windows[index], sp));
            }
        }
    }
}
