//! The watermark: the time before which the pipeline has no more samples to give.

use profiler_sys::SECOND;

use super::Pipeline;

/// A CPU may be in the middle of a sample while its buffer is drained.
const IN_FLIGHT_NANOS: u64 = SECOND / 10;
/// The end of a wait can be lost, and must not hold back all that reads history.
const MAX_LAG_NANOS: u64 = 300 * SECOND;

impl Pipeline {
    /// Call after [`Self::take_finished`]. `outside` is the time of the oldest sample that may yet be put in other
    /// than by a drain. Times are on the monotonic clock.
    pub fn advance_watermark(&mut self, outside: Option<u64>) -> u64 {
        let now = self.now.monotonic;
        let unfinished = (self.backlog.all())
            .filter(|it| it.job.is_sample)
            .map(|it| it.route.reaches(it.job.raw.header.time));
        let undrained = self.inbox.samples.iter().map(|raw| raw.header.time);
        let held = self.stacks.runtimes.holds_since().map(|it| self.now.monotonic_time_of(it));
        let oldest = (unfinished.chain(undrained))
            .chain([held, self.ledger.pending_since(), outside].into_iter().flatten())
            .fold(now.saturating_sub(IN_FLIGHT_NANOS), u64::min);
        self.ledger.advance_watermark(oldest.max(now.saturating_sub(MAX_LAG_NANOS)))
    }
}
