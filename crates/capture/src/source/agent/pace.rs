//! When the threads are next looked at.

use profiler_sys::SECOND;

/// With many threads, ticks come less often, so that looking at them takes no more than this part of the time.
const COST_DIVISOR: u64 = 10;
/// How long that share may be saved up. Without savings, one slow tick would make one sample stand for a long time.
const SAVING_NANOS: u64 = SECOND;

pub struct Pace {
    period: u64,
    pub next_tick: u64,
    /// The time by which the share has covered all ticks so far.
    paid_by: u64,
}

impl Pace {
    pub fn new(period: u64, now: u64) -> Self {
        Self { period, next_tick: now + period, paid_by: 0 }
    }

    /// After a tick that began at `now`, and took `cost` nanoseconds.
    pub fn advance(&mut self, now: u64, cost: u64) {
        self.paid_by = self.paid_by.max(now.saturating_sub(SAVING_NANOS)) + cost * COST_DIVISOR;
        self.next_tick =
            (self.next_tick + self.period).max(now + self.period / 2).max(self.paid_by);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = SECOND / 1000;

    /// The ticks in 100 s at 100 Hz, with each one's cost in milliseconds.
    fn ticks(cost: impl Fn(u64) -> u64) -> u64 {
        let (mut pace, mut count) = (Pace::new(10 * MILLISECOND, SECOND), 0);
        while pace.next_tick <= 101 * SECOND {
            pace.advance(pace.next_tick, cost(count) * MILLISECOND);
            count += 1;
        }
        count
    }

    #[test]
    fn a_slow_tick_now_and_then_delays_none() {
        assert_eq!(ticks(|count| if count % 100 == 0 { 50 } else { 0 }), 10_000);
    }

    #[test]
    fn slow_ticks_take_a_tenth_of_a_cpu() {
        assert!((2_000..=2_025).contains(&ticks(|_| 5)));
    }
}
