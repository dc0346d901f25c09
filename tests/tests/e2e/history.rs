//! History survives whatever happens to the daemon, the binaries and the disk.

use std::{thread::sleep, time::Duration};

use jiff::Timestamp;
use profiler_tests::{Daemon, Run, Scratch, children_cpu_seconds, eventually};
use serde_json::Value;

use crate::{BUILD_SPLIT, SPLIT_PATH, debug_info::BY_ID, e2e, e2e_mostly_idle, number};

const CONFIG: &str = "frequency = 499";
const WORK: &str = "WORK_SECONDS=0.5 ./split";

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

fn seconds_of(scratch: &Scratch, process: &str) -> f64 {
    number(&scratch.json(&format!("top --since 1h --process {process}"))["total"])
}

#[test]
fn sigterm_loses_nothing_and_names_outlive_the_binary_and_the_boot() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let daemon = Daemon::start(scratch, CONFIG);
        let before = children_cpu_seconds();
        scratch.run("./split");
        let accounted = children_cpu_seconds() - before;
        daemon.stop();
        let log = scratch.read("daemon.log");
        let counts: Vec<u64> =
            log.lines().last().unwrap().split(' ').filter_map(|word| word.parse().ok()).collect();
        assert!(counts[0] > 400 && counts == [counts[0], counts[0], 0, 0], "{log}");

        scratch.run("rm split; echo another-boot > boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id; sleep 1");
        let _daemon = Daemon::start(scratch, CONFIG);
        scratch.stacks("--process split").assert_whole(99.0).assert_path(SPLIT_PATH, 55.0);
        assert!((seconds_of(scratch, "split") / accounted - 1.0).abs() < 0.07);
        let top = scratch.json("top --process split");
        let gap = time(&top["gaps"][0]["end"]).duration_since(time(&top["gaps"][0]["start"]));
        assert!(
            top["gaps"].as_array().unwrap().len() == 1 && gap.as_secs_f64() > 1.0,
            "{}",
            top["gaps"]
        );
        assert!(scratch.profctl("top").text().contains("gap: nothing was recorded from"));
    });
}

#[test]
fn since_and_until_choose_windows_in_the_callers_time_zone() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; cp split later"));
        let _daemon = Daemon::start(scratch, CONFIG);
        scratch.run(WORK);
        let boundary = (Timestamp::now().as_second() / 10 + 1) * 10;
        eventually("the window has ended", || Timestamp::now().as_second() >= boundary);
        scratch.run("WORK_SECONDS=0.3 ./later");
        for format in ["%T", "%F %T", "%FT%T%:z"] {
            let names = |flag: &str| {
                let query = format!(
                    "export TZ=XYZ-5:30; profctl top --by process --{flag} \"$(date -d @{boundary} '+{format}')\""
                );
                let table = scratch.run(&query);
                [table.contains("split"), table.contains("later")]
            };
            assert_eq!(
                [names("until"), names("since")],
                [[true, false], [false, true]],
                "{format}"
            );
        }
        assert_eq!(
            time(&scratch.json(&format!("top --since @{boundary}"))["start"]).as_second(),
            boundary
        );
    });
}

#[test]
fn debug_information_installed_later_improves_history() {
    e2e(|scratch| {
        scratch.run(&format!(
            "{BUILD_SPLIT}; objcopy --only-keep-debug split later; strip split; cp split binary"
        ));
        let config = format!("{CONFIG}\n[symbols]\ndebug_dirs = [\"debug\"]");
        let daemon = Daemon::start(scratch, &config);
        scratch.run(WORK);
        scratch.stacks("--process split").assert_has("split+0x*", 95.0);
        scratch.run(&format!("{BY_ID}; install -D later debug/$by_id; rm split"));
        scratch.stacks("--process split").assert_path(SPLIT_PATH, 55.0);
        daemon.stop();
        scratch.run("rm -r debug");
        let _daemon = Daemon::start(scratch, &config);
        scratch.stacks("--process split").assert_path(SPLIT_PATH, 55.0);
    });
}

#[test]
fn twenty_kills_lose_nothing_that_was_written() {
    kill_again_and_again(20);
}

#[test]
#[ignore = "`cargo xtask test --full` runs it"]
fn a_hundred_kills_lose_nothing_that_was_written() {
    kill_again_and_again(100);
}

fn kill_again_and_again(rounds: u32) {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let _program = scratch.exec("./split").env("WORK_SECONDS", "600").start();
        let (mut answered, mut random) = (0.0, fastrand::Rng::with_seed(1));
        for round in 0..rounds {
            // One kill in four comes while the daemon starts, the others while a query makes it write.
            if round % 4 == 3 {
                let _daemon = Daemon::launch(scratch);
                sleep(Duration::from_millis(random.u64(..300)));
                continue;
            }
            let daemon = Daemon::start(scratch, "frequency = 997");
            if round % 4 == 0 {
                sleep(Duration::from_millis(50));
                let total = seconds_of(scratch, "split");
                assert!(total >= answered, "round {round}: {total} s are left of {answered} s");
                answered = total;
            }
            let _query = scratch.profctl("top --since 1m >/dev/null 2>&1").start();
            sleep(Duration::from_millis(random.u64(..150)));
            drop(daemon);
        }
        let _daemon = Daemon::start(scratch, CONFIG);
        scratch
            .stacks("--since 1h --process split")
            .assert_whole(99.0)
            .assert_path(SPLIT_PATH, 60.0);
        assert_eq!(scratch.json("status")["problems"], serde_json::json!([]));
        assert!(
            answered > 0.01 * f64::from(rounds) && !scratch.read("daemon.log").contains("damaged")
        );
    });
}

#[test]
fn a_kill_loses_at_most_ten_seconds_names_included() {
    e2e_mostly_idle(|scratch| {
        scratch.run(BUILD_SPLIT);
        let daemon = Daemon::start(scratch, CONFIG);
        scratch.run(&format!("{WORK}; rm split; sleep 10"));
        drop(daemon);
        let _daemon = Daemon::start(scratch, CONFIG);
        scratch.stacks("--process split").assert_path(SPLIT_PATH, 55.0);
        assert!(seconds_of(scratch, "split") > 0.45);
    });
}

#[test]
fn on_a_full_disk_sampling_goes_on_and_writing_resumes() {
    e2e(|scratch| {
        scratch.run(&format!(
            "{BUILD_SPLIT}; cp split meanwhile; mkdir data; mount -t tmpfs -o size=2m none data"
        ));
        let daemon = Daemon::start(scratch, CONFIG);
        scratch.run(&format!(
            "{WORK}; profctl top; cat /dev/zero > data/ballast || WORK_SECONDS=0.5 ./meanwhile"
        ));
        eventually("status tells of it", || {
            scratch.profctl("status").text().contains("the disk is full")
        });
        scratch.stacks("--process split").assert_path(SPLIT_PATH, 55.0);
        for query in ["top", "export --format folded", "top --process meanwhile"] {
            let (_, _, warnings) = scratch.profctl(query).outcome();
            assert!(
                warnings.contains("history cannot be written") && !warnings.contains("widen"),
                "{query}: {warnings}"
            );
        }
        scratch.run("rm data/ballast");
        eventually("writing resumes", || {
            scratch.json("status")["problems"] == serde_json::json!([])
        });
        assert!(
            seconds_of(scratch, "meanwhile") > 0.45 && scratch.json("status")["lost_samples"] == 0
        );
        daemon.stop();
        scratch.run("umount data");
    });
}

#[test]
fn samples_that_a_full_disk_kept_out_count_as_lost_at_the_stop() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; mkdir data; mount -t tmpfs -o size=2m none data"));
        let daemon = Daemon::start(scratch, CONFIG);
        scratch.run(&format!("profctl status; cat /dev/zero > data/ballast || {WORK}"));
        daemon.stop();
        let log = scratch.read("daemon.log");
        let lost: u64 = log
            .trim_end()
            .strip_suffix(" lost")
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(lost > 20, "{log}");
        scratch.run("umount data");
    });
}

#[test]
fn a_deleted_data_folder_is_made_again() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let _daemon = Daemon::start(scratch, CONFIG);
        scratch.run(&format!("{WORK}; profctl top; rm -r data; cp split after; profctl top || true; WORK_SECONDS=0.5 ./after"));
        assert!(seconds_of(scratch, "after") > 0.45 && scratch.path("data").is_dir());
    });
}

#[test]
fn a_damaged_file_is_set_aside_and_the_rest_stays_readable() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; cp split second; cp split third"));
        let daemon = Daemon::start(scratch, CONFIG);
        scratch.run(WORK);
        daemon.stop();
        // The first segment is out of the way while a second is begun.
        scratch.run("mv data/history-000001.db first");
        let daemon = Daemon::start(scratch, CONFIG);
        scratch.run("WORK_SECONDS=0.5 ./second");
        daemon.stop();
        scratch.run("cd data; mv history-000001.db history-000002.db; mv ../first history-000001.db; truncate --size 5000 history-000002.db; cp history-000002.db ../broken");

        let _daemon = Daemon::start(scratch, CONFIG);
        scratch.run("WORK_SECONDS=0.5 ./third");
        assert!(seconds_of(scratch, "split") > 0.45 && seconds_of(scratch, "third") > 0.45);
        assert!(scratch.profctl("status").text().contains("history-000002.damaged is damaged"));
        scratch.run("cmp broken data/history-000002.damaged");
        let (code, _, message) = scratch.profctl("top --process second").outcome();
        assert!(
            code == 1 && message.contains("damaged") && !message.contains("widen"),
            "{message}"
        );

        scratch.run(
            "dd if=/dev/urandom of=data/history-000001.db bs=1024 seek=2 count=30 conv=notrunc",
        );
        assert!(seconds_of(scratch, "third") > 0.45);
        eventually("a query's find is reported", || {
            scratch.json("status")["store"]["damaged_files"].as_array().unwrap().len() == 2
        });
    });
}

#[test]
fn a_store_that_is_in_use_or_newer_is_refused_untouched() {
    e2e(|scratch| {
        let daemon = Daemon::start(scratch, CONFIG);
        scratch
            .exec("profiler-daemon --socket other --data-dir data")
            .fails(1, &["another daemon is using data"]);
        scratch
            .exec("profiler-daemon --socket socket --data-dir other-data")
            .fails(1, &["another daemon is listening"]);
        scratch.profctl("status").text();
        daemon.stop();
        rusqlite::Connection::open(scratch.path("data/history-000001.db"))
            .unwrap()
            .pragma_update(None, "user_version", 99)
            .unwrap();
        let fingerprint = || scratch.run("ls -l --full-time data; cat data/* | cksum");
        let before = fingerprint();
        scratch.exec(Daemon::COMMAND).fails(1, &["format 99", "upgrade"]);
        assert_eq!(fingerprint(), before);
    });
}
