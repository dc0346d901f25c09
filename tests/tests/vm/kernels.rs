//! Sampling on Debian's kernels, and what needs a whole machine: modules, cgroups and sysctls.

use profiler_tests::{
    Scratch,
    guest::{Reports, fetched, run_in_memory},
    row,
};

/// Boots with busybox, our programs and some workloads, and runs `script`.
fn run_on(series: &str, script: &str) -> Reports {
    let scratch = Scratch::default();
    scratch.run(&format!(
        "mkdir -p root/bin root/modules
         cp /bin/busybox root/bin
         for program in profctl profiler-daemon; do strip $(which $program) -o root/bin/$program; done
         for program in split stacks; do gcc -O2 -g $W/$program.c -o root/bin/$program; done
         gcc -O2 -g $W/incidents/stage.c -o root/bin/stage
         cp /usr/bin/luajit $W/interpreted/cases.lua root/bin
         cp --parents $(for it in profiler-daemon luajit; do ldd root/bin/$it; done | grep -o '/[^ ]*' | sort -u) root
         find {} -name 'brd.ko*' -o -name 'loop.ko*' | xargs cp -t root/modules
         find root/modules -name '*.xz' | xargs -r unxz",
        fetched(series).display()
    ));
    run_in_memory(&scratch, series, script)
}

fn sample_on(series: &str) {
    let reports = run_on(series, include_str!("../../guest/init.sh"));

    reports
        .stacks("unit")
        .assert_whole(99.0)
        .assert_path("_start;*;main;simulate;step;major_part", 50.0);
    reports.stacks("container-v2").assert_path("main;plain;middle;leaf", 70.0);
    reports.stacks("container-v1").assert_has("main;in_kernel;*;do_syscall_64;*;vfs_read", 60.0);
    row(&reports.json("units"), "web.service");
    row(&reports.json("pods"), "cart-0");
    let id = "0123456789abcdef".repeat(4);
    row(&reports.json("containers"), &id);
    row(&reports.json("containers"), &id.replacen('0', "f", 1));

    let (modules, all) = (reports.json("modules"), reports.stacks("all"));
    assert_eq!(row(&modules, "brd_submit_bio")["module"], "[brd]");
    assert_eq!(row(&modules, "loop_process_work")["module"], "[loop]");
    all.assert_path("ret_from_fork;kthread;worker_thread;*;loop_process_work", 1.0)
        .assert_lacks("worker_thread;*;brd_*");
    assert_eq!(
        all.count(
            |frames| frames.contains(&"kthread".into()) && !frames[0].starts_with("ret_from_fork")
        ),
        0,
        "{all}"
    );
    let status = reports.json("status");
    // An emulated machine on a busy host may well make the daemon lower its frequency, and space out its census.
    let is_harmless = |problem: &serde_json::Value| {
        ["fell behind", "looked at less often"].iter().any(|it| problem.to_string().contains(it))
    };
    assert!(
        status["lost_samples"] == 0
            && status["problems"].as_array().unwrap().iter().all(is_harmless),
        "{status}"
    );

    check_incidents(&reports);
    reports.stacks("lua").assert_has("again;work;step;major", 10.0);
    reports.stacks("waits").assert_has("do_syscall_64;*;do_nanosleep", 80.0);
    assert!(
        reports.text("forbidden").contains("kernel.perf_event_paranoid is 3"),
        "{}",
        reports.text("forbidden")
    );
    // Time that no timer caught has no stack.
    let is_own_code = |frames: &[String]| frames.len() > 2;
    for source in ["traced", "own"] {
        reports
            .stacks(source)
            .only(is_own_code)
            .assert_has("_start;*;main;simulate;step;major_part", 45.0);
    }

    reports
        .stacks("hidden")
        .assert_whole(99.0)
        .assert_has("main;in_kernel;*;[kernel]", 60.0)
        .assert_lacks("vfs_read");
    assert!(reports.text("hidden-doctor").contains("kptr_restrict"));
}

fn check_incidents(reports: &Reports) {
    let figure =
        |name: &str| reports.text(name).rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let (top, killed) = (reports.json("throttled"), reports.json("killed"));
    let (total, largest) = (top["total"].as_f64().unwrap(), &top["waits"][0]);
    eprintln!(
        "{total} s against {}, and {largest} against {} µs",
        figure("delay"),
        figure("quota")
    );
    assert!((total / figure("delay") - 1.0).abs() < 0.1 && largest["name"] == "throttled");
    assert!((largest["total"].as_f64().unwrap() * 1e6 / figure("quota") - 1.0).abs() < 0.1);
    assert!(
        killed["oom_kills"][0]["name"] == "leaky.service" && killed["oom_kills"][1].is_null(),
        "{killed}"
    );
    assert!(row(&reports.json("growth"), "remember")["total"].as_f64() > Some(1e7));
    let hang = reports.stacks("hang");
    hang.assert_has("await_work;*;do_futex", 20.0)
        .assert_has("look_up;*;[released by];*;rebuild_index", 2.0);
    assert!(reports.json("heap")["total"].as_f64() >= Some(4e6));
}

#[test]
#[ignore = "part of `cargo xtask vm`, as it needs a kernel of Debian 11"]
fn linux_5_10_with_perf_events() {
    let reports = run_on("5.10", include_str!("../../guest/old.sh"));
    reports.stacks("unit").assert_path("_start;*;main;simulate;step;major_part", 50.0);
    reports.stacks("kernel").assert_has("main;in_kernel;*;do_syscall_64;*;vfs_read", 50.0);
    let status = reports.json("status");
    assert!(
        status["source"] == "perf" && status["problems"].to_string().contains("too old"),
        "{status}"
    );
}

#[test]
fn linux_6_1() {
    sample_on("6.1");
}

#[test]
fn linux_6_12() {
    sample_on("6.12");
}
