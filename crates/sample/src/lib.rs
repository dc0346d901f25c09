//! Unwound samples, as the sampler hands them to the store.

#![forbid(unsafe_code)]

mod frame;
mod module;

use std::{ops::Range, sync::Arc};

use profiler_profile::{Event, EventSet, Labels};
use profiler_sys::proc::CpuTicks;

pub use self::{
    frame::{Frame, NamedFunction},
    module::{Module, ModuleInfo, NameTable, Naming, Recognition},
};

/// Who was running. The fields decide who may see a sample, which a label never does.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub pid: u32,
    /// When the process started, in nanoseconds since boot.
    pub start_time: u64,
    pub uid: u32,
    /// Whether the process is hidden from its own user: setuid or not dumpable.
    pub private: bool,
    pub labels: Arc<Labels>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// Nanoseconds since 1970.
    pub time: i64,
    pub event: Event,
    /// The nanoseconds or events that it stands for, `count` times over.
    pub weight: u64,
    pub count: u64,
    /// Whether it is not counted as a sample that was taken, as more of a block that was handed on before is not.
    pub is_repeat: bool,
    pub task: Task,
    pub tid: u32,
    /// Its own, which a runtime or an event sets. Those that all of a thread's samples share are in `task`.
    pub labels: Labels,
    /// Outermost first.
    pub frames: Vec<Frame>,
}

impl Sample {
    /// One tick of the CPU clock.
    pub fn new(time: i64, weight: u64, task: Task, frames: Vec<Frame>) -> Self {
        Self {
            time,
            event: Event::CPU,
            weight,
            count: 1,
            is_repeat: false,
            tid: task.pid,
            task,
            labels: Labels::default(),
            frames,
        }
    }
}

/// A name for an address that was sampled before its runtime told of it.
#[derive(Debug)]
pub struct LateName {
    pub module: Arc<Module>,
    pub address: u64,
    pub function: Arc<NamedFunction>,
}

#[derive(Debug, Default)]
pub struct Batch {
    /// When the timers were running, in nanoseconds since 1970.
    pub covered: Range<i64>,
    /// Set if some samples of that time are still to come: none of them is older than this.
    pub pending_since: Option<i64>,
    pub samples: Vec<Sample>,
    pub late_names: Vec<LateName>,
    /// Those that were on.
    pub events: EventSet,
    pub lost: u64,
    /// Of the whole machine, in that time.
    pub cpu_ticks: CpuTicks,
}
