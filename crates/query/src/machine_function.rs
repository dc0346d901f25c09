//! A function of a binary as instructions and loops, and where in the source each loop is.

use profiler_machine_code::{Arithmetic, Instruction, loops, loops::Loop};
use profiler_profile::{Function, code::FunctionCode, memory};

/// The share of a loop's instructions that must lie in an inlined function for the loop to be that
/// function's. The compiler moves a few instructions in from elsewhere.
const MAJORITY: f64 = 0.8;

pub struct MachineFunction<'a> {
    pub code: &'a FunctionCode,
    pub instructions: Vec<Instruction>,
    pub loops: Vec<Loop>,
    /// By instruction.
    pub innermost: Vec<Option<usize>>,
}

/// Where a loop is written.
#[derive(Clone, Copy)]
pub struct SourceRange<'a> {
    pub function: &'a Function,
    /// How deeply that is inlined.
    pub inlining: usize,
    /// Both are 0 if they are unknown.
    pub first: u32,
    pub last: u32,
}

impl SourceRange<'_> {
    pub fn has_lines(&self) -> bool {
        !self.function.file.is_empty() && self.first > 0
    }

    /// `solver.c:12-15`
    pub fn name(&self) -> String {
        format!("{}:{}-{}", self.function.file_name(), self.first, self.last)
    }
}

impl<'a> MachineFunction<'a> {
    /// [Reserves](memory::reserve) the memory for its instructions, and for what is then learned of each.
    pub fn has_room(code: &FunctionCode) -> bool {
        memory::reserve(100 * code.bytes.len()).is_ok()
    }

    pub fn of(code: &'a FunctionCode) -> Self {
        let instructions = profiler_machine_code::instructions(code);
        let loops = loops::find(&instructions);
        Self { code, innermost: loops::innermost(&loops, instructions.len()), instructions, loops }
    }

    /// The instruction that has this address.
    pub fn instruction_at(&self, address: u64) -> Option<usize> {
        self.instructions.partition_point(|it| it.address <= address).checked_sub(1)
    }

    /// Innermost first.
    pub fn enclosing(&self, first: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(first, |index| self.loops[*index].parent)
    }

    /// A loop's instructions, without those of its inner loops.
    pub fn own(&self, index: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.loops[index].body.iter().copied().filter(move |it| self.innermost[*it] == Some(index))
    }

    /// Of a loop's first instruction, in hexadecimal.
    pub fn address(&self, index: usize) -> String {
        format!(
            "{:#x}",
            self.loops[index].body.first().map_or(0, |first| self.instructions[*first].address)
        )
    }

    /// The functions and lines that an instruction came from, outermost first.
    pub fn source(&self, instruction: usize) -> Vec<(&'a Function, u32)> {
        self.code.source(self.instructions[instruction].address)
    }

    /// `scalar`, `vector` or `mixed`, and the width of the widest vectors, of some instructions.
    pub fn arithmetic(
        &self,
        instructions: impl Iterator<Item = usize>,
    ) -> (&'static str, Option<u32>) {
        let kinds: Vec<Arithmetic> =
            instructions.filter_map(|it| self.instructions[it].arithmetic).collect();
        let kinds = || kinds.iter().copied();
        let bits = kinds()
            .filter_map(|kind| if let Arithmetic::Vector(bits) = kind { Some(bits) } else { None })
            .max();
        let is_scalable = kinds().any(|kind| kind == Arithmetic::ScalableVector);
        let name = match (
            bits.is_some() || is_scalable,
            kinds().any(|kind| kind == Arithmetic::ScalarFloat),
        ) {
            (false, _) => "scalar",
            (true, false) => "vector",
            (true, true) => "mixed",
        };
        (name, bits.filter(|_| !is_scalable))
    }

    pub fn source_range(&self, index: usize) -> Option<SourceRange<'a>> {
        let sources: Vec<_> = self.loops[index]
            .body
            .iter()
            .map(|it| self.source(*it))
            .filter(|it| !it.is_empty())
            .collect();
        // The last instruction outside inner loops is the one that goes round, so it is the loop's own.
        let closing = self.own(index).rev().map(|it| self.source(it)).find(|it| !it.is_empty())?;
        let lines_at = |depth: usize| {
            let is_inside = |it: &&Vec<(&Function, u32)>| {
                it.get(..depth) == closing.get(..depth)
                    && it.get(depth).is_some_and(|at| at.0 == closing[depth].0)
            };
            sources.iter().filter(is_inside).map(|it| it[depth].1).collect::<Vec<u32>>()
        };
        let has_most = |depth: &usize| {
            // The line of the call stands for both sides.
            let others = sources.iter().filter(|it| it[..] != closing[..*depth]);
            lines_at(*depth).len() as f64 >= MAJORITY * others.count() as f64
        };
        let inlining = (1..closing.len()).rev().find(has_most).unwrap_or(0);
        let (function, closing_line) = closing[inlining];
        // Compilers give the function's first line to instructions that belong to none.
        let lines = lines_at(inlining);
        let lines = lines
            .into_iter()
            .filter(|line| *line != 0 && (*line != function.start_line || *line == closing_line));
        Some(SourceRange {
            function,
            inlining,
            first: lines.clone().min().unwrap_or(0),
            last: lines.max().unwrap_or(0),
        })
    }
}
