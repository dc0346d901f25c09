//! Raw samples and process events from the kernel: through the eBPF program, plain perf events, or an agent in a command.

#![forbid(unsafe_code)]

pub mod attributes;
pub mod btf;
mod cpus;
mod heap;
mod hooks;
mod inbox;
pub mod object;
mod offsets;
mod options;
pub mod program;
mod rings;
pub mod sideband;
pub mod sleepers;
pub mod source;
pub mod still;
pub mod support;
pub mod uprobes;

pub use profiler_inject::IS_SUPPORTED as HAS_AGENT;

pub use self::{
    inbox::{Accounted, Cgroup, Inbox, RawSample, Recorded},
    options::{Method, Scope},
    source::KernelRequest,
};
