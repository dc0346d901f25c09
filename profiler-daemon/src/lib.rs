//! Samples the system, unwinds and names the stacks, stores them, and serves queries.
//!
//! Data moves one way:
//!
//! ```text
//! kernel -> sampler (process, binary, unwind, runtime) -> store (symbolize) -> engine -> server, push
//! ```

pub mod binary;
mod bytes;
pub mod cli;
pub mod config;
pub mod count;
pub mod engine;
pub mod event;
pub mod fuzzing;
mod golang;
pub mod health;
pub mod kernel;
pub mod logging;
pub mod process;
pub mod push;
pub mod random;
pub mod runtime;
pub mod sample;
pub mod sampler;
pub mod server;
pub mod service;
pub mod store;
pub mod symbolize;
pub mod sys;
mod threads;
pub mod unwind;
pub mod users;

pub use self::bytes::hex;

/// The first call of every program that starts an [`engine::Engine`]. The symbol helper is the
/// same executable, and in that process this call does not return.
pub fn init() {
    sys::tune_allocator();
    symbolize::helper::run_if_asked();
    sys::limit_name_service();
}
