//! Lets work that can wait do so, while the profiler has taken more CPU time than it may.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// Less than queries wait for names.
const MAX_REST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Budget {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// While it is overdrawn: the CPU seconds a second that one kind of work may take.
    allowance: Option<f64>,
    /// How many wait for the work.
    waiting: usize,
}

/// For as long as it lives, no work rests.
pub struct Awaited<'a>(&'a Budget);

impl Budget {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` lifts the limit.
    pub fn limit_to(&self, allowance: Option<f64>) {
        self.state().allowance = allowance;
        self.changed.notify_all();
    }

    pub fn is_overdrawn(&self) -> bool {
        self.state().allowance.is_some()
    }

    pub fn awaited(&self) -> Awaited<'_> {
        self.state().waiting += 1;
        self.changed.notify_all();
        Awaited(self)
    }

    /// How long work must pause after it has taken so many CPU seconds.
    pub fn rest_for(&self, cpu_seconds: f64) -> Duration {
        let seconds = self.state().allowance.map_or(0.0, |allowance| cpu_seconds / allowance);
        Duration::try_from_secs_f64(seconds.min(MAX_REST.as_secs_f64())).unwrap_or_default()
    }

    /// The same for what this thread has done since its clock read `cpu_nanos`, which is then advanced.
    pub fn rest_for_own_work(&self, cpu_nanos: &mut u64) -> Duration {
        let before = std::mem::replace(cpu_nanos, profiler_sys::thread_cpu_nanos());
        self.rest_for((*cpu_nanos - before) as f64 / 1e9)
    }

    /// Waits until a pause has ended, or is no longer called for.
    pub fn rest_until(&self, end: Instant) {
        let must_rest = |state: &mut State| state.allowance.is_some() && state.waiting == 0;
        let left = end.saturating_duration_since(Instant::now());
        drop(self.changed.wait_timeout_while(self.state(), left, must_rest));
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.state().waiting -= 1;
    }
}
