//! How the agent finds its way between counted functions and their copies.

use bytemuck::{Pod, Zeroable};

pub const MAX_LOADED: usize = 64;

/// A binary with counted functions, in one process. An entry whose `binary` is 0 is unused.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Loaded {
    /// One more than its number in the plan.
    pub binary: u64,
    pub bias: u64,
    /// Where its copies are, or 0 if it could not be patched. Its [`Original`]s follow them, and then its [`Place`]s.
    pub copies: u64,
    pub copies_len: u64,
    pub originals: u64,
    pub places: u64,
}

impl Loaded {
    pub fn len(&self) -> u64 {
        self.copies_len
            + self.originals * size_of::<Original>() as u64
            + self.places * size_of::<Place>() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.copies == 0
    }
}

/// An instruction of a copy. They are in the order of `offset`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Original {
    pub offset: u64,
    /// Of the instruction that it is a copy of, as the binary numbers it.
    pub address: u64,
}

/// An instruction of a counted function that has been overwritten. They are in the order of `address`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Place {
    pub address: u64,
    /// Where in the copies a thread goes on that comes here.
    pub offset: u32,
    pub function: u16,
    /// Whether a thread that comes here raises `SIGTRAP`.
    pub is_trap: u8,
    /// Whether the counters expect it to come here.
    pub is_door: u8,
}
