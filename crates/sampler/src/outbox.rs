//! Collects finished samples into batches for the store.

use profiler_health::Health;
use profiler_profile::EventSet;
use profiler_sample::{Batch, LateName, Sample};
use profiler_sys as sys;
use profiler_sys::{SECOND, proc::CpuClocks};

use crate::Sink;

/// A batch is handed on at this many frames, and cut to ten times as many if the store is stalled.
const BATCH_FRAMES: usize = 100_000;
/// After a batch of so few samples, the machine is nearly idle and waking up is most of the cost.
const QUIET_SAMPLES: usize = 10;
/// The kernel's account of stolen time costs a pass over all CPUs and interrupts.
const TICKS_NANOS: u64 = 5 * SECOND;

pub struct Outbox {
    sink: Sink,
    batch: Batch,
    frames: usize,
    /// On the monotonic clock.
    began: u64,
    /// On that clock too: no sample is still to be added from before this.
    pub complete_until: u64,
    /// The last reading, and its time.
    cpu_ticks: (Option<CpuClocks>, u64),
    pub is_quiet: bool,
    /// Further charges to a sample, such as for a wait that goes on, that were lost. Each counts as a sample.
    pub lost_repeats: u64,
    pub events: EventSet,
}

impl Outbox {
    pub fn new(sink: Sink) -> Self {
        Self {
            sink,
            batch: Batch::default(),
            frames: 0,
            began: 0,
            complete_until: 0,
            cpu_ticks: (None, 0),
            is_quiet: false,
            lost_repeats: 0,
            events: EventSet::default(),
        }
    }

    /// The timers have started.
    pub fn begin(&mut self, now: u64) {
        (self.began, self.complete_until, self.cpu_ticks) = (now, now, (CpuClocks::now(), now));
    }

    pub fn is_full(&self) -> bool {
        self.frames > BATCH_FRAMES
    }

    pub fn add(&mut self, sample: Sample, health: &Health) {
        if self.frames < 10 * BATCH_FRAMES {
            self.frames += sample.frames.len() + 1;
            self.batch.samples.push(sample);
        } else {
            self.batch.lost += 1;
            self.lost_repeats += u64::from(sample.is_repeat);
            health.lost_in_queue.add(1);
        }
    }

    pub fn add_late_names(&mut self, names: &mut Vec<LateName>) {
        let room = BATCH_FRAMES.saturating_sub(self.batch.late_names.len());
        self.batch.late_names.extend(names.drain(..).take(room));
    }

    pub fn add_lost(&mut self, samples: u64) {
        self.batch.lost += samples;
    }

    /// The timers ran until `end`. The last batch waits for room.
    pub fn hand_on(&mut self, end: u64, is_last: bool) {
        // Counted back from the present, so that a suspend or a step of the clock leaves a gap.
        let to_wall = sys::monotonic_to_wall();
        self.batch.covered = self.began as i64 + to_wall..end as i64 + to_wall;
        self.batch.pending_since =
            (self.complete_until < end).then_some(self.complete_until as i64 + to_wall);
        self.batch.events = self.events;
        // A batch that a query cut short says little of the load.
        let taken = self.batch.samples.iter().filter(|sample| !sample.is_repeat).count();
        self.is_quiet = taken < QUIET_SAMPLES && end.saturating_sub(self.began) > SECOND / 2;
        if is_last || (!self.is_quiet && end >= self.cpu_ticks.1 + TICKS_NANOS) {
            let (before, _) = std::mem::replace(&mut self.cpu_ticks, (CpuClocks::now(), end));
            self.batch.cpu_ticks += self
                .cpu_ticks
                .0
                .as_ref()
                .zip(before)
                .map(|(now, before)| now.since(&before))
                .unwrap_or_default();
        }
        match (self.sink)(std::mem::take(&mut self.batch), is_last) {
            Some(refused) => self.batch = refused,
            None => (self.began, self.frames) = (end, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_time_for_which_there_is_no_room_is_counted_as_lost() {
        let (mut outbox, health) =
            (Outbox::new(Box::new(|batch, _| Some(batch))), Health::default());
        outbox.frames = 10 * BATCH_FRAMES - 1;
        let charge =
            Sample { is_repeat: true, ..Sample::new(0, 1, Default::default(), Vec::new()) };
        (0..3).for_each(|_| outbox.add(charge.clone(), &health));
        assert_eq!((outbox.batch.samples.len(), outbox.batch.lost, health.lost()), (1, 2, 2));
    }
}
