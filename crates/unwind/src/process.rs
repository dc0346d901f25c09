//! What the unwinder is given: a thread at one moment, and a view of its process.

use std::rc::Rc;

use profiler_binary::ElfAddress;
use profiler_cpu::{Finding, PlainRule, Registers, StackCopy, StepError};
use profiler_profile::Truncation;

use crate::UnwindInfo;

/// A thread at one moment.
#[derive(Clone, Copy)]
pub struct Capture<'a> {
    /// The words of its processor's `UserRegisters`.
    pub registers: &'a [u64],
    pub stack: &'a StackCopy,
    /// Where the thread's own stack ends, or 0.
    pub stack_end: u64,
}

/// What is at an address of a process. `M` identifies a module to the caller.
pub enum Code<M> {
    Binary {
        module: M,
        info: Rc<UnwindInfo>,
        address: ElfAddress,
    },
    /// Made at run time, in a region that begins at `start`.
    Generated {
        module: M,
        start: u64,
    },
    Unreadable {
        module: M,
        file_offset: u64,
    },
    /// Not known yet; the walk must be repeated later.
    Pending,
    Unmapped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineFrame<M> {
    pub module: M,
    /// As the module numbers it. For a caller, it lies within the call instruction.
    pub address: u64,
    /// Where the function begins; `address` if that is unknown.
    pub entry: u64,
    /// `address` as the process numbers it.
    pub ip: u64,
    pub sp: u64,
    /// Whether it is the code to which a signal handler returns.
    pub is_signal_return: bool,
}

/// Where a walk stands.
pub struct Cursor<'a> {
    pub registers: &'a Registers,
    pub stack: &'a StackCopy,
    /// The binary's own rule for this frame, if it has a plain one.
    pub rule: Option<PlainRule>,
    /// For a frame in a binary that has no rule for it: what its machine code suggests.
    pub finding: Option<Finding>,
}

/// Where a frame leads.
#[derive(Clone, Copy)]
pub enum Step {
    Call(Registers),
    /// The next frame made no call: it was interrupted.
    Interruption(Registers),
    Root,
    /// There is a caller, and no way to find it.
    Lost,
    /// The same, for a reason that a runtime knows.
    Cut(Truncation),
    /// Not known yet; the walk must be repeated later.
    Pending,
}

pub trait Process {
    type Module;

    fn find(&mut self, address: u64) -> Code<Self::Module>;
    fn is_code(&self, address: u64) -> bool;
    /// The machine code at some addresses, if the thread's frame pointer is not known and has to be found from it.
    fn read_code(&self, _addresses: std::ops::Range<u64>) -> Option<Vec<u8>> {
        None
    }

    /// Gets each frame, innermost first. This is where a runtime steps over a frame of its own: with
    /// `None`, the unwinder finds the caller by itself.
    fn visit(
        &mut self,
        frame: MachineFrame<Self::Module>,
        cursor: &Cursor<'_>,
    ) -> Option<Result<Step, StepError>>;
}
