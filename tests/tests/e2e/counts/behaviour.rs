//! A program does under its counters what it did before.

use profiler_tests::{Run, Scratch, eventually, row};
use rustix::process::Signal;
use serde_json::Value;

use super::{CACHE, KERNELS, ask, assert_counts, loop_in, record, rows};
use crate::{e2e, number};

const ROUNDS: f64 = 500_000.0;

fn build(scratch: &Scratch, compiler: &str) {
    let command = format!("{compiler} -g -w -fnon-call-exceptions $W/counts/behaviour.cpp");
    scratch.run(&format!("{command} -o program; {command} -shared -fPIC -o libbehaviour.so"));
}

/// Returns the loops, and the standard error of both runs.
#[track_caller]
fn run_alike(scratch: &Scratch, case: &str) -> (Value, String) {
    let (stdout, stderr) = record(scratch, &format!("-- ./program {case} {ROUNDS}"));
    let results: Vec<&str> = stdout.lines().collect();
    assert!(results.len() == 2 && results[0] == results[1], "{case}: {stdout}{stderr}");
    (ask(scratch, "loops"), stderr)
}

fn calls(scratch: &Scratch, function: &str) -> f64 {
    number(&row(&ask(scratch, "top"), function)["calls"])
}

fn found<'a>(loops: &'a Value, note: &str) -> &'a Value {
    loop_in(loops, "behaviour.cpp", note)
}

fn control_flow(scratch: &Scratch, compiler: &str) {
    build(scratch, compiler);
    let (loops, _) = run_alike(scratch, "exceptions");
    assert_eq!([calls(scratch, "middle"), calls(scratch, "thrower")], [ROUNDS; 2]);
    assert_counts(found(&loops, "after the call"), &[("entries", ROUNDS / 50.0 * 49.0)], 0.0);
    assert_eq!(found(&loops, "after the call")["exact"], true);
    run_alike(scratch, "jumps");
    assert_eq!(calls(scratch, "jumper"), ROUNDS);
    let (loops, _) = run_alike(scratch, "table");
    let table = rows(&loops).find(|it| it["function"] == "table").unwrap();
    assert_counts(table, &[("iterations", 40.0 * ROUNDS)], 1e-6);
    assert_eq!(table["exact"], true);
    for case in ["computed_goto", "red_zone", "backtraces"] {
        let (loops, stderr) = run_alike(scratch, case);
        assert!(case == "computed_goto" || loops["rows"][0]["exact"] == true, "{stderr}");
    }
}

#[test]
fn exceptions_jumps_and_tables_of_gcc() {
    e2e(|scratch| {
        ["g++ -O2", "g++ -O1 -no-pie -fno-pie -fcf-protection"]
            .into_iter()
            .for_each(|it| control_flow(scratch, it))
    });
}

#[test]
fn exceptions_jumps_and_tables_of_clang() {
    e2e(|scratch| control_flow(scratch, "clang++ -O2 -fuse-ld=lld"));
}

#[test]
fn signals() {
    e2e(|scratch| {
        build(scratch, "g++ -O2");
        let (loops, stderr) = run_alike(scratch, "timer");
        let handled: f64 = stderr
            .lines()
            .rev()
            .find_map(|it| it.strip_prefix("handled "))
            .unwrap()
            .parse()
            .unwrap();
        assert!(handled > 20.0, "{stderr}");
        assert_counts(
            found(&loops, "busy"),
            &[("entries", 1.0 + handled), ("iterations", 300.0 * ROUNDS + 10.0 * handled)],
            0.0,
        );
        assert_eq!(found(&loops, "busy")["exact"], true);

        run_alike(scratch, "faults");
        assert_eq!(calls(scratch, "quotient"), ROUNDS);
    });
}

#[test]
fn threads_children_and_libraries_that_come_and_go() {
    e2e(|scratch| {
        build(scratch, "g++ -O2");
        let (loops, _) = run_alike(scratch, "family");
        assert_counts(
            found(&loops, "busy"),
            &[("entries", 40.0), ("iterations", 400.0 * ROUNDS)],
            0.0,
        );
        let (loops, _) = run_alike(scratch, "reloads");
        assert_counts(
            found(&loops, "busy"),
            &[("entries", 10.0), ("iterations", 300.0 * ROUNDS)],
            0.0,
        );
        run_alike(scratch, "leaderless");
        run_alike(scratch, "children");
        run_alike(scratch, "survivor");
        eventually("both children have survived", || {
            std::fs::read(scratch.path("survived")).is_ok_and(|it| it == b"xx")
        });
    });
}

#[test]
fn what_cannot_be_counted_is_left_alone_and_listed() {
    e2e(|scratch| {
        build(scratch, "g++ -O2");
        let (loops, stderr) = run_alike(scratch, "system_call");
        assert!(stderr.contains("system_call is not counted: it makes system calls"), "{stderr}");
        let hottest = &loops["rows"][0];
        assert!(
            ["entries", "iterations", "flop", "bytes", "exact", "bound"]
                .iter()
                .all(|it| hottest.get(it) == Some(&Value::Null)),
            "{hottest}"
        );
        assert_eq!(loops["uncounted"][0]["reason"], "it makes system calls");

        let (loops, _) = run_alike(scratch, "two_tables");
        assert!(
            loops["rows"][0]["iterations"].is_null()
                && loops["rows"][0]["reasons"][0]["kind"] == "switch",
            "{loops}"
        );

        // The second run has another program.
        let rebuild = format!(
            "test -e once && gcc -O3 {KERNELS} || gcc -O2 {KERNELS}; touch once; ./program triad 1000 300000"
        );
        record(scratch, &format!("-- sh -c '{rebuild}'"));
        assert!(
            ask(scratch, "loops")["uncounted"]
                .to_string()
                .contains("not the file that the first run used")
        );
    });
}

#[test]
fn runs_that_differ_or_are_interrupted() {
    e2e(|scratch| {
        scratch.run(&format!("gcc -O2 {KERNELS}; echo 600000 > repeats"));
        let record_script = |script: &str| {
            scratch.exec(&format!(
                "env {CACHE} profctl record --counts --output out.pack -- sh -c '{script}'"
            ))
        };
        let (code, _, stderr) =
            record_script("./program triad 1000 100000; mkdir once || exit 9; exit 3").outcome();
        assert!(
            code == 3 && stderr.contains("the two runs differ") && stderr.contains("status: 9"),
            "{stderr}"
        );
        assert_eq!(ask(scratch, "loops")["rows"][0]["exact"], false);
        let (_, _, stderr) =
            record_script("./program triad 1000 $(mkdir twice && echo 1500000 || echo 10)")
                .outcome();
        assert!(stderr.contains("the two runs differ") && stderr.contains("user time"), "{stderr}");
        // A file is read from its start both times.
        let (_, stderr) = record(scratch, "-- sh -c './program triad 1000 $(cat)' < repeats");
        assert!(!stderr.contains("differ"), "{stderr}");

        let mut run = record_script(
            "./program triad 1000 100000; mkdir first || { touch second; exec sleep 600; }",
        )
        .start();
        eventually("the second run has begun", || scratch.path("second").exists());
        run.signal(Signal::TERM);
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&run.wait()),
            Some(Signal::TERM.as_raw())
        );
        assert!(ask(scratch, "loops")["rows"][0]["iterations"].is_null());
    });
}

#[test]
fn a_short_jump_from_a_neighbour_finds_its_instruction() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/counts/side_doors.c -o program");
        let (printed, stderr) = record(scratch, "-- ./program");
        assert_eq!(printed, "1 9 27\n".repeat(2), "{stderr}");
    });
}

#[test]
fn data_that_looks_like_a_use_of_gs_stops_only_its_own_function() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/counts/tables.c -o program");
        let (printed, stderr) = record(scratch, "-- ./program");
        assert_eq!(printed, "1\n1\n", "{stderr}");
        assert!(stderr.contains("with_table is not counted"), "{stderr}");
    });
}
