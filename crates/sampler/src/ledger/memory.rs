//! Resident memory: how it grows, and how large it is.

use profiler_capture::RawSample;
use profiler_common::detail;
use profiler_profile::{Event, EventSet};
use profiler_sample::Sample;

use super::handler::{Handler, Route, Shared};

pub struct Growth;

impl Handler for Growth {
    fn events(&self) -> EventSet {
        EventSet::of(&[Event::MEMORY])
    }

    fn enter(
        &mut self,
        sample: Sample,
        raw: &RawSample,
        _: Route,
        _: &mut Shared,
        out: &mut Vec<Sample>,
    ) -> Option<Sample> {
        out.push(Sample { count: raw.header.detail::<detail::Growth>()?.units, ..sample });
        None
    }
}

/// What a census finds of a process holds for the time since the one before.
pub struct Sizes;

impl Handler for Sizes {
    fn events(&self) -> EventSet {
        EventSet::of(&[Event::RESIDENT])
    }

    fn enter(
        &mut self,
        sample: Sample,
        raw: &RawSample,
        route: Route,
        shared: &mut Shared,
        out: &mut Vec<Sample>,
    ) -> Option<Sample> {
        let end = raw.header.time;
        let began = end.saturating_sub(route.census_interval).max(shared.process_start(raw));
        let of_process = Sample { tid: 0, ..sample };
        let detail::Resident { bytes } = raw.header.detail()?;
        shared.periods.charge_size(&of_process, bytes, began..end, out);
        None
    }
}
