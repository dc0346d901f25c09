//! Generated code, named by perf maps and jitdump files.

use profiler_tests::{Daemon, Run, Scratch, eventually};
use rustix::process::Signal;

use crate::{e2e, number};

const BUILD: &str = "gcc -O2 -g $W/jit/generate.c -o generate";

/// The maps are in `/tmp`, where other tests' processes have the same PIDs. The checkout and the tools may be there too.
pub fn own_tmp(scratch: &Scratch) {
    scratch.run(
        r#"mount -t tmpfs none /mnt
           for name in $(printf '%s\n' "$PWD" "$W" "$T" "$(which profctl)" | sed -n 's|^/tmp/\([^/]*\).*|\1|p' | sort -u); do
               mkdir /mnt/$name; mount --rbind /tmp/$name /mnt/$name
           done
           mount --rbind /mnt /tmp"#,
    );
}

#[test]
fn the_newest_entry_wins_in_both_formats_and_in_a_container() {
    e2e(|scratch| {
        own_tmp(scratch);
        scratch.run(BUILD);
        for command in [
            "unshare --mount --pid --fork sh -c 'mount -t tmpfs none /tmp; exec ./generate'",
            "./generate dump",
        ] {
            let stacks = scratch.record(command);
            stacks
                .assert_whole(99.0)
                .assert_has("_start;*;main;first;callee", 20.0)
                .assert_has("_start;*;main;second;callee", 45.0);
        }
    });
}

#[test]
fn a_map_of_another_user_is_refused() {
    e2e(|scratch| {
        own_tmp(scratch);
        scratch.run(BUILD);
        scratch
            .record("env MAP_OWNER=4001 ./generate")
            .assert_lacks("first")
            .assert_has("main;[unnamed jit code];callee", 90.0);
        assert!(scratch.profctl("doctor --input out.pb").text().contains("belongs to user 4001"));
    });
}

#[test]
fn node() {
    e2e(|scratch| {
        own_tmp(scratch);
        for flag in ["--perf-basic-prof", "--perf-prof"] {
            let stacks = scratch.record(&format!(
                "node {flag} --interpreted-frames-native-stack --no-turbo-inlining $W/jit/hot.js"
            ));
            stacks.assert_whole(95.0).assert_has("node::Start;*;outer;middle;hot", 80.0);
        }
    });
}

#[test]
fn a_map_that_is_written_as_a_jvm_exits() {
    e2e(|scratch| {
        own_tmp(scratch);
        let flags = "-XX:-Inline -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
        let command = profiler_tests::managed::java(scratch, 21, flags);
        let mut java = scratch.exec(&format!("env WORK_SECONDS=600 {command} unreadable")).start();
        eventually("it is warm", || scratch.path("ready").exists());
        let _daemon = Daemon::start(scratch, "frequency = 499");
        eventually("there are enough samples", || {
            number(&scratch.json("status")["samples"]) > 500.0
        });
        java.signal(Signal::TERM);
        java.wait();
        // No query prompts the daemon to read it.
        scratch.run(&format!("sleep 8; rm /tmp/perf-{}.map", java.pid()));
        scratch.stacks("--process java").assert_has("com.shop.Cart.total", 50.0);
    });
}
