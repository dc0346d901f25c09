//! What it takes to run a copy of a function with counters in it, on any processor.
//!
//! Each thread has words of its own, which the inserted code reaches without a register of the program's.
//! That code changes no register, no flag that is still needed, and no part of the stack that is in use.

/// The thread's word that asks for addresses. It is odd from when they are asked for until they are noted.
pub const ASKING_WORD: u32 = 0;
/// The words before this are not for counters.
pub const FIRST_FREE_WORD: u32 = 2;

/// Condition flags, a bit each.
pub type Flags = u32;

/// What matters when an instruction is moved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// Why no function that has it can be copied.
    pub obstacle: Option<&'static str>,
    /// Whether it uses what the counters need, so that its process cannot be counted at all.
    pub conflicts: bool,
    /// Whether it is probably data, and so its neighbours may be too.
    pub is_data: bool,
    pub reads: Flags,
    /// Those that it is sure to overwrite.
    pub overwrites: Flags,
    /// An address of data or code that it holds, other than a branch's target.
    pub reference: Option<Reference>,
    /// Two instructions with the same number here have the same lanes active, unless one between them overwrites
    /// a register of the set.
    pub mask: Option<(u32, crate::effect::RegisterSet)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub address: u64,
    /// If not, it may as well be a number that only looks like an address.
    pub is_relative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A place in the copy.
    Label(usize),
    /// In the binary.
    Address(u64),
}

/// A field of an instruction that holds the distance from the instruction's end to `target`.
#[derive(Clone, Copy, Debug)]
pub struct Fixup {
    pub at: usize,
    pub end: usize,
    pub target: Target,
}

#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup>,
}

/// An instruction of the binary.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    /// That of a conditional branch.
    Of(Original<'a>),
    /// The next two overwrite all flags.
    IsNotAsked,
    /// Holds for a few times after [`Piece::BeginNoting`].
    KeepsNoting,
}

/// `live` are the flags that must survive, and `word` is one of the thread's.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// Any instruction but a direct branch or a call.
    Moved(Original<'a>),
    Jump(Target),
    Branch {
        condition: Condition<'a>,
        is_inverted: bool,
        target: Target,
    },
    Count {
        word: u32,
        live: Flags,
    },
    /// These two go before and after an instruction whose work varies, and add its active lanes.
    LanesBefore {
        of: Original<'a>,
        word: u32,
        live: Flags,
    },
    LanesAfter {
        of: Original<'a>,
        word: u32,
        live: Flags,
    },
    /// Stores the address of an instruction's operand.
    NoteAddress {
        of: Original<'a>,
        word: u32,
    },
    /// Puts twice this number in [`ASKING_WORD`].
    BeginNoting(u32),
}

/// The jumps that lead from a function to its copy.
pub struct Jumps {
    pub near_len: usize,
    pub short_len: usize,
    /// How far a short one goes either way, from its end.
    pub short_reach: usize,
    /// An instruction of one byte that raises `SIGTRAP`. The instruction pointer is then after it.
    pub trap: u8,
}

pub trait Assembler: Sync {
    /// For each instruction that [`Cpu::decode`](crate::Cpu::decode) gives.
    fn traits(&self, address: u64, bytes: &[u8]) -> Vec<Traits>;
    /// Calls `visit` with the place and the target of all in `bytes` that may be a far branch or a relative
    /// reference. It decodes nothing, so it is fast and finds too much.
    fn scan(&self, address: u64, bytes: &[u8], visit: &mut dyn FnMut(u64, u64));

    fn all_flags(&self) -> Flags;
    fn emit(&self, piece: Piece<'_>, code: &mut Code);
    /// Writes a distance into the start of `field`. `None` if it is too far.
    fn fix(&self, field: &mut [u8], distance: i64) -> Option<()>;

    fn jumps(&self) -> &'static Jumps;
    /// The shortest or the longest jump to `distance` from its start.
    fn jump(&self, distance: i64, is_short: bool) -> Option<Vec<u8>>;
}
