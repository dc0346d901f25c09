//! What the loop does once a second or less often.

use profiler_sys::{self as sys, SECOND};

use super::Loop;
use crate::governor::Load;

const CHORES_NANOS: u64 = SECOND - SECOND / 20;
const CPU_CHECK_NANOS: u64 = 2 * SECOND;
/// How often the process table is compared with the list in `/proc`.
const LISTING_NANOS: u64 = 60 * SECOND;
/// Shifting the clocks' phase loses half a period on average, so it is done once in this many.
const PERIODS_A_PHASE: u64 = 1500;
/// A query has read history by then, and a later one about the past is not to be warned of what that one missed.
const QUERY_NANOS: u64 = 30 * SECOND;

/// When each chore was last done, on the monotonic clock.
pub(super) struct Chores {
    pub sweep: u64,
    pub last_query: u64,
    cpu_check: u64,
    listing: u64,
    phase_shift: u64,
}

impl Chores {
    pub fn new(now: u64) -> Self {
        Self { sweep: 0, last_query: now, cpu_check: now, listing: now, phase_shift: now }
    }

    pub fn are_due(&mut self, now: u64) -> bool {
        is_due(&mut self.sweep, CHORES_NANOS, now)
    }
}

/// Says whether `interval` has passed, and if so begins the next.
fn is_due(last: &mut u64, interval: u64, now: u64) -> bool {
    let is_due = now >= *last + interval;
    if is_due {
        *last = now;
    }
    is_due
}

impl Loop {
    pub(super) fn do_chores(&mut self, now: u64) {
        self.pipeline.sweep();
        self.readers.begin_second();
        if self.stopped.is_some() {
            return;
        }
        if is_due(&mut self.chores.cpu_check, CPU_CHECK_NANOS, now) {
            self.pipeline.labeler.set_host(sys::host_name());
            self.check_cpus();
        }
        let phase_nanos = PERIODS_A_PHASE * SECOND / u64::from(self.frequency());
        if is_due(&mut self.chores.phase_shift, phase_nanos, now) {
            self.source.shift_phase();
        }
        if self.governor.is_due(now) {
            let load = Load {
                time: now,
                cpu_seconds: self.health.cpu_seconds_without_queries(),
                overflows: self.health.overflows(),
            };
            let before = self.frequency();
            self.governor.judge(load, self.options.frequency);
            self.apply_budget();
            self.apply_frequency(before);
        }
        self.report_census_delay();
        if is_due(&mut self.chores.last_query, QUERY_NANOS, now) {
            self.health.late_samples.set(0);
        }
        // Events are lost when the machine is busiest, and a scan of all its processes then costs most.
        let may_scan = self.readers.may_scan(self.governor.allowance(), now);
        if may_scan && std::mem::take(&mut self.pipeline.requests.scan_all) {
            self.readers.scan(self.options.scope);
        } else if is_due(&mut self.chores.listing, LISTING_NANOS, now) {
            self.readers.list_processes();
        }
    }

    /// Gives the governor its budget, and tells the other threads how things stand.
    pub(super) fn apply_budget(&mut self) {
        let cpus = self.health.cpus.get().max(1) as f64;
        self.governor.set_budget(self.cpu_budget.map(|share| share * cpus));
        let limit = self.governor.is_overdrawn().then(|| self.governor.allowance().share);
        self.health.budget.limit_to(limit);
    }

    pub(super) fn frequency(&self) -> u32 {
        self.governor.frequency(self.options.frequency)
    }

    pub(super) fn apply_frequency(&mut self, before: u32) {
        self.health.report("the frequency", self.governor.problem(self.options.frequency));
        if self.frequency() != before {
            self.source.stop();
            self.check_cpus();
        }
    }

    pub(super) fn check_cpus(&mut self) {
        let result = self.source.start(self.frequency());
        self.pipeline.requests.scan_all |= result.as_ref().is_ok_and(|missed| *missed);
        self.health.report(
            "sampling",
            result.err().map(|error| format!("not every CPU is sampled: {error:#}")),
        );
    }
}
