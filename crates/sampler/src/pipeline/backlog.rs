//! The samples that have no stack yet: those that wait for a binary or a runtime, and those of sleeping threads.

use std::collections::VecDeque;

use profiler_capture::{Cgroup, RawSample};
use profiler_process::Details;
use profiler_profile::Event;
use profiler_sample::Frame;

use crate::{ledger::Route, stacks::Job};

/// Further sleeping threads have only their kernel frames.
const MAX_UNREAD: usize = 1 << 15;
/// The stacks of so many sleeping threads are read at a time.
const ASLEEP_A_BATCH: usize = 64;

/// A stack on its way, and what else its sample is made of.
pub struct Pending {
    pub job: Job,
    pub event: Event,
    pub cgroup: Option<Cgroup>,
    pub details: Details,
    /// Outermost first.
    pub kernel_frames: Vec<Frame>,
    pub route: Route,
    /// How often its stack has been read, if the thread is asleep.
    pub readings: u8,
    /// The sample as it was before its stack was read.
    pub bare: Option<Box<RawSample>>,
    pub deadline: u64,
}

impl Pending {
    fn size(&self) -> usize {
        size_of::<Self>() + self.job.raw.stack.size() + self.job.raw.attachment.len()
    }
}

#[derive(Default)]
pub struct Backlog {
    max_bytes: usize,
    waiting: VecDeque<Pending>,
    waiting_bytes: usize,
    /// Threads that are asleep: those whose stacks are yet to be read, and those that are being read.
    unread: VecDeque<Pending>,
    being_read: Vec<Pending>,
}

impl Backlog {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    pub fn all(&self) -> impl Iterator<Item = &Pending> {
        self.waiting.iter().chain(&self.unread).chain(&self.being_read)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Pending> {
        self.waiting.iter()
    }

    /// When the oldest was sampled.
    pub fn since(&self) -> Option<u64> {
        let firsts = [self.waiting.front(), self.unread.front(), self.being_read.first()];
        firsts.into_iter().flatten().map(|it| it.job.raw.header.time).min()
    }

    pub fn add_waiting(&mut self, pending: Pending) {
        self.waiting_bytes += pending.size();
        self.waiting.push_back(pending);
    }

    /// Removes the oldest of those that wait, if they take too much memory.
    pub fn evict(&mut self) -> Option<Pending> {
        let oldest = self.waiting.pop_front_if(|_| self.waiting_bytes > self.max_bytes)?;
        self.waiting_bytes -= oldest.size();
        Some(oldest)
    }

    pub fn take_waiting(&mut self) -> VecDeque<Pending> {
        self.waiting_bytes = 0;
        std::mem::take(&mut self.waiting)
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty() || !self.being_read.is_empty()
    }

    pub fn has_room_for_unread(&self) -> bool {
        self.unread.len() < MAX_UNREAD
    }

    pub fn add_unread(&mut self, pending: Pending) {
        self.unread.push_back(pending);
    }

    /// The next sleeping threads whose stacks are to be read by `deadline`, if there is room for those.
    pub fn begin_reading(&mut self, deadline: u64) -> Vec<RawSample> {
        if !self.being_read.is_empty() || self.waiting_bytes > self.max_bytes / 4 {
            return Vec::new();
        }
        let next = self.unread.drain(..self.unread.len().min(ASLEEP_A_BATCH));
        self.being_read.extend(next.map(|it| Pending { deadline, ..it }));
        self.being_read.iter().map(|it| it.job.raw.clone()).collect()
    }

    pub fn is_reading_overdue(&self, now: u64) -> bool {
        self.being_read.first().is_some_and(|it| now >= it.deadline)
    }

    pub fn end_reading(&mut self) -> Vec<Pending> {
        std::mem::take(&mut self.being_read)
    }
}
