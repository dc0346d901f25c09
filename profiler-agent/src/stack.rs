//! Which pieces of a stack are copied of a thread that stands still: in the agent's signal handler, or asleep.

use profiler_common::{MAX_HEAD, PAGE_SIZE, RED_ZONE, SMALL_STACK, StackHint, WINDOW};

/// A stack's end this far above the stack pointer belongs to some other stack.
const MAX_STACK: u64 = 4 << 30;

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
    /// Until the unwinder has said which parts of a large stack matter, `unhinted` bytes of it are copied.
    pub fn new(sp: u64, ends: [u64; 2], hint: Option<&StackHint>, unhinted: u64) -> Self {
        let live = Some(ends[0].wrapping_sub(sp).min(ends[1].wrapping_sub(sp)))
            .filter(|live| *live < MAX_STACK);
        let head = match (live, hint) {
            (Some(live @ ..=SMALL_STACK), _) => live,
            (_, Some(hint)) => hint.head.min(live.unwrap_or(MAX_HEAD)),
            (Some(live), None) => live.min(unhinted),
            (None, None) => SMALL_STACK,
        };
        let end = live.map_or(0, |live| sp.wrapping_add(live));
        Self { sp, end, head, is_partial: live.is_none_or(|live| live > SMALL_STACK) }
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
            piece(self.end.wrapping_sub(WINDOW), WINDOW);
        }
        for window in hint.filter(|_| self.is_partial).iter().flat_map(|hint| &hint.windows) {
            if *window != 0 {
                piece(StackHint::window_start(*window, self.sp), WINDOW);
            }
        }
        // It comes last, as its far part is the first that can be done without if room runs out.
        piece(self.sp.saturating_sub(RED_ZONE), RED_ZONE + self.head);
    }
}
