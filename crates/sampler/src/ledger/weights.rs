//! Gives samples weights that history can store: it keeps one record for each distinct weight.

use std::{
    hash::{Hash, Hasher},
    ops::Range,
};

use fastrand::Rng;
use lru::LruCache;
use profiler_profile::steps::TICK_NANOS;
use profiler_sample::Sample;
use rustc_hash::{FxBuildHasher, FxHasher};

const MAX_REMAINDERS: usize = 1 << 16;
/// History's shortest window.
const WINDOW_NANOS: i64 = 10_000_000_000;
/// Resident sizes are multiples of this many bytes for a second.
const SIZE_UNIT: u64 = 4096;

/// Rounds to so many significant bits, up or down such that the mean is unchanged.
pub fn round(weight: u64, bits: u32, random: &mut Rng) -> u64 {
    let step = 1 << weight.checked_ilog2().unwrap_or(0).saturating_sub(bits - 1);
    weight.saturating_add(random.u64(..step)) / step * step
}

/// Turns lengths of time into samples.
pub struct Periods {
    /// Whether time is charged to each tick of a recording that it lasts through, and not only to each window.
    pub keeps_times: bool,
    /// Added to the monotonic clock, this gives the wall clock.
    pub to_wall: i64,
    period: u64,
    /// By thread, labels and stack, the waiting that has not made a whole period yet. Each begins at a
    /// random part of one, so forgetting them biases nothing.
    remainders: LruCache<u64, u64, FxBuildHasher>,
    random: Rng,
}

impl Periods {
    pub fn new(period: u64, keeps_times: bool) -> Self {
        let remainders = LruCache::unbounded_with_hasher(FxBuildHasher);
        Self { keeps_times, to_wall: 0, period, remainders, random: Rng::with_seed(0) }
    }

    /// The parts of a time, each with its last moment on the wall clock and its length.
    fn parts(&self, mut time: Range<u64>) -> impl Iterator<Item = (i64, u64)> + use<> {
        let (step, to_wall) =
            (if self.keeps_times { TICK_NANOS } else { WINDOW_NANOS }, self.to_wall);
        std::iter::from_fn(move || {
            let len = ((step - (time.start as i64 + to_wall).rem_euclid(step)) as u64)
                .min(time.end.checked_sub(time.start)?);
            time.start += len;
            (len > 0).then_some((time.start as i64 - 1 + to_wall, len))
        })
    }

    /// Charges a time of waiting, `times` over.
    pub fn charge(&mut self, sample: &Sample, time: Range<u64>, times: u64, out: &mut Vec<Sample>) {
        self.parts(time)
            .for_each(|(time, len)| self.charge_at(sample, time, len.saturating_mul(times), out));
    }

    /// `time` is on the wall clock.
    pub fn charge_at(&mut self, sample: &Sample, time: i64, nanos: u64, out: &mut Vec<Sample>) {
        if self.remainders.len() > MAX_REMAINDERS {
            self.remainders.pop_lru();
        }
        let remainder =
            self.remainders.get_or_insert_mut(identity(sample), || self.random.u64(..self.period));
        let waited = nanos.saturating_add(*remainder);
        *remainder = waited % self.period;
        let count = waited / self.period;
        out.extend((count > 0).then(|| Sample {
            time,
            count,
            weight: self.period,
            is_repeat: true,
            ..sample.clone()
        }));
    }

    /// Charges a size that a process had for some time.
    pub fn charge_size(
        &mut self,
        sample: &Sample,
        bytes: u64,
        time: Range<u64>,
        out: &mut Vec<Sample>,
    ) {
        for (time, len) in self.parts(time) {
            let count =
                (bytes as f64 / SIZE_UNIT as f64 * len as f64 / 1e9 + self.random.f64()) as u64;
            out.push(Sample { time, count, weight: SIZE_UNIT, ..sample.clone() });
        }
    }
}

fn identity(sample: &Sample) -> u64 {
    let mut hasher = FxHasher::default();
    (sample.tid, sample.event, &sample.task.labels, &sample.labels).hash(&mut hasher);
    sample.frames.iter().for_each(|frame| frame.address.hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn rounded_weights_are_few_and_keep_their_mean() {
        let mut random = Rng::with_seed(1);
        for period in [0, 1, 7, 9, 1000, 33_333_333] {
            let rounded: Vec<u64> = (0..10_000).map(|_| round(period, 3, &mut random)).collect();
            let mean = rounded.iter().sum::<u64>() as f64 / 1e4;
            assert!((mean - period as f64).abs() <= period as f64 / 200.0, "{period}: {mean}");
            assert!(BTreeSet::from_iter(rounded).len() <= 2);
        }
    }

    #[test]
    fn a_size_is_shared_between_the_windows_that_it_lasted_through() {
        let (sample, mut out) = (Sample::new(0, 0, Default::default(), Vec::new()), Vec::new());
        Periods::new(1, false).charge_size(
            &sample,
            1 << 20,
            8_000_000_000..13_000_000_000,
            &mut out,
        );
        let found = Vec::from_iter(
            out.iter().map(|it| (it.time / WINDOW_NANOS, (it.count * it.weight) >> 20)),
        );
        assert_eq!(found, [(0, 2), (1, 3)]);
    }
}
