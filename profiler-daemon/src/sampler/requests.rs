//! What the stages of the pipeline ask of the loop around them.

use profiler_common::{StackHint, python::Layout};

pub enum KernelRequest {
    /// `None` removes the hint.
    Hint {
        tid: u32,
        hint: Option<StackHint>,
    },
    /// `key` is a sample's `image` or `program`.
    Interpreter {
        key: u64,
        layout: Layout,
    },
    ResendCgroups,
    ResendCode,
    /// Sampling has stopped for good, so the ends of blocks no longer matter.
    Finish,
}

#[derive(Default)]
pub struct Requests {
    pub kernel: Vec<KernelRequest>,
    /// Processes that ran code of which no event told.
    pub scan_processes: Vec<u32>,
    pub scan_all: bool,
    /// Parallel programs whose sleeping threads are to be looked at.
    pub read_sleepers: Vec<u32>,
}
