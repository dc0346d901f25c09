//! A recorded command does what it does alone.

use profiler_tests::{
    Run, Scratch,
    alike::{Behaviour, USER, compare},
};

use crate::{e2e, rootless::prepare};

/// Returns what it prints.
#[track_caller]
fn assert_alike(scratch: &Scratch, command: &str) -> String {
    let (Behaviour(printed, code), differences) =
        compare(scratch, command, env!("CARGO_TARGET_TMPDIR"));
    assert!(
        differences.is_empty(),
        "{command} gave {printed:?}, and with\n{}",
        differences.join("\n")
    );
    assert_eq!(code, 0, "{command}: {printed}");
    printed
}

#[test]
fn no_call_is_cut_short_and_nothing_of_ours_is_in_the_way() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g -fexceptions $W/unharmed/habits.c -o habits");
        for (case, expected) in [
            ("calls", "0 short writes, 0 interruptions\n"),
            ("signals", "0 unasked\nsetgid 0\n-1 pending\n"),
            ("alone", "next descriptor 3, preloaded 0\nThreads:\t1\nTracerPid:\t0\n"),
            ("seccomp", "confined\nstatus 0\n"),
            ("programs", "/tmp: error 13, status -1\n13\nTracerPid:\t0\ndebugged 0\n"),
            ("locked", "mlockall 0\n"),
            ("cramped", "touched 0\n"),
            ("coroutine", "disabled 1, touched 0\n"),
            ("late", "on a signal stack 0\nhandled 1, by its own 1\n"),
            ("together", "SigBlk:\t0000000000000001\nhandled 2\n"),
            ("cancelled", "50 cleanups\n"),
            ("suspended", "SigBlk:\t0000000000000a02\n1 cleanups\n"),
            ("ignoring", "status 0\n"),
            ("trapping", "on a signal stack 0\n"),
            ("churn", "many timers 0\n"),
        ] {
            let printed = assert_alike(scratch, &format!("./habits {case}"));
            assert!(printed.ends_with(expected), "{printed}");
        }
    });
}

#[test]
fn static_programs_and_musl_are_sampled_and_unharmed() {
    e2e(|scratch| {
        prepare(scratch);
        for compiler in ["gcc -static", "gcc -static-pie", "musl-gcc", "musl-gcc -static"] {
            scratch.run(&format!("{compiler} -O2 -g $W/unharmed/habits.c -o habits"));
            // musl's `fork` blocks signals, and so cuts other threads' calls short by itself.
            let calls = compiler.starts_with("gcc").then_some("calls");
            for case in ["signals", "seccomp"].into_iter().chain(calls) {
                let record = format!("{USER} ./profctl record --source trace --output out.pb --");
                let [plain, recorded] =
                    [USER, &record].map(|it| scratch.run(&format!("{it} ./habits {case}")));
                assert_eq!(plain, recorded, "{compiler}");
                if case == "signals" {
                    let stacks = scratch.stacks("--input out.pb");
                    stacks.assert_has("signals;work", 60.0).assert_has("change_groups;work", 5.0);
                }
            }
        }
    });
}

#[test]
fn a_part_of_pythons_own_tests() {
    e2e(|scratch| {
        scratch.run("ip link set lo up; cp $W/unharmed/suite.py .");
        let tests = [
            "test_signal.PosixTests",
            "test_signal.WakeupFDTests",
            "test_signal.RaiseSignalTest",
            "test_subprocess.RunFuncTestCase.test_returncode",
            "test_subprocess.POSIXProcessTestCase.test_restore_signals",
            "test_subprocess.POSIXProcessTestCase.test_close_fds",
            "test_subprocess.ProcessTestCase.test_empty_env",
            "test_threading.ThreadJoinOnShutdown.test_2_join_in_forked_process",
            "test_socket.BasicTCPTest",
            "test_asyncio.test_unix_events.SelectorEventLoopUnixSockSendfileTests",
        ];
        let printed =
            assert_alike(scratch, &format!("/usr/bin/python3 suite.py {}", tests.join(" ")));
        assert!(!printed.contains("failed") && printed.ends_with(" tests\n"), "{printed}");
    });
}

#[test]
fn job_control_and_make() {
    e2e(|scratch| {
        scratch.run("cp $W/unharmed/jobs.sh .");
        let printed = assert_alike(scratch, "bash jobs.sh");
        assert!(
            printed.starts_with("stopped: 147\ny\n141 0\n") && printed.ends_with("all.a\n"),
            "{printed}"
        );
    });
}

#[test]
fn go_java_and_a_sanitizer_with_a_large_frame() {
    e2e(|scratch| {
        scratch.run(
            "gcc -O1 -g -fsanitize=address -DKB=4096 $W/cluster/frames.c -o frames
             cp $W/unharmed/Family.java .; javac Family.java
             (cd $W/unharmed/family && CGO_ENABLED=0 go build -buildvcs=false -o $OLDPWD/family)",
        );
        // LeakSanitizer attaches to the program's threads as it ends.
        assert_alike(scratch, "env WORK_SECONDS=0.3 ./frames thread");
        for (command, path) in [("./family", "main.work"), ("/usr/bin/java Family", "Family.work")]
        {
            assert!(assert_alike(scratch, command).starts_with("child "));
            let record = format!("{USER} ./profctl record --source trace --output out.pb");
            scratch.run(&format!("{record} -- {command}"));
            // Half of the work is the child's.
            let processes =
                scratch.json(&format!("top --input out.pb --by process --focus '{path}'"));
            assert_eq!(processes["rows"].as_array().unwrap().len(), 2, "{processes}");
        }
    });
}

#[test]
fn go_that_is_loaded_late_runs_on_an_older_thread() {
    e2e(|scratch| {
        scratch.run(
            "(cd $W/unharmed/plugin && go build -buildvcs=false -buildmode=c-shared -o $OLDPWD/plugin.so)
             gcc -O2 -g $W/unharmed/loads_go.c -o loads_go",
        );
        assert_eq!(assert_alike(scratch, "./loads_go"), "collected 20 times\n");
    });
}

#[test]
fn a_setuid_program_has_its_privilege() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("mkdir own; mount -t tmpfs none own; cp /usr/bin/id own; chmod u+s own/id");
        for command in ["own/id -u", "sh -c 'own/id -u; true'"] {
            let record =
                format!("{USER} ./profctl record --source trace --output out.pb -- {command}");
            let (_, stdout, stderr) = scratch.exec(&record).outcome();
            assert!(stdout == "0\n" && stderr.contains("ran a setuid program"), "{stdout}{stderr}");
        }
        scratch.run("umount own");
    });
}

#[test]
fn each_signal_comes_once_and_the_shell_sees_the_commands_status() {
    e2e(|scratch| {
        prepare(scratch);
        let job = "/usr/bin/python3 $W/unharmed/job.py";
        let plain = scratch.run(job);
        assert!(plain.contains("[2, 12, 3, 12, 2, 12] 5\nstopped by 20 T\n"), "{plain}");
        for source in ["ebpf", "trace"] {
            let recorder = format!("profctl record --source {source} --output out.pb --");
            assert_eq!(scratch.run(&format!("{job} {recorder}")), plain, "{source}");
        }
    });
}

#[test]
fn a_signal_that_the_command_survives_ends_no_recording() {
    e2e(|scratch| {
        prepare(scratch);
        let script = "trap : HUP INT QUIT USR1 TERM; for name in HUP INT QUIT USR1 TERM; do kill -$name 0; done; ./split";
        let record = format!(
            "setsid env --default-signal profctl record --output out.pb -- sh -c '{script}'"
        );
        scratch.run(&record);
        scratch.stacks("--input out.pb").assert_whole(99.0).assert_has("main;simulate", 90.0);
    });
}
