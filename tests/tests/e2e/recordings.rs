//! A recording's times and events, and what is left of one that is killed.

use jiff::Timestamp;
use profiler_tests::{Run, Scratch, eventually, page, row};
use rustix::process::Signal;
use serde_json::Value;

use crate::{BUILD_SPLIT, SPLIT_PATH, e2e, e2e_alone, events, number, rootless};

fn time(value: &Value) -> f64 {
    value.as_str().unwrap().parse::<Timestamp>().unwrap().as_duration().as_secs_f64()
}

/// Records `phases.c`. Returns when each phase began and the last ended, from the recording's start.
fn record_phases(scratch: &Scratch, recorder: &str) -> [f64; 4] {
    scratch.run("gcc -O2 -g $W/cluster/phases.c -o phases");
    let truth = scratch.run(&format!(
        "{recorder} --frequency 499 --event cpu,off-cpu --output out.pb -- ./phases"
    ));
    let start = time(&scratch.json("top --input out.pb")["start"]);
    let mut times = truth.split_whitespace().map(|it| it.parse::<f64>().unwrap() - start);
    [(); 4].map(|()| times.next().unwrap())
}

fn between(since: f64, until: f64) -> String {
    format!("--since +{since:.3}s --until +{until:.3}s")
}

/// Each phase's ends are right to a step.
fn assert_phases(scratch: &Scratch, input: &str, [assembling, sleeping, solving, end]: [f64; 4]) {
    for (function, since, until) in [("assemble", assembling, sleeping), ("solve", solving, end)] {
        let all = scratch.stacks(input).with(function);
        let around =
            scratch.stacks(&format!("{input} {}", between((since - 0.06).max(0.0), until + 0.06)));
        assert!(all > 50 && around.with(function) == all, "{around}");
        scratch
            .stacks(&format!("{input} {}", between(since + 0.06, until - 0.06)))
            .assert_has(function, 80.0);
    }
}

#[test]
fn phases_are_told_apart_to_a_tenth_of_a_second() {
    e2e(|scratch| {
        let phases @ [_, sleeping, solving, end] = record_phases(scratch, "profctl record");
        scratch.run("profctl pack --input out.pb --output out.pack; profctl export --input out.pb --output copy.pb");
        for input in ["out.pb", "out.pack", "copy.pb", "out.pb --input copy.pb"] {
            assert_phases(scratch, &format!("--input {input}"), phases);
        }
        let asleep = scratch.json(&format!(
            "top --input out.pb --event off-cpu {}",
            between(sleeping + 0.3, sleeping + 0.8)
        ));
        assert!((number(&row(&asleep, "exchange")["total"]) - 0.5).abs() < 0.02, "{asleep}");

        let timeline = scratch.json("timeline --input out.pb --focus ^solve");
        let steps = timeline["series"][0]["values"].as_array().unwrap().len() as f64;
        assert!(
            (time(&timeline["first_step"]["end"]) - time(&timeline["first_step"]["start"]) - 0.1)
                .abs()
                < 1e-4
        );
        let offset = number(&timeline["offset"]);
        assert!(
            offset > solving - 0.101 && offset + steps / 10.0 < end + 0.101 && steps > 5.0,
            "{timeline}"
        );

        let diff =
            scratch.json(&format!("diff --input out.pb --base-since +0s --since +{solving:.2}s"));
        assert!(
            number(&row(&diff, "solve")["self_change"]) > 0.1
                && number(&row(&diff, "assemble")["self_change"]) < -0.1,
            "{diff}"
        );
        scratch
            .profctl("top --input out.pb --since +1h")
            .fails(1, &["no samples of that time", "+0s to"]);

        let (_, theirs, _) =
            scratch.exec("go tool pprof -top -sample_index=off-cpu out.pb").outcome();
        assert!(theirs.contains("exchange") && !theirs.contains("solve"), "{theirs}");
    });
}

#[test]
fn the_tracer_has_times_and_sleeps_too() {
    e2e(|scratch| {
        rootless::prepare(scratch);
        let phases = record_phases(scratch, &format!("{} ./profctl record", rootless::USER));
        assert_phases(scratch, "--input out.pb --ignore '^\\[(kernel|no stack)'", phases);
        let asleep = scratch.json("top --input out.pb --event off-cpu");
        assert!(
            (number(&row(&asleep, "exchange")["total"]) - (phases[2] - phases[1])).abs() < 0.15,
            "{asleep}"
        );
        scratch
            .stacks("--input out.pb --event off-cpu")
            .assert_has("_start;*;main;exchange;sleep", 80.0);
    });
}

#[test]
fn the_page_and_the_firefox_export_have_real_time() {
    e2e(|scratch| {
        let [_, sleeping, solving, end] =
            record_phases(scratch, "ip link set lo up; profctl record");
        let (_server, url) = page::serve(scratch, "profctl ui --input out.pb");
        scratch.write("solving", format!("since=%2B{solving:.2}s&until=%2B{:.2}s", solving + 0.6));
        page::browse(scratch, "recording", &url);

        // The Firefox Profiler's own command line opens it, and counts from the first sample.
        scratch.run("profctl export --input out.pb --format firefox --output out.json");
        let firefox = "PROFILER_CLI_SESSION_DIR=$PWD $T/nodejs24/bin/node $W/../../node_modules/.bin/profiler-cli";
        let hottest = || {
            scratch.shell(&format!("{firefox} thread samples --json")).json()["topFunctionsBySelf"]
                [0]
            .take()
        };
        scratch.run(&format!("{firefox} load out.json"));
        let whole = hottest();
        let stacks = scratch.stacks("--input out.pb");
        assert_eq!(
            whole["selfSamples"],
            stacks.count(|frames| whole["name"] == frames[frames.len() - 1]),
            "{whole}"
        );
        scratch.run(&format!("{firefox} zoom push {},{end}", (sleeping + solving) / 2.0));
        assert_eq!(hottest()["name"], "solve");
        scratch.run(&format!("{firefox} stop"));
    });
}

#[test]
fn several_counters_without_root() {
    e2e(|scratch| {
        rootless::prepare(scratch);
        scratch.run(events::BUILD);
        let record = format!(
            "{} ./profctl record -F 499 --event page-faults --event cpu --output out.pb",
            rootless::USER
        );
        let truth =
            scratch.run(&format!("{record} -- sh -c './events faults; ./split > /dev/null'"));
        events::assert_near_truth(
            &scratch.json("top --input out.pb --process events"),
            &truth,
            30.0,
        );
        scratch.stacks("--input out.pb --event cpu --process split").assert_has(SPLIT_PATH, 50.0);
        scratch.profctl("top --input out.pb --event off-cpu").fails(1, &["page-faults, cpu"]);
    });
}

#[test]
fn a_killed_recording_opens_with_all_but_its_last_seconds() {
    e2e_alone(|scratch| {
        scratch.run(BUILD_SPLIT);
        let mut recorder = scratch
            .profctl("record --event cpu,off-cpu --output out.pb -- env WORK_SECONDS=600 ./split")
            .start();
        eventually("several parts are written", || {
            let (code, top, _) = scratch.profctl("top --input out.pb --json").outcome();
            code == 0 && number(&serde_json::from_str::<Value>(&top).unwrap()["total"]) > 5.0
        });
        std::thread::sleep(std::time::Duration::from_millis(1200));
        let killed = Timestamp::now().as_duration().as_secs_f64();
        recorder.signal(Signal::KILL);
        recorder.wait();

        let (top, timeline) =
            (scratch.json("top --input out.pb"), scratch.json("timeline --input out.pb"));
        let steps = timeline["series"][0]["values"].as_array().unwrap().len() as f64;
        assert!(killed - time(&timeline["first_step"]["start"]) - steps / 10.0 < 5.0, "{timeline}");
        assert!(
            top["warnings"].to_string().contains("killed")
                && number(&top["total"]) < killed - time(&top["start"]),
            "{top}"
        );
        scratch.stacks("--input out.pb").assert_path(SPLIT_PATH, 60.0);
        let theirs = scratch.run("go tool pprof -top -unit=ns out.pb 2>&1");
        assert!(
            theirs.contains(&format!("{:.0}ns total", number(&top["total"]) * 1e9)),
            "{theirs} {top}"
        );

        // A kill in the middle of a part costs that part.
        scratch.run("head -c -20 out.pb > cut.pb");
        assert!(
            (1.0..number(&top["total"]))
                .contains(&number(&scratch.json("top --input cut.pb")["total"]))
        );
    });
}

/// Mounts a small disk on each folder. The script `fill FOLDER` then takes all its room.
fn mount_small_disks(scratch: &Scratch, folders: &str) {
    scratch
        .write("fill", "for it; do dd if=/dev/zero of=$it/ballast bs=4k 2> /dev/null; done; true");
    scratch.run(&format!(
        "{BUILD_SPLIT}; for it in {folders}; do mkdir -p $it; mount -t tmpfs -o size=4m none $it; done"
    ));
}

fn seconds_of(scratch: &Scratch, file: &str, process: &str) -> f64 {
    number(&scratch.json(&format!("top --input {file} --process {process}"))["total"])
}

#[test]
fn samples_reach_the_file_though_the_temporary_folder_is_full() {
    e2e(|scratch| {
        mount_small_disks(scratch, "small /var/tmp /dev/shm");
        scratch.run("cp split early; cp split late; cp split last");
        // The file has its first part when the first folder fills, and so that folder has a segment.
        scratch.write(
            "job",
            "export WORK_SECONDS=0.5; ./early; until [ -e out.pb ]; do sleep 0.1; done; sh fill small; ./late
             until [ -e /var/tmp/profctl-*/history-*.db ]; do ./split; done; sh fill /var/tmp; ./last",
        );
        scratch.run("TMPDIR=small profctl record --frequency 499 --output out.pb -- sh job");
        for process in ["early", "late", "last"] {
            assert!((seconds_of(scratch, "out.pb", process) - 0.5).abs() < 0.1, "{process}");
        }

        scratch.run("TMPDIR=small WORK_SECONDS=0.5 profctl record --frequency 499 --output out.pb -- ./split");
        assert!((seconds_of(scratch, "out.pb", "split") - 0.5).abs() < 0.1);
        assert_eq!(scratch.run("ls -A small /var/tmp /dev/shm | grep -c profctl || true"), "0\n");
        scratch.run("umount small");
    });
}

#[test]
fn with_no_room_for_the_samples_record_fails_and_keeps_the_older_file() {
    e2e(|scratch| {
        mount_small_disks(scratch, "small /var/tmp /dev/shm");
        scratch.run("sh fill /var/tmp /dev/shm; echo older > out.pb");
        let record = |job: &str| {
            scratch.shell(&format!("TMPDIR=small profctl record --output out.pb -- sh -c '{job}'"))
        };
        // It has room, and yet takes only the two folders.
        scratch.run("mount -o remount,nr_inodes=3 small");
        record("WORK_SECONDS=0.3 ./split").fails(1, &["out.pb was not written", "TMPDIR"]);
        scratch.run("mount -o remount,nr_inodes=99 small; sh fill small");
        record("touch ran").fails(1, &["no room for the samples", "TMPDIR"]);
        assert!(scratch.read("out.pb") == "older\n" && !scratch.path("ran").exists());

        scratch.run("rm small/ballast out.pb");
        let has_samples = "profctl top --input out.pb --process split > /dev/null 2>&1";
        record(&format!("until {has_samples}; do ./split; done; sh fill small; ./split"))
            .fails(1, &["out.pb is incomplete", "lost"]);
        assert!(
            scratch.json("top --input out.pb --process split")["warnings"]
                .to_string()
                .contains("lost")
        );
        scratch.run("umount small");
    });
}

#[test]
fn a_full_output_disk_keeps_the_older_file_and_the_recording_goes_elsewhere() {
    e2e(|scratch| {
        mount_small_disks(scratch, "small");
        scratch.run("echo older > small/out.pb; ln -s small/out.pb link.pb; sh fill small");
        for output in ["small/out.pb", "link.pb"] {
            scratch.run("rm -rf spare; mkdir spare");
            scratch
                .shell(&format!("TMPDIR=spare WORK_SECONDS=0.5 profctl record --frequency 499 --output {output} -- ./split"))
                .fails(1, &["No space", "The recording is in", "spare/profctl-"]);
            assert_eq!(scratch.read("small/out.pb"), "older\n");
            assert!((seconds_of(scratch, "spare", "split") - 0.5).abs() < 0.1);
        }
        scratch.run("umount small");
    });
}

#[test]
fn a_hundred_busy_processes_keep_their_stacks() {
    e2e_alone(|scratch| {
        scratch.run(BUILD_SPLIT);
        let command = "sh -c 'for rank in $(seq 112); do WORK_SECONDS=0.07 ./split & done; wait'";
        scratch.record_with("--frequency 499", command).assert_whole(99.0);
        let top = scratch.json("top --input out.pb");
        assert!(number(&top["lost_samples"]) < 0.01 * number(&top["samples"]), "{top}");
    });
}

#[test]
fn the_recorder_has_more_files_than_it_leaves_its_command() {
    e2e(|scratch| {
        let script = "ulimit -Sn; grep \"open files\" /proc/$PPID/limits";
        let limits = scratch
            .run(&format!("ulimit -Sn 256; profctl record --output out.pb -- sh -c '{script}'"));
        let words = Vec::from_iter(limits.split_whitespace());
        assert!(words[0] == "256" && words[4].parse::<u32>().unwrap() >= 1024, "{limits}");
    });
}
