use profiler_tests::{Daemon, Run, Scratch, eventually, row};

use super::{BUILD_GO, MIB};
use crate::{e2e, e2e_mostly_idle, events::assert_near_truth, number};

const BUILD: &str = "g++ -O2 -g $W/incidents/heap.cpp -o heap";

#[track_caller]
fn assert_leak_leads(scratch: &Scratch, truth: &str) {
    let top = scratch.json("top --input out.pb --event heap");
    assert!(top["rows"][0]["name"] == "leak" && top["event"] == "inuse_space", "{top}");
    assert_near_truth(&top, truth.lines().next().unwrap(), 15.0);
    // These have half as many samples.
    assert_near_truth(&top, truth, 21.0);
    assert!(top["rows"].as_array().unwrap().iter().all(|it| it["name"] != "churn"), "{top}");
    let allocated = scratch.json("top --input out.pb --event heap --sample-type alloc_space");
    assert_near_truth(&allocated, &format!("churn {}", 6400.0 * MIB), 3.0);
}

#[test]
fn a_leak_leads_beside_a_hundred_times_the_churn_in_each_allocator() {
    e2e_mostly_idle(|scratch| {
        // Debian's mimalloc is built as C, and aborts where the others throw.
        for (library, environment) in [
            ("", ""),
            ("jemalloc.so.2", ""),
            ("tcmalloc_minimal.so.4", ""),
            ("mimalloc.so.2", "NEVER_THROWS=1"),
        ] {
            eprintln!("{library}");
            scratch.run(&if library.is_empty() {
                BUILD.into()
            } else {
                format!("{BUILD} -l:lib{library}")
            });
            assert_leak_leads(
                scratch,
                &scratch.run(&format!(
                    "{environment} profctl record --event heap --output out.pb -- ./heap"
                )),
            );
        }
        assert!(scratch.run("go tool pprof -top out.pb").contains("Type: inuse_space"));
    });
}

#[test]
fn of_a_running_process_and_of_a_commands_child() {
    e2e_mostly_idle(|scratch| {
        scratch.run(BUILD);
        let truth = scratch.run(
            "./heap go & pid=$!
             until grep -q libstdc /proc/$pid/maps; do sleep 0.05; done
             profctl record --event heap --pid $pid --output out.pb 2> log &
             until grep -q recording log; do sleep 0.05; done; touch go; wait",
        );
        assert_leak_leads(scratch, &truth);
        let command = "sh -c '(sleep 3; touch later) & ./heap later; wait'";
        assert_leak_leads(
            scratch,
            &scratch.run(&format!("profctl record --event heap --output out.pb -- {command}")),
        );
    });
}

#[test]
fn it_stops_past_its_rate_and_is_never_the_daemons() {
    e2e(|scratch| {
        scratch.run(BUILD);
        let program = scratch.exec("./heap forever").start();
        eventually("it runs", || program.cpu_seconds() > 0.05);
        let (code, _, stderr) = scratch
            .profctl(&format!(
                "record --event heap --max-rate 2000 --pid {} --output out.pb",
                program.pid()
            ))
            .outcome();
        assert!(
            code == 1 && stderr.contains("stopped early") && stderr.contains("--max-rate"),
            "{stderr}"
        );
        scratch.profctl("record --event heap --all --output out.pb").fails(1, &["chosen process"]);
        drop(program);

        let _daemon = Daemon::start(scratch, "events = [\"cpu\", \"heap\"]");
        let status = scratch.json("status");
        assert!(
            status["events"] == serde_json::json!(["cpu"])
                && status["problems"].to_string().contains("record --event heap"),
            "{status}"
        );
    });
}

#[test]
fn go_agrees_with_its_own_profile_or_says_that_it_keeps_none() {
    e2e_mostly_idle(|scratch| {
        scratch.run(BUILD_GO);
        scratch.run("profctl record --event heap --output out.pb -- ./service heap");
        for (sample_type, function) in
            [("inuse_space", "main.remember"), ("alloc_space", "main.render")]
        {
            let [ours, theirs] = ["out", "own"].map(|file| {
                number(
                    &row(
                        &scratch.json(&format!(
                            "top --input {file}.pb --event heap --sample-type {sample_type}"
                        )),
                        function,
                    )["total"],
                )
            });
            assert!(
                (ours / theirs - 1.0).abs() < 0.02 && ours > 60.0 * MIB,
                "{ours} against {theirs}"
            );
        }
        scratch
            .stacks("--input out.pb")
            .assert_has("runtime.main;main.main;main.remember;main.block", 90.0)
            .assert_lacks("main.main;*;runtime.mallocgc");

        scratch.write(
            "plain.go",
            "package main\nimport \"time\"\nfunc main() { time.Sleep(3 * time.Second) }",
        );
        let (_, _, stderr) = scratch
            .shell("go build plain.go; profctl record --event heap --output out.pb -- ./plain")
            .outcome();
        assert!(stderr.contains("keeps no records"), "{stderr}");
    });
}
