//! Parallel regions as a table.

use profiler_analysis::query::regions::{Grouping, Region, Regions};

use super::{more, percent, summary, table::table, value};

const SHOWN_CALLERS: usize = 3;

fn place(region: &Region) -> String {
    let row = &region.row;
    match row.file.as_deref().zip(row.line) {
        Some((file, line)) if !row.name.ends_with(']') => {
            format!("{} ({}:{line})", row.name, file.rsplit('/').next().unwrap_or(file))
        }
        _ => row.name.clone(),
    }
}

pub fn regions(answer: &Regions) -> String {
    let amount = |amount: f64| value(amount, answer.summary.value_unit);
    if answer.rows.is_empty() {
        return summary(&answer.summary)
            + "\nNo region of OpenMP or TBB was sampled. A runtime that is linked statically is not recognized.\n";
    }
    let rows = answer.rows.iter().map(|region| {
        let callers = region.callers.iter().take(SHOWN_CALLERS);
        let callers: Vec<_> =
            callers.map(|it| format!("{} {:.0}%", it.name, it.share_percent)).collect();
        let known = [
            region.wall.map(amount),
            region.imbalance_percent.map(percent),
            region.gain.map(amount),
            region.threads.map(|threads| threads.to_string()),
            match answer.by {
                Grouping::Region => Some(region.processes.to_string()),
                Grouping::Process => region.row.pid.map(|pid| pid.to_string()),
            },
        ];
        ([region.useful, region.spinning, region.idle_spinning].map(amount).into_iter())
            .chain(known.map(|cell| cell.unwrap_or("-".into())))
            .chain([place(region), callers.join(", ")])
            .collect()
    });
    let who = if answer.by == Grouping::Process { "PID" } else { "PROCESSES" };
    let headings = [
        "USEFUL",
        "SPINNING",
        "IDLE",
        "WALL",
        "IMBALANCE",
        "GAIN",
        "THREADS",
        who,
        "REGION<",
        "CALLERS<",
    ];
    let unattributed = Some(answer.unattributed).filter(|it| *it > 0.0);
    format!(
        "{}\n{}{}\nSerial, outside regions: {}.{}\nGAIN is the wall time that perfect balance would save; IDLE is spinning after the region.\n",
        summary(&answer.summary),
        table(&headings, rows),
        more(answer.more_rows, "regions"),
        amount(answer.serial),
        unattributed
            .map(|it| format!(" Spinning for no known region: {}.", amount(it)))
            .unwrap_or_default(),
    )
}
