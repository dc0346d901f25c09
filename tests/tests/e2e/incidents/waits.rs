use profiler_tests::{Daemon, Run, Scratch, built, eventually, row};
use rustix::process::Signal;

use super::{BUILD, BUILD_GO, as_user, wait};
use crate::{e2e, e2e_mostly_idle, events::assert_near_truth, number};

/// Waits until a selection has a path.
fn await_path(scratch: &Scratch, selection: &str, path: &str) {
    let folded = || {
        scratch.profctl(&format!("export --format folded --event off-cpu {selection}")).outcome().1
    };
    eventually(&format!("{selection} has {path}"), || {
        profiler_tests::Stacks::parse(&folded()).with(path) > 20
    });
}

#[test]
fn a_hang_is_sorted_out_after_a_reload_that_came_too_late() {
    e2e_mostly_idle(|scratch| {
        scratch.run(BUILD);
        let daemon = Daemon::start(scratch, "");
        let _programs = ["./stage hang", "/usr/bin/python3 $W/incidents/stuck.py"]
            .map(|it| scratch.exec(it).start());
        eventually("they are stuck", || scratch.path("ready").exists());
        scratch.profctl("top --event off-cpu").fails(1, &["does not sample off-cpu", "reload"]);
        scratch.write("config.toml", "frequency = 199\nevents = [\"wall\"]");
        daemon.0.signal(Signal::HUP);

        for (kind, function) in [
            ("lock", "look_up"),
            ("network", "call_backend"),
            ("sleep", "back_off"),
            ("idle", "await_work"),
            ("disk", "save"),
        ] {
            await_path(scratch, &format!("--process stage --label wait={kind}"), function);
        }
        await_path(scratch, "--process python3 --label wait=lock", "handle_order");
        await_path(scratch, "--process python3 --label wait=idle", "await_job;Queue.get");
        let stacks =
            |flags: &str| scratch.stacks(&format!("--event off-cpu --process stage {flags}"));
        stacks("").assert_whole(99.0).assert_has("await_work", 30.0).assert_lacks("[released by]");
        stacks("--hide-idle").assert_lacks("await_work").assert_lacks("main;hang");
        stacks("--label wait=lock --show-releaser")
            .assert_has("look_up;*;[released by];*;maintain;rebuild_index", 70.0);
        // Those that never run again have waited for the same time.
        let top = scratch.json("top --event wall --process stage");
        let [asleep, listening] =
            ["back_off", "call_backend"].map(|it| number(&row(&top, it)["total"]));
        assert!(
            (asleep - listening).abs() < 0.05
                && number(&wait(&top, "idle")["total"]) > 4.5 * asleep,
            "{top}"
        );
        assert!(
            top["warnings"].to_string().contains("off-cpu and run-queue were not sampled"),
            "{}",
            top["warnings"]
        );

        scratch.write("config.toml", "events = [\"cpu\"]");
        daemon.0.signal(Signal::HUP);
        eventually("it is off", || scratch.json("status")["events"] == serde_json::json!(["cpu"]));
        let waited = || number(&scratch.json("top --event off-cpu --process stage")["total"]);
        assert_eq!(waited(), waited());
    });
}

#[test]
fn one_long_wait_among_thousands_of_short_ones() {
    e2e(|scratch| {
        scratch.run(&format!(
            "{BUILD}; profctl record --event off-cpu --output out.pb -- ./stage stall"
        ));
        assert_near_truth(&scratch.json("top --input out.pb --no-inline"), "stall 3", 15.0);
    });
}

#[test]
fn goroutines_by_stack_and_reason() {
    e2e(|scratch| {
        scratch.run(BUILD_GO);
        let _service = scratch.exec("./service waits").start();
        let _daemon = Daemon::start(scratch, "events = [\"off-cpu\"]");
        await_path(
            scratch,
            "--label reason=sync.Mutex.Lock",
            "main.updateLedger;sync.(*Mutex).Lock",
        );
        eventually("there are several surveys", || {
            number(&scratch.json("top --event off-cpu --label reason=sync.Mutex.Lock")["total"])
                > 30.0
        });
        let reasons = scratch.json("top --event off-cpu --process service --by reason");
        let [locked, idle] =
            ["sync.Mutex.Lock", "chan receive"].map(|it| number(&row(&reasons, it)["total"]));
        assert!(
            (6.0..=8.2).contains(&(20.0 * locked / idle)),
            "eight wait for the ninth: {reasons}"
        );
        let top = scratch.json("top --event off-cpu --process service --hide-idle");
        assert_eq!(top["waits"][0]["name"], "lock");
        scratch
            .stacks("--event off-cpu --process service --hide-idle")
            .assert_whole(99.0)
            .assert_lacks("main.awaitJob");
    });
}

#[test]
fn another_users_releaser_has_no_stack() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; touch shared; cp {} .", built("profctl").display()));
        let _daemon = Daemon::start(scratch, "events = [\"off-cpu\"]");
        let _both = [(4001, "wait"), (4002, "hold")]
            .map(|(uid, mode)| scratch.exec(&as_user(uid, &format!("./stage {mode}"))).start());
        await_path(
            scratch,
            "--user 4001 --show-releaser",
            "take_turn;*;[released by];[another user]",
        );
        let all = scratch.run(&as_user(
            4001,
            "./profctl export --format folded --event off-cpu --show-releaser",
        ));
        assert!(
            all.contains("[kernel];[released by];[another user]") && !all.contains("keep_secret"),
            "{all}"
        );
        let own = scratch.run(&as_user(4001, "./profctl export --format folded --event off-cpu"));
        assert!(own.contains("take_turn") && !own.contains("[another user]"), "{own}");
    });
}

#[test]
fn another_reader_of_a_recording_sees_only_the_waiter() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; profctl record --event off-cpu --output out.pb -- timeout 2 ./stage hang || true"));
        scratch
            .stacks("--input out.pb --show-releaser")
            .assert_has("look_up;*;[released by];*;rebuild_index", 1.0);
        let traces = scratch.run("go tool pprof -traces out.pb");
        assert!(traces.contains("look_up") && !traces.contains("released by"), "{traces}");
    });
}
