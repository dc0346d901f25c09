//! Turns unwound stacks into the values of their events. A tick is one value at once; a wait or an allocation has its
//! value only later.

use fastrand::Rng;
use profiler_capture::RawSample;
use profiler_common::{
    event::LONG_BLOCK,
    sample_flag::{ASLEEP, NO_USER_STACK, PREEMPTED, RELEASER},
};
use profiler_sample::{Frame, Sample};
use profiler_settings::{Event, EventSet, Trigger};

use crate::{
    allocations::Allocations,
    blocks::{Blocks, SharedOutcome},
    delays::{Delays, SharedStack},
    wait_kinds,
    weights::{Periods, round},
};

/// Significant bits of a counter's period, and of the size of an allocation.
const PERIOD_BITS: u32 = 3;
const SIZE_BITS: u32 = 8;

/// Where a stack goes once it has been unwound. It is decided in the order of time.
#[derive(Default)]
pub struct Route {
    /// Of its own block, or of the one that it ends.
    pub outcome: Option<SharedOutcome>,
    stack: Option<SharedStack>,
    /// For what the census found: the nanoseconds since the census before.
    interval: u64,
}

pub struct Ledger {
    pub events: EventSet,
    pub periods: Periods,
    pub blocks: Blocks,
    pub delays: Delays,
    pub allocations: Allocations,
    /// The times of the last two censuses.
    pub censuses: [u64; 2],
    /// The time since boot that the monotonic clock lacks.
    pub suspended: u64,
    /// Samples for which there was no room.
    pub dropped: u64,
    /// When the events were chosen.
    began: u64,
    random: Rng,
}

impl Ledger {
    pub fn new(period: u64) -> Self {
        let (events, blocks, delays, allocations, censuses) = Default::default();
        Self {
            events,
            periods: Periods::new(period),
            blocks,
            delays,
            allocations,
            censuses,
            dropped: 0,
            suspended: 0,
            began: 0,
            random: Rng::with_seed(0),
        }
    }

    pub fn set_events(&mut self, events: EventSet, now: u64) {
        // The kernel then forgets every thread too.
        if [Event::OFF_CPU, Event::RUN_QUEUE]
            .iter()
            .any(|it| events.has(*it) != self.events.has(*it))
        {
            self.blocks.end_all(now);
            self.delays.sweep(|_| false);
        }
        (self.events, self.censuses, self.began) = (events, [now; 2], now);
        self.blocks.splits_ends = events.has(Event::RUN_QUEUE);
    }

    /// `None` if the sample is of no use. Kernel frames are outermost first.
    pub fn route(
        &mut self,
        raw: &RawSample,
        event: Event,
        kernel_frames: &[Frame],
    ) -> Option<Route> {
        let (header, mut route) = (
            &raw.header,
            Route { interval: self.censuses[1] - self.censuses[0], ..Route::default() },
        );
        let thread = (header.pid, header.tid);
        match event {
            Event::OFF_CPU if raw.has_flag(RELEASER) => {
                let outcome = self
                    .blocks
                    .outcome_of(header.detail as u32)
                    .filter(|_| !wait_kinds::is_interruption(kernel_frames))?;
                outcome.borrow_mut().awaits_releaser = true;
                route.outcome = Some(outcome);
            }
            Event::OFF_CPU => {
                if raw.has_flag(ASLEEP) {
                    self.blocks.note_found(header.tid);
                }
                route.outcome = Some(self.blocks.begin(header.tid, header.time));
                route.stack = self
                    .events
                    .has(Event::RUN_QUEUE)
                    .then(|| self.delays.expect(thread, false))
                    .flatten();
            }
            Event::RUN_QUEUE
                if raw.has_flag(NO_USER_STACK)
                    && kernel_frames.is_empty()
                    && !raw.has_flag(PREEMPTED) =>
            {
                route.stack = Some(self.delays.expect_last(thread))
            }
            Event::RUN_QUEUE => {
                route.stack = self.delays.expect(thread, raw.has_flag(PREEMPTED));
                self.dropped += u64::from(route.stack.is_none());
            }
            Event::ALLOCATED => {
                self.dropped +=
                    u64::from(!self.allocations.begin((header.pid, header.detail), header.time))
            }
            _ => {}
        }
        Some(route)
    }

    /// Returns the sample if it is a tick or the like, which runtimes may yet change.
    pub fn enter(
        &mut self,
        mut sample: Sample,
        raw: &RawSample,
        route: Route,
        out: &mut Vec<Sample>,
    ) -> Option<Sample> {
        let header = &raw.header;
        let process_start = header.start_time.saturating_sub(self.suspended);
        if let Some(stack) = route.stack {
            stack.replace(Some(sample.clone()));
        }
        match (sample.event, route.outcome) {
            (_, Some(outcome)) if raw.has_flag(RELEASER) => {
                let outcome = &mut *outcome.borrow_mut();
                (outcome.releaser, outcome.awaits_releaser) = (Some(sample), false);
            }
            (_, Some(_)) if !self.events.has(Event::OFF_CPU) => {}
            (_, Some(outcome)) if !raw.has_flag(ASLEEP) => {
                self.blocks.add(sample, header.sent, outcome)
            }
            (_, Some(outcome)) if header.sent == 0 => self.blocks.add(sample, header.time, outcome),
            // The census tells when the block became a long one.
            (_, Some(outcome)) => {
                let began = header.sent.saturating_sub(LONG_BLOCK);
                let missed = process_start.max(self.began)..began;
                self.blocks.add_found(sample, missed, LONG_BLOCK + route.interval, outcome)
            }
            (Event::RUN_QUEUE, _) => {}
            (Event::GOROUTINES, _) => {
                sample.tid = 0;
                self.periods.charge_at(&sample, sample.time, header.weight, out)
            }
            (Event::RESIDENT, _) => {
                let began = header.time.saturating_sub(route.interval).max(process_start);
                let time = began..header.time;
                self.periods.charge_size(&Sample { tid: 0, ..sample }, header.detail, time, out)
            }
            (Event::MEMORY, _) => out.push(Sample { count: header.detail, ..sample }),
            (Event::ALLOCATED, _) => {
                sample.weight = round(header.weight, SIZE_BITS, &mut self.random);
                let weight = raw.recorded.as_ref().map_or(sample.weight, |it| {
                    round(it.bytes_in_use, SIZE_BITS, &mut self.random)
                });
                let in_use =
                    || Sample { event: Event::IN_USE, weight, is_repeat: true, ..sample.clone() };
                self.allocations.describe((header.pid, header.detail), header.time, in_use);
                out.extend((sample.weight > 0).then_some(sample));
            }
            (event, _) if matches!(event.trigger(), Trigger::Counter { .. }) => {
                return Some(Sample {
                    weight: round(header.weight, PERIOD_BITS, &mut self.random),
                    ..sample
                });
            }
            _ => return Some(sample),
        }
        None
    }

    /// Waits are charged no further than `until`.
    pub fn settle(&mut self, until: u64, is_urgent: bool, out: &mut Vec<Sample>) {
        self.blocks.charge(until, is_urgent, &mut self.periods, out);
        self.delays.charge(&mut self.periods, out);
    }
}
