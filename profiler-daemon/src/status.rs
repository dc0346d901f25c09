//! Gathers what `/v1/status` says.

use std::collections::BTreeMap;

use jiff::Timestamp;
use profiler_api::{PushStatus, Status, StoreStatus};
use profiler_engine::{FORMAT_VERSION, Handle, Method};
use profiler_health::Counter;
use profiler_profile::{Truncation, Unit};
use profiler_query::Summary;

pub fn gather(engine: &Handle, push: Vec<PushStatus>, cut_answers: u64) -> Status {
    let (health, contents) = (&engine.health, engine.folder().contents());
    let store = StoreStatus {
        format_version: FORMAT_VERSION,
        bytes: contents.bytes,
        start: contents.span.map(|span| span.start),
        end: contents.span.map(|span| span.end),
        damaged_files: contents
            .damaged_files
            .iter()
            .map(|file| file.display().to_string())
            .collect(),
    };
    let lost = [
        ("ring_full", &health.lost_in_ring),
        ("queue_full", &health.lost_in_queue),
        ("not_written", &health.lost_in_store),
    ];
    let truncated: BTreeMap<_, _> =
        Truncation::ALL.into_iter().zip(health.truncated.iter().map(Counter::get)).collect();
    let mut problems = health.problems();
    problems.extend(store.damaged_files.iter().map(|file| {
format!("{file} is damaged and was set aside: its time is a gap in history, and it may be deleted")
}));
    let (daemon, helper) = health.usage();
    Status {
        summary: Summary {
            start: Some(engine.started),
            end: Some(Timestamp::now()),
            samples: health.stored.get(),
            lost_samples: health.lost(),
            affected_samples: truncated.values().sum(),
            total: Unit::Nanoseconds.present(health.stored_nanos.get() as i64),
            ..Summary::default()
        },
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        frequency: health.frequency.get(),
        events: engine.events().iter().map(ToString::to_string).collect(),
        source: if engine.method == Method::Ebpf { "ebpf" } else { "perf" }.into(),
        cpus: health.cpus.get(),
        processes: health.processes.get(),
        taken_samples: health.taken.get(),
        excluded_samples: health.excluded.get(),
        lost: lost.into_iter().map(|(reason, count)| (reason.into(), count.get())).collect(),
        truncated,
        lost_process_events: health.lost_process_events.get(),
        daemon,
        helper,
        helper_failures: health.helper_failures.get(),
        cut_answers,
        store,
        push,
        problems,
    }
}
