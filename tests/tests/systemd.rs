//! The package, installed on Debian under real systemd.

use profiler_tests::{
    Scratch,
    guest::{PRELUDE, boot, fetched},
    row,
};

const SPLIT_PATH: &str = "_start;*;main;simulate;step;major_part";
const KERNEL_PATH: &str = "_start;*;main;in_kernel;*;do_syscall_64;*;vfs_read";
const UNIT: &str = "[Service]\nExecStart=/bin/sh /opt/test.sh\nStandardOutput=journal+console\n";

#[test]
fn the_packaged_service() {
    let scratch = Scratch::default();
    scratch.write(
        "test.sh",
        format!(
            "{PRELUDE}\n{}\nsystemctl poweroff --force --force\n",
            include_str!("../guest/systemd.sh")
        ),
    );
    scratch.write("test.service", UNIT);
    scratch.run(&format!(
        "cp -a {} root; cp test.sh root/opt; cp test.service root/etc/systemd/system
         ln -s ../test.service root/etc/systemd/system/multi-user.target.wants
         ln -s /dev/null root/etc/systemd/system/serial-getty@ttyS0.service
         cp $PROFILER_DIST_DIR/*.deb root/opt/profiler.deb; cp $PROFILER_DIST_DIR/*.tar.gz root/opt/profiler.tar.gz
         for program in split stacks; do gcc -O2 -g $W/$program.c -o root/opt/$program; done
         mke2fs -q -t ext4 -d root disk 1G",
        fetched("debian").display()
    ));
    let disk = "-drive file=disk,format=raw,if=none,id=root,cache=unsafe -device nvme,drive=root,serial=root";
    let reports = boot(&scratch, "6.1", disk, "root=/dev/nvme0n1 rw");

    assert_eq!(
        [reports.text("active"), reports.text("enabled")],
        ["active", "enabled"],
        "{}",
        reports.text("journal")
    );
    for report in ["unit", "member", "restarted"] {
        reports.stacks(report).assert_whole(99.0).assert_has(KERNEL_PATH, 60.0);
    }
    for report in ["home", "online", "future", "past", "static"] {
        eprintln!("{report}");
        reports.stacks(report).assert_path(SPLIT_PATH, 50.0);
    }
    assert!(reports.text("others").contains("your own processes"));
    assert_eq!(reports.json("offline")["cpus"], 1);

    let stepped = reports.json("stepped");
    assert!(
        ["split", "pinned", "past"]
            .iter()
            .all(|name| row(&stepped, name)["total"].as_f64() > Some(0.8)),
        "{stepped}"
    );
    assert!(!stepped["gaps"].as_array().unwrap().is_empty());
    assert_eq!(reports.json("revived")["problems"], serde_json::json!([]));
    let journal = reports.text("journal");
    assert!(
        journal.contains("reloaded the configuration")
            && journal.contains("sampling at 199 Hz")
            && !journal.contains("<6>"),
        "{journal}"
    );
    eprintln!("{}", reports.text("exposure"));

    for file in [
        "man1/profctl-top.1.gz",
        "man8/profiler-daemon.8.gz",
        "completions/profctl",
        "_profctl",
        "profctl.fish",
    ] {
        assert!(reports.text("files").contains(file), "{file}");
    }
    assert_eq!(reports.text("purged"), "inactive");
}
