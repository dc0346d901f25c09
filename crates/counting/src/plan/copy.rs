//! Writes the copies of a binary's functions.

use std::{collections::BTreeMap, ops::Range};

use profiler_cpu::{
    Flow,
    assembler::{Assembler, Code, Condition, Piece, Target},
};

use super::{
    counted::Counted,
    graph::{Kind, Version, Way},
};

const FUNCTION_ALIGNMENT: usize = 64;

/// The machine code of all copies of one binary. Places in it are offsets, and those in the binary its own addresses.
#[derive(Default)]
pub struct Copies {
    code: Code,
    /// By label.
    offsets: Vec<usize>,
    /// Each copied instruction and its original, in order.
    pub originals: Vec<(usize, u64)>,
    /// By original.
    pub first_copies: BTreeMap<u64, usize>,
    /// By door.
    pub landings: BTreeMap<u64, usize>,
}

struct Writer<'a> {
    copies: &'a mut Copies,
    assembler: &'a dyn Assembler,
    counted: &'a Counted,
    /// That of node 0.
    first_label: usize,
    /// The taken branches that have a counter, each with its label.
    detours: Vec<(usize, usize)>,
}

impl Copies {
    pub fn len(&self) -> usize {
        self.code.bytes.len()
    }

    /// `number` is what tells the function's noted addresses from others'.
    pub fn add(&mut self, assembler: &dyn Assembler, counted: &Counted, number: u32) {
        self.code
            .bytes
            .resize(self.len().next_multiple_of(FUNCTION_ALIGNMENT), assembler.jumps().trap);
        let first_label = self.offsets.len();
        self.offsets.resize(first_label + counted.graph.nodes.len(), 0);
        let mut writer =
            Writer { copies: self, assembler, counted, first_label, detours: Vec::new() };
        let layout = &counted.graph.layout;
        for (position, node) in layout.iter().enumerate() {
            writer.write_node(*node, layout.get(position + 1).copied(), number);
        }
        for (edge, label) in std::mem::take(&mut writer.detours) {
            writer.copies.offsets[label] = writer.copies.len();
            writer.follow(edge, None);
        }
    }

    /// The code for `address`, as the binary numbers it. `None` if that is too far from the binary.
    pub fn placed_at(&self, assembler: &dyn Assembler, address: u64) -> Option<Vec<u8>> {
        let mut bytes = self.code.bytes.clone();
        for fixup in &self.code.fixups {
            let target = match fixup.target {
                Target::Label(label) => self.offsets[label] as u64,
                Target::Address(target) => target.wrapping_sub(address),
            };
            assembler
                .fix(&mut bytes[fixup.at..], target.wrapping_sub(fixup.end as u64).cast_signed())?;
        }
        Some(bytes)
    }
}

impl Writer<'_> {
    fn emit(&mut self, piece: Piece<'_>) {
        self.assembler.emit(piece, &mut self.copies.code);
    }

    fn mark(&mut self, instruction: usize) {
        let (offset, address) =
            (self.copies.len(), self.counted.function.instructions[instruction].address);
        self.copies.originals.push((offset, address));
        self.copies.first_copies.entry(address).or_insert(offset);
    }

    fn write_node(&mut self, index: usize, follower: Option<usize>, number: u32) {
        let Counted { function, graph, .. } = self.counted;
        let node = &graph.nodes[index];
        let Range { start, end } = graph.blocks[node.block].instructions;
        self.copies.offsets[self.first_label + index] = self.copies.len();
        let mut condition = Condition::Of(function.original(end - 1));
        match node.kind {
            Kind::Outside | Kind::InPlace => {}
            Kind::Landing => {
                _ = self
                    .copies
                    .landings
                    .insert(function.instructions[start].address, self.copies.len())
            }
            Kind::Check => condition = Condition::IsNotAsked,
            Kind::KeepNoting => condition = Condition::KeepsNoting,
            Kind::BeginNoting => self.emit(Piece::BeginNoting(number)),
            Kind::Copy(version) => {
                (start..end - 1)
                    .for_each(|instruction| self.write_instruction(instruction, version));
                match function.instructions[end - 1].flow {
                    Flow::Next => self.write_instruction(end - 1, version),
                    Flow::Jump(_) | Flow::Branch(_) => self.mark(end - 1),
                    _ => {
                        node.next.inspect(|edge| self.count(*edge));
                        return self.write_instruction(end - 1, version);
                    }
                }
            }
        }
        let Some(mut near) = node.next else { return };
        if let Some(mut far) = node.taken {
            let is_inverted = Some(graph.edges[far].to) == follower;
            if is_inverted {
                std::mem::swap(&mut near, &mut far);
            }
            let mut target = self.target(far);
            if self.counted.counters.numbers[far].is_some() {
                target = Target::Label(self.copies.offsets.len());
                self.detours.push((far, self.copies.offsets.len()));
                self.copies.offsets.push(0);
            }
            self.emit(Piece::Branch { condition, is_inverted, target });
        }
        self.follow(near, follower);
    }

    fn write_instruction(&mut self, index: usize, version: Version) {
        let (counted, function) = (self.counted, &self.counted.function);
        let (of, end) = (function.original(index), function.instructions[index].end);
        if let Some(word) = counted.address_word(index).filter(|_| version == Version::Noting) {
            self.emit(Piece::NoteAddress { of, word });
        }
        let lanes = counted
            .lanes
            .get(&index)
            .filter(|it| it.is_counted_here)
            .map(|it| counted.words.start + it.counter);
        lanes.inspect(|word| {
            self.emit(Piece::LanesBefore { of, word: *word, live: function.live_at(of.address) })
        });
        self.mark(index);
        self.emit(Piece::Moved(of));
        lanes.inspect(|word| {
            self.emit(Piece::LanesAfter { of, word: *word, live: function.live_at(end) })
        });
    }

    fn target(&self, edge: usize) -> Target {
        let edge = &self.counted.graph.edges[edge];
        if let Way::ToAddress(address) = edge.way {
            Target::Address(address)
        } else {
            Target::Label(self.first_label + edge.to)
        }
    }

    fn count(&mut self, edge: usize) {
        if let Some(number) = self.counted.counters.numbers[edge] {
            self.emit(Piece::Count {
                word: self.counted.words.start + number,
                live: self.counted.graph.edges[edge].live,
            });
        }
    }

    fn follow(&mut self, edge: usize, follower: Option<usize>) {
        self.count(edge);
        if follower != Some(self.counted.graph.edges[edge].to) {
            self.emit(Piece::Jump(self.target(edge)));
        }
    }
}
