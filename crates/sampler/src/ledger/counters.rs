//! The overflows of perf's counters.

use profiler_capture::RawSample;
use profiler_profile::{EventSet, event::Trigger};
use profiler_sample::Sample;

use super::{
    handler::{Handler, Route, Shared},
    weights::round,
};

/// Significant bits of a counter's period, which the kernel keeps adjusting.
const PERIOD_BITS: u32 = 3;

pub struct Counters;

impl Handler for Counters {
    fn events(&self) -> EventSet {
        EventSet::all()
            .iter()
            .filter(|it| matches!(it.trigger(), Trigger::Counter { .. }))
            .collect()
    }

    fn enter(
        &mut self,
        sample: Sample,
        _: &RawSample,
        _: Route,
        shared: &mut Shared,
        _: &mut Vec<Sample>,
    ) -> Option<Sample> {
        Some(Sample { weight: round(sample.weight, PERIOD_BITS, &mut shared.random), ..sample })
    }
}
