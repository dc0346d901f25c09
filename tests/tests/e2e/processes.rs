//! Samples follow processes, and their binaries, through everything that happens to them.

use profiler_tests::{Daemon, Run, Scratch, eventually, row};

use crate::{BUILD_SPLIT, SPLIT_PATH, e2e, number};

const BUILD: &str = "gcc -O2 -g $W/processes.c -o program -pthread";
const BUILD_TWIN: &str = "gcc -O2 -g $W/split.c -DMAJOR=twin_part -o twin";
const TWIN_PATH: &str = "main;simulate;step;twin_part";
const BUILD_PLUGINS: &str = "for name in one two; do gcc -O2 -g -shared -fPIC $W/plugin.c -DNAME=in_$name -o $name.so; done";

/// Fills `root` with a program called `inner`, its libraries, and its debug file by build ID.
pub fn build_root(scratch: &Scratch) {
    scratch.run(&format!(
        "{BUILD_SPLIT}; {}; mkdir -p root/app root/usr/lib/debug/$(dirname $by_id)
         objcopy --only-keep-debug split root/usr/lib/debug/$by_id; strip split -o root/app/inner
         cp --parents $(ldd split | grep -o '/[^ ]*') root; rm split",
        crate::debug_info::BY_ID
    ));
}

#[test]
fn fork_without_exec() {
    e2e(|scratch| {
        scratch.run(BUILD);
        scratch
            .record("./program forks")
            .assert_whole(99.0)
            .assert_path("_start;*;main;forks;second_work", 35.0);
        let processes = scratch.json("top --input out.pb --by process --process program");
        let child = processes["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["pid"].as_u64().unwrap())
            .max()
            .unwrap();
        scratch
            .stacks(&format!("--input out.pb --pid {child}"))
            .assert_has("second_work", 90.0)
            .assert_lacks("first_work");
    });
}

#[test]
fn exec_into_a_program_at_the_same_addresses() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD} -no-pie; {BUILD_SPLIT} -no-pie"));
        scratch.record("./program execs ./split").assert_whole(99.0);
        scratch
            .stacks("--input out.pb --process program")
            .assert_path("main;execs;first_work", 90.0)
            .assert_lacks("step");
        scratch
            .stacks("--input out.pb --process split")
            .assert_path(SPLIT_PATH, 55.0)
            .assert_lacks("first_work");
    });
}

#[test]
fn a_reused_pid_means_its_latest_process() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; {BUILD_SPLIT} -no-pie; {BUILD_TWIN} -no-pie"));
        let script =
            "for program in split twin; do WORK_SECONDS=0.4 ./program as_5000 ./$program; done";
        scratch.record(&format!("sh -c '{script}'"));
        assert_eq!(row(&scratch.json("top --input out.pb --by process"), "split")["pid"], 5000);
        scratch
            .stacks("--input out.pb --pid 5000")
            .assert_whole(99.0)
            .assert_path(TWIN_PATH, 55.0)
            .assert_lacks("major_part");
    });
}

#[test]
fn a_main_thread_that_exits_first() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; {BUILD_PLUGINS}"));
        scratch
            .record("./program main_exits $PWD/one.so")
            .assert_whole(99.0)
            .assert_path("survivor;enter;in_one", 85.0);
    });
}

#[test]
fn renamed_threads_and_hostile_names() {
    e2e(|scratch| {
        scratch.run(BUILD);
        scratch.record("./program renames");
        let threads = scratch.json("top --input out.pb --by thread");
        let (before, after) = (row(&threads, "before"), row(&threads, "after\x1b[2J;\n"));
        assert!(
            before["tid"] == after["tid"]
                && before["tid"] != before["pid"]
                && number(&after["total_percent"]) > 35.0
        );
        scratch
            .stacks(&format!("--input out.pb --tid {}", after["tid"]))
            .assert_has("renamed", 95.0);
        let table = scratch.profctl("top --input out.pb --by thread").text();
        assert!(table.contains(r"after\u{1b}[2J;\n") && !table.contains('\x1b'), "{table}");
    });
}

#[test]
fn another_library_at_the_same_address() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; {BUILD_PLUGINS}"));
        let stacks =
            scratch.record("./program swaps_libraries ./one.so ./two.so ./two.so ./two.so");
        stacks
            .assert_whole(99.0)
            .assert_path("main;swaps_libraries;enter;in_one", 15.0)
            .assert_path("main;swaps_libraries;enter;in_two", 65.0);
    });
}

#[test]
fn fifty_thousand_mappings() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; {BUILD_PLUGINS}"));
        let stacks = scratch.record("./program maps_much ./one.so ./one.so ./one.so");
        stacks.assert_whole(99.0).assert_path("main;maps_much;swaps_libraries;enter;in_one", 40.0);
    });
}

#[test]
fn a_binary_that_was_deleted_or_replaced_before_sampling_began() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; {BUILD_TWIN}; cp split deleted"));
        let programs = ["deleted", "split"]
            .map(|name| scratch.exec(&format!("./{name}")).env("WORK_SECONDS", "60").start());
        eventually("both run", || programs.iter().all(|program| program.cpu_seconds() > 0.05));
        scratch.run("rm deleted; mv twin split; profctl record --all --frequency 997 --duration 1s --output out.pb");
        for program in programs {
            scratch
                .stacks(&format!("--input out.pb --pid {}", program.pid()))
                .assert_whole(99.0)
                .assert_path(SPLIT_PATH, 55.0);
        }
        row(&scratch.json("top --input out.pb --by module"), "deleted");
    });
}

#[test]
fn a_binary_that_is_overwritten_between_runs() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; {BUILD_TWIN}"));
        let stacks =
            scratch.record("sh -c 'export WORK_SECONDS=0.4; ./split; cat twin > split; ./split'");
        stacks.assert_whole(99.0).assert_path(SPLIT_PATH, 25.0).assert_path(TWIN_PATH, 25.0);
    });
}

#[test]
fn a_binary_run_from_memory() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD}; {BUILD_SPLIT}"));
        scratch
            .record("./program runs_from_memory split")
            .assert_whole(99.0)
            .assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn a_binary_that_only_its_owner_can_read() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; chown 4242 split; chmod 700 split"));
        scratch
            .record("setpriv --reuid 4242 ./split")
            .assert_whole(99.0)
            .assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn two_binaries_with_one_build_id() {
    e2e(|scratch| {
        scratch.run(&format!(
            "id=-Wl,--build-id=0x1122334455667788; {BUILD_SPLIT} $id; {BUILD_TWIN} $id"
        ));
        scratch.record("sh -c 'export WORK_SECONDS=0.4; ./split; ./twin'");
        scratch
            .stacks("--input out.pb --process split")
            .assert_path(SPLIT_PATH, 55.0)
            .assert_lacks("twin_part");
        scratch
            .stacks("--input out.pb --process twin")
            .assert_path(TWIN_PATH, 55.0)
            .assert_lacks("major_part");
    });
}

#[test]
fn a_chroot_with_its_own_debug_files() {
    e2e(|scratch| {
        build_root(scratch);
        scratch.record("chroot root /app/inner").assert_whole(99.0).assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn short_lived_containers_on_overlayfs() {
    // The daemon has a tenth of a second for each, which it may not get beside another test.
    crate::e2e_alone(|scratch| {
        build_root(scratch);
        // The first samples, which wake the daemon, then have nothing of the program.
        scratch.run("gcc -O2 -shared -fPIC $W/slow_start.c -o root/slow_start.so");
        // Each container has a new copy of the program, which is gone with its mounts.
        scratch.write(
        "container",
        "mount -t tmpfs none layers; mkdir layers/upper layers/work layers/merged
         mount -t overlay none -o lowerdir=root,upperdir=layers/upper,workdir=layers/work layers/merged
         cd layers/merged; echo $1 >> app/inner; mkdir old; pivot_root . old
         LD_PRELOAD=/slow_start.so WORK_SECONDS=0.13 exec /app/inner",
    );
        let _daemon = Daemon::start(scratch, "frequency = 499");
        scratch.run("mkdir layers; for n in $(seq 15); do unshare --mount --pid --fork sh -e container $n; done");
        let stacks = scratch.stacks("--process inner");
        stacks.assert_has("start_slowly", 5.0);
        let in_program = stacks.only(|frames| frames.iter().any(|it| it == "__libc_start_main"));
        in_program.assert_whole(99.0).assert_path(SPLIT_PATH, 55.0).assert_lacks("inner+*");
        let processes = scratch.json("top --process inner --by process");
        assert!(
            processes["rows"].as_array().unwrap().iter().all(|row| row["pid"] != 1),
            "PIDs are the daemon's: {processes}"
        );
    });
}

#[test]
fn binaries_that_have_ended_do_not_keep_files_open() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/split.c -o split");
        let daemon = Daemon::start(scratch, "frequency = 499");
        let open_files =
            || std::fs::read_dir(format!("/proc/{}/fd", daemon.0.pid())).unwrap().count();
        let before = open_files();
        scratch.run("for n in $(seq 150); do { cat split; echo $n; } > p$n; chmod +x p$n; WORK_SECONDS=0.02 ./p$n; done");
        scratch.stacks("").assert_has("major_part", 20.0);
        // They would all be closed after a minute anyway.
        let began = std::time::Instant::now();
        eventually("the files are closed", || open_files() < before + 70);
        assert!(began.elapsed().as_secs() < 45);
    });
}
