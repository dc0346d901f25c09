//! The daemon's status in Prometheus's text format. No label comes from outside.

use std::fmt::Write;

use profiler_api::{PushStatus, Status, Usage};

type PushFigure = fn(&PushStatus) -> f64;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each series is a label, or nothing, and a value. Counters are told by their name.
fn family(
    text: &mut String,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (String, f64)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    _ = writeln!(text, "# HELP profiler_{name} {help}\n# TYPE profiler_{name} {kind}");
    for (label, value) in series {
        _ = writeln!(text, "profiler_{name}{label} {value}");
    }
}

pub fn render(status: &Status) -> String {
    let mut text = String::new();
    let seconds = |time: Option<jiff::Timestamp>| time.map(|time| time.as_second() as f64);
    let count = |value: u64| Some(value as f64);
    for (name, help, value) in [
        ("samples_taken_total", "Samples that the kernel took.", count(status.taken_samples)),
        ("samples_stored_total", "Samples written to history.", count(status.summary.samples)),
        (
            "samples_excluded_total",
            "Samples dropped by the configured rules.",
            count(status.excluded_samples),
        ),
        (
            "process_events_lost_total",
            "Mapping, fork and exit events that were lost.",
            count(status.lost_process_events),
        ),
        (
            "helper_failures_total",
            "Times that the symbol helper crashed or was stopped.",
            count(status.helper_failures),
        ),
        (
            "answers_cut_total",
            "Answers that were cut off, as their clients did not read them.",
            count(status.cut_answers),
        ),
        ("frequency_hertz", "Samples a second on each CPU.", count(status.frequency)),
        ("cpus", "CPUs being sampled.", count(status.cpus)),
        ("processes", "Processes being tracked.", count(status.processes)),
        ("start_time_seconds", "When the daemon started.", seconds(status.summary.start)),
        ("store_bytes", "The size of history.", count(status.store.bytes)),
        ("store_start_time_seconds", "The oldest time in history.", seconds(status.store.start)),
        (
            "store_end_time_seconds",
            "The newest time written to history.",
            seconds(status.store.end),
        ),
        (
            "store_damaged_files",
            "Files of history that were set aside.",
            count(status.store.damaged_files.len() as u64),
        ),
        ("problems", "Problems that `profctl status` lists.", count(status.problems.len() as u64)),
    ] {
        family(&mut text, name, help, value.map(|value| (String::new(), value)));
    }

    let lost = status
        .lost
        .iter()
        .map(|(reason, count)| (format!("{{reason=\"{reason}\"}}"), *count as f64));
    family(&mut text, "samples_lost_total", "Samples that were lost.", lost);
    let truncated = status.truncated.iter().map(|(reason, count)| {
        (format!("{{reason={}}}", serde_json::json!(reason)), *count as f64)
    });
    family(&mut text, "stacks_truncated_total", "Stacks that do not reach their root.", truncated);
    let pushed: [(&str, &str, PushFigure); 4] = [
        ("push_windows_delivered_total", "Windows that a backend accepted.", |it| {
            it.delivered_windows as f64
        }),
        ("push_windows_skipped_total", "Windows that a backend refused for good.", |it| {
            it.skipped_windows as f64
        }),
        ("push_requests_failed_total", "Requests that had to be repeated.", |it| {
            it.failed_requests as f64
        }),
        ("push_done_time_seconds", "How far a backend has been served.", |it| {
            it.done_until.map_or(0.0, |time| time.as_second() as f64)
        }),
    ];
    for (name, help, value) in pushed {
        let series = status.push.iter().enumerate().map(|(index, it)| {
            (format!("{{backend=\"{}\",index=\"{index}\"}}", it.backend), value(it))
        });
        family(&mut text, name, help, series);
    }
    let by_process = |value: fn(Usage) -> f64| {
        [("daemon", status.daemon), ("helper", status.helper)]
            .map(|(name, usage)| (format!("{{process=\"{name}\"}}"), value(usage)))
    };
    family(
        &mut text,
        "cpu_seconds_total",
        "The profiler's own CPU time.",
        by_process(|it| it.cpu_seconds),
    );
    family(
        &mut text,
        "memory_bytes",
        "The profiler's own resident memory.",
        by_process(|it| it.memory_bytes as f64),
    );
    family(
        &mut text,
        "build_info",
        "The daemon's version.",
        [(format!("{{version=\"{}\"}}", status.version), 1.0)],
    );
    text
}
