//! Runs an interpreter's walk program on a thread that stands still, and makes the records that the kernel program would send.

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use profiler_agent::walking::{Blocks, Inputs, walk};
use profiler_common::{
    PAGE_SIZE,
    interpreter::{Binding, CodePart, Frame},
    mix,
    walk_program::{Host, LINE_WORDS, Machine, TAIL_WORDS, WalkProgram},
};
use profiler_sys::read_process_memory;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::RawSample;

const MAX_SENT: usize = 1 << 16;
const MAX_PAGES: usize = 1024;

pub struct Reader {
    machine: Box<Machine>,
    /// The functions that the sampler has been sent.
    sent: FxHashSet<u64>,
}

impl Default for Reader {
    fn default() -> Self {
        Self { machine: Box::new(Machine::zeroed()), sent: FxHashSet::default() }
    }
}

impl Reader {
    pub fn forget_code(&mut self) {
        self.sent.clear();
    }

    /// Returns false if the interpreter is no longer there, as after another `exec`. The thread's stack may end at
    /// `stack_ends`, of which the first is its thread pointer. `send` takes the records for runtimes.
    pub fn attach_frames(
        &mut self,
        sample: &mut RawSample,
        (stack_ends, memo): ([u64; 2], &mut u64),
        binding: &Binding,
        walk_program: &WalkProgram,
        send: &mut dyn FnMut(Vec<u8>) -> bool,
    ) -> bool {
        let (header, machine) = (&mut sample.header, &mut self.machine);
        let mut stop = Stop {
            tid: header.tid,
            pages: FxHashMap::default(),
            sent: &mut self.sent,
            frames: &mut sample.attachment,
            send,
        };
        if !stop.read(&mut [0], binding.addresses[0]) {
            return false;
        }
        let stack_end = stack_ends.into_iter().filter(|end| *end > header.registers.sp).min();
        let inputs = Inputs {
            thread_pointer: stack_ends[0],
            stack_end: stack_end.unwrap_or(0),
            salt: mix(walk_program.id, header.pid.into()),
            memo,
            binding,
            registers: profiler_common::words_of(&header.registers),
        };
        header.flags |= walk(machine, walk_program, inputs, &mut stop);
        true
    }
}

/// A process at one stop. It is read by the page.
struct Stop<'a> {
    tid: u32,
    pages: FxHashMap<u64, Option<Vec<u8>>>,
    sent: &'a mut FxHashSet<u64>,
    frames: &'a mut Vec<u8>,
    send: &'a mut dyn FnMut(Vec<u8>) -> bool,
}

impl Blocks for Stop<'_> {
    fn rest_of_block(&mut self, address: u64) -> Option<&[u8]> {
        if self.pages.len() >= MAX_PAGES {
            self.pages.clear();
        }
        let page = self.pages.entry(address / PAGE_SIZE).or_insert_with(|| {
            let mut page = vec![0; PAGE_SIZE as usize];
            let read = read_process_memory(self.tid, address - address % PAGE_SIZE, &mut page);
            (read.ok()? == page.len()).then_some(page)
        });
        Some(&page.as_ref()?[(address % PAGE_SIZE) as usize..])
    }
}

impl Host for Stop<'_> {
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
        self.sent.contains(&code)
    }

    fn set_sent(&mut self, code: u64) {
        if self.sent.len() >= MAX_SENT {
            self.sent.clear();
        }
        self.sent.insert(code);
    }

    fn send(&mut self, part: &CodePart, address: u64) -> bool {
        let mut record = bytes_of(part).to_vec();
        record.resize(size_of::<CodePart>() + part.len as usize, 0);
        self.read(&mut record[size_of::<CodePart>()..], address) && (self.send)(record)
    }

    fn add_frame(&mut self, frame: &Frame) -> bool {
        self.frames.extend_from_slice(bytes_of(frame));
        true
    }
}
