//! Runs the engine as a service: configuration, HTTP and push.

#![forbid(unsafe_code)]

pub mod config;
mod memory;
mod push;
mod server;
pub mod service;
mod status;
