//! Machine code: the bytes of sampled functions, their instructions and their loops.

pub mod loops;
pub mod x86_64;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::profile::{Function, Line, Module};

/// One function, or one piece of it, with all that is needed to show it without its binary.
/// History stores it as it is: a change is a new format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionCode {
    pub address: u64,
    pub bytes: Vec<u8>,
    pub functions: Vec<Function>,
    /// From each offset on, the source of the instructions, innermost first. The lines index
    /// `functions`.
    pub positions: Vec<(u32, Vec<Line>)>,
    /// What it calls directly, by address.
    pub callees: BTreeMap<u64, Callee>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callee {
    pub name: Option<String>,
    /// What follows a call that does not return is unrelated code, and may seem to close a loop.
    pub returns: bool,
}

/// Finds the functions that contain some addresses of a module, or says why it cannot.
pub type CodeSource<'a> = &'a mut dyn FnMut(&Module, &[u64]) -> Result<Vec<FunctionCode>, String>;

impl FunctionCode {
    pub fn instructions(&self) -> Vec<x86_64::Instruction> {
        let mut instructions = x86_64::decode(self.address, &self.bytes);
        for instruction in &mut instructions {
            instruction.ends_flow = self.callee(instruction).is_some_and(|callee| !callee.returns);
        }
        instructions
    }

    pub fn callee(&self, instruction: &x86_64::Instruction) -> Option<&Callee> {
        self.callees.get(&instruction.call_target()?)
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes.len() as u64
    }

    /// The functions and lines that an instruction came from, outermost first.
    pub fn source(&self, address: u64) -> Vec<(&Function, u32)> {
        let offset = address.wrapping_sub(self.address);
        let before = self.positions.partition_point(|(start, _)| u64::from(*start) <= offset);
        let lines = before.checked_sub(1).map_or(&[][..], |index| &self.positions[index].1);
        lines
            .iter()
            .rev()
            .filter_map(|it| Some((self.functions.get(it.function.index())?, it.line)))
            .collect()
    }
}
