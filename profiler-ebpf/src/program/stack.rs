//! Decides which parts of the user stack to copy, and copies them page by page.

use aya_ebpf::{helpers::generated::bpf_probe_read_user, macros::map, maps::HashMap};
use profiler_common::{
    MAX_HEAD, MAX_HINTS, MAX_WINDOWS, PAGE_SIZE, RED_ZONE, SMALL_STACK, Sample, StackChunk,
    StackHint, WINDOW, record_kind, sample_flag,
    stack::{Extent, far_window, nearest_end},
};

use super::{
    go,
    memory::{clear, opaque},
    ring::Ring,
    task::Task,
};

/// The head, the goroutine or far end, Go's callers in C, and the windows. The verifier needs a power of two.
const RANGES: usize = (3 + MAX_WINDOWS).next_power_of_two();
const MAX_PAGES: u64 =
    (MAX_HEAD + SMALL_STACK + (MAX_WINDOWS as u64 + 1) * WINDOW) / PAGE_SIZE + 16;
/// A range is given up after this many unreadable pages: it has left the stack, or entered an
/// array that was never touched.
const MAX_HOLES: u64 = 16;

/// By thread ID.
#[map]
static HINTS: HashMap<u32, StackHint> = HashMap::with_max_entries(MAX_HINTS, 0);

#[repr(C)]
#[derive(Clone, Copy)]
struct Range {
    start: u64,
    end: u64,
}

/// The state of the copy. It lives in a map, where the verifier does not track values, so that
/// all iterations of the loop look alike to it.
#[repr(C)]
pub struct Plan {
    ranges: [Range; RANGES],
    count: u64,
    current: u64,
    holes: u64,
    pub bytes: u64,
}

impl Plan {
    /// Returns whether the thread needs a hint and has none.
    #[inline(always)]
    pub fn make(&mut self, task: &Task, sample: &mut Sample) -> bool {
        [&mut self.count, &mut self.current, &mut self.holes, &mut self.bytes]
            .into_iter()
            .for_each(clear);
        let sp = sample.registers.sp;

        // glibc and musl put a thread's control block at the end of its stack.
        let thread_pointer = task.thread_pointer();
        let main_end = task.main_stack_end();
        sample.stack_end = nearest_end(sp, thread_pointer, main_end);
        let signal_stack = task.signal_stack();
        // Every thread of a Go program has a signal stack, and few others do.
        let go_end = match signal_stack {
            0 => 0,
            _ => go::find_stacks(thread_pointer, signal_stack, sample),
        };
        let signal_end = task.signal_stack_end(signal_stack, sp);
        if signal_end != 0 {
            sample.stack_end = if sample.tid == sample.pid { main_end } else { thread_pointer };
        }
        let end = match (go_end, signal_end) {
            (0, 0) => sample.stack_end,
            (0, end) | (end, _) => end,
        };

        let extent = Extent { sp, end };
        let is_whole = extent.is_small() && signal_end == 0;
        // SAFETY: the daemon may replace the hint meanwhile, and any value in it is harmless.
        let hint = if is_whole { None } else { unsafe { HINTS.get(sample.tid) } };
        let head = extent.head_len(hint, MAX_HEAD);
        self.add(sp.saturating_sub(RED_ZONE), sp.saturating_add(head));

        let goroutine = &sample.goroutine;
        if goroutine.stack_high != 0 && goroutine.stack_high != end {
            // `nanotime` leaves the goroutine's stack without saving where it was.
            let saved = (goroutine.stack_low..goroutine.stack_high).contains(&goroutine.saved_sp);
            let start = if saved { goroutine.saved_sp } else { goroutine.stack_low };
            let lowest = goroutine.stack_high.saturating_sub(SMALL_STACK);
            self.add(start.saturating_sub(RED_ZONE).max(lowest), goroutine.stack_high);
        } else if sample.stack_end != 0
            && go_end == 0
            && (extent.reaches_beyond(head) || signal_end != 0)
        {
            self.add(far_window(sample.stack_end), sample.stack_end);
        }

        if goroutine.callback_sp != 0 {
            let start = goroutine.callback_sp;
            let own_end = nearest_end(start, thread_pointer, main_end);
            self.add(start, own_end.min(start.saturating_add(WINDOW)));
        }

        if is_whole {
            return false;
        }
        sample.flags |= sample_flag::PARTIAL_STACK;
        if let Some(hint) = hint {
            hint.for_each_window(sp, |start| self.add(start, start.saturating_add(WINDOW)));
        }
        hint.is_none()
    }

    #[inline(always)]
    fn add(&mut self, start: u64, end: u64) {
        // SAFETY: the pointer is to a field. Volatile keeps the count out of the verifier's sight.
        let count = unsafe { (&raw const self.count).read_volatile() };
        self.ranges[count as usize % RANGES] = Range { start, end };
        self.count = count + 1;
        self.bytes += end.saturating_sub(start);
    }

    /// Returns false if the ring had no room.
    #[inline(always)]
    pub fn copy(&mut self, ring: &Ring, sample: &Sample) -> bool {
        if !ring.has_room_for(self.bytes) {
            return false;
        }
        for _ in 0..MAX_PAGES {
            match self.copy_next_page(ring, sample) {
                Progress::More => {}
                Progress::Done => break,
                Progress::RingFull => return false,
            }
        }
        true
    }

    #[inline(never)]
    fn copy_next_page(&mut self, ring: &Ring, sample: &Sample) -> Progress {
        if self.current >= self.count {
            return Progress::Done;
        }
        let range = &mut self.ranges[self.current as usize % RANGES];
        let address = range.start;
        let len = (PAGE_SIZE - address % PAGE_SIZE).min(range.end.saturating_sub(address));
        let copied = match len {
            0..=512 => send_chunk::<512>(ring, sample, address, len),
            513..=1536 => send_chunk::<1536>(ring, sample, address, len),
            1537..=2816 => send_chunk::<2816>(ring, sample, address, len),
            _ => send_chunk::<PAGE_SIZE>(ring, sample, address, len),
        };
        let Some(copied) = copied else { return Progress::RingFull };
        range.start += len;
        self.holes = if copied { 0 } else { self.holes + 1 };
        if range.start >= range.end || self.holes >= MAX_HOLES {
            self.current += 1;
            self.holes = 0;
        }
        Progress::More
    }
}

#[repr(u64)]
enum Progress {
    More,
    Done,
    RingFull,
}

/// Copies `len` bytes into a reservation with room for `CLASS`.
#[inline(always)]
fn send_chunk<const CLASS: u64>(ring: &Ring, of: &Sample, address: u64, len: u64) -> Option<bool> {
    ring.write(size_of::<StackChunk>() + CLASS as usize, |record: *mut StackChunk| {
        let (lane, time) = (of.lane, of.time);
        let len = opaque(len);
        // SAFETY: the reservation is a header and `CLASS` bytes, and `len` is checked against it.
        unsafe {
            record.write(StackChunk { kind: record_kind::STACK_CHUNK, lane, time, address, len });
            len <= CLASS
                && bpf_probe_read_user(record.add(1).cast(), len as u32, address as *const _) == 0
        }
    })
}
