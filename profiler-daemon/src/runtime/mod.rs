//! Languages whose functions are not in a binary.
//!
//! Each is a [`Runtime`], which sees every unwound stack and adds or names frames. To add one,
//! write its module and list it in [`all`]; one that reads an interpreter's memory also needs a
//! kind of [`Interpreter`] and a walker in the kernel program.

mod interpreter;
pub mod jit;
pub mod python;

use std::sync::Arc;

use profiler_analysis::profile::{Function, Truncation};

pub use self::interpreter::Interpreter;
use crate::{
    binary::Workers,
    process::AddressSpace,
    sample::{Frame, LateName},
    sampler::{KernelRequest, RawSample},
};

/// A user stack, innermost first.
#[derive(Default)]
pub struct Stack {
    pub frames: Vec<StackFrame>,
    pub truncation: Option<Truncation>,
}

pub struct StackFrame {
    pub frame: Frame,
    /// Its instruction and stack pointers in the process; 0 if it is not machine code.
    pub ip: u64,
    pub sp: u64,
}

/// What a runtime has to say besides stacks.
#[derive(Default)]
pub struct Output {
    pub kernel: Vec<KernelRequest>,
    pub late_names: Vec<LateName>,
    /// Set if the next samples should be seen soon.
    pub is_stirred: bool,
}

pub trait Runtime {
    /// Sees the kernel's records that are not part of a sample.
    fn receive(&mut self, _record: &[u8], _output: &mut Output) {}

    /// Sees a sample that cannot be unwound yet.
    fn glance(&mut self, _of: &RawSample, _space: &AddressSpace, _output: &mut Output) {}

    fn weave(
        &mut self,
        of: &RawSample,
        space: &AddressSpace,
        stack: &mut Stack,
        output: &mut Output,
    );

    /// Called after each drain. With `is_urgent`, a query waits for what can be named by `now`.
    /// Returns whether a query must still wait.
    fn tend(&mut self, _now: u64, _is_urgent: bool, _output: &mut Output) -> bool {
        false
    }

    /// Forgets the processes that have ended.
    fn sweep(&mut self, _is_alive: &dyn Fn(u32) -> bool) {}
}

/// A runtime reads files on the `workers`, and then calls `wake`.
pub fn all(workers: Workers, wake: Arc<dyn Fn() + Send + Sync>) -> Vec<Box<dyn Runtime>> {
    vec![Box::new(jit::Jit::new(workers, wake)), Box::<python::Python>::default()]
}

/// A function that a runtime has named.
#[derive(Clone, Debug)]
pub struct NamedFunction {
    function: Arc<Function>,
    /// A hash of it, which stands in for an address.
    entry: u64,
}

impl NamedFunction {
    pub fn new(function: Function) -> Self {
        let Function { name, file, start_line } = &function;
        let hash = blake3::hash(format!("{start_line}\0{file}\0{name}").as_bytes());
        // Above every address of a process, and with room for the line.
        let entry = crate::bytes::read::<u64>(hash.as_bytes(), 0).unwrap_or(0) >> 3 | 1 << 61;
        Self { function: Arc::new(function), entry }
    }

    pub fn frame(&self, module: &Arc<crate::sample::Module>, line: u32) -> Frame {
        let (address, function) = (self.entry + u64::from(line), Some(self.function.clone()));
        Frame { module: module.clone(), address, entry: self.entry, function }
    }
}
