//! What the profiler knows about itself.

use std::{
    collections::BTreeMap,
    fs,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use jiff::Timestamp;
use profiler_analysis::{
    profile::{Truncation, Unit},
    query::Summary,
};
use serde::{Deserialize, Serialize};

use crate::{push::PushStatus, store::StoreStatus};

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
    pub frequency: Counter,
    pub cpus: Counter,
    pub processes: Counter,
    /// When the sampler last went round its loop, on the monotonic clock.
    pub heartbeat: Counter,
    /// 0 while there is no helper.
    pub helper_pid: Counter,
    pub helper_failures: Counter,
    /// 1 while names have been waited for too long.
    pub naming_is_stuck: Counter,
    /// Of each backend that history is pushed to.
    pub pushes: Mutex<Vec<PushStatus>>,
    /// What is wrong at the moment, by the part that it is wrong with.
    problems: Mutex<BTreeMap<String, String>>,
}

/// The answer of `/v1/status`. Its summary is of the samples stored since the daemon started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub summary: Summary,
    pub version: String,
    pub pid: u32,
    pub frequency: u64,
    pub cpus: u64,
    pub processes: u64,
    pub taken_samples: u64,
    pub excluded_samples: u64,
    pub lost: BTreeMap<String, u64>,
    pub truncated: BTreeMap<Truncation, u64>,
    pub lost_process_events: u64,
    pub daemon: Usage,
    /// CPU time includes that of helpers that have exited.
    pub helper: Usage,
    pub helper_failures: u64,
    pub store: StoreStatus,
    pub push: Vec<PushStatus>,
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
}

/// A process's own usage, and the CPU time of the children that it has waited for.
fn usage(pid: u64) -> Option<(Usage, f64)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit(')').next()?.split_whitespace().collect();
    // proc(5) numbers the fields from 1, and the name is the second.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let seconds = |ticks: u64| ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
    let memory_bytes = field(24)? * rustix::param::page_size() as u64;
    Some((
        Usage { cpu_seconds: seconds(field(14)? + field(15)?), memory_bytes },
        seconds(field(16)? + field(17)?),
    ))
}

impl Health {
    fn problems(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records, and logs once, what is wrong with a part; `None` says that it works again.
    pub fn report(&self, part: &str, problem: Option<String>) {
        match problem {
            Some(problem)
                if self.problems().insert(part.into(), problem.clone()).as_ref()
                    != Some(&problem) =>
            {
                log::warn!("{problem}");
            }
            None if self.problems().remove(part).is_some() => log::info!("{part} works again"),
            _ => {}
        }
    }

    /// That of the daemon, and of the helper with those that have exited.
    fn usage(&self) -> (Usage, Usage) {
        let (daemon, past_helpers) = usage(std::process::id().into()).unwrap_or_default();
        let (mut helper, _) = usage(self.helper_pid.get()).unwrap_or_default();
        helper.cpu_seconds += past_helpers;
        (daemon, helper)
    }

    pub fn cpu_seconds(&self) -> f64 {
        let (daemon, helper) = self.usage();
        daemon.cpu_seconds + helper.cpu_seconds
    }

    /// The samples that came too fast. A filling ring drops stacks before it drops samples.
    pub fn overflows(&self) -> u64 {
        self.lost_in_queue.get() + self.truncated[Truncation::BufferFull as usize].get()
    }

    pub fn status(&self, started: Timestamp, store: StoreStatus) -> Status {
        let (daemon, helper) = self.usage();
        let lost = BTreeMap::from([
            ("ring_full".into(), self.lost_in_ring.get()),
            ("queue_full".into(), self.lost_in_queue.get()),
            ("not_written".into(), self.lost_in_store.get()),
        ]);
        let truncated: BTreeMap<_, _> =
            Truncation::ALL.into_iter().zip(self.truncated.iter().map(Counter::get)).collect();
        let mut problems: Vec<String> = self.problems().values().cloned().collect();
        problems.extend(store.damaged_files.iter().map(|file| {
            format!("{file} is damaged and was set aside: its time is a gap in history, and it may be deleted")
        }));
        Status {
            summary: Summary {
                start: Some(started),
                end: Some(Timestamp::now()),
                samples: self.stored.get(),
                lost_samples: lost.values().sum(),
                affected_samples: truncated.values().sum(),
                total: Unit::Nanoseconds.present(self.stored_nanos.get() as i64),
                ..Summary::default()
            },
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            frequency: self.frequency.get(),
            cpus: self.cpus.get(),
            processes: self.processes.get(),
            taken_samples: self.taken.get(),
            excluded_samples: self.excluded.get(),
            lost,
            truncated,
            lost_process_events: self.lost_process_events.get(),
            daemon,
            helper,
            helper_failures: self.helper_failures.get(),
            store,
            push: self.pushes.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            problems,
        }
    }
}
