//! Runs an interpreter's walker on the interrupted thread.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use profiler_agent::pool::{MAX_WALKERS, PARTS_BYTES};
use profiler_common::{
    interpreter::{Binding, CodePart, FLAGS_SHIFT, Frame},
    mix, record_kind, sample_flag,
    walker::{Host, LINE_WORDS, MAX_MEASURED, MAX_STEPS, Machine, TAIL_WORDS, input},
};

use super::{
    letter::{Claim, Letter},
    process::Visit,
    system,
    timers::Timer,
};

const BLOCK_BYTES: usize = 1024;
const BLOCKS: usize = 19;

/// The functions whose names have been sent, each hashed with its thread: another thread's message may come first.
static SENT: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];

/// Each read is a system call, and frames and their objects lie close together.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Cache {
    addresses: [u64; BLOCKS],
    blocks: [[u8; BLOCK_BYTES]; BLOCKS],
}

/// A slot as working memory, since the thread's stack may have little room.
fn scratch<'a, T: Pod>(claim: &'a mut Claim<'_>) -> &'a mut T {
    const { assert!(size_of::<T>() <= PARTS_BYTES && align_of::<T>() <= 8) };
    // SAFETY: the slot is this thread's, is large and aligned enough, and any bytes are a `T`.
    unsafe { &mut *claim.slot.parts.as_ptr().cast() }
}

#[inline(never)]
pub fn add_frames(letter: &mut Letter<'_>, pool: &Visit, binding: &Binding, timer: &Timer) {
    // SAFETY: any bytes are a walker, and its steps are bounded whatever they are.
    let walker = unsafe { &*pool.walkers[binding.slot as usize % MAX_WALKERS].as_ptr() };
    let tid = letter.tid;
    let (Some(mut first), Some(mut second)) = (Claim::new(pool, tid), Claim::new(pool, tid)) else {
        letter.message().flags |= sample_flag::STACK_DROPPED;
        return;
    };
    if walker.id != binding.id {
        return;
    }
    let (machine, cache) = (scratch::<Machine>(&mut first), scratch::<Cache>(&mut second));
    cache.addresses = [1; BLOCKS];
    machine.begin(binding.interpreter as u8);
    let message = letter.message();
    let mut set = |first: u16, values: &[u64]| {
        let registers = machine.registers.iter_mut().skip(first.into());
        registers.zip(values).for_each(|(register, value)| *register = *value);
    };
    set(input::THREAD_POINTER, &[message.thread_pointer]);
    set(input::STACK_END, &[message.arguments[1]]);
    set(input::SALT, &[mix(walker.id, message.image)]);
    set(input::MEMO, &[timer.memo.load(Relaxed)]);
    set(input::ADDRESSES, &binding.addresses);
    set(input::USER, profiler_common::words_of(&message.registers));

    let salt = mix(pool.code_epoch.load(Relaxed), tid.into());
    let mut thread = Thread { letter, cache, salt };
    (0..MAX_STEPS).all(|_| machine.step(walker, &mut thread));
    timer.memo.store(machine.registers[usize::from(input::MEMO)], Relaxed);
    let cut = if machine.is_cut() { sample_flag::INTERPRETER_CUT } else { 0 };
    letter.message().flags |=
        sample_flag::HAS_INTERPRETER | binding.interpreter << FLAGS_SHIFT | cut;
}

struct Thread<'a, 'pool> {
    letter: &'a mut Letter<'pool>,
    cache: &'a mut Cache,
    salt: u64,
}

impl Thread<'_, '_> {
    /// The bytes from an address to the end of its block.
    fn rest_of_block(&mut self, address: u64) -> Option<&[u8]> {
        let (start, index) =
            (address & !(BLOCK_BYTES as u64 - 1), address as usize / BLOCK_BYTES % BLOCKS);
        let (cached, block) = (&mut self.cache.addresses[index], &mut self.cache.blocks[index]);
        if *cached != start {
            *cached =
                if system::read(self.letter.tid, start, block) == BLOCK_BYTES { start } else { 1 };
        }
        block.get(address as usize % BLOCK_BYTES..).filter(|_| *cached == start)
    }

    /// Clears the buffer on failure.
    fn read(&mut self, buffer: &mut [u8], address: u64) -> bool {
        let mut done = 0;
        while let Some(wanted @ [_, ..]) = buffer.get_mut(done..) {
            let Some(rest) = self.rest_of_block(address.wrapping_add(done as u64)) else {
                buffer.fill(0);
                return false;
            };
            done += copy(wanted, rest);
        }
        true
    }

    fn sent_entry(&self, code: u64) -> (&'static AtomicU64, u64) {
        let key = mix(self.salt, code);
        (&SENT[key as usize % SENT.len()], key)
    }
}

/// Returns how many bytes both have.
fn copy(to: &mut [u8], from: &[u8]) -> usize {
    to.iter_mut().zip(from).map(|(to, from)| *to = *from).count()
}

impl Host for Thread<'_, '_> {
    fn read_line(&mut self, line: &mut [u64; LINE_WORDS], address: u64) -> bool {
        self.read(bytes_of_mut(line), address)
    }

    fn read_tail(&mut self, tail: &mut [u64; TAIL_WORDS], address: u64, len: u64) -> bool {
        *tail = [0; TAIL_WORDS];
        bytes_of_mut(tail).get_mut(..len as usize).is_some_and(|it| self.read(it, address))
    }

    fn measure(&mut self, address: u64) -> Option<u64> {
        let mut len = 0;
        while len < MAX_MEASURED {
            let rest = self.rest_of_block(address.wrapping_add(len as u64))?;
            let end = rest.iter().position(|byte| *byte == 0);
            len += end.unwrap_or(rest.len());
            if end.is_some() {
                break;
            }
        }
        Some(len.min(MAX_MEASURED - 1) as u64)
    }

    fn is_sent(&mut self, code: u64) -> bool {
        let (entry, key) = self.sent_entry(code);
        entry.load(Relaxed) == key
    }

    fn set_sent(&mut self, code: u64) {
        let (entry, key) = self.sent_entry(code);
        entry.store(key, Relaxed);
    }

    fn send(&mut self, part: &CodePart, address: u64) -> bool {
        let (tid, len) = (self.letter.tid, size_of::<CodePart>() + part.len as usize);
        let fill = |room: &mut [u8]| {
            let header = copy(room, bytes_of(part));
            let text = room.get_mut(header..).filter(|it| !it.is_empty());
            if header + text.map_or(0, |it| system::read(tid, address, it)) == len {
                len
            } else {
                0
            }
        };
        self.letter.add((record_kind::RUNTIME, 0), [len; 2], fill) == Some(len)
    }

    fn add_frame(&mut self, frame: &Frame) -> bool {
        let fill = |room: &mut [u8]| copy(room, bytes_of(frame));
        self.letter.add((record_kind::ATTACHMENT, 0), [size_of::<Frame>(); 2], fill).is_some()
    }
}
