//! The frames of interpreters. The daemon says how to read them, with a [`WalkProgram`](crate::walk_program::WalkProgram),
//! and the kernel does so with each sample.

use bytemuck::{Pod, Zeroable};

/// The frames in one [`Attachment`](crate::Attachment), innermost first.
pub const FRAMES_A_RECORD: usize = 32;
pub const MAX_FRAMES: u64 = 1024;
/// The most bytes that are sent of a name or a line table.
pub const MAX_PART: u64 = 16 << 10;
pub const MAX_PARTS: usize = 8;
/// How many different walk programs the kernel holds.
pub const MAX_WALK_PROGRAMS: u32 = 32;
pub const ADDRESSES: usize = 4;
/// Where [`Binding::interpreter`] is in [`Sample::flags`](crate::Sample::flags).
pub const FLAGS_SHIFT: u32 = 8;

/// Says that a process runs an interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Binding {
    /// What the walk program starts from, as distances from the start of the program's code.
    pub addresses: [u64; ADDRESSES],
    /// The walk program's, as its slot may have been given to another.
    pub id: u64,
    pub slot: u32,
    /// The daemon's number for the language, which comes back with samples and code.
    pub interpreter: u32,
}

/// What [`Frame::anchor`] is. It says where the frame, and those before it that have no anchor, belong
/// among the native ones.
pub mod anchor {
    /// An address within the native frame that runs them.
    pub const STACK: u32 = 0;
    /// The address of the native function that runs them.
    pub const LOOP: u32 = 1;
    /// The address of the native function that this frame stands for.
    pub const FUNCTION: u32 = 2;
    /// This is no frame, but an address on the native stack for [`NEXT_MARK`].
    pub const MARK: u32 = 3;
    /// They are run by the native frame that holds the next mark.
    pub const NEXT_MARK: u32 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Frame {
    /// As in [`CodePart::code`], or one of the constants.
    pub code: u64,
    /// 0 for none.
    pub anchor: u64,
    /// One of [`anchor`].
    pub anchor_kind: u32,
    /// A line, or a place in the bytecode. Negative before the first instruction.
    pub position: i32,
}

impl Frame {
    /// A code for a frame that is there only for its anchor.
    pub const STAND_IN: u64 = 0;
    pub const COLLECTOR: u64 = 1;
    pub const UNKNOWN_POSITION: i32 = i32::MAX;
}

/// A part of a function, sent when it is first sampled. `len` bytes follow, then padding.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodePart {
    pub kind: u32,
    /// Below [`MAX_PARTS`], with a meaning that the language gives it, or [`CodePart::LAST`].
    pub part: u8,
    pub interpreter: u8,
    /// A bit for each part that has been sent.
    pub sent: u8,
    /// Set if one could not be.
    pub is_lacking: u8,
    /// A hash of the function's place and names, so that one at a reused address is another.
    pub code: u64,
    pub detail: u32,
    pub len: u32,
}

impl CodePart {
    /// It has no bytes, and its detail is the function's first line.
    pub const LAST: u8 = u8::MAX;
}
