//! A small machine that reads an interpreter's frames from a process that stands still.
//!
//! Each interpreter is a table of instructions, which the daemon makes. The kernel and the agent run the
//! same table. A walk program can only read the sampled process, and its steps and reads are bounded.

use bytemuck::{Pod, Zeroable};

use crate::{
    interpreter::{CodePart, Frame, MAX_FRAMES, MAX_PART, MAX_PARTS},
    is_address, mix, record_kind,
};

pub const MAX_INSTRUCTIONS: usize = 1024;
pub const REGISTERS: usize = 512;
pub const MAX_STEPS: u32 = 1 << 17;
const MAX_READS: u64 = 1 << 14;
/// A read that fails takes a page fault, which costs as much as so many others.
const READS_A_FAULT: u64 = 32;
/// Fields lie close together, so memory is read and cached by the line.
pub const LINE_WORDS: usize = 16;
const LINE_BYTES: u64 = LINE_WORDS as u64 * 8;
const LINES: usize = 64;
/// A text is known by its length and its last bytes.
pub const TAIL_WORDS: usize = 8;
/// The longest text that ends with a zero byte.
pub const MAX_MEASURED: usize = 1024;

/// The registers that are set before the first instruction. Register 0 is always 0.
pub mod input {
    pub const THREAD_POINTER: u16 = 1;
    /// Where the thread's stack ends, or 0. A walk program sets it to the stack pointer if no native frame is there.
    pub const STACK_END: u16 = 2;
    /// Keeps the code of one process and user apart from all other.
    pub const SALT: u16 = 3;
    /// What the thread's last walk left here. It may also be another thread's, so it has to be checked.
    pub const MEMO: u16 = 4;
    /// The first of [`Binding::addresses`](crate::interpreter::Binding::addresses).
    pub const ADDRESSES: u16 = 5;
    /// The first word of [`UserRegisters`](crate::UserRegisters).
    pub const USER: u16 = ADDRESSES + crate::interpreter::ADDRESSES as u16;
    pub const COUNT: u16 = USER + (size_of::<crate::UserRegisters>() / 8) as u16;
}

/// Most set the register `target` from `left` and from the sum of `right` and the constant.
pub mod operation {
    /// Frames are missing unless the constant is 0.
    pub const STOP: u16 = 0;
    pub const ADD: u16 = 1;
    pub const SUBTRACT: u16 = 2;
    pub const MULTIPLY: u16 = 3;
    pub const AND: u16 = 4;
    pub const OR: u16 = 5;
    pub const SHIFT_LEFT: u16 = 6;
    pub const SHIFT_RIGHT: u16 = 7;
    pub const MIX: u16 = 8;
    /// The register whose number is the sum.
    pub const SELECT: u16 = 9;
    /// The aligned number at the address `left` plus the constant, of `right` bytes. 0 if it cannot be read.
    pub const LOAD: u16 = 10;
    /// Of the text with this address and length.
    pub const HASH: u16 = 11;
    /// The length of the text at `left`.
    pub const MEASURE: u16 = 12;
    /// These go on at the instruction `target`.
    pub const JUMP_IF_EQUAL: u16 = 13;
    pub const JUMP_UNLESS_EQUAL: u16 = 14;
    pub const JUMP_IF_BELOW: u16 = 15;
    pub const JUMP_UNLESS_BELOW: u16 = 16;
    /// If the code `left` has not been sent yet, the parts that follow are its own.
    pub const JUMP_IF_SENT: u16 = 17;
    /// Sends `right` bytes from `left`. The constant is the part, and `target` has its detail.
    pub const SEND: u16 = 18;
    /// Sends the last part, with `left` as its detail.
    pub const FINISH: u16 = 19;
    /// A frame of the code `left` at the position in `target`. `right` has its anchor, of the constant's kind.
    pub const FRAME: u16 = 20;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Instruction {
    pub operation: u16,
    pub target: u16,
    pub left: u16,
    pub right: u16,
    pub constant: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct WalkProgram {
    pub instructions: [Instruction; MAX_INSTRUCTIONS],
    /// A hash of them.
    pub id: u64,
}

/// Who runs a walk program. Each method that returns `bool` says whether it succeeded.
pub trait Host {
    fn read_line(&mut self, line: &mut [u64; LINE_WORDS], address: u64) -> bool;
    /// Fills the first `len` bytes, which are fewer than all, and clears the rest.
    fn read_tail(&mut self, tail: &mut [u64; TAIL_WORDS], address: u64, len: u64) -> bool;
    fn measure(&mut self, address: u64) -> Option<u64>;
    fn is_sent(&mut self, code: u64) -> bool;
    fn set_sent(&mut self, code: u64);
    fn send(&mut self, part: &CodePart, address: u64) -> bool;
    fn add_frame(&mut self, frame: &Frame) -> bool;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Machine {
    pub registers: [u64; REGISTERS],
    lines: [[u64; LINE_WORDS]; LINES],
    line_addresses: [u64; LINES],
    tail: [u64; TAIL_WORDS],
    part: CodePart,
    next: u64,
    reads: u64,
    frames: u64,
    is_complete: u64,
}

impl Machine {
    /// Its [`input`]s are the caller's to set.
    #[inline(always)]
    pub fn begin(&mut self, interpreter: u8) {
        (self.registers[0], self.next, self.reads, self.frames, self.is_complete) = (0, 0, 0, 0, 0);
        (self.part.kind, self.part.interpreter) = (record_kind::RUNTIME, interpreter);
        // No two alike, or the compiler makes this a call that loops over bytes. No line has an odd address.
        (1..).step_by(2).zip(&mut self.line_addresses).for_each(|(odd, it)| *it = odd);
    }

    /// Whether the walk found frames and not the outermost.
    #[inline(always)]
    pub fn is_cut(&self) -> bool {
        self.is_complete == 0 && self.frames > 0
    }

    /// Returns whether to go on.
    pub fn step(&mut self, walk_program: &WalkProgram, host: &mut impl Host) -> bool {
        self.try_step_alone(walk_program) || self.step_with(walk_program, host)
    }

    /// The next instruction, the values of its registers `left` and `right`, and the latter plus its constant.
    #[inline(always)]
    fn fetch<'a>(&self, walk_program: &'a WalkProgram) -> (&'a Instruction, u64, u64, u64) {
        let it = &walk_program.instructions[self.next as usize % MAX_INSTRUCTIONS];
        let [left, right] =
            [it.left, it.right].map(|it| self.registers[usize::from(it) % REGISTERS]);
        (it, left, right, right.wrapping_add_signed(it.constant.into()))
    }

    /// Makes the next step if that needs no host, as most do not.
    #[inline(always)]
    pub fn try_step_alone(&mut self, walk_program: &WalkProgram) -> bool {
        use operation::*;
        let (it, left, _, right) = self.fetch(walk_program);
        let result = match it.operation {
            LOAD => {
                let address = left.wrapping_add_signed(it.constant.into());
                let (start, slot) = line_of(address);
                let is_cached = self.line_addresses[slot] == start;
                if !is_cached && is_address(address) {
                    return false;
                }
                let unwanted = 64_u64.wrapping_sub(u64::from(it.right) * 8) % 64;
                let word = self.lines[slot][(address / 8) as usize % LINE_WORDS];
                if is_cached { word >> (address % 8 * 8) << unwanted >> unwanted } else { 0 }
            }
            JUMP_IF_EQUAL..=JUMP_UNLESS_BELOW => {
                let kind = it.operation - JUMP_IF_EQUAL;
                let holds = if kind < 2 { left == right } else { left < right };
                self.next += 1;
                return self.jump_if(holds == kind.is_multiple_of(2), it);
            }
            ADD => left.wrapping_add(right),
            SUBTRACT => left.wrapping_sub(right),
            MULTIPLY => left.wrapping_mul(right),
            AND => left & right,
            OR => left | right,
            SHIFT_LEFT => left << (right % 64),
            SHIFT_RIGHT => left >> (right % 64),
            MIX => mix(left, right),
            _ => return false,
        };
        self.registers[usize::from(it.target) % REGISTERS] = result;
        self.next += 1;
        true
    }

    /// For any other step. Returns whether to go on.
    #[inline(always)]
    pub fn step_with(&mut self, walk_program: &WalkProgram, host: &mut impl Host) -> bool {
        use operation::*;
        let (it, left, plain_right, right) = self.fetch(walk_program);
        let target = usize::from(it.target) % REGISTERS;
        self.next += 1;
        self.registers[target] = match it.operation {
            SELECT => self.registers[left.wrapping_add(right) as usize % REGISTERS],
            LOAD => {
                // The step is made again, and then finds its line.
                self.next -= 1;
                self.read_line(left.wrapping_add_signed(it.constant.into()), host);
                return self.reads < MAX_READS;
            }
            HASH => self.hash(left, right, host),
            MEASURE if is_address(left) => {
                let len = host.measure(left);
                self.count_read(len.is_some());
                len.unwrap_or(0)
            }
            MEASURE => 0,
            JUMP_IF_SENT => {
                (self.part.code, self.part.sent, self.part.is_lacking) = (left, 0, 0);
                return self.jump_if(host.is_sent(left), it);
            }
            SEND | FINISH => {
                let is_last = it.operation == FINISH;
                let part = if is_last { CodePart::LAST } else { it.constant as u8 };
                self.part.detail = if is_last { left } else { self.registers[target] } as u32;
                return self.send(part, left, plain_right, host);
            }
            FRAME => {
                let (anchor_kind, position) = (it.constant as u32, self.registers[target] as i32);
                self.frames += 1;
                return self.frames <= MAX_FRAMES
                    && host.add_frame(&Frame {
                        code: left,
                        anchor: plain_right,
                        anchor_kind,
                        position,
                    });
            }
            _ => {
                self.is_complete = (it.constant == 0).into();
                return false;
            }
        };
        self.reads < MAX_READS
    }

    #[inline(always)]
    fn jump_if(&mut self, condition: bool, instruction: &Instruction) -> bool {
        if condition {
            self.next = instruction.target.into();
        }
        true
    }

    #[inline(always)]
    fn count_read(&mut self, is_read: bool) {
        self.reads += if is_read { 1 } else { READS_A_FAULT };
    }

    #[inline(always)]
    fn read_line(&mut self, address: u64, host: &mut impl Host) {
        let (start, slot) = line_of(address);
        self.line_addresses[slot] = start;
        let is_read = host.read_line(&mut self.lines[slot], start);
        self.count_read(is_read);
    }

    #[inline(always)]
    fn hash(&mut self, address: u64, len: u64, host: &mut impl Host) -> u64 {
        if len == 0 || !is_address(address) {
            return 0;
        }
        let tail = len.min(size_of_val(&self.tail) as u64 - 1);
        let is_read = host.read_tail(&mut self.tail, address.wrapping_add(len - tail), tail);
        self.count_read(is_read);
        self.tail.iter().fold(len, |hash, word| mix(hash, *word))
    }

    #[inline(always)]
    fn send(&mut self, part: u8, address: u64, len: u64, host: &mut impl Host) -> bool {
        (self.part.part, self.part.len) = (part, len.min(MAX_PART) as u32);
        let is_sent = host.send(&self.part, address);
        self.reads += u64::from(self.part.len) / 1024;
        self.count_read(is_sent);
        if !is_sent {
            self.part.is_lacking = 1;
        } else if part != CodePart::LAST {
            self.part.sent |= 1 << (usize::from(part) % MAX_PARTS);
        } else if self.part.is_lacking == 0 {
            host.set_sent(self.part.code);
        }
        self.reads < MAX_READS
    }
}

/// Where the line begins, and its place in the cache. Objects tend to lie at the same offsets in their pages.
#[inline(always)]
fn line_of(address: u64) -> (u64, usize) {
    (address & !(LINE_BYTES - 1), ((address / LINE_BYTES) ^ (address >> 13)) as usize % LINES)
}
