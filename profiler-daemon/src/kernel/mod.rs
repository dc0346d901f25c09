//! The kernel's side: the eBPF program, the perf events and the kernel's own symbols.

pub mod attributes;
pub mod btf;
pub mod cpus;
mod offsets;
pub mod program;
mod rings;
pub mod sideband;
pub mod support;
pub mod symbols;
