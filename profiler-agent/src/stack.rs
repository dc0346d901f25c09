//! Which pieces of a stack are copied of a thread that stands still: in the agent's signal handler, or asleep.

use profiler_common::{
    PAGE_SIZE, RED_ZONE, StackHint, WINDOW,
    stack::{Extent, far_window, nearest_end},
};

pub struct Plan {
    sp: u64,
    /// Where the stack ends, or 0 if that is unknown.
    pub end: u64,
    head: u64,
    /// Whether the stack is large or of unknown extent, so that a hint would apply.
    pub is_partial: bool,
}

impl Plan {
    /// `ends` are where the stack may end: glibc and musl put a thread's control block there, unless it is the first.
    pub fn new(sp: u64, ends: [u64; 2], hint: Option<&StackHint>, unhinted: u64) -> Self {
        let extent = Extent { sp, end: nearest_end(sp, ends[0], ends[1]) };
        let head = extent.head_len(hint, unhinted);
        Self { sp, end: extent.end, head, is_partial: !extent.is_small() }
    }

    /// `read` copies as much as it can of so many bytes from an address, and says whether that was any.
    pub fn copy(&self, hint: Option<&StackHint>, mut read: impl FnMut(u64, u64) -> bool) {
        // A piece may begin below the stack's first page.
        let mut piece = |start: u64, len: u64| {
            let (mut at, end) = (start, start.wrapping_add(len));
            for _ in 0..3 {
                if at >= end || read(at, end - at) {
                    return;
                }
                at = (at | (PAGE_SIZE - 1)).wrapping_add(1);
            }
        };
        if self.end > self.sp.wrapping_add(self.head) {
            piece(far_window(self.end), WINDOW);
        }
        if let Some(hint) = hint.filter(|_| self.is_partial) {
            hint.for_each_window(self.sp, |start| piece(start, WINDOW));
        }
        // It comes last, as its far part is the first that can be done without if room runs out.
        piece(self.sp.saturating_sub(RED_ZONE), RED_ZONE + self.head);
    }
}
