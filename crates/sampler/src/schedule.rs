//! When to do work whose cost grows with the machine: less often, if it would take more than its share.

use std::time::Duration;

pub struct Schedule {
    /// It may take one part in this many of a CPU.
    cost_divisor: u64,
    pub last: u64,
    cost: u64,
    /// The CPU time of all that the last run has led to.
    spent: u64,
}

/// What the CPU budget leaves to one kind of work.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// In CPU seconds a second.
    pub share: f64,
    /// Its usual interval is so many times as long.
    pub stretch: u64,
}

impl Schedule {
    pub fn new(cost_divisor: u64, now: u64) -> Self {
        Self { cost_divisor, last: now, cost: 0, spent: 0 }
    }

    pub fn begin(&mut self, now: u64) {
        (self.last, self.spent) = (now, 0);
    }

    /// The time until it is due.
    pub fn remaining(&self, interval: u64, allowance: Allowance, now: u64) -> Duration {
        let affordable = (self.spent as f64 / allowance.share) as u64;
        let interval =
            (interval * allowance.stretch).max(self.cost * self.cost_divisor).max(affordable);
        Duration::from_nanos(self.last.saturating_add(interval).saturating_sub(now))
    }

    /// Takes the cost of a run itself. One that took long, as a first one does, delays the next only as far as the
    /// budget demands.
    pub fn note_cost(&mut self, nanos: u64) {
        self.cost = (3 * self.cost + nanos.min(4 * self.cost + 100_000)) / 4;
        self.add_follow_up(nanos);
    }

    /// Takes the cost of work that the last run has led to.
    pub fn add_follow_up(&mut self, nanos: u64) {
        self.spent += nanos;
    }
}

#[cfg(test)]
mod tests {
    use profiler_sys::SECOND;

    use super::*;

    #[test]
    fn what_a_run_leads_to_puts_off_the_next_until_it_is_paid_for() {
        let mut schedule = Schedule::new(1000, 0);
        let seconds = |schedule: &Schedule, share, stretch| {
            schedule.remaining(SECOND, Allowance { share, stretch }, 0).as_secs()
        };
        assert_eq!([1, 4].map(|stretch| seconds(&schedule, 0.125, stretch)), [1, 4]);
        schedule.add_follow_up(2 * SECOND);
        assert_eq!([0.125, f64::INFINITY].map(|share| seconds(&schedule, share, 1)), [16, 1]);
        schedule.begin(0);
        assert_eq!(seconds(&schedule, 0.125, 1), 1);
    }
}
