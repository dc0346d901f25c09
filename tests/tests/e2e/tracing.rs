//! Sampling from within a command: where perf events are forbidden, and for what they cannot see.

use std::os::unix::process::CommandExt;

use profiler_tests::{Run, Scratch, Stacks, children_cpu_seconds, eventually, row};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{
    SPLIT_PATH, e2e, e2e_alone, e2e_mostly_idle, number,
    rootless::{USER, prepare},
};

fn record(scratch: &Scratch, options: &str, command: &str) -> Stacks {
    scratch.run(&format!(
        "{USER} ./profctl record --frequency 499 --output out.pb {options} -- {command}"
    ));
    scratch.stacks("--input out.pb --ignore '^\\[(kernel|no stack)'")
}

#[test]
fn it_steps_in_where_perf_events_are_forbidden() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 $W/cluster/forbid.c -o forbid");
        let record = format!("{USER} ./forbid ./profctl record --frequency 499 --output out.pb");
        let (code, _, stderr) = scratch
            .exec(&format!("{record} -- sh -c './split & WORK_SECONDS=2 ./split; wait; exit 7'"))
            .outcome();
        assert!(code == 7 && stderr.contains("--source trace"), "{stderr}");
        scratch
            .stacks("--input out.pb --process split")
            .assert_whole(99.0)
            .assert_path(SPLIT_PATH, 50.0);
        let processes = scratch.json("top --input out.pb --by process");
        let seconds = [0, 1].map(|row| number(&processes["rows"][row]["total"]));
        assert!((seconds[0] - 2.0).abs() < 0.1 && (seconds[1] - 1.0).abs() < 0.1, "{processes}");
        assert!(number(&processes["total"]) < children_cpu_seconds());

        assert_eq!(scratch.exec(&format!("{record} -- sh -c 'kill -9 $$'")).outcome().0, 128 + 9);
        scratch.exec(&format!("{record} -- ./missing")).fails(1, &["cannot run ./missing"]);
        scratch.exec(&format!("{record} --source perf -- true")).fails(1, &["perf_event_open"]);
        scratch.exec(&format!("{record} --source trace --pid 1")).fails(1, &["only a command"]);
        scratch
            .exec(&format!("{record} --source trace --event page-faults -- true"))
            .fails(1, &["not page-faults"]);
    });
}

#[test]
fn system_calls_signals_and_job_control_are_as_they_were() {
    e2e_mostly_idle(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/cluster/calls.c -o calls; WORK_SECONDS=0.1 ./calls");
        for events in ["cpu", "cpu,off-cpu"] {
            let options =
                format!("--source trace --frequency 997 --event {events} --output out.pb");
            scratch.run(&format!("{USER} ./profctl record {options} -- ./calls"));
            scratch.stacks("--input out.pb").assert_has("main;*;[kernel]", 30.0);
        }
    });
}

#[test]
fn a_handler_of_ctrl_z_runs_before_the_recorder_stops() {
    e2e(|scratch| {
        scratch.write(
            "job.sh",
            "trap 'echo > handled; kill -STOP $$; exit 5' TSTP; echo > begun; while :; do :; done",
        );
        let mut recorder = scratch
            .profctl("record --source trace --output out.pb -- sh job.sh")
            .process_group(0)
            .start();
        let group = Pid::from_child(&recorder.0);
        eventually("it has begun", || scratch.path("begun").exists());
        kill_process_group(group, Signal::TSTP).unwrap();
        eventually("the recorder stops", || {
            scratch.run(&format!("cut -d' ' -f3 /proc/{}/stat", recorder.pid())) == "T\n"
        });
        assert!(scratch.path("handled").exists());
        eventually("it goes on", || {
            _ = kill_process_group(group, Signal::CONT);
            recorder.0.try_wait().unwrap().is_some()
        });
        assert_eq!(recorder.wait().code(), Some(5));
    });
}

#[test]
fn a_job_stays_in_the_foreground_once_it_is_continued() {
    e2e(|scratch| {
        scratch.run("/usr/bin/python3 $W/cluster/foreground.py profctl record --output out.pb --");
        scratch.run("/usr/bin/python3 $W/cluster/late_fg.py profctl record --output out.pb --");
    });
}

#[test]
fn a_program_that_keeps_setting_handlers_has_its_callers() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/cluster/handlers.c -o handlers");
        for source in ["perf", "trace"] {
            let options = format!("--source {source} --frequency 499 --output out.pb");
            scratch.run(&format!("{USER} ./profctl record {options} -- ./handlers"));
            scratch.stacks("--input out.pb").assert_has("main;guarded", 80.0);
        }
    });
}

#[test]
fn a_command_outlives_its_recording_and_its_recorder() {
    e2e(|scratch| {
        prepare(scratch);
        let record = format!("{USER} ./profctl record --source trace --output out.pb");
        let command = "sh -c 'touch begun; ./split; grep TracerPid /proc/self/status > traced; mv traced ended'";
        scratch.run(&format!("{record} --duration 200ms -- {command}"));
        assert_eq!(scratch.run("cat ended; rm begun ended"), "TracerPid:\t0\n");

        let recorder = scratch.exec(&format!("{record} -- {command}")).start();
        eventually("it has begun", || scratch.path("begun").exists());
        recorder.signal(Signal::KILL);
        eventually("it has ended", || scratch.path("ended").exists());
    });
}

#[test]
fn large_frames_are_whole() {
    e2e(|scratch| {
        prepare(scratch);
        for (kilobytes, argument, root) in [
            (80, "", "_start;*;main"),
            (4096, "", "_start;*;main"),
            (4096, "thread", "start_thread"),
        ] {
            scratch.run(&format!(
                "gcc -O2 -g -fomit-frame-pointer -DKB={kilobytes} $W/cluster/frames.c -o frames"
            ));
            for source in ["perf", "trace"] {
                record(
                    scratch,
                    &format!("--source {source}"),
                    &format!("env WORK_SECONDS=1.5 ./frames {argument}"),
                )
                .assert_path(&format!("{root};outer;big_frame;leaf"), 97.0);
            }
        }
    });
}

#[test]
fn python_has_its_frames() {
    e2e_alone(|scratch| {
        prepare(scratch);
        scratch.run("cp $W/python/cases.py .");
        for (source, case, path) in [
            ("perf", "split", "split;repeat;Solver.step;Solver.major"),
            ("perf", "forked", "forked;Solver.step;Solver.major"),
            ("trace", "deep", "descend;descend;split;repeat;Solver.step;Solver.major"),
        ] {
            let command = format!("env WORK_SECONDS=1.5 /usr/bin/python3 cases.py {case}");
            record(scratch, &format!("--source {source}"), &command).assert_path(path, 35.0);
        }
        // Each keeps its frames in its own way. A user cannot reach the tools' folder.
        for version in ["3.10", "3.12", "3.13", "3.14"] {
            let command =
                format!("env WORK_SECONDS=0.7 $T/python{version}/bin/python3 cases.py churn");
            scratch
                .record_with("--source trace --frequency 499", &command)
                .assert_has("größe_a", 25.0);
        }
    });
}

#[test]
fn time_in_the_kernel_is_one_row() {
    e2e(|scratch| {
        prepare(scratch);
        // The kernel's account is no measure for brief processes: it books one that no tick found as all in its own code.
        let work = "dd if=/dev/zero of=/dev/null bs=1M count=20000";
        for source in ["perf", "trace"] {
            let script = format!("{work}; ./split; cut -d\" \" -f15,17 /proc/$$/stat");
            let ticks = scratch.run(&format!(
                "{USER} ./profctl record --source {source} --output out.pb -- sh -c '{script}'"
            ));
            let truth = ticks
                .lines()
                .last()
                .unwrap()
                .split(' ')
                .map(|it| it.parse::<f64>().unwrap() / 100.0)
                .sum::<f64>();
            let top = scratch.json("top --input out.pb");
            assert!((number(&row(&top, "[kernel]")["self"]) - truth).abs() < 0.06, "{truth} {top}");
        }
    });
}

#[test]
fn time_in_the_kernel_has_its_caller() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/unharmed/kernel.c -o kernel");
        for source in ["perf", "trace"] {
            let record = format!("./profctl record --source {source} --output out.pb");
            let truth = scratch.run(&format!("{USER} {record} -- env WORK_SECONDS=4 ./kernel"));
            let top = scratch.json("top --input out.pb");
            for (function, seconds) in truth.lines().filter_map(|it| it.split_once(' ')) {
                let (found, seconds) =
                    (number(&row(&top, function)["total"]), seconds.parse::<f64>().unwrap());
                // Five standard deviations of a count of samples at 199 Hz.
                assert!(
                    (found - seconds).abs() < 5.0 * (seconds / 199.0).sqrt(),
                    "{source}: {truth}{top}"
                );
            }
            let stacks = scratch.stacks("--input out.pb");
            for function in ["one_long_call", "page_faults"] {
                stacks
                    .only(|frames| frames.iter().any(|it| it == function))
                    .assert_has("[kernel]", 50.0);
            }
        }
    });
}

#[test]
fn the_kernels_time_for_a_breakpoint_has_its_caller() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/cluster/traps.c -o traps");
        for source in ["perf", "trace"] {
            scratch.run(&format!(
                "{USER} ./profctl record --source {source} --output out.pb -- ./traps"
            ));
            scratch.stacks("--input out.pb").assert_has("main;trap;[kernel]", 50.0);
        }
    });
}

#[test]
fn long_calls_have_their_time_once_from_a_threads_first_on() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/unharmed/long_calls.c -o calls");
        for source in ["perf", "trace"] {
            let record = format!("./profctl record --source {source} --output out.pb");
            let truth = scratch.run(&format!("{USER} {record} -- ./calls"));
            let (top, mut all) = (scratch.json("top --input out.pb"), 0.0);
            // Only the ends of a call are left to chance: a tick and a period each.
            for (function, seconds) in truth.lines().filter_map(|it| it.split_once(' ')) {
                let seconds: f64 = seconds.parse().unwrap();
                let found = number(&row(&top, function)["total"]);
                assert!((found - seconds).abs() < 0.03, "{source}: {truth}{top}");
                all += seconds;
            }
            assert!((number(&top["total"]) - all).abs() < 0.1, "{source}: {truth}{top}");
        }
    });
}

#[test]
fn a_wait_has_the_kind_that_ebpf_gives_it() {
    e2e_mostly_idle(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/unharmed/waits.c -o waits");
        for user in ["", USER] {
            scratch.run(&format!(
                "rm -f out.pb; {user} ./profctl record --event off-cpu --output out.pb -- ./waits"
            ));
            for (function, kind) in [
                ("read_pipe", "network"),
                ("read_socket", "network"),
                ("poll_one", "network"),
                ("poll_two", "idle"),
                ("poll_none", "sleep"),
                ("read_event", "idle"),
            ] {
                let top = scratch.json(&format!("top --by wait --focus {function} --input out.pb"));
                assert!(
                    number(&row(&top, kind)["total_percent"]) > 99.0,
                    "{user} {function}: {top}"
                );
            }
        }
    });
}

#[test]
fn a_sleep_has_its_callers_where_they_need_the_frame_pointer() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.write(
            "nap.c",
            "#include <poll.h>
             void nap(void) { char room[500] = {0}; poll(0, 0, 1000 + *room); }
             int main(void) { nap(); }",
        );
        scratch.run("gcc -O0 -g nap.c -o nap");
        scratch.run(&format!("{USER} ./profctl record --event off-cpu --output out.pb -- ./nap"));
        scratch.stacks("--input out.pb --event off-cpu").assert_path("_start;*;main;nap", 95.0);
    });
}

/// Linux 3.10 has no system call after number 313, and may raise a CPU timer's signal in the middle of a call.
#[test]
fn it_works_with_what_an_old_kernel_has() {
    // There only ticks count, and they can miss a thread that shares its CPU.
    e2e_alone(|scratch| {
        prepare(scratch);
        scratch.run(
            "gcc -O2 -DLAST=313 $W/cluster/forbid.c -o old; gcc -O2 -g $W/cluster/calls.c -o calls
             gcc -O2 -g -DKB=4096 $W/cluster/frames.c -o frames; cp $W/python/cases.py .
             echo 3.10.0-1160.el7.x86_64 > release; mount --bind release /proc/sys/kernel/osrelease",
        );
        let record = |command: &str| {
            scratch.run(&format!("{USER} ./old ./profctl record --output out.pb -- {command}"));
            scratch.stacks("--input out.pb")
        };
        record("sh -c './split; true'").assert_whole(99.0).assert_path(SPLIT_PATH, 50.0);
        record("./frames thread").assert_path("start_thread;outer;big_frame;leaf", 90.0);
        record("/usr/bin/python3 cases.py split")
            .assert_path("split;repeat;Solver.step;Solver.major", 35.0);
        record("./calls").assert_has("[kernel]", 30.0).assert_lacks("main;*;[kernel]");
    });
}

#[test]
fn a_program_that_profiles_itself_is_not_found_in_its_handler() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/unharmed/habits.c -o habits");
        record(scratch, "--source trace", "./habits profiled")
            .assert_lacks("tick")
            .assert_has("work", 95.0);
    });
}

#[test]
fn the_time_of_brief_processes_and_of_those_without_an_agent_is_there() {
    e2e(|scratch| {
        prepare(scratch);
        let brief = "for run in $(seq 1000); do /bin/true; done";
        for (user, source, work) in [
            (USER, "perf", brief),
            (USER, "trace", brief),
            (USER, "trace", "unshare -Urpf ./split"),
            ("", "perf", brief),
        ] {
            let record = format!("{user} ./profctl record --source {source} --output out.pb");
            let script = format!("{work}; cut -d\" \" -f14-17 /proc/$$/stat");
            let (_, ticks, stderr) =
                scratch.exec(&format!("{record} -- sh -c '{script}'")).outcome();
            let truth =
                ticks.split_whitespace().map(|it| it.parse::<f64>().unwrap() / 100.0).sum::<f64>();
            let total = number(&scratch.json("top --input out.pb")["total"]);
            // Five standard deviations of a count of samples at 199 Hz.
            assert!(
                (total - truth).abs() < 5.0 * (truth / 199.0).sqrt(),
                "{source} {work}: {total} of {truth}"
            );
            assert_eq!(stderr.contains("a namespace of its own"), work != brief, "{stderr}");
        }
    });
}

#[test]
fn threads_that_are_briefer_than_a_tick_have_stacks() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/unharmed/habits.c -o habits");
        for source in ["perf", "trace"] {
            let record =
                format!("./profctl record --source {source} --frequency 99 --output out.pb");
            scratch.run(&format!("{USER} {record} -- env WORK_SECONDS=3 ./habits mayflies"));
            scratch.stacks("--input out.pb").assert_has("start_thread;brief", 40.0);
        }
    });
}

#[test]
fn perf_events_neither_miss_nor_repeat_the_time_of_brief_threads() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g $W/unharmed/habits.c -o habits");
        for user in [USER, ""] {
            let record = format!("{user} ./profctl record --source perf --output out.pb");
            let truth = scratch.run(&format!("{record} -- env WORK_SECONDS=4 ./habits shifts"));
            let truth: f64 = truth.trim().parse().unwrap();
            let found = number(&row(&scratch.json("top --input out.pb"), "start_thread")["total"]);
            // Each of about 600 threads is rounded to whole ticks and periods, so 10% is five standard deviations.
            assert!((found / truth - 1.0).abs() < 0.1, "{user}: {found} of {truth}");
        }
    });
}

#[test]
fn brief_threads_under_another_root_have_their_names() {
    e2e(|scratch| {
        scratch.run("mkdir jail; gcc -O2 -g -static $W/unharmed/habits.c -o jail/habits");
        scratch.record("chroot jail /habits mayflies").assert_has("start_thread;brief", 40.0);
    });
}
