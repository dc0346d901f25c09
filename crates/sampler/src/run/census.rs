//! What is read at intervals and not sampled: the kernel's threads, and the runtimes' own tasks.

use std::time::Duration;

use profiler_capture::Scope;
use profiler_profile::Event;
use profiler_sys as sys;
use profiler_sys::{SECOND, workers::Workers};

use super::Loop;
use crate::{Mailbox, Message};

/// How often the census is taken for blocks, and of chosen processes.
const BLOCKS_INTERVAL: u64 = SECOND;
const CHOSEN_INTERVAL: u64 = SECOND / 10;
/// A census that is put off for longer than one of history's windows is told of.
const NOTABLE_DELAY: Duration = Duration::from_secs(10);

impl Loop {
    /// `None` if no event needs one, or sampling has stopped.
    pub(super) fn census_interval(&self) -> Option<u64> {
        let events = self.outbox.events;
        let has_blocks = events.has(Event::OFF_CPU) || events.has(Event::ALLOCATED);
        let interval = match self.options.scope {
            Scope::All if has_blocks => BLOCKS_INTERVAL,
            Scope::All => self.policy.census_interval,
            _ => CHOSEN_INTERVAL,
        };
        ((has_blocks || events.has(Event::RESIDENT)) && self.stopped.is_none()).then_some(interval)
    }

    /// Takes it if it is due, or a query wants the present. Returns the time until the next.
    pub(super) fn take_census(&mut self, is_asked: bool) -> Duration {
        let (Some(interval), now) = (self.census_interval(), sys::monotonic_nanos()) else {
            return Duration::MAX;
        };
        // Another would only add to the threads that are yet to be read. The end of a reading wakes the loop.
        if self.pipeline.has_unread() && !is_asked {
            return Duration::MAX;
        }
        // One that is nearly due spares a wake-up.
        let allowance = self.governor.allowance();
        let remaining = self.census.remaining(interval, allowance, now);
        if remaining > Duration::from_nanos(interval / 4) && !is_asked {
            return remaining;
        }
        let (result, cost) =
            sys::cpu_nanos_of(|| self.source.take_census(&mut self.pipeline.inbox));
        self.health.report(
            "the census",
            result
                .err()
                .map(|error| format!("resident sizes and long blocks are missing: {error:#}")),
        );
        let suspended = sys::boot_nanos().saturating_sub(sys::monotonic_nanos());
        self.pipeline.ledger.note_census(now, suspended);
        self.census.begin(now);
        self.census.note_cost(cost);
        self.census.remaining(interval, allowance, now)
    }

    pub(super) fn report_census_delay(&self) {
        let (census, allowance) = (&self.census, self.governor.allowance());
        let interval =
            self.census_interval().map(|it| census.remaining(it, allowance, census.last));
        let problem = (interval > Some(NOTABLE_DELAY)).then(|| {
            "long waits and resident sizes are looked at less often than every 10 s, to save CPU time: \
             totals stay right, but their times are rough"
                .into()
        });
        self.health.report("the census's interval", problem);
    }

    /// Has runtimes read their own tasks and records, if that is due. Returns the time until it is.
    pub(super) fn survey(&mut self, now: u64) -> Duration {
        let (events, allowance) = (self.outbox.events, self.governor.allowance());
        let is_wanted = (events.has(Event::OFF_CPU) || events.has(Event::ALLOCATED))
            && self.surveying.is_none();
        let Some(interval) = self.census_interval().filter(|_| is_wanted) else {
            self.survey.last = self.surveying.unwrap_or(now);
            return Duration::MAX;
        };
        if self.survey.remaining(interval, allowance, now) < Duration::from_nanos(interval / 4) {
            let surveys = self.pipeline.stacks.runtimes.surveys(events, now - self.survey.last);
            self.survey.begin(now);
            let has_work = !surveys.is_empty();
            let job = move |mailbox: &Mailbox| {
                let (results, cost) =
                    sys::cpu_nanos_of(|| surveys.into_iter().map(|survey| survey()).collect());
                mailbox.send(Message::Surveyed(results, cost));
            };
            self.surveying = (has_work && self.readers.run(Workers::MEMORY, job)).then_some(now);
        }
        self.survey.remaining(interval, allowance, now)
    }
}
