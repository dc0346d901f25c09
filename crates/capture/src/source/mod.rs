//! Where samples and process events come from.

mod accounts;
mod agent;
mod ebpf;
mod own;
mod owners;
mod perf;
mod queue;
mod whole_machine;

use std::os::fd::BorrowedFd;

use anyhow::Result;
use profiler_common::StackHint;
use profiler_profile::{Event, EventSet};
use profiler_sys::launch::Gate;

pub use self::{ebpf::Ebpf, perf::record::parse_sample};
pub use crate::options::{Method, Options, Scope};
use crate::{RawSample, inbox::Inbox, still::Asleep};

/// `launcher` is the thread that will spawn a command.
pub fn open(options: &Options, launcher: u32) -> Result<Box<dyn Source>> {
    Ok(match options.method {
        Method::Ebpf => Box::new(Ebpf::open(options)?),
        Method::Perf if options.scope == Scope::All => {
            Box::new(whole_machine::WholeMachine::open(options)?)
        }
        Method::Perf | Method::Trace => Box::new(own::OwnProcesses::open(options, launcher)?),
    })
}

/// What the later stages ask of the kernel program.
#[derive(Debug, PartialEq, Eq)]
pub enum KernelRequest {
    /// `None` removes the hint.
    Hint {
        tid: u32,
        hint: Option<StackHint>,
    },
    /// Has the frames of an interpreter read. The key is a sample's `image` or `program`.
    Interpreter {
        key: u64,
        /// If set, it holds only for this process of the image. Forked children may each load a library elsewhere.
        pid: Option<u32>,
        binding: profiler_common::interpreter::Binding,
        walk_program: std::sync::Arc<profiler_common::walk_program::WalkProgram>,
    },
    /// Sets an entry in a map of a runtime's kernel half.
    Update {
        map: &'static str,
        key: Vec<u8>,
        value: Vec<u8>,
    },
    /// A sample of this process had too little of its stack, and no hint applied to it.
    StackCut {
        pid: u32,
    },
    ResendCgroups,
    /// Sampling has stopped for good, so the ends of blocks no longer matter.
    Finish,
}

/// What draining found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drained {
    Everything,
    /// More is waiting, and what was taken is complete only up to this time.
    Until(u64),
}

#[derive(Clone, Copy)]
pub struct Counts {
    pub taken: u64,
    /// Of those taken.
    pub lost: u64,
    pub cpus: usize,
}

/// Puts a source in front of the real one. A benchmark uses it to replay samples.
pub type Filter = Box<dyn FnOnce(Box<dyn Source>) -> Box<dyn Source> + Send>;

pub trait Source {
    /// Says what the next [`Source::start`] samples. Returns those that it cannot, each with the cause.
    fn choose(&mut self, wanted: EventSet) -> Vec<(Event, anyhow::Error)>;

    /// Samples wherever it does not yet. Returns whether process events may have been missed.
    fn start(&mut self, frequency: u32) -> Result<bool>;
    /// Says which counters some CPUs lack.
    fn missing_counters(&self) -> Option<String> {
        None
    }

    /// Says why the samples may not fall evenly on the work.
    fn bias(&self) -> Option<String> {
        None
    }

    /// A command is held until its gate is opened.
    fn launch(&mut self, gate: Gate) {
        gate.open(|_| Ok(()));
    }

    /// Starts the timers' periods anew, so that they do not stay in step with any work for long.
    fn shift_phase(&mut self) {}

    /// Process events go on.
    fn stop(&mut self);
    /// One of these is readable when it is time to drain.
    fn fds(&self) -> Vec<BorrowedFd<'_>>;
    fn drain(&mut self, inbox: &mut Inbox) -> Drained;
    /// Adds each process's resident size, and the threads that are in a long block which no sample stands for.
    fn take_census(&mut self, _inbox: &mut Inbox) -> Result<()> {
        Ok(())
    }

    fn describe_asleep(&self, sample: RawSample) -> Asleep {
        Asleep { sample, interpreter: None }
    }

    /// Says why the heap cannot be sampled any further.
    fn check_heap(&mut self) -> Option<String> {
        None
    }

    fn request(&mut self, request: KernelRequest);
    /// Since it was made.
    fn counts(&mut self) -> Counts;
}
