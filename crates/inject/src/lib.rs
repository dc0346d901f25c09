//! Puts the [agent](profiler_agent) into each process of a command, and answers it.
//!
//! A thread is traced only for the length of an `exec`. At its end the thread is sent through a bootstrap, which loads
//! the agent and then starts the program. All else the agent asks for through the pool, and waits for in its own code.
//! So no thread is ever interrupted, and no system call.

#![forbid(unsafe_code)]

mod exec;
mod hooks;
mod obstacle;
mod remote;
mod server;
mod sites;
mod slots;
mod stubs;

pub use self::{
    obstacle::Obstacle,
    remote::Remote,
    server::{Client, Server},
};

/// The agent has code for no other processor.
pub const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");
