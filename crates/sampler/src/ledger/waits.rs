//! The time in which threads do not run: blocks, and delays in the run queue. A block's stack serves its delay too.

use profiler_capture::{RawSample, sideband::Change};
use profiler_common::{
    detail::Released,
    event::{LONG_BLOCK, Runner},
    sample_flag::{ASLEEP, NO_USER_STACK, PREEMPTED, RELEASER},
};
use profiler_profile::{Event, EventSet, Labels};
use profiler_sample::{Frame, Sample, Task};

use super::{
    blocks::Blocks,
    delays::Delays,
    handler::{Handler, Route, Shared},
    wait_kinds,
};

#[derive(Default)]
pub struct Waits {
    blocks: Blocks,
    delays: Delays,
}

impl Handler for Waits {
    fn events(&self) -> EventSet {
        EventSet::of(&[Event::OFF_CPU, Event::RUN_QUEUE])
    }

    fn route(
        &mut self,
        raw: &RawSample,
        event: Event,
        kernel_frames: &[Frame],
        shared: &mut Shared,
    ) -> Option<Route> {
        let (header, mut route) = (&raw.header, shared.plain_route());
        let (thread, is_preempted) = ((header.pid, header.tid), raw.has_flag(PREEMPTED));
        match event {
            Event::OFF_CPU if raw.has_flag(RELEASER) => {
                let outcome = self.blocks.outcome_of(header.detail::<Released>()?.tid as u32);
                let outcome = outcome.filter(|_| !wait_kinds::is_interruption(kernel_frames))?;
                outcome.borrow_mut().awaits_releaser = true;
                route.outcome = Some(outcome);
            }
            Event::OFF_CPU => {
                let (tid, time, interval) = (header.tid, header.time, route.census_interval);
                let (outcome, interval) = if raw.has_flag(ASLEEP) {
                    self.blocks.begin_found(tid, time, interval, header.sent == 0)
                } else {
                    (self.blocks.begin(tid, time), interval)
                };
                (route.outcome, route.census_interval) = (Some(outcome), interval);
                route.wait = Some(wait_kinds::of(kernel_frames, raw));
                if shared.events.has(Event::RUN_QUEUE) {
                    route.stack = self.delays.expect(thread, false);
                }
            }
            _ if raw.has_flag(NO_USER_STACK) && kernel_frames.is_empty() && !is_preempted => {
                route.stack = Some(self.delays.expect_last(thread))
            }
            _ => {
                route.stack = self.delays.expect(thread, is_preempted);
                shared.dropped += u64::from(route.stack.is_none());
            }
        }
        Some(route)
    }

    fn enter(
        &mut self,
        sample: Sample,
        raw: &RawSample,
        route: Route,
        shared: &mut Shared,
        _: &mut Vec<Sample>,
    ) -> Option<Sample> {
        if let Some(stack) = route.stack {
            stack.replace(Some(sample.clone()));
        }
        let (header, outcome) = (&raw.header, route.outcome?);
        match () {
            () if raw.has_flag(RELEASER) => {
                let outcome = &mut *outcome.borrow_mut();
                (outcome.releaser, outcome.awaits_releaser) = (Some(sample), false);
            }
            () if !shared.events.has(Event::OFF_CPU) => {}
            () if !raw.has_flag(ASLEEP) => self.blocks.add(sample, header.sent, outcome),
            () if header.sent == 0 => self.blocks.add(sample, header.time, outcome),
            // The census tells when the block became a long one.
            () => {
                let began = header.sent.saturating_sub(LONG_BLOCK);
                let missed =
                    shared.process_start(raw).max(shared.began).max(shared.watermark)..began;
                self.blocks.add_found(sample, missed, LONG_BLOCK + route.census_interval, outcome)
            }
        }
        None
    }

    fn apply(&mut self, time: u64, change: &Change, describe: &dyn Fn(&Runner) -> Labels) {
        match *change {
            Change::Exit { tid, .. } => {
                self.blocks.exit(tid, time);
                self.delays.forget(tid);
            }
            Change::WakeUp { tid, woken } => self.blocks.end(tid, time, woken),
            Change::Delay(delay) => self.delays.add(delay, describe(&delay.behind)),
            _ => {}
        }
    }

    fn settle(&mut self, until: u64, is_urgent: bool, shared: &mut Shared, out: &mut Vec<Sample>) {
        self.blocks.charge(until, is_urgent, &mut shared.periods, out);
        self.delays.charge(&mut shared.periods, out);
    }

    fn pending_since(&self) -> Option<u64> {
        self.blocks.pending_since().into_iter().chain(self.delays.pending_since()).min()
    }

    fn change_events(&mut self, before: EventSet, after: EventSet, now: u64) {
        // The kernel then forgets every thread too.
        if self.events().iter().any(|it| before.has(it) != after.has(it)) {
            self.blocks.end_all(now);
            self.delays.sweep(|_| false);
        }
        self.blocks.splits_ends = after.has(Event::RUN_QUEUE);
    }

    fn forget_thread(&mut self, tid: u32) {
        self.delays.forget(tid);
    }

    fn keep_tasks(&mut self, is_kept: &dyn Fn(&Task) -> bool) {
        self.delays.keep(is_kept);
    }

    fn keep_processes(&mut self, is_alive: &dyn Fn(u32) -> bool) {
        self.delays.sweep(is_alive);
    }
}
