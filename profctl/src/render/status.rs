//! The daemon's health as text.

use profiler_api::Status;
use profiler_profile::text::{bytes, printable};

use super::span;

/// A total, and those of its parts that are not 0.
fn breakdown(parts: impl Iterator<Item = (String, u64)>) -> String {
    let parts: Vec<_> = parts.filter(|(_, count)| *count > 0).collect();
    let reasons: Vec<_> = parts.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
    match parts.iter().map(|(_, count)| count).sum::<u64>() {
        0 => "0".into(),
        total => format!("{total} ({})", reasons.join(", ")),
    }
}

pub fn status(status: &Status) -> String {
    let (summary, store) = (&status.summary, &status.store);
    let running = summary.start.zip(summary.end);
    let seconds = running.map_or(0.0, |(start, end)| end.duration_since(start).as_secs_f64());
    let cpu = status.daemon.cpu_seconds + status.helper.cpu_seconds;
    let share = 100.0 * cpu / (seconds * status.cpus as f64).max(1.0);
    let lost = status.lost.iter().map(|(reason, count)| (reason.replace('_', " "), *count));
    let truncated = status.truncated.iter().map(|(reason, count)| (reason.reason().into(), *count));
    let mut lines = vec![
        ("daemon", format!("version {}, PID {}", status.version, status.pid)),
        ("running", running.map(|(start, end)| span(start, end)).unwrap_or_default()),
        (
            "sampling",
            format!(
                "{} CPUs at {} Hz, {} processes",
                status.cpus, status.frequency, status.processes
            ),
        ),
        (
            "samples",
            format!(
                "{} taken, {} stored, {} excluded",
                status.taken_samples, summary.samples, status.excluded_samples
            ),
        ),
        (
            "lost",
            format!("{} samples, {} process events", breakdown(lost), status.lost_process_events),
        ),
        ("truncated", breakdown(truncated)),
        ("events", status.events.join(", ")),
        (
            "cpu",
            format!(
                "{:.2} s daemon, {:.2} s helper ({share:.2}% of the machine)",
                status.daemon.cpu_seconds, status.helper.cpu_seconds
            ),
        ),
        (
            "memory",
            format!(
                "{} daemon, {} helper",
                bytes(status.daemon.memory_bytes as f64),
                bytes(status.helper.memory_bytes as f64)
            ),
        ),
        (
            "history",
            format!(
                "{}, {}",
                bytes(store.bytes as f64),
                store.start.zip(store.end).map_or("empty".into(), |(start, end)| span(start, end))
            ),
        ),
    ];
    if status.helper_failures > 0 {
        lines.push((
            "helper",
            format!("failed {} times: `profctl doctor` names the binaries", status.helper_failures),
        ));
    }
    if status.cut_answers > 0 {
        lines.push((
            "answers",
            format!("{} were cut off, as their clients did not read them", status.cut_answers),
        ));
    }
    for push in &status.push {
        let until = push.done_until.map(|it| {
            it.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(", up to %F %T").to_string()
        });
        let refusal = push.last_refusal.as_ref().map(|cause| format!(" (the last for {cause})"));
        let expired = Some(push.expired_seconds)
            .filter(|it| *it > 0)
            .map(|it| format!(", {it} s expired unsent"));
        lines.push((
            "push",
            format!(
                "{} at {}{}: {} windows delivered, {} skipped{}{}",
                push.backend,
                push.url,
                until.unwrap_or_default(),
                push.delivered_windows,
                push.skipped_windows,
                refusal.unwrap_or_default(),
                expired.unwrap_or_default()
            ),
        ));
    }
    lines.extend(status.problems.iter().map(|problem| ("problem", problem.clone())));
    lines.iter().map(|(label, line)| format!("{label:<10} {}\n", printable(line))).collect()
}
