//! What the end-to-end tests and the benchmarks share.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed test, and should panic")]

pub mod alike;
pub mod applications;
mod daemon;
pub mod guest;
mod isolation;
pub mod managed;
pub mod page;
mod process;
pub mod recorded;
pub mod recording;
mod stacks;
mod turns;
mod workspace;

pub use self::{
    daemon::Daemon,
    isolation::{isolate_program, isolated},
    process::{Run, Running, children_cpu_seconds, eventually},
    stacks::{Stacks, margin, row},
    turns::Turn,
    workspace::{Scratch, built, workload},
};
