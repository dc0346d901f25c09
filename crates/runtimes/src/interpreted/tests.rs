//! WalkPrograms on made-up memory.

use bytemuck::Zeroable;
use profiler_common::{
    interpreter::{CodePart, Frame, MAX_FRAMES, MAX_PART, anchor},
    walk_program::{
        Host, Instruction, LINE_WORDS, MAX_STEPS, Machine, TAIL_WORDS, WalkProgram, input,
        operation,
    },
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    assembler::assemble,
    code::{CodeCache, part},
};

const START: u64 = 1 << 20;

#[derive(Default)]
struct Memory {
    /// From `START` on.
    words: Vec<u64>,
    frames: Vec<Frame>,
    sent: Vec<u64>,
    records: Vec<Vec<u8>>,
}

impl Memory {
    fn bytes(&self, address: u64, len: usize) -> Option<&[u8]> {
        bytemuck::cast_slice(&self.words).get(address.checked_sub(START)? as usize..)?.get(..len)
    }

    fn fill(&self, buffer: &mut [u64], address: u64, len: usize) -> bool {
        buffer.fill(0);
        self.bytes(address, len)
            .map(|it| bytemuck::cast_slice_mut(buffer)[..len].copy_from_slice(it))
            .is_some()
    }

    /// Returns whether the walk was cut.
    fn walk(&mut self, walk_program: &WalkProgram) -> bool {
        let mut machine = Machine::zeroed();
        machine.begin(0);
        machine.registers[1..input::COUNT.into()].fill(START);
        (0..MAX_STEPS).all(|_| machine.step(walk_program, self));
        machine.is_cut()
    }
}

impl Host for Memory {
    fn read_line(&mut self, line: &mut [u64; LINE_WORDS], address: u64) -> bool {
        self.fill(line, address, 8 * LINE_WORDS)
    }

    fn read_tail(&mut self, tail: &mut [u64; TAIL_WORDS], address: u64, len: u64) -> bool {
        self.fill(tail, address, len as usize)
    }

    fn measure(&mut self, _: u64) -> Option<u64> {
        None
    }

    fn is_sent(&mut self, code: u64) -> bool {
        self.sent.contains(&code)
    }

    fn set_sent(&mut self, code: u64) {
        self.sent.push(code);
    }

    fn send(&mut self, part: &CodePart, address: u64) -> bool {
        let bytes =
            if part.len == 0 { Some(&[][..]) } else { self.bytes(address, part.len as usize) };
        bytes
            .map(|it| [bytemuck::bytes_of(part), it].concat())
            .map(|it| self.records.push(it))
            .is_some()
    }

    fn add_frame(&mut self, frame: &Frame) -> bool {
        self.frames.push(*frame);
        true
    }
}

#[test]
fn a_name_is_sent_once_until_it_changes_and_a_cycle_is_cut() {
    // A frame has the next, a line, and a name of eight bytes.
    let walk_program = assemble(|a, done| {
        let frame = a.variable(a.address(0));
        a.repeat(|_| {
            done.leave_if(frame.is_zero());
            let name = (frame + 16).text(a.number(8));
            let code = a.code(&[frame, name.hash()]);
            a.describe(code, || {
                a.send(part::NAME, name, 0);
                a.number(1)
            });
            a.frame(code, frame.u8_at(9), (anchor::STACK, 0));
            frame.set(frame.at(0));
        });
    });
    let mut memory = Memory { words: vec![0; 32], ..Memory::default() };
    memory.words[..6].copy_from_slice(&[START + 24, 0x0700, 1, 0, 0x0900, 2]);
    assert!(!memory.walk(&walk_program) && !memory.walk(&walk_program));
    assert_eq!(Vec::from_iter(memory.frames.iter().map(|it| it.position)), [7, 9, 7, 9]);
    assert_eq!(memory.records.len(), 4);

    (memory.words[2], memory.words[3]) = (3, START);
    memory.frames.clear();
    assert!(memory.walk(&walk_program));
    assert_eq!((memory.frames.len() as u64, memory.records.len()), (MAX_FRAMES, 6));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_walk_program_on_any_memory_stays_within_its_bounds(
        code in prop::collection::vec((1..=operation::FRAME, 0..40_u16, 0..40_u16, 0..40_u16, -9..300_i32), 40),
        words in prop::collection::vec(prop_oneof![START..START + 2048, 0..99_u64, any::<u64>()], 256),
    ) {
        let mut walk_program = WalkProgram::zeroed();
        for (slot, (operation, target, left, right, constant)) in walk_program.instructions.iter_mut().zip(code) {
            *slot = Instruction { operation, target, left, right, constant };
        }
        let (mut memory, mut cache) = (Memory { words, ..Memory::default() }, CodeCache::default());
        memory.walk(&walk_program);
        memory.records.iter().for_each(|record| _ = cache.receive(record, crate::INTERPRETERS));
        prop_assert!(memory.frames.len() as u64 <= MAX_FRAMES);
        prop_assert!(memory.records.iter().all(|it| it.len() <= size_of::<CodePart>() + MAX_PART as usize));
    }
}
