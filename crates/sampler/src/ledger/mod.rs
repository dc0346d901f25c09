//! Turns unwound stacks into the values of their events. A tick is one value at once; a wait or an allocation has its
//! value only later. Each event that is no plain tick has a [`Handler`].

mod allocations;
mod blocks;
mod counters;
mod delays;
mod handler;
mod memory;
mod tasks;
mod wait_kinds;
mod waits;
mod weights;

use fastrand::Rng;
use profiler_capture::{RawSample, sideband::Change};
use profiler_common::event::{LONG_BLOCK, Runner};
use profiler_profile::{Event, EventSet, Labels};
use profiler_sample::{Frame, Sample, Task};

pub use self::handler::Route;
use self::{
    handler::{Handler, Shared},
    weights::Periods,
};

fn handlers() -> Vec<Box<dyn Handler>> {
    vec![
        Box::new(counters::Counters),
        Box::<waits::Waits>::default(),
        Box::new(tasks::WaitingTasks),
        Box::new(memory::Growth),
        Box::new(memory::Sizes),
        Box::<allocations::Allocations>::default(),
    ]
}

pub struct Ledger {
    handlers: Vec<(EventSet, Box<dyn Handler>)>,
    shared: Shared,
}

impl Ledger {
    /// With `keeps_times`, a wait is charged to each tick of a recording that it lasts through.
    pub fn new(period: u64, keeps_times: bool) -> Self {
        let shared = Shared {
            events: EventSet::default(),
            began: 0,
            periods: Periods::new(period, keeps_times),
            censuses: [0; 2],
            watermark: 0,
            suspended: 0,
            dropped: 0,
            random: Rng::with_seed(0),
        };
        Self { handlers: handlers().into_iter().map(|it| (it.events(), it)).collect(), shared }
    }

    fn each(&mut self, mut visit: impl FnMut(&mut dyn Handler, &mut Shared)) {
        self.handlers.iter_mut().for_each(|(_, handler)| visit(&mut **handler, &mut self.shared));
    }

    fn handler_of(&mut self, event: Event) -> Option<(&mut dyn Handler, &mut Shared)> {
        let (_, handler) = self.handlers.iter_mut().find(|(events, _)| events.has(event))?;
        Some((&mut **handler, &mut self.shared))
    }

    pub fn set_events(&mut self, events: EventSet, now: u64) {
        self.each(|handler, shared| handler.change_events(shared.events, events, now));
        (self.shared.events, self.shared.began) = (events, now);
        self.begin_censuses(now);
    }

    /// `to_wall` is what the wall clock is ahead of the monotonic one.
    pub fn set_clock(&mut self, to_wall: i64) {
        self.shared.periods.to_wall = to_wall;
    }

    pub fn begin_censuses(&mut self, now: u64) {
        self.shared.censuses = [now; 2];
    }

    /// `suspended` is the time since boot that the monotonic clock lacks.
    pub fn note_census(&mut self, now: u64, suspended: u64) {
        (self.shared.censuses, self.shared.suspended) = ([self.shared.censuses[1], now], suspended);
    }

    /// The samples for which there was no room.
    pub fn dropped(&self) -> u64 {
        self.shared.dropped
    }

    /// `None` if the sample is of no use. Kernel frames are outermost first.
    pub fn route(
        &mut self,
        raw: &RawSample,
        event: Event,
        kernel_frames: &[Frame],
    ) -> Option<Route> {
        match self.handler_of(event) {
            Some((handler, shared)) => handler.route(raw, event, kernel_frames, shared),
            None => Some(Route::default()),
        }
    }

    /// Returns the sample if it is a tick or the like, which runtimes may yet change.
    pub fn enter(
        &mut self,
        sample: Sample,
        raw: &RawSample,
        route: Route,
        out: &mut Vec<Sample>,
    ) -> Option<Sample> {
        match self.handler_of(sample.event) {
            Some((handler, shared)) => handler.enter(sample, raw, route, shared, out),
            None => Some(sample),
        }
    }

    /// `describe` gives the labels of a thread that waited behind another.
    pub fn apply(&mut self, time: u64, change: &Change, describe: &dyn Fn(&Runner) -> Labels) {
        self.each(|handler, _| handler.apply(time, change, describe));
    }

    /// Waits are charged no further than `until`.
    pub fn settle(&mut self, until: u64, is_urgent: bool, out: &mut Vec<Sample>) {
        self.each(|handler, shared| handler.settle(until, is_urgent, shared, out));
    }

    pub fn pending_since(&self) -> Option<u64> {
        self.handlers.iter().filter_map(|(_, handler)| handler.pending_since()).min()
    }

    /// The earliest time that the next census should be able to charge.
    pub fn next_census_reaches(&self) -> u64 {
        self.shared.censuses[0].saturating_sub(2 * LONG_BLOCK)
    }

    /// Returns the watermark, which never goes back.
    pub fn advance_watermark(&mut self, time: u64) -> u64 {
        self.shared.watermark = self.shared.watermark.max(time);
        self.shared.watermark
    }

    /// For a thread that is no longer profiled.
    pub fn forget_thread(&mut self, tid: u32) {
        self.each(|handler, _| handler.forget_thread(tid));
    }

    pub fn keep_tasks(&mut self, is_kept: &dyn Fn(&Task) -> bool) {
        self.each(|handler, _| handler.keep_tasks(is_kept));
    }

    pub fn keep_processes(&mut self, is_alive: &dyn Fn(u32) -> bool) {
        self.each(|handler, _| handler.keep_processes(is_alive));
    }

    /// The values that are known only once sampling has ended.
    pub fn finish(&mut self) -> Vec<Sample> {
        let mut out = Vec::new();
        self.each(|handler, _| handler.finish(&mut out));
        out
    }
}
