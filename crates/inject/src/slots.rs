//! The recorder's side of the pool's slots. Their contents come from the command, and so may be anything.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::*},
    },
    time::{Duration, Instant},
};

use profiler_agent::{
    message::Message,
    pool::{PARTS_BYTES, phase},
};
use profiler_sys::{proc, shared_memory::SharedPool};
use rustix::thread::futex;

/// How long an agent may take for a system call. Its process may have been suspended.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A message that has been taken from the pool. Dropping it answers it, or frees its slot.
pub struct Request {
    pool: Arc<SharedPool>,
    index: usize,
    pub message: Message,
    /// Whether its thread waits.
    pub is_awaited: bool,
    thread: u32,
}

pub fn wait(word: &AtomicU32, value: u32, timeout: Duration) {
    _ = futex::wait(word, futex::Flags::empty(), value, timeout.try_into().ok().as_ref());
}

pub fn wake(word: &AtomicU32) {
    _ = futex::wake(word, futex::Flags::empty(), 1);
}

fn used(pool: &SharedPool) -> impl Iterator<Item = (usize, &AtomicU32)> {
    pool.states
        .iter()
        .take(pool.slots().len().min(pool.used_slots.load(SeqCst) as usize))
        .enumerate()
}

/// Those that are complete, the earliest first.
pub fn take_all(pool: &Arc<SharedPool>) -> Vec<Request> {
    let mut requests = Vec::new();
    // A thread's later message may lie before its earlier one, which must not be left for the next time.
    loop {
        let before = requests.len();
        requests.extend(used(pool).filter_map(|(index, _)| take(pool, index)));
        if requests.len() == before {
            break;
        }
    }
    requests.sort_by_key(|it| it.message.time);
    requests
}

fn take(pool: &Arc<SharedPool>, index: usize) -> Option<Request> {
    let found = pool.states[index].load(Acquire);
    let (thread, is_awaited) = (phase::thread_of(found), found & phase::MASK == phase::ASKED);
    if !is_awaited && found & phase::MASK != phase::SENT {
        return None;
    }
    let serving = phase::state(thread, phase::SERVING);
    pool.states[index].compare_exchange(found, serving, Acquire, Relaxed).ok()?;
    let message = Message { answer: [0; 2], call: [0; 7], ..pool.slots()[index].message.get() };
    Some(Request { pool: pool.clone(), index, message, is_awaited, thread })
}

/// The slots of threads that have ended, each with its state. Those that are still so after the messages have been
/// taken belong to none.
pub fn of_ended_threads(pool: &SharedPool) -> Vec<(usize, u32)> {
    let states = used(pool).map(|(index, state)| (index, state.load(Acquire)));
    let is_left = |state: u32| {
        [phase::WRITING, phase::ANSWERED].contains(&(state & phase::MASK))
            && !proc::has_memory(phase::thread_of(state))
    };
    states.filter(|(_, state)| is_left(*state)).collect()
}

impl Request {
    /// Adds its [parts](profiler_agent::message::Part), and frees its further slots.
    pub fn take_parts(&self, bytes: &mut Vec<u8>) {
        let (mut index, further) = (self.index, phase::state(self.thread, phase::WRITING));
        loop {
            let slot = &self.pool.slots()[index];
            let (start, next) = (bytes.len(), slot.next.swap(0, Relaxed) as usize);
            bytes.resize(start + (slot.len.swap(0, Relaxed) as usize).min(PARTS_BYTES), 0);
            slot.parts.read_into(&mut bytes[start..]);
            if index != self.index {
                self.pool.states[index].store(0, Release);
            }
            let is_own = |it: &usize| {
                *it < self.pool.slots().len() && self.pool.states[*it].load(Relaxed) == further
            };
            let Some(next) = next.checked_sub(1).filter(is_own) else { return };
            index = next;
        }
    }

    fn change_phase(&self, from: u32, to: u32) -> bool {
        let [from, to] = [from, to].map(|it| phase::state(self.thread, it));
        self.pool.states[self.index].compare_exchange(from, to, AcqRel, Relaxed).is_ok()
    }

    /// Returns false if the thread no longer waits.
    fn answer(&self, call: [u64; 7]) -> bool {
        self.pool.slots()[self.index].message.set(Message { call, ..self.message });
        let is_answered = self.change_phase(phase::SERVING, phase::ANSWERED);
        is_answered.then(|| wake(&self.pool.states[self.index]));
        is_answered
    }

    /// Has the thread make a system call.
    pub fn call(&mut self, number: i64, [a, b, c, d, e, f]: [u64; 6]) -> io::Result<u64> {
        let (began, gone) = (Instant::now(), || io::Error::from_raw_os_error(libc::ESRCH));
        if !self.is_awaited || !self.answer([number.cast_unsigned(), a, b, c, d, e, f]) {
            return Err(gone());
        }
        loop {
            let bell = self.pool.bell.load(SeqCst);
            if self.change_phase(phase::ASKED, phase::SERVING) {
                break;
            }
            wait(&self.pool.bell, bell, Duration::from_millis(2));
            self.pool.heartbeat.fetch_add(1, Relaxed);
            if began.elapsed() > CALL_TIMEOUT || !proc::has_memory(self.thread) {
                // If it comes back, it is heard as if for the first time.
                self.thread = 0;
                return Err(gone());
            }
        }
        match self.pool.slots()[self.index].message.get().call[0].cast_signed() {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result.cast_unsigned()),
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.thread != 0 && !(self.is_awaited && self.answer([0; 7])) {
            self.pool.states[self.index].store(0, Release);
        }
    }
}
