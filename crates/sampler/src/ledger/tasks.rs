//! The waits of a runtime's own tasks, such as goroutines, which are no thread's time.

use profiler_capture::RawSample;
use profiler_profile::{Event, EventSet, wait};
use profiler_sample::{Frame, Sample};

use super::handler::{Handler, Route, Shared};

pub struct WaitingTasks;

impl Handler for WaitingTasks {
    fn events(&self) -> EventSet {
        EventSet::of(&[Event::GOROUTINES])
    }

    /// A query tells the kind of wait by the stack's names.
    fn route(&mut self, _: &RawSample, _: Event, _: &[Frame], _: &mut Shared) -> Option<Route> {
        Some(Route { wait: Some(wait::IDLE), ..Route::default() })
    }

    fn enter(
        &mut self,
        sample: Sample,
        _: &RawSample,
        _: Route,
        shared: &mut Shared,
        out: &mut Vec<Sample>,
    ) -> Option<Sample> {
        let (time, nanos) = (sample.time, sample.weight);
        shared.periods.charge_at(&Sample { tid: 0, ..sample }, time, nanos, out);
        None
    }
}
