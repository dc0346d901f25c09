//! Where samples and process events come from.

mod ebpf;
mod perf;
mod perf_record;

use std::os::fd::BorrowedFd;

use anyhow::Result;

pub use self::{ebpf::Ebpf, perf::Perf, perf_record::parse_sample};
use super::{inbox::Inbox, requests::KernelRequest};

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
    /// Samples wherever it does not yet. Returns whether process events may have been missed.
    fn start(&mut self, frequency: u32) -> Result<bool>;
    /// Process events go on.
    fn stop(&mut self);
    /// One of these is readable when it is time to drain.
    fn fds(&self) -> Vec<BorrowedFd<'_>>;
    fn drain(&mut self, inbox: &mut Inbox) -> Drained;
    fn request(&mut self, request: KernelRequest);
    /// Since it was made.
    fn counts(&mut self) -> Counts;
}
