//! Slows the profiler down while it falls behind or costs more than it may.
//!
//! Each sample carries the period at which it was taken, and each census its interval, so totals stay right.

use profiler_sys::SECOND;

use crate::schedule::Allowance;

/// CPU time is judged over this long, as reading one binary can take a good part of a second.
const PERIOD_NANOS: u64 = 5 * SECOND;
/// The frequency doubles again after this many periods with room to spare.
const CALM_PERIODS: u32 = 6;
/// So many seconds of the budget can be saved up for a burst, such as a deployment's new binaries, or be owed.
const SAVED_SECONDS: f64 = 60.0;
/// Work that is done at intervals is slowed by at most this many halvings.
const MAX_STRETCHES: u32 = 4;
/// The part of the budget for each kind of work other than sampling.
const PART_OF_EACH: f64 = 1.0 / 3.0;

/// Totals since the start.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub time: u64,
    pub cpu_seconds: f64,
    /// Samples that were lost, or came without their stack.
    pub overflows: u64,
}

#[derive(Default)]
pub struct Governor {
    /// In CPU seconds a second. Without one, nothing is slowed.
    budget: Option<f64>,
    last: Option<Load>,
    /// The CPU seconds that have been taken beyond the budget, and not yet been made up for.
    excess: f64,
    halvings: u32,
    calm_periods: u32,
    cause: &'static str,
}

impl Governor {
    pub fn set_budget(&mut self, budget: Option<f64>) {
        self.budget = budget;
    }

    pub fn is_due(&self, now: u64) -> bool {
        self.budget.is_some() && self.last.is_none_or(|last| now >= last.time + PERIOD_NANOS)
    }

    pub fn judge(&mut self, load: Load, configured: u32) {
        let Some((last, budget)) = self.last.replace(load).zip(self.budget) else { return };
        let seconds = (load.time - last.time) as f64 / SECOND as f64;
        let used = (load.cpu_seconds - last.cpu_seconds) / seconds;
        self.excess =
            (self.excess + (used - budget) * seconds).clamp(0.0, 2.0 * SAVED_SECONDS * budget);
        let is_behind = load.overflows > last.overflows;
        if is_behind || (self.is_overdrawn() && used > budget) {
            let can_be_slower = self.frequency(configured) > 1 || self.halvings < MAX_STRETCHES;
            self.halvings += u32::from(can_be_slower);
            self.cause = if is_behind { "the profiler fell behind" } else { "of `cpu_budget`" };
        }
        let is_calm = !is_behind && used < budget / 2.5;
        self.calm_periods = if is_calm { self.calm_periods + 1 } else { 0 };
        if self.calm_periods >= CALM_PERIODS {
            (self.halvings, self.calm_periods) = (self.halvings.saturating_sub(1), 0);
        }
    }

    /// Whether what was saved up has been spent.
    pub fn is_overdrawn(&self) -> bool {
        self.budget.is_some_and(|budget| self.excess > SAVED_SECONDS * budget)
    }

    pub fn allowance(&self) -> Allowance {
        let share = self.budget.map_or(f64::INFINITY, |budget| budget * PART_OF_EACH);
        Allowance { share, stretch: 1 << self.halvings.min(MAX_STRETCHES) }
    }

    pub fn frequency(&self, configured: u32) -> u32 {
        // An odd number falls in step with periodic work less often.
        if self.halvings == 0 { configured } else { ((configured >> self.halvings).max(2) - 1) | 1 }
    }

    pub fn problem(&self, configured: u32) -> Option<String> {
        let (hertz, cause) = (self.frequency(configured), self.cause);
        (self.halvings > 0).then(|| {
            format!(
                "sampling at {hertz} Hz and not {configured}, and doing all else less often, because \
                 {cause}: totals stay right, and it recovers by itself"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a budget of a hundredth of a CPU, at 97 Hz.
    struct Bench(Governor, Load);

    impl Bench {
        fn new() -> Self {
            let mut governor = Governor::default();
            governor.set_budget(Some(0.01));
            governor.judge(Load::default(), 97);
            Self(governor, Load::default())
        }

        /// `usage` is in CPU seconds a second. Returns the frequency at the end.
        fn run(&mut self, periods: u32, usage: impl Fn(&Governor) -> f64, overflows: u64) -> u32 {
            let Self(governor, load) = self;
            for _ in 0..periods {
                load.time += PERIOD_NANOS;
                load.cpu_seconds += 5.0 * usage(governor);
                load.overflows += overflows;
                governor.judge(*load, 97);
            }
            governor.frequency(97)
        }
    }

    #[test]
    fn it_settles_within_the_budget_and_recovers() {
        let mut bench = Bench::new();
        let mut run = |periods: u32, seconds_a_sample: f64, overflows: u64| {
            bench.run(periods, |it| seconds_a_sample * f64::from(it.frequency(97)), overflows)
        };
        assert_eq!(run(20, 0.000_01, 0), 97);
        assert_eq!(run(20, 0.000_3, 0), 23);
        assert_eq!(run(20, 0.000_01, 0), 97);
        assert_eq!(run(20, 0.0, 1), 1);
        assert_eq!(run(50, 0.0, 0), 97);
    }

    #[test]
    fn a_burst_is_paid_from_what_was_saved() {
        let mut bench = Bench::new();
        assert_eq!((bench.run(1, |_| 0.1, 0), bench.0.is_overdrawn()), (97, false));
        assert_eq!((bench.run(1, |_| 0.1, 0), bench.0.is_overdrawn()), (47, true));
        assert_eq!((bench.run(12, |_| 0.0, 0), bench.0.is_overdrawn()), (97, false));
    }

    #[test]
    fn work_that_does_not_follow_the_frequency_is_slowed_too() {
        let mut bench = Bench::new();
        bench.run(20, |it| 0.05 / it.allowance().stretch as f64, 0);
        assert_eq!(bench.0.allowance().stretch, 8);
    }
}
