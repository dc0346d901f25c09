//! Recording one's own processes with no root and no daemon.

pub use profiler_tests::alike::USER;
use profiler_tests::{Run, Scratch, built, children_cpu_seconds, eventually, row};

use crate::{BUILD_SPLIT, SPLIT_PATH, e2e, events, number};

const RECORD: &str = "./profctl record --frequency 499 --output out.pb";

pub fn prepare(scratch: &Scratch) {
    let paranoia: i32 =
        scratch.run("cat /proc/sys/kernel/perf_event_paranoid").trim().parse().unwrap();
    assert!(paranoia <= 2, "THIS TEST CANNOT RUN: it needs kernel.perf_event_paranoid=2");
    std::fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
    scratch.run(&format!("{BUILD_SPLIT}; chown 4001 ."));
}

#[test]
fn a_command_and_its_children_without_btf() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("mount -t tmpfs none /sys/kernel/btf");
        let (code, _, stderr) = scratch
            .exec(&format!("{USER} {RECORD} -- sh -c 'WORK_SECONDS=2 ./split; exit 7'"))
            .outcome();
        assert!(code == 7 && stderr.contains("plain perf events"), "{stderr}");
        let stacks = scratch.stacks("--input out.pb --process split --user 4001");
        stacks.assert_whole(99.0).assert_path(SPLIT_PATH, 63.0);
        let total = number(&scratch.json("top --input out.pb --process split")["total"]);
        assert!((1.7..children_cpu_seconds()).contains(&total), "{total}");

        // Root falls back too, where eBPF cannot work.
        scratch.record("./split").assert_path(SPLIT_PATH, 60.0);
    });
}

#[test]
fn a_running_parallel_program() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run("gcc -O2 -g -fopenmp $W/parallel/omp.c -o program");
        let program = scratch
            .exec(&format!("{USER} env OMP_NUM_THREADS=2 WORK_SECONDS=600 ./program grids 2000"))
            .start();
        eventually("it runs", || program.cpu_seconds() > 0.1);
        scratch.run(&format!("{USER} {RECORD} --duration 2s --pid {}", program.pid()));
        scratch
            .stacks("--input out.pb")
            .assert_has("main", 95.0)
            .assert_has("main;fine_grid;*;[stitched]", 15.0);
        let top = scratch
            .exec(&format!("{USER} ./profctl top --json --duration 1s --pid {}", program.pid()))
            .json();
        assert!(number(&row(&top, "relax")["total_percent"]) > 90.0);
    });
}

#[test]
fn page_faults_and_what_is_refused() {
    e2e(|scratch| {
        prepare(scratch);
        scratch.run(events::BUILD);
        let truth = scratch.run(&format!("{USER} {RECORD} --event page-faults -- ./events faults"));
        events::assert_near_truth(&scratch.json("top --input out.pb"), &truth, 30.0);
        for (arguments, cause) in [
            ("--pid 1", "another user's"),
            ("--all", "needs root"),
            ("--event off-cpu --pid 1", "needs root"),
            ("--event off-cpu,page-faults -- true", "apart from the counters"),
        ] {
            scratch.exec(&format!("{USER} {RECORD} {arguments}")).fails(1, &[cause, "sudo"]);
        }
    });
}
