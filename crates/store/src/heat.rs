//! Finds the functions whose code is worth keeping. That of every function ever sampled would take more
//! space than the samples.

use std::{ops::Range, sync::Arc};

use profiler_profile::event::Trigger;
use profiler_sample::{Frame, Module, Sample};
use rustc_hash::FxHashMap;

/// A function is hot once it has had this much CPU time in a few seconds.
const HOT_NANOS: u64 = 100_000_000;
/// Of the samples in the functions that it calls, one in this many counts.
const CALLEES_DIVISOR: u64 = 4;

/// Functions of one module whose code is to be kept.
pub struct Hot {
    pub module: Arc<Module>,
    pub entries: Vec<u64>,
}

#[derive(Default)]
pub struct Heat {
    samples: u64,
    /// By module and entry: the CPU time beneath each function lately, or `None` once it has been hot.
    nanos: FxHashMap<(u32, u64), Option<u64>>,
    /// By module.
    pub hot: FxHashMap<u32, Hot>,
}

impl Heat {
    /// Returns which of a sample's frames are to be warmed, and by how much.
    pub fn plan(&mut self, sample: &Sample) -> (Range<usize>, u64) {
        // A counter's sample is about as much time as the clock's.
        let nanos = match sample.event.trigger() {
            Trigger::Clock => sample.weight,
            Trigger::Traced => return (0..0, 0),
            Trigger::Counter { .. } => HOT_NANOS / 10,
        };
        self.samples += 1;
        let Some(innermost) = sample.frames.iter().rposition(|it| it.module.file().is_some())
        else {
            return (0..0, 0);
        };
        let first = if self.samples.is_multiple_of(CALLEES_DIVISOR) { 0 } else { innermost };
        (first..innermost + 1, nanos)
    }

    pub fn warm(&mut self, module: u32, frame: &Frame, nanos: u64) {
        if frame.module.file().is_none() {
            return;
        }
        let heat = self.nanos.entry((module, frame.entry)).or_insert(Some(0));
        *heat = heat.map(|sum| sum.saturating_add(nanos));
        if heat.take_if(|sum| *sum >= HOT_NANOS).is_some() {
            let new = || Hot { module: frame.module.clone(), entries: Vec::new() };
            self.hot.entry(module).or_insert_with(new).entries.push(frame.entry);
        }
    }

    /// Forgets the functions that have not become hot.
    pub fn cool(&mut self) {
        self.nanos.retain(|_, heat| heat.is_none());
    }
}
