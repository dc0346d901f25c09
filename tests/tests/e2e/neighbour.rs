//! The daemon leaves mounts and devices free, and bears very many threads within its budget.

use std::{fs, os::unix::fs::MetadataExt, time::Instant};

use profiler_tests::{Daemon, Run, Running, Scratch, eventually, row};
use rustix::process::Signal;

use crate::{BUILD_SPLIT, SPLIT_PATH, e2e, e2e_alone, number};

const CONFIG: &str = "frequency = 499";

/// A file system on a loop device, which is mounted at `disk`.
struct Disk(String);

impl Disk {
    /// It has what is in the folder `files`.
    fn mount(scratch: &Scratch) -> Self {
        let script =
            "mkfs.ext4 -q -d files image 300M > /dev/null; mkdir disk; losetup --find --show image";
        let disk = Self(scratch.run(script).trim().into());
        scratch.run(&format!("mount {} disk", disk.0));
        disk
    }

    /// A device that is in use cannot be opened exclusively.
    fn assert_free_after(&self, scratch: &Scratch, command: &str) {
        scratch.run(&format!("{command}; umount disk"));
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::EXCL;
        rustix::fs::open(&self.0, flags, rustix::fs::Mode::empty()).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = std::process::Command::new("/sbin/losetup").args(["--detach", &self.0]).status();
    }
}

/// Runs a program until the daemon has its stacks and names, and kills it.
fn run_until_named(scratch: &Scratch, command: &str, path: &str) -> Running {
    let program = scratch.exec(command).env("WORK_SECONDS", "600").start();
    let export = format!("export --format folded --pid {}", program.pid());
    eventually("it has been named", || {
        profiler_tests::Stacks::parse(&scratch.profctl(&export).outcome().1).with(path) > 100
    });
    program
}

#[test]
fn short_programs_leave_their_mounts_free_and_keep_their_names() {
    // The daemon has less than a third of a second for each, which it may not get beside another test.
    e2e_alone(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; mkdir disk"));
        let _daemon = Daemon::start(scratch, CONFIG);
        scratch.run(
            "for n in $(seq 10); do
                 mount -t tmpfs none disk; cp split disk; echo $n >> disk/split; WORK_SECONDS=0.3 disk/split; umount disk
             done",
        );
        scratch.stacks("--process split").assert_whole(99.0).assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn a_large_binary_leaves_its_device_free() {
    e2e(|scratch| {
        scratch.run(&format!(
            "echo 'const char table[100 << 20] = {{1}};' > table.c; {BUILD_SPLIT} table.c; mkdir files; mv split files"
        ));
        let (disk, _daemon) = (Disk::mount(scratch), Daemon::start(scratch, CONFIG));
        // The helper then has it parsed.
        let mut program = run_until_named(scratch, "disk/split", SPLIT_PATH);
        program.signal(Signal::KILL);
        program.wait();
        disk.assert_free_after(scratch, "true");
        scratch.stacks("--process split").assert_whole(99.0).assert_path(SPLIT_PATH, 55.0);
        assert!(scratch.profctl("annotate step --asm").text().contains("mul"));
    });
}

#[test]
fn binaries_that_end_before_they_are_copied_or_do_not_fit_have_their_functions_names() {
    e2e_alone(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; mkdir disk; mount -t tmpfs none disk"));
        let _daemon = Daemon::start(scratch, &format!("{CONFIG}\n[include]\nusers = [4001]"));
        // Each program ends in the midst of its copy, and so may meet one of the daemon's reads.
        scratch.run(
            "for size in 900M 901M 902M 903M 3G; do
                 cp split disk/$size; truncate -s $size disk/$size; WORK_SECONDS=0.15 setpriv --reuid 4001 disk/$size
             done; umount --lazy disk",
        );
        scratch.stacks("").assert_whole(99.0).assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn large_debug_information_is_used_only_if_all_of_it_was_copied() {
    e2e(|scratch| {
        scratch.run(&format!(
            "{BUILD_SPLIT}; head -c 2M /dev/zero > filler; objcopy --add-section .debug_pubnames=filler split
             mkdir disk; mount -t tmpfs none disk; cp split disk/fits; cp split disk/huge
             truncate -s 300M disk/fits; truncate -s 3G disk/huge"
        ));
        let _daemon = Daemon::start(scratch, CONFIG);
        // The second run completes the copy that the first has begun.
        scratch.run("WORK_SECONDS=0.03 disk/fits");
        run_until_named(scratch, "disk/fits", SPLIT_PATH);
        run_until_named(scratch, "disk/huge", "_start;*;main;simulate;step");
        scratch.stacks("--process huge").assert_whole(99.0).assert_lacks("major_part");
        let diagnosis = scratch.profctl("doctor --process huge").text();
        assert!(diagnosis.contains("no room to copy its debug information"), "{diagnosis}");
    });
}

#[test]
fn a_container_with_its_own_debug_files_leaves_its_device_free() {
    e2e(|scratch| {
        crate::processes::build_root(scratch);
        scratch.run("mv root files; mkdir files/old");
        let (disk, _daemon) = (Disk::mount(scratch), Daemon::start(scratch, CONFIG));
        let container = "unshare --mount sh -ec 'cd disk; pivot_root . old; exec /app/inner'";
        disk.assert_free_after(scratch, &format!("WORK_SECONDS=1 {container}"));
        scratch.stacks("--process inner").assert_whole(99.0).assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn nothing_of_a_chroot_is_held_while_its_program_runs() {
    e2e(|scratch| {
        crate::processes::build_root(scratch);
        scratch.run("mv root files");
        let (_disk, _daemon) = (Disk::mount(scratch), Daemon::start(scratch, CONFIG));
        let program = run_until_named(scratch, "chroot disk /app/inner", SPLIT_PATH);
        program.signal(Signal::STOP);
        scratch.json("top");
        let device = fs::metadata(scratch.path("disk")).unwrap().dev();
        let links =
            scratch.run("ls -d /proc/[0-9]*/fd/* /proc/[0-9]*/map_files/* 2> /dev/null || true");
        let held = links.lines().filter(|link| {
            !link.starts_with(&format!("/proc/{}/", program.pid()))
                && fs::metadata(link).is_ok_and(|it| it.dev() == device)
        });
        assert_eq!(Vec::from_iter(held), [""; 0]);
    });
}

#[test]
fn the_oldest_of_ten_thousand_python_threads_has_its_frames() {
    e2e(|scratch| {
        let _daemon = Daemon::start(scratch, CONFIG);
        run_until_named(
            scratch,
            "/usr/bin/python3 $W/python/sleepers.py 10000",
            "Thread.run;oldest",
        );
    });
}

#[test]
fn thousands_of_sleeping_threads_have_all_their_waiting_time_within_a_budget() {
    const THREADS: f64 = 5000.0;
    e2e_alone(|scratch| {
        let _program = scratch.exec("/usr/bin/python3 $W/python/sleepers.py 5000").start();
        eventually("all threads run", || scratch.path("ready").exists());
        let _daemon = Daemon::start(scratch, "events = ['cpu', 'off-cpu']\ncpu_budget = '1%'");
        let began = Instant::now();
        eventually("the census is put off", || {
            scratch.json("status")["problems"].to_string().contains("looked at less often")
        });
        std::thread::sleep(std::time::Duration::from_secs(20).saturating_sub(began.elapsed()));
        let top = scratch.json("top --event off-cpu --process python3 --limit 100");
        let time = |key: &str| top[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let seconds = time("end").duration_since(time("start")).as_secs_f64();
        let share = number(&row(&top, "doze")["total"]) / (THREADS * seconds);
        assert!((0.95..1.05).contains(&share) && top["lost_samples"] == 0, "{share}: {top:.600}");
    });
}

#[test]
fn names_come_at_once_for_a_query_while_the_budget_is_spent() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let _daemon = Daemon::start(scratch, "frequency = 997\ncpu_budget = '0.001%'");
        eventually("it is spent", || scratch.json("status")["frequency"] != 997);
        scratch
            .run("for n in 1 2 3 4; do { cat split; echo $n; } > p$n; chmod +x p$n; ./p$n; done");
        scratch.stacks("--process p4").assert_path(SPLIT_PATH, 40.0);
    });
}
