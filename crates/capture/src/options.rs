//! What to sample, and how.

use profiler_profile::EventSet;

/// Which processes of this PID namespace are sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Process(u32),
    /// The processes that the thread which starts the sampler spawns afterwards, and theirs.
    Descendants,
}

/// How the kernel is asked for samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Ebpf,
    /// Plain perf events, which a user may open on their own processes, and root on all.
    Perf,
    /// An agent in each process of a command that we start.
    Trace,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub frequency: u32,
    pub events: EventSet,
    pub scope: Scope,
    pub method: Method,
    /// Whether a user waits for these samples, so that losing none matters more than what they cost.
    pub is_recording: bool,
    /// The calls of an allocator in a second above which the heap is no longer sampled.
    pub max_allocator_rate: u64,
}
