use profiler_tests::{Daemon, Run, eventually, margin, row};

use super::{BUILD, MIB};
use crate::{e2e, e2e_mostly_idle, events::assert_near_truth, number};

#[test]
fn growth_is_charged_to_the_function_that_touched_it() {
    e2e(|scratch| {
        scratch.run(BUILD);
        let truth =
            scratch.run("profctl record -F 4999 --event memory --output out.pb -- ./stage grow");
        let top = scratch.json("top --input out.pb");
        assert!(top["event"] == "memory" && top["value_unit"] == "bytes");
        assert_near_truth(&top, &truth, 15.0);
        assert!((number(&top["total"]) / MIB - 1024.0).abs() < 30.0, "{}", top["total"]);

        let sizes =
            &scratch.json("timeline --input out.pb --event memory")["series"][0]["resident"];
        let peak = sizes.as_array().unwrap().iter().map(number).fold(0.0, f64::max);
        assert!(
            (500.0..650.0).contains(&(peak / MIB)) && number(&sizes[0]) < peak / 4.0,
            "{sizes}"
        );
        assert!(
            scratch.run("go tool pprof -top -sample_index=memory out.pb").contains("scratch_work")
        );
    });
}

#[test]
fn a_little_growth_after_a_burst_has_only_its_own_weight() {
    e2e_mostly_idle(|scratch| {
        let runs = "for size in 150 170 190 210; do ./stage burst $size & done; wait";
        scratch.run(&format!(
            "{BUILD}; profctl record -F 49 --event memory --output out.pb -- sh -c '{runs}'"
        ));
        let top = scratch.json("top --input out.pb");
        // Each process has two strides of 1 MiB, and parts of two more at most.
        assert!((4.0..=12.0).contains(&(number(&row(&top, "remember")["total"]) / MIB)), "{top}");
    });
}

#[test]
fn a_mapped_file_is_charged_to_its_reader_and_not_to_the_next_process() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; dd if=/dev/zero of=cached bs=256k count=512"));
        let runs = "for run in 1 2 3 4; do ./stage read 128; /bin/true; done";
        scratch.run(&format!(
            "profctl record -F 4999 --event memory --output out.pb -- sh -c '{runs}'"
        ));
        let top = scratch.json("top --input out.pb");
        assert_near_truth(&top, &format!("read_mapped {}", 512.0 * MIB), 15.0);
        assert!(number(&row(&top, "read_mapped")["total_percent"]) > 90.0, "{top}");
    });
}

#[test]
fn the_default_history_has_sizes_and_says_how_to_get_stacks() {
    e2e(|scratch| {
        scratch.run(BUILD);
        let _daemon = Daemon::start(scratch, "");
        let _leaking = scratch.exec("./stage leak 30").start();
        let timeline = || scratch.profctl("timeline --event memory --process stage").outcome();
        eventually("its size is known", || timeline().1.contains(" MiB "));
        let (_, table, warnings) = timeline();
        assert!(
            table.contains(" -  ") && warnings.contains("memory was not sampled"),
            "{table}{warnings}"
        );
        scratch.profctl("top --event memory").fails(1, &["does not sample memory", "reload"]);
    });
}

#[test]
fn a_leak_stands_out_in_history() {
    e2e(|scratch| {
        scratch.run(BUILD);
        // At a lower frequency, the processes that start beside it would thin out its samples.
        let _daemon = Daemon::start(
            scratch,
            "frequency = 4999\ncpu_budget = '100%'\nevents = ['cpu', 'memory']",
        );
        let _leaking = scratch.exec("./stage leak 100").start();
        let _python = scratch.exec("/usr/bin/python3 -c 'def hoard(): return b\"x\" * (1 << 20)\nimport time\nwhile 1: hoard.a = [hoard() for _ in range(20)]; time.sleep(0.2)'").start();
        let last_size = || {
            let (code, answer, _) =
                scratch.profctl("timeline --event memory --process stage --json").outcome();
            let answer: serde_json::Value =
                if code == 0 { serde_json::from_str(&answer).unwrap() } else { return 0.0 };
            number(answer["series"][0]["resident"].as_array().unwrap().last().unwrap()) / MIB
        };
        eventually("its size is known", || (97.0..106.0).contains(&last_size()));
        let top = scratch.json("top --event memory --process stage");
        assert!((number(&top["total"]) / MIB - 300.0).abs() < 15.0, "{top}");
        let (share, samples) =
            (number(&row(&top, "remember")["total_percent"]) / 100.0, number(&top["samples"]));
        assert!((share - 1.0 / 3.0).abs() < margin(1.0 / 3.0, samples as u64), "{top}");
        assert!(
            number(
                &row(&scratch.json("top --event memory --process python3"), "hoard")["total_percent"]
            ) > 50.0
        );
        assert!(scratch.profctl("timeline --event memory").text().contains("RESIDENT SIZE"));
        assert!(
            number(&row(&scratch.json("top --event resident --by name"), "stage")["total"])
                > 10.0 * MIB
        );
    });
}
