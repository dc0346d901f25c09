//! Runs an interpreter's walk program on the interrupted thread.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use profiler_agent::{
    pool::{MAX_WALK_PROGRAMS, PARTS_BYTES},
    walking::{Blocks, Inputs, copy, walk},
};
use profiler_common::{
    interpreter::{Binding, CodePart, Frame},
    mix, record_kind, sample_flag,
    walk_program::{Host, LINE_WORDS, Machine, TAIL_WORDS},
};

use super::{
    letter::{Letter, OwnedSlot},
    process::Visit,
    system,
    timers::Timer,
};

const BLOCK_BYTES: usize = 1024;
const BLOCKS: usize = 19;

/// The functions whose names have been sent, each hashed with its thread: another thread's message may come first.
static SENT: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Cache {
    addresses: [u64; BLOCKS],
    blocks: [[u8; BLOCK_BYTES]; BLOCKS],
}

/// A slot as working memory, since the thread's stack may have little room.
fn scratch<'a, T: Pod>(owned: &'a mut OwnedSlot<'_>) -> &'a mut T {
    const { assert!(size_of::<T>() <= PARTS_BYTES && align_of::<T>() <= 8) };
    // SAFETY: the slot is this thread's, is large and aligned enough, and any bytes are a `T`.
    unsafe { &mut *owned.slot.parts.as_ptr().cast() }
}

/// Returns whether there were any.
#[inline(never)]
pub fn add_frames(letter: &mut Letter<'_>, pool: &Visit, binding: &Binding, timer: &Timer) -> bool {
    // SAFETY: any bytes are a walk program, and its steps are bounded whatever they are.
    let walk_program =
        unsafe { &*pool.walk_programs[binding.slot as usize % MAX_WALK_PROGRAMS].as_ptr() };
    let tid = letter.tid;
    let (Some(mut first), Some(mut second)) =
        (OwnedSlot::new(pool, tid), OwnedSlot::new(pool, tid))
    else {
        letter.message().flags |= sample_flag::STACK_DROPPED;
        return false;
    };
    if walk_program.id != binding.id {
        return false;
    }
    let (machine, cache) = (scratch::<Machine>(&mut first), scratch::<Cache>(&mut second));
    cache.addresses = [1; BLOCKS];
    let (message, mut memo) = (letter.message(), timer.memo.load(Relaxed));
    let registers = message.registers;
    let inputs = Inputs {
        thread_pointer: message.thread_pointer,
        stack_end: message.arguments[1],
        salt: mix(walk_program.id, message.image),
        memo: &mut memo,
        binding,
        registers: profiler_common::words_of(&registers),
    };
    let salt = mix(pool.code_epoch.load(Relaxed), tid.into());
    let mut thread = Thread { letter, cache, salt, has_frames: false };
    let flags = walk(machine, walk_program, inputs, &mut thread);
    thread.letter.message().flags |= flags;
    timer.memo.store(memo, Relaxed);
    thread.has_frames
}

struct Thread<'a, 'pool> {
    letter: &'a mut Letter<'pool>,
    cache: &'a mut Cache,
    salt: u64,
    has_frames: bool,
}

impl Blocks for Thread<'_, '_> {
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
}

impl Thread<'_, '_> {
    fn sent_entry(&self, code: u64) -> (&'static AtomicU64, u64) {
        let key = mix(self.salt, code);
        (&SENT[key as usize % SENT.len()], key)
    }
}

impl Host for Thread<'_, '_> {
    fn read_line(&mut self, line: &mut [u64; LINE_WORDS], address: u64) -> bool {
        self.read(bytes_of_mut(line), address)
    }

    fn read_tail(&mut self, tail: &mut [u64; TAIL_WORDS], address: u64, len: u64) -> bool {
        self.read_into_tail(tail, address, len)
    }

    fn measure(&mut self, address: u64) -> Option<u64> {
        self.text_len(address)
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
        self.has_frames = true;
        let fill = |room: &mut [u8]| copy(room, bytes_of(frame));
        self.letter.add((record_kind::ATTACHMENT, 0), [size_of::<Frame>(); 2], fill).is_some()
    }
}
