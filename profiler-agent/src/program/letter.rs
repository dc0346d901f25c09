//! Writes a message into the pool's slots, and waits for an answer.

use core::sync::atomic::{AtomicU32, Ordering::*};

use profiler_agent::{
    message::{Message, Part},
    pool::{PARTS_BYTES, Slot, phase},
};

use super::{
    process::{self, Visit},
    system::{self, SECOND, clock},
};

/// Waiting is counted in these steps, so that a job which is suspended loses only one.
const STEP_NANOS: u64 = SECOND / 10;
/// The steps after which a recorder that shows no sign of life is given up. It has been stopped.
const MAX_STEPS: u32 = 20;
/// The same once it has begun to answer, as it may be changing the process's code.
const MAX_STEPS_WHILE_SERVED: u32 = 200;

/// A slot that this thread has taken. Dropping it frees the slot.
pub struct OwnedSlot<'a> {
    pub slot: &'a Slot,
    state: &'a AtomicU32,
    index: u32,
}

impl<'a> OwnedSlot<'a> {
    /// Takes the first that is free, so that few pages are ever touched.
    pub fn new(pool: &'a Visit, tid: u32) -> Option<Self> {
        let (slots, writing) = (process::SETTINGS.get().slots, phase::state(tid, phase::WRITING));
        let (index, state) = (0..slots).zip(&pool.states).find(|(_, state)| {
            state.load(Relaxed) == 0 && state.compare_exchange(0, writing, Acquire, Relaxed).is_ok()
        })?;
        if index >= pool.used_slots.load(Relaxed) {
            pool.used_slots.fetch_max(index + 1, SeqCst);
        }
        let slot = pool.slot(index);
        slot.next.store(0, Relaxed);
        slot.len.store(0, Relaxed);
        Some(Self { slot, state, index })
    }
}

impl Drop for OwnedSlot<'_> {
    fn drop(&mut self) {
        self.state.store(0, Release);
    }
}

pub struct Letter<'a> {
    pool: &'a Visit,
    first: OwnedSlot<'a>,
    last: &'a Slot,
    last_index: u32,
    pub tid: u32,
}

impl<'a> Letter<'a> {
    pub fn new(pool: &'a Visit, kind: u32, arguments: [u64; 2]) -> Option<Self> {
        let tid = system::tid();
        let first = OwnedSlot::new(pool, tid)?;
        let mut letter = Self { pool, last: first.slot, last_index: first.index, first, tid };
        let message = letter.message();
        (message.kind, message.flags, message.arguments) = (kind, 0, arguments);
        (message.pid, message.tid) = (system::pid(), tid);
        message.image = process::IMAGE.load(Relaxed);
        message.first_stack_end = process::FIRST_STACK_END.load(Relaxed);
        message.own_code = super::entries::own_code();
        message.time = system::nanos(clock::MONOTONIC);
        message.cpu_nanos = system::nanos(clock::THREAD);
        message.thread_pointer = system::thread_pointer();
        system::thread_name(&mut message.name);
        Some(letter)
    }

    pub fn message(&mut self) -> &mut Message {
        // SAFETY: the slot is this thread's until it is sent.
        unsafe { &mut *self.first.slot.message.as_ptr() }
    }

    /// Whether most of the pool is still free.
    pub fn has_plenty_of_room(&self) -> bool {
        self.last_index < process::SETTINGS.get().slots / 4
    }

    /// Adds a part of at least `least` bytes and at most `most`. `fill` says how many it has filled, and so does this.
    pub fn add(
        &mut self,
        (kind, address): (u32, u64),
        [least, most]: [usize; 2],
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<usize> {
        const HEADER: usize = size_of::<Part>();
        if self.last.len.load(Relaxed) as usize + HEADER + least > PARTS_BYTES {
            let next = OwnedSlot::new(self.pool, self.tid)?;
            self.last.next.store(next.index + 1, Relaxed);
            (self.last, self.last_index) = (next.slot, next.index);
            // The recorder frees it.
            core::mem::forget(next);
        }
        let used = self.last.len.load(Relaxed) as usize;
        // SAFETY: the slot is this thread's until it is sent.
        let parts = unsafe { &mut *self.last.parts.as_ptr() };
        let (header, room) = parts.get_mut(used..)?.split_first_chunk_mut::<HEADER>()?;
        let room_len = room.len().min(most);
        let len = fill(room.get_mut(..room_len)?);
        if len > 0 {
            *header = bytemuck::cast(Part { kind, len: len as u32, address });
            self.last.len.store((used + HEADER + len.next_multiple_of(8)) as u32, Relaxed);
        }
        Some(len)
    }

    fn ring(&self) {
        self.pool.bell.fetch_add(1, SeqCst);
        system::wake(&self.pool.bell);
    }

    /// The recorder looks several times a second, and is woken only if the pool is filling.
    pub fn send(self) {
        self.first.state.store(phase::state(self.tid, phase::SENT), Release);
        if !self.has_plenty_of_room() {
            self.ring();
        }
        core::mem::forget(self.first);
    }

    /// Waits until the recorder has dealt with the message. `None` if it does not.
    pub fn ask(mut self) -> Option<[u64; 2]> {
        loop {
            if !self.ask_once() {
                self.pool.unheard.fetch_add(1, Relaxed);
                // The recorder frees it, if it ever comes back.
                core::mem::forget(self.first);
                return None;
            }
            let message = self.message();
            let [number, arguments @ ..] = message.call;
            if number == 0 {
                return Some(message.answer);
            }
            // SAFETY: the recorder only has memory mapped and unmapped that is its own.
            message.call[0] = unsafe { system::call(number, arguments) } as u64;
        }
    }

    fn ask_once(&self) -> bool {
        let (pool, state) = (self.pool, self.first.state);
        state.store(phase::state(self.tid, phase::ASKED), SeqCst);
        self.ring();
        let (mut steps, mut heartbeat) = (0, pool.heartbeat.load(Relaxed));
        loop {
            let found = state.load(Acquire);
            let is_hopeless = match found & phase::MASK {
                phase::ANSWERED => return true,
                _ if steps > 0 && pool.close_if_orphaned() => true,
                phase::ASKED => {
                    steps >= MAX_STEPS
                        || pool.is_closed.load(SeqCst) != 0
                        || pool.stalled_at.load(Relaxed) == heartbeat.wrapping_add(1)
                }
                _ => steps >= MAX_STEPS_WHILE_SERVED,
            };
            let sent = phase::state(self.tid, phase::SENT);
            if is_hopeless && state.compare_exchange(found, sent, Release, Relaxed).is_ok() {
                pool.stalled_at.store(heartbeat.wrapping_add(1), Relaxed);
                return false;
            }
            steps += u32::from(system::wait(state, found, STEP_NANOS));
            let latest = pool.heartbeat.load(Relaxed);
            if core::mem::replace(&mut heartbeat, latest) != latest {
                steps = 0;
            }
        }
    }
}

/// For a message that has no parts.
pub fn ask(pool: &Visit, kind: u32, arguments: [u64; 2]) -> Option<[u64; 2]> {
    begin(pool, kind, arguments)?.ask()
}

pub fn tell(pool: &Visit, kind: u32, arguments: [u64; 2]) {
    if let Some(letter) = begin(pool, kind, arguments) {
        letter.send();
    }
}

fn begin(pool: &Visit, kind: u32, arguments: [u64; 2]) -> Option<Letter<'_>> {
    let letter = Letter::new(pool, kind, arguments);
    if letter.is_none() {
        pool.unheard.fetch_add(1, Relaxed);
    }
    letter
}
