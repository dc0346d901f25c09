//! The interpreter's registers and code on arm64.

use profiler_cpu::{
    Flow, Registers, StackCopy,
    aarch64::{
        FP, LINK, SP,
        word::{self, Word, ZERO},
    },
};

use super::frames::{Frames, by_frame_pointer};

/// At a method's entry.
const METHOD: u8 = 12;
/// The caller's stack pointer at a method's entry: up to Java 19, and later.
const SENDER_SP: [u8; 2] = [13, 19];
/// How far above the stack pointer a new frame has its frame pointer, and its caller's stack pointer with a 0 before it.
const RECORD: i64 = 80;
/// Between a frame's stack pointer and its caller's.
const MAX_DISTANCE: u64 = 1 << 20;

pub struct Arm64;

/// The return address is still in the link register.
fn callers(registers: &Registers, stack_pointers: &[u8]) -> Vec<Registers> {
    let sp = registers.sp().unwrap_or(0);
    let caller = |register: &u8| {
        let own = registers
            .get(*register)
            .ok()
            .filter(|it| it.wrapping_sub(sp) < MAX_DISTANCE && it % 16 == 0)?;
        Some(registers.with_sp(own).with_ip(registers.link().ok()?))
    };
    stack_pointers.iter().filter_map(caller).collect()
}

impl Frames for Arm64 {
    fn bytecode_slot(&self, version: u64) -> u64 {
        if version == 8 { 56 } else { 72 }
    }

    fn bytecode_register(&self) -> u8 {
        22
    }

    /// `stp x29, x30, [sp, #-16]!; mov x29, sp`
    fn stub_enter(&self) -> &'static [u8] {
        b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91"
    }

    /// The caller's stack pointer is the last that a walk needs.
    fn end_of_enter(&self, code: &[u8]) -> Option<u64> {
        let saves_sender = |word: Word| {
            word.transfer().is_some_and(|it| {
                let is_sender =
                    SENDER_SP.iter().any(|sender| it.registers == [Some(ZERO), Some(*sender)]);
                is_sender && !it.is_load && it.base == SP
            })
        };
        word::all(code).position(saves_sender).map(|index| 4 * (index as u64 + 1))
    }

    fn entering(
        &self,
        registers: &Registers,
        stack: &StackCopy,
        _: bool,
    ) -> Option<(u64, Vec<Registers>)> {
        let (mut before, fp) = (*registers, registers.fp().ok()?);
        let is_own = fp.wrapping_sub(registers.sp().ok()?) <= RECORD as u64
            && stack.word(fp.wrapping_add(8)).ok() == registers.get(LINK).ok();
        if is_own {
            before.set(FP, stack.word(fp));
        }
        // For a moment the stack pointer is above the caller's, whose unused operands it has given up. Only an
        // interpreted caller has those, and its frame is found by its frame pointer.
        let sp = registers.sp().ok()?;
        let is_below = |sender: &u8| {
            registers.get(*sender).is_ok_and(|it| (1..MAX_DISTANCE).contains(&sp.wrapping_sub(it)))
        };
        let in_place = if SENDER_SP.iter().any(is_below) { &[SP][..] } else { &[] };
        Some((registers.get(METHOD).ok()?, callers(&before, &[&SENDER_SP, in_place].concat())))
    }

    /// Once the stack pointer is past the frame, the code is `ldp x29, x30, [sp], #16; and sp, xN, #-16; ret`.
    fn leaving(&self, code: &[u8], registers: &Registers, stack: &StackCopy) -> Option<Registers> {
        let aligned = |word: Word| {
            let from = (word.0 & !0x3e0 == 0x927c_ec1f).then_some((word.0 >> 5 & 31) as u8)?;
            Some(registers.get(from).ok()? & !15)
        };
        let (first, second) = (Word::first_of(code)?, word::all(code).nth(1)?);
        let returns = |word: Word| word.flow(0) == Flow::Return;
        if first.0 == 0xa8c1_7bfd {
            return Some(
                by_frame_pointer().apply(registers, stack).ok()?.with_sp(aligned(second)?),
            );
        }
        let sp = if returns(first) {
            registers.sp().ok()?
        } else {
            aligned(first).filter(|_| returns(second))?
        };
        Some(registers.with_sp(sp).with_ip(registers.link().ok()?))
    }

    fn callers_of_adapter(&self, registers: &Registers, _: &StackCopy) -> Vec<Registers> {
        callers(registers, &[SP, SENDER_SP[0], SENDER_SP[1]])
    }
}
