//! Sampled allocations, and those of them that have not been freed.

use profiler_capture::{RawSample, program::MAX_ALLOCATIONS, sideband::Change};
use profiler_common::{detail::Allocation, event::Runner};
use profiler_profile::{Event, EventSet, Labels};
use profiler_sample::{Frame, Sample};
use rustc_hash::FxHashMap;

use super::{
    handler::{Handler, Route, Shared},
    weights::round,
};

/// Significant bits of the size of an allocation.
const SIZE_BITS: u32 = 8;

/// By process and address: when each was made, and its sample once that has been unwound.
#[derive(Default)]
pub struct Allocations(FxHashMap<(u32, u64), (u64, Option<Sample>)>);

fn key(raw: &RawSample) -> (u32, u64) {
    (raw.header.pid, raw.header.detail().map_or(0, |it: Allocation| it.address))
}

impl Handler for Allocations {
    fn events(&self) -> EventSet {
        EventSet::of(&[Event::ALLOCATED])
    }

    fn route(
        &mut self,
        raw: &RawSample,
        _: Event,
        _: &[Frame],
        shared: &mut Shared,
    ) -> Option<Route> {
        if self.0.len() < MAX_ALLOCATIONS as usize || self.0.contains_key(&key(raw)) {
            self.0.insert(key(raw), (raw.header.time, None));
        } else {
            shared.dropped += 1;
        }
        Some(Route::default())
    }

    fn enter(
        &mut self,
        mut sample: Sample,
        raw: &RawSample,
        _: Route,
        shared: &mut Shared,
        out: &mut Vec<Sample>,
    ) -> Option<Sample> {
        let mut rounded = |bytes: u64| round(bytes, SIZE_BITS, &mut shared.random);
        sample.weight = rounded(sample.weight);
        let weight = raw.recorded.as_ref().map_or(sample.weight, |it| rounded(it.bytes_in_use));
        // It may have been freed, and its address used again.
        if let Some((_, in_use)) = self.0.get_mut(&key(raw)).filter(|it| it.0 == raw.header.time) {
            *in_use =
                Some(Sample { event: Event::IN_USE, weight, is_repeat: true, ..sample.clone() });
        }
        out.extend((sample.weight > 0).then_some(sample));
        None
    }

    fn apply(&mut self, time: u64, change: &Change, _: &dyn Fn(&Runner) -> Labels) {
        match *change {
            // `realloc` is reported at its end, by when the address may belong to a later allocation.
            Change::Freed { pid, address }
                if self.0.get(&(pid, address)).is_some_and(|(made, _)| *made <= time) =>
            {
                self.0.remove(&(pid, address));
            }
            Change::Exec { pid, .. } => self.0.retain(|(owner, _), _| *owner != pid),
            _ => {}
        }
    }

    fn finish(&mut self, out: &mut Vec<Sample>) {
        let in_use = self.0.drain().filter_map(|(_, (_, sample))| sample);
        out.extend(in_use.filter(|sample| sample.weight > 0));
    }
}
