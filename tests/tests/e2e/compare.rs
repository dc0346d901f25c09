//! `profctl diff`.

use jiff::Timestamp;
use profiler_tests::{Daemon, Run, eventually, margin, row};
use serde_json::Value;

use crate::{BUILD_SPLIT, e2e, number};

const BUILD_SLOWER: &str = "gcc -O2 -g $W/split.c -DMAJOR_TENTHS=27 -o";

/// `expected` are the function's shares of the base and of the selection.
#[track_caller]
fn assert_shares(answer: &Value, function: &str, expected: [f64; 2]) {
    let sides = [("base_total_percent", &answer["base"]), ("total_percent", answer)];
    for ((field, summary), expected) in sides.into_iter().zip(expected) {
        let (found, samples) = (number(&row(answer, function)[field]), number(&summary["samples"]));
        assert!(
            samples > 500.0 && (found / 100.0 - expected).abs() < margin(expected, samples as u64),
            "{field} is {found} of {samples} samples"
        );
    }
}

#[test]
fn the_gate_passes_a_longer_run_and_fails_a_slower_build() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        scratch.record("env WORK_SECONDS=0.6 ./split");
        scratch.run("mv out.pb base.pb");
        scratch.record("env WORK_SECONDS=1.2 ./split");
        assert_eq!(
            scratch.profctl("diff --base base.pb --input out.pb --fail-above 10").outcome().0,
            0
        );
        assert!(
            number(&scratch.json("diff --base base.pb --input out.pb --scale time")["base_scale"])
                > 1.1
        );

        for name in ["split", "renamed"] {
            scratch.run(&format!("{BUILD_SLOWER} {name}"));
            scratch.record(&format!("./{name}"));
            let (code, answer, complaint) = scratch
                .profctl("diff --base base.pb --input out.pb --fail-above 10 --json")
                .outcome();
            assert!(
                code == 3
                    && complaint.lines().count() == 1
                    && complaint.contains("major_part grew from"),
                "{complaint}"
            );
            let answer = serde_json::from_str(&answer).unwrap();
            assert_shares(&answer, "major_part", [0.7, 0.9]);
            assert_eq!(
                scratch.profctl("diff --base base.pb --input out.pb --fail-above 40").outcome().0,
                0
            );
        }
        let picture = scratch.profctl("diff --base base.pb --input out.pb --format svg").text();
        assert!(
            picture.contains("<svg") && picture.contains("major_part") && picture.contains("; +"),
            "{picture:.300}"
        );
    });
}

#[test]
fn two_ranges_of_history_and_a_file_against_history() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; {BUILD_SLOWER} slower"));
        scratch.record("./split");
        let _daemon = Daemon::start(scratch, "frequency = 997");
        scratch.run("./split; mv slower split");
        let boundary = (Timestamp::now().as_second() / 10 + 1) * 10;
        eventually("the window has ended", || Timestamp::now().as_second() >= boundary);
        scratch.run("./split");
        for base in ["--base-since 5m", "--base out.pb"] {
            let answer = scratch.json(&format!("diff {base} --since @{boundary} --process split"));
            assert_shares(&answer, "minor_part", [0.3, 0.1]);
        }
    });
}
