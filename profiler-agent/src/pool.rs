//! The memory that the recorder shares with all processes of its command: a header, and then slots for messages.
//!
//! Any of them may be killed or stopped at any instruction, so there is no lock. A thread takes a slot by writing its
//! number into the slot's state, and the recorder frees the slots of threads that have ended.

use core::{
    cell::UnsafeCell,
    sync::atomic::{AtomicU32, AtomicU64},
};

use bytemuck::{Pod, Zeroable};
use profiler_common::{StackHint, interpreter::Binding, walk_program::WalkProgram};

use crate::message::Message;

pub const MAX_SLOTS: usize = 4096;
pub const MAX_CODE_BYTES: usize = 32 << 10;
/// So that a slot has room for the longest record of a runtime, and is a whole number of pages.
pub const PARTS_BYTES: usize = (20 << 10) - size_of::<Message>() - 8;
pub const MAX_WALK_PROGRAMS: usize = 8;
pub const MAX_IMAGES: usize = 1024;
pub const MAX_HINTS: usize = 1024;
pub const SURPRISE_WORDS: usize = 1024;

/// A value that another process may change at any time. Any bytes are valid for it, so a torn one does no harm.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: it hands out no reference to its contents.
unsafe impl<T: Pod> Sync for Shared<T> {}

impl<T: Pod> Shared<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn get(&self) -> T {
        // SAFETY: the pointer is to a `T`, and any bytes are one.
        unsafe { self.0.get().read_volatile() }
    }

    pub fn set(&self, value: T) {
        // SAFETY: as above.
        unsafe { self.0.get().write_volatile(value) }
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }

    /// Copies its first bytes, as many as fit.
    pub fn read_into(&self, bytes: &mut [u8]) {
        let len = bytes.len().min(size_of::<T>());
        // SAFETY: both have that many bytes, and `bytes` is not shared.
        unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(self.0.get().cast(), len) }
    }

    /// Replaces its first bytes, as many as fit.
    pub fn write_from(&self, bytes: &[u8]) {
        let len = bytes.len().min(size_of::<T>());
        // SAFETY: as above.
        unsafe { bytes.as_ptr().copy_to_nonoverlapping(self.0.get().cast(), len) }
    }
}

/// The low byte of a slot's state. The rest is the thread that has taken it, and 0 is a free slot.
pub mod phase {
    pub const MASK: u32 = 0xff;
    /// Also the phase of a message's further slots.
    pub const WRITING: u32 = 1;
    /// The recorder frees it.
    pub const SENT: u32 = 2;
    /// The thread waits for an answer, and then frees it.
    pub const ASKED: u32 = 3;
    pub const SERVING: u32 = 4;
    pub const ANSWERED: u32 = 5;

    pub fn state(tid: u32, phase: u32) -> u32 {
        tid << 8 | phase
    }

    pub fn thread_of(state: u32) -> u32 {
        state >> 8
    }
}

/// Fixed before the command starts.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Settings {
    /// The nanoseconds of CPU time between two samples of a thread. With 0 there are none.
    pub period: u64,
    pub slots: u32,
    /// Whether timers count the time in the kernel too.
    pub times_kernel: u8,
    /// Whether the agent samples that time, as perf events do not.
    pub takes_kernel: u8,
    /// Set if perf events sample the programs' own code, unless their [`Takeover`] says otherwise, and report mappings.
    pub has_perf: u8,
    pub is_counting: u8,
}

impl Settings {
    /// For how many nanoseconds the agent samples a new thread in place of perf events. Those first fire after a whole
    /// period, or when that of another thread runs out, so they miss brief threads or count them too often.
    pub fn youth(&self) -> u64 {
        if self.times_kernel == 0 { 0 } else { self.period.saturating_mul(20).max(50_000_000) }
    }
}

/// What the agent does for an image besides timing it. It is at the image's number modulo [`MAX_IMAGES`].
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Takeover {
    pub image: u64,
    /// Unless this is 0, the agent takes the samples of perf events too. A program may link an interpreter and never run it.
    pub is_active: u64,
    /// Its `id` is 0 if there is no interpreter. Its addresses are absolute.
    pub binding: Binding,
}

/// It is at the thread's number modulo [`MAX_HINTS`].
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct ThreadHint {
    pub tid: u64,
    pub hint: StackHint,
}

#[repr(C, align(4096))]
pub struct Pool {
    /// The agent itself, for the bootstrap to copy.
    pub code: Shared<[u8; MAX_CODE_BYTES]>,
    pub settings: Shared<Settings>,
    /// The recorder's process, and its thread that answers.
    pub server: Shared<[u32; 2]>,
    /// A futex, which is raised to wake the recorder.
    pub bell: AtomicU32,
    /// The recorder raises it whenever it has looked at the slots.
    pub heartbeat: AtomicU32,
    /// One more than the heartbeat at which an agent last gave up waiting.
    pub stalled_at: AtomicU32,
    pub is_closed: AtomicU32,
    /// No slot from here on has ever been taken.
    pub used_slots: AtomicU32,
    /// Periods for which there was no free slot.
    pub lost: AtomicU64,
    /// Other messages that had no slot or no answer.
    pub unheard: AtomicU64,
    /// Changing it has the names of interpreted functions sent again.
    pub code_epoch: AtomicU64,
    pub states: [AtomicU32; MAX_SLOTS],
    /// A bit for each counted function that was entered where that was not expected.
    pub surprises: [AtomicU64; SURPRISE_WORDS],
    pub takeovers: [Shared<Takeover>; MAX_IMAGES],
    /// At a process's number modulo [`MAX_IMAGES`]: a binding that replaces its image's. `image` is mixed with that number.
    pub own_bindings: [Shared<Takeover>; MAX_IMAGES],
    pub hints: [Shared<ThreadHint>; MAX_HINTS],
    pub walk_programs: [Shared<WalkProgram>; MAX_WALK_PROGRAMS],
}

#[repr(C)]
pub struct Slot {
    /// One more than the index of the message's next slot, or 0.
    pub next: AtomicU32,
    /// How much of `parts` is used.
    pub len: AtomicU32,
    /// Only a message's first slot has it.
    pub message: Shared<Message>,
    /// See [`Part`](crate::message::Part).
    pub parts: Shared<[u8; PARTS_BYTES]>,
}
