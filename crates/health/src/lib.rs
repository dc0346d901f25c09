//! What the profiler knows about itself.

mod budget;

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use profiler_profile::Truncation;
use profiler_sys::proc;
use serde::{Deserialize, Serialize};

pub use self::budget::Budget;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Once nothing is in flight, `taken` is the sum of `stored`, `excluded` and the three losses.
#[derive(Default)]
pub struct Health {
    pub taken: Counter,
    pub stored: Counter,
    pub stored_nanos: Counter,
    pub excluded: Counter,
    pub lost_in_ring: Counter,
    pub lost_in_queue: Counter,
    pub lost_in_store: Counter,
    /// In the order of [`Truncation::ALL`].
    pub truncated: [Counter; Truncation::ALL.len()],
    pub lost_process_events: Counter,
    /// A bit for each event that is on.
    pub events: Counter,
    pub frequency: Counter,
    pub cpus: Counter,
    pub processes: Counter,
    /// When the sampler last went round its loop, on the monotonic clock.
    pub heartbeat: Counter,
    /// 0 while there is no helper.
    pub helper_pid: Counter,
    pub helper_failures: Counter,
    /// 1 while names have been waited for too long.
    pub naming_is_stalled: Counter,
    /// The CPU time of the threads that answer queries, which is their callers' doing.
    pub query_cpu_nanos: Counter,
    pub budget: Budget,
    /// The samples that the last query could not wait for.
    pub late_samples: Counter,
    /// What is wrong at the moment, by the part that it is wrong with.
    problems: Mutex<BTreeMap<String, String>>,
}

/// What a process has used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
}

/// A process's own usage, and the CPU time of the children that it has waited for.
fn usage(pid: u32) -> Option<(Usage, f64)> {
    let stat = proc::stat(pid)?;
    let cpu_seconds = proc::seconds_of_ticks(stat.utime + stat.stime);
    let memory_bytes = stat.rss * rustix::param::page_size() as u64;
    let of_children = proc::seconds_of_ticks((stat.cutime + stat.cstime).unsigned_abs());
    Some((Usage { cpu_seconds, memory_bytes }, of_children))
}

impl Health {
    /// The part that [`Health::report`] is told of when history cannot be written.
    pub const WRITING: &str = "writing history";

    /// And when the heap is no longer sampled.
    pub const HEAP: &str = "the heap";

    pub fn problems(&self) -> Vec<String> {
        self.by_part().values().cloned().collect()
    }

    pub fn problem(&self, part: &str) -> Option<String> {
        self.by_part().get(part).cloned()
    }

    fn by_part(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records, and logs once, what is wrong with a part; `None` says that it works again.
    pub fn report(&self, part: &str, problem: Option<String>) {
        match problem {
            Some(problem)
                if self.by_part().insert(part.into(), problem.clone()).as_ref()
                    != Some(&problem) =>
            {
                log::warn!("{problem}");
            }
            None if self.by_part().remove(part).is_some() => log::info!("{part} works again"),
            _ => {}
        }
    }

    /// That of the daemon, and of the helper with those that have exited.
    pub fn usage(&self) -> (Usage, Usage) {
        let (daemon, past_helpers) = usage(std::process::id()).unwrap_or_default();
        let (mut helper, _) = usage(self.helper_pid.get() as u32).unwrap_or_default();
        helper.cpu_seconds += past_helpers;
        (daemon, helper)
    }

    /// What sampling, naming and storing have taken.
    pub fn cpu_seconds_without_queries(&self) -> f64 {
        let (daemon, helper) = self.usage();
        daemon.cpu_seconds + helper.cpu_seconds - self.query_cpu_nanos.get() as f64 / 1e9
    }

    pub fn lost(&self) -> u64 {
        self.lost_in_ring.get() + self.lost_in_queue.get() + self.lost_in_store.get()
    }

    /// The samples that came too fast. A filling ring drops stacks before it drops samples.
    pub fn overflows(&self) -> u64 {
        self.lost_in_queue.get() + self.truncated[Truncation::BufferFull as usize].get()
    }
}
