//! What an event does with its samples and records.

use fastrand::Rng;
use profiler_capture::{RawSample, sideband::Change};
use profiler_common::event::{LONG_BLOCK, Runner};
use profiler_profile::{Event, EventSet, Labels};
use profiler_sample::{Frame, Sample, Task};

use super::{blocks::SharedOutcome, delays::SharedStack, weights::Periods};

/// What all handlers work with. Times are on the monotonic clock.
pub struct Shared {
    /// Those that are sampled, and since when.
    pub events: EventSet,
    pub began: u64,
    pub periods: Periods,
    /// The times of the last two censuses.
    pub censuses: [u64; 2],
    /// No time before this may be charged any more.
    pub watermark: u64,
    /// The time since boot that the monotonic clock lacks.
    pub suspended: u64,
    /// Samples for which there was no room.
    pub dropped: u64,
    pub random: Rng,
}

impl Shared {
    pub fn process_start(&self, raw: &RawSample) -> u64 {
        raw.header.start_time.saturating_sub(self.suspended)
    }

    /// A route that says no more than how long the last census stands for.
    pub fn plain_route(&self) -> Route {
        Route { census_interval: self.censuses[1] - self.censuses[0], ..Route::default() }
    }
}

/// Where a stack goes once it has been unwound. That may take seconds, so this is decided first, in the order of time.
#[derive(Default)]
pub struct Route {
    /// The value of its label `wait`.
    pub wait: Option<&'static str>,
    /// Of its own block, or of the one that it ends.
    pub(super) outcome: Option<SharedOutcome>,
    /// For the thread's delays in the run queue.
    pub(super) stack: Option<SharedStack>,
    /// For what the census found: the nanoseconds since the census before.
    pub(super) census_interval: u64,
}

impl Route {
    /// The earliest time to which a sample that was taken at `time` may be charged. A census finds a block once it
    /// is a long one, and then charges those too that it has missed.
    pub fn reaches(&self, time: u64) -> u64 {
        time.saturating_sub(2 * (self.census_interval + LONG_BLOCK))
    }

    pub fn is_still_asleep(&self) -> bool {
        self.outcome.as_ref().is_some_and(|it| it.borrow().end.is_none())
    }
}

/// [`Ledger`](super::Ledger) has a method of the same name for most of these.
pub trait Handler {
    /// Those whose samples it is given.
    fn events(&self) -> EventSet;

    fn route(
        &mut self,
        _raw: &RawSample,
        _event: Event,
        _kernel_frames: &[Frame],
        shared: &mut Shared,
    ) -> Option<Route> {
        Some(shared.plain_route())
    }

    fn enter(
        &mut self,
        sample: Sample,
        raw: &RawSample,
        route: Route,
        shared: &mut Shared,
        out: &mut Vec<Sample>,
    ) -> Option<Sample>;

    fn apply(&mut self, _time: u64, _change: &Change, _describe: &dyn Fn(&Runner) -> Labels) {}

    fn settle(&mut self, _until: u64, _is_urgent: bool, _: &mut Shared, _out: &mut Vec<Sample>) {}

    /// The earliest time to which what it keeps may yet be charged.
    fn pending_since(&self) -> Option<u64> {
        None
    }

    fn change_events(&mut self, _before: EventSet, _after: EventSet, _now: u64) {}

    fn forget_thread(&mut self, _tid: u32) {}

    fn keep_tasks(&mut self, _is_kept: &dyn Fn(&Task) -> bool) {}

    fn keep_processes(&mut self, _is_alive: &dyn Fn(u32) -> bool) {}

    fn finish(&mut self, _out: &mut Vec<Sample>) {}
}
