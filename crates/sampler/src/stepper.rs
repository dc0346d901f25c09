//! The pipeline with no kernel and no thread, for tests: the caller gives it events, samples and times.

use std::sync::Arc;

use profiler_capture::{Inbox, KernelRequest};
use profiler_health::Health;
use profiler_runtimes::{Now, Runtime, Urgency};
use profiler_sample::Sample;
use profiler_settings::Rules;
use profiler_sys::workers::Workers;

use crate::{
    kernel_frames::KernelFrames,
    pipeline::{Pipeline, Setup},
    policy::Policy,
};

pub struct Stepper {
    pub(crate) pipeline: Pipeline,
    workers: Workers,
    pub health: Arc<Health>,
}

impl Stepper {
    /// The wall clock is this far ahead of the monotonic one.
    pub const TO_WALL: i64 = 1000;

    pub fn new(rules: Rules, runtimes: impl FnOnce(&Workers) -> Vec<Box<dyn Runtime>>) -> Self {
        let (workers, health) = (Workers::manual(), Arc::<Health>::default());
        let setup = Setup {
            workers: workers.clone(),
            runtimes: runtimes(&workers),
            kernel: KernelFrames::of("ffffffff81000000 T _stext\nffffffff81000100 T _etext\n"),
            rules,
            frequency: 100,
            policy: Policy::DAEMON,
            launcher: None,
            now: Now::default(),
            health: health.clone(),
        };
        Self { pipeline: Pipeline::new(setup), workers, health }
    }

    pub fn inbox(&mut self) -> &mut Inbox {
        &mut self.pipeline.inbox
    }

    pub fn take_requests(&mut self) -> Vec<KernelRequest> {
        std::mem::take(&mut self.pipeline.requests.kernel)
    }

    /// What is finished by `time`, if the workers do nothing.
    pub fn advance(&mut self, time: u64) -> Vec<Sample> {
        self.pipeline.advance(Now { monotonic: time, to_wall: Self::TO_WALL });
        self.pipeline.poll(Urgency::Routine);
        self.pipeline.sweep();
        self.pipeline.take_finished(time, false).collect()
    }

    /// What is finished by `time`, if the workers take no time.
    pub fn advance_with_workers(&mut self, time: u64) -> Vec<Sample> {
        let mut samples = self.advance(time);
        while self.workers.run_queued() > 0 {
            samples.extend(self.advance(time));
        }
        samples
    }
}
