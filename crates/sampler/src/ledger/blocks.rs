//! Follows each sampled block to its end, and charges its time.

use std::{cell::RefCell, ops::Range, rc::Rc, sync::Arc};

use profiler_common::event::LONG_BLOCK;
use profiler_profile::{Event, key, marker, wait};
use profiler_sample::{Frame, Module, Sample};
use rustc_hash::FxHashMap;

use super::weights::Periods;

/// A block that goes on is charged this often.
const CHARGE_NANOS: u64 = 5_000_000_000;
/// Going over the blocks takes some nanoseconds for each, so the next time comes no sooner than this for each.
const PAUSE_A_BLOCK: u64 = 10_000;

/// What is learned of a block after it began. That may come while its stack waits for a binary.
#[derive(Default)]
pub struct Outcome {
    pub end: Option<u64>,
    woken: Option<u64>,
    /// Whether the census has found it, and so charges all of it.
    is_found: bool,
    /// Whether it was under way when sampling began.
    is_first: bool,
    /// Set while the stack of the thread that ended it is on its way.
    pub awaits_releaser: bool,
    pub releaser: Option<Sample>,
}

pub type SharedOutcome = Rc<RefCell<Outcome>>;

struct Block {
    /// Its weight is the number of blocks that it stands for.
    sample: Sample,
    charged_until: u64,
    /// One that stands for several counts no further, and not at all if the census finds it. Otherwise one long
    /// block that was chosen among a hundred short ones would count a hundred times.
    limit: u64,
    /// One that the census found stands for those that it missed, and so counts at least until then.
    least_end: u64,
    /// When those may have been. They are charged before this one ends, as the census may be seldom.
    missed: Range<u64>,
    is_on_lock: bool,
    outcome: SharedOutcome,
}

pub struct Blocks {
    /// Whether the run queue has the end of each block too.
    pub splits_ends: bool,
    by_thread: FxHashMap<u32, SharedOutcome>,
    /// By thread: when the block ended that was under way as sampling began.
    first_ends: FxHashMap<u32, u64>,
    unsettled: Vec<Block>,
    next_charge: u64,
    released_by: Arc<Module>,
    another_user: Arc<Module>,
}

impl Default for Blocks {
    fn default() -> Self {
        let [released_by, another_user] =
            [marker::RELEASED_BY, marker::ANOTHER_USER].map(Module::marker);
        Self {
            splits_ends: false,
            by_thread: FxHashMap::default(),
            first_ends: FxHashMap::default(),
            unsettled: Vec::new(),
            next_charge: 0,
            released_by,
            another_user,
        }
    }
}

impl Blocks {
    /// The end of the thread's last block is missing if the ring was full.
    pub fn begin(&mut self, tid: u32, time: u64) -> SharedOutcome {
        self.end(tid, time, None);
        self.by_thread.entry(tid).or_default().clone()
    }

    /// For a block that a census found at `time`, `interval` after the census before. Also returns how much of that
    /// interval it stands for: not the part in the thread's first block, which is charged by itself.
    pub fn begin_found(
        &mut self,
        tid: u32,
        time: u64,
        interval: u64,
        is_first: bool,
    ) -> (SharedOutcome, u64) {
        self.by_thread.get(&tid).inspect(|outcome| outcome.borrow_mut().is_found = true);
        let outcome = self.begin(tid, time);
        outcome.borrow_mut().is_first = is_first;
        let first_end = self.first_ends.remove(&tid).unwrap_or(0);
        (outcome, interval.min(time.saturating_sub(first_end)))
    }

    pub fn outcome_of(&self, tid: u32) -> Option<SharedOutcome> {
        self.by_thread.get(&tid).cloned()
    }

    /// The thread is known to run at `time`.
    pub fn end(&mut self, tid: u32, time: u64, woken: Option<u64>) {
        if let Some(outcome) = self.by_thread.remove(&tid) {
            let outcome = &mut *outcome.borrow_mut();
            (outcome.end, outcome.woken) = (Some(time), woken.filter(|_| self.splits_ends));
            if outcome.is_first {
                self.first_ends.insert(tid, time);
            }
        }
    }

    pub fn exit(&mut self, tid: u32, time: u64) {
        self.end(tid, time, None);
        self.first_ends.remove(&tid);
    }

    pub fn end_all(&mut self, time: u64) {
        self.by_thread.drain().for_each(|(_, outcome)| outcome.borrow_mut().end = Some(time));
        self.first_ends.clear();
    }

    pub fn add(&mut self, sample: Sample, began: u64, outcome: SharedOutcome) {
        self.add_found(sample, began..began, 0, outcome);
    }

    /// For one that counts for at least `least`. It began at the end of `missed`.
    pub fn add_found(
        &mut self,
        sample: Sample,
        missed: Range<u64>,
        least: u64,
        outcome: SharedOutcome,
    ) {
        let began = missed.end;
        let limit = if sample.weight > 1 { began + LONG_BLOCK } else { u64::MAX };
        let is_on_lock = sample.labels.get(key::WAIT) == Some(wait::LOCK);
        self.unsettled.push(Block {
            sample,
            charged_until: began,
            limit,
            least_end: began + least,
            missed,
            is_on_lock,
            outcome,
        });
    }

    pub fn pending_since(&self) -> Option<u64> {
        let reaches = |Block { charged_until, least_end, missed, .. }: &Block| match least_end
            .saturating_sub(*charged_until)
        {
            0 => *charged_until,
            owed => missed.end.saturating_sub(owed).max(missed.start).min(*charged_until),
        };
        self.unsettled.iter().map(reaches).min()
    }

    /// Hands on the blocks that have ended, and those that go on if it is time or `is_urgent`.
    /// Everything before `now` is known.
    pub fn charge(
        &mut self,
        now: u64,
        is_urgent: bool,
        periods: &mut Periods,
        out: &mut Vec<Sample>,
    ) {
        if !is_urgent && now < self.next_charge {
            return;
        }
        self.next_charge = now.saturating_add(self.unsettled.len() as u64 * PAUSE_A_BLOCK);
        self.unsettled.retain_mut(|block| {
            let Block { sample, charged_until, limit, least_end, missed, is_on_lock, outcome } =
                block;
            let outcome = &mut *outcome.borrow_mut();
            if sample.weight > 1 && outcome.is_found {
                *limit = *charged_until;
            } else if sample.weight > 1 && outcome.end.is_none() && !is_urgent {
                return true;
            }
            let until = outcome.end.unwrap_or(now).min(now).min(*limit).max(*charged_until);
            let is_over = outcome.end.is_some() || until == *limit;
            // Only its end tells who released a lock.
            let is_routine =
                (periods.keeps_times && !*is_on_lock) || until - *charged_until >= CHARGE_NANOS;
            if !is_urgent && (outcome.awaits_releaser || !(is_over || is_routine)) {
                return true;
            }
            if let Some(releaser) = outcome.releaser.take().filter(|_| *is_on_lock) {
                let is_hidden = releaser.task.uid != sample.task.uid
                    || (releaser.task.private && !sample.task.private);
                sample.frames.push(Frame::whole(&self.released_by));
                sample.frames.extend(if is_hidden {
                    vec![Frame::whole(&self.another_user)]
                } else {
                    releaser.frames
                });
            }
            if !std::mem::replace(&mut sample.is_repeat, true) {
                out.push(Sample {
                    count: 0,
                    is_repeat: false,
                    task: sample.task.clone(),
                    labels: Default::default(),
                    frames: Vec::new(),
                    ..*sample
                });
            }
            let woken = outcome.woken.map_or(until, |woken| woken.clamp(*charged_until, until));
            periods.charge(sample, *charged_until..woken, sample.weight, out);
            let owed = least_end.saturating_sub(until);
            let prepaid = owed.min(missed.end.saturating_sub(missed.start));
            periods.charge(sample, missed.end - prepaid..missed.end, 1, out);
            missed.end -= prepaid;
            if outcome.end.is_some() && owed > prepaid {
                periods.charge_at(
                    sample,
                    until.min(now) as i64 + periods.to_wall,
                    owed - prepaid,
                    out,
                );
            }
            if woken < until {
                periods.charge(
                    &Sample { event: Event::WOKEN, ..sample.clone() },
                    woken..until,
                    sample.weight,
                    out,
                );
            }
            *charged_until = until + prepaid;
            !is_over
        });
    }
}

#[cfg(test)]
mod tests {
    use profiler_sample::Task;

    use super::*;

    #[test]
    fn a_long_block_that_stood_for_many_counts_once_if_the_census_finds_it() {
        const PERIOD: u64 = LONG_BLOCK / 100;
        let charged = |is_found: bool| {
            let (mut blocks, mut periods, mut out) =
                (Blocks::default(), Periods::new(PERIOD, false), Vec::new());
            let sample = |weight| Sample::new(0, weight, Task::default(), Vec::new());
            let chosen = blocks.begin(7, 0);
            blocks.add(sample(60), 0, chosen);
            blocks.charge(LONG_BLOCK, false, &mut periods, &mut out);
            if is_found {
                let (found, _) = blocks.begin_found(7, 2 * LONG_BLOCK, LONG_BLOCK, false);
                blocks.add_found(sample(1), 0..0, 2 * LONG_BLOCK, found);
            }
            blocks.end(7, 30 * LONG_BLOCK, None);
            blocks.charge(31 * LONG_BLOCK, false, &mut periods, &mut out);
            out.iter().map(|it| it.count * it.weight).sum::<u64>() / LONG_BLOCK
        };
        assert_eq!([true, false].map(charged), [30, 60]);
    }

    #[test]
    fn a_census_does_not_stand_for_the_time_of_a_threads_first_block() {
        let mut blocks = Blocks::default();
        blocks.begin_found(7, 100, 0, true);
        blocks.end(7, 103, None);
        let intervals = [120, 140].map(|time| {
            let (_, interval) = blocks.begin_found(7, time, 20, false);
            blocks.end(7, time + 1, None);
            interval
        });
        assert_eq!(intervals, [17, 20]);
    }

    #[test]
    fn the_blocks_that_a_census_missed_count_at_once_and_only_once() {
        const SECOND: u64 = profiler_sys::SECOND;
        // It began in second 38 and was found in second 40, by a census that comes every 30.
        let charged = |process_start: u64, end: u64| {
            let (mut blocks, mut periods, mut out) =
                (Blocks::default(), Periods::new(1, false), Vec::new());
            let (sample, found) =
                (Sample::new(0, 1, Task::default(), Vec::new()), blocks.begin(7, 40 * SECOND));
            blocks.add_found(sample, process_start * SECOND..38 * SECOND, 30 * SECOND, found);
            [40, end].map(|now| {
                if now == end {
                    blocks.end(7, end * SECOND, None);
                }
                let (before, watermark) = (out.len(), blocks.pending_since().unwrap());
                blocks.charge(now * SECOND, true, &mut periods, &mut out);
                assert!(
                    out[before..].iter().all(|it| it.count == 0 || it.time >= watermark as i64)
                );
                assert!(out.iter().all(|it| it.time <= (now * SECOND) as i64));
                out.iter().map(|it| it.count * it.weight).sum::<u64>() / SECOND
            })
        };
        assert_eq!(
            [charged(0, 41), charged(0, 138), charged(35, 41)],
            [[30, 30], [30, 100], [5, 30]]
        );
    }
}
