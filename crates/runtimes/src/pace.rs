//! How soon the kernel's buffers are to be drained again.

use std::{collections::BTreeMap, time::Duration};

/// A request holds for four of its intervals, and at least this long.
const MIN_LIFE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pace {
    /// Whether one command is being recorded.
    pub is_command: bool,
    /// On the monotonic clock.
    now: u64,
    /// By interval, until when it has been asked for.
    deadlines: BTreeMap<Duration, u64>,
}

impl Pace {
    /// For a program that is new or parallel, has large stacks or generates code.
    pub const SOON: Duration = Duration::from_millis(250);
    /// For code that may be gone in a moment.
    pub const AT_ONCE: Duration = Duration::from_millis(20);

    /// Asks for drains at this interval, for a while.
    pub fn drain_within(&mut self, interval: Duration) {
        self.drain_until(interval, self.now + MIN_LIFE.max(4 * interval).as_nanos() as u64);
    }

    pub fn drain_until(&mut self, interval: Duration, deadline: u64) {
        let known = self.deadlines.entry(interval).or_default();
        *known = deadline.max(*known);
    }

    /// For samples that get their names or callers only while their process lives. A command's last ones are a large
    /// part of a short recording.
    pub fn drain_before_exit(&mut self) {
        if self.is_command {
            self.drain_within(Self::AT_ONCE);
        }
    }

    pub fn set_time(&mut self, now: u64) {
        self.now = now;
    }

    /// The shortest that is asked for.
    pub fn interval(&self) -> Option<Duration> {
        self.deadlines.iter().find(|(_, deadline)| self.now < **deadline).map(|(it, _)| *it)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_interval_holds_until_its_deadline_and_then_the_next() {
        let mut pace = Pace::default();
        pace.drain_before_exit();
        assert_eq!(pace.interval(), None);
        pace.drain_within(Pace::SOON);
        pace.drain_within(Pace::AT_ONCE);
        let intervals = [249, 250, 999, 1000].map(|millis| {
            pace.set_time(millis * 1_000_000);
            pace.interval()
        });
        assert_eq!(intervals, [Some(Pace::AT_ONCE), Some(Pace::SOON), Some(Pace::SOON), None]);
    }
}
