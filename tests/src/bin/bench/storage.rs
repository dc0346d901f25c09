//! How much history takes on disk, for PostgreSQL under pgbench at the default frequency.

use std::{thread::sleep, time::Duration};

use profiler_tests::{Daemon, Scratch};

use crate::report;

const PERIODS: u32 = 3;
/// A little more than the shortest time between two rounds of naming, which add their names.
const PERIOD: Duration = Duration::from_secs(310);

/// Runs beside the comparison with the peers, whose own samples it leaves out.
pub fn of_running_server() {
    let scratch = Scratch::default();

    let _daemon = Daemon::start(&scratch, "[include]\nusers = ['postgres']");
    let mut before = (0.0, 0.0);
    for period in 1..=PERIODS {
        sleep(PERIOD);
        let bytes: f64 =
            scratch.run("du --summarize --bytes data | cut -f1").trim().parse().unwrap();
        let now = (bytes, scratch.json("status")["samples"].as_f64().unwrap());
        let growth = (now.0 - before.0) / (now.1 - before.1);
        let limit = Some(5.0).filter(|_| period == PERIODS);
        report(&format!("history: bytes a sample in period {period} of 310 s"), growth, "B", limit);
        before = now;
    }
    report(
        "whole stacks",
        scratch.json("doctor")["whole_stacks_percent"].as_f64().unwrap(),
        "%",
        None,
    );
}
