//! Configuration, notifications, metrics and limits.

use std::{
    io::{Read, Write},
    os::unix::net::{UnixDatagram, UnixStream},
    time::Duration,
};

use profiler_tests::{Daemon, Run, Scratch, eventually};
use rustix::process::Signal;

use crate::{BUILD_SPLIT, SPLIT_PATH, e2e, number};

/// The status and the body.
fn get(scratch: &Scratch, target: &str) -> (u32, String) {
    let answer = scratch.run(&format!(
        "curl -s -w '%{{http_code}}' --unix-socket socket 'http://localhost{target}'"
    ));
    let (body, status) = answer.split_at(answer.len() - 3);
    (status.parse().unwrap(), body.into())
}

#[test]
fn a_bad_configuration_is_reported_with_its_line() {
    e2e(|scratch| {
        scratch.write("config.toml", "frequency = 49\n\n[retention]\nmax_agee = \"1d\"\n");
        scratch.exec(Daemon::COMMAND).fails(1, &["config.toml, line 4", "max_agee"]);
        scratch
            .exec("profiler-daemon --config missing.toml")
            .fails(1, &["cannot read missing.toml"]);
    });
}

#[test]
fn sighup_applies_a_good_configuration_and_keeps_the_old_on_a_bad_one() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; cp split unwanted"));
        let daemon = Daemon::start(scratch, "");
        assert_eq!(scratch.json("status")["frequency"], 49);
        scratch.write("config.toml", "frequency = 499\n[exclude]\nusers = [4242]");
        daemon.0.signal(Signal::HUP);
        eventually("the frequency has changed", || scratch.json("status")["frequency"] == 499);
        scratch.run("export WORK_SECONDS=0.5; setpriv --reuid 4242 ./unwanted; ./split");
        let top = scratch.json("top --process split");
        assert!(
            (0.45..0.56).contains(&number(&top["total"])) && number(&top["samples"]) > 200.0,
            "{}",
            top["total"]
        );
        scratch.profctl("top --user 4242").fails(1, &["no sample matches"]);
        assert!(number(&scratch.json("status")["excluded_samples"]) > 200.0);

        scratch.write("config.toml", "frequency = \"fast\"");
        daemon.0.signal(Signal::HUP);
        eventually("status tells of it", || {
            scratch.profctl("status").text().contains("config.toml, line 1")
        });
        assert_eq!(scratch.json("status")["frequency"], 499);
    });
}

#[test]
fn systemd_is_told_of_readiness_liveness_and_stopping() {
    e2e(|scratch| {
        let systemd = UnixDatagram::bind(scratch.path("notify")).unwrap();
        systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let next = || {
            let mut message = [0; 100];
            let len = systemd.recv(&mut message).unwrap();
            String::from_utf8_lossy(&message[..len]).trim().to_owned()
        };
        scratch.write("config.toml", "");
        let mut command = scratch
            .shell(&format!("WATCHDOG_PID=$$ WATCHDOG_USEC=300000 exec {}", Daemon::COMMAND));
        let daemon = Daemon(command.env("NOTIFY_SOCKET", scratch.path("notify")).start());
        assert_eq!([next(), next(), next()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
        daemon.stop();
        while next() != "STOPPING=1" {}
        assert!(!scratch.path("socket").exists());
    });
}

#[test]
fn the_api_gives_what_profctl_does() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let _daemon = Daemon::start(scratch, "frequency = 199");
        scratch.run("WORK_SECONDS=0.5 ./split");
        let answer: serde_json::Value = serde_json::from_str(
            &get(scratch, "/v1/top?process=split&since=10m&no-inline&limit=2").1,
        )
        .unwrap();
        assert_eq!(
            answer["rows"],
            scratch.json("top --process split --no-inline --limit 2")["rows"]
        );
        for answer in [answer, scratch.json("status"), scratch.json("doctor")] {
            for key in [
                "schema_version",
                "event",
                "value_unit",
                "start",
                "end",
                "samples",
                "lost_samples",
                "total",
            ] {
                assert!(!answer[key].is_null(), "{key} is missing from {answer}");
            }
        }
        for (target, status, code) in [
            ("/v1/top?pdi=1", 400, "bad_request"),
            ("/v1/top?pid=99999", 404, "no_samples"),
            ("/v2/top", 404, "no_such_route"),
        ] {
            let answer = get(scratch, target);
            assert!(answer.0 == status && answer.1.contains(code), "{answer:?}");
        }

        let metrics = get(scratch, "/metrics").1;
        let metric = |name: &str| {
            metrics
                .lines()
                .find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
                .unwrap()
        };
        assert!(
            metric("profiler_samples_stored_total") > 90.0 && metric("profiler_store_bytes") > 0.0
        );
        assert!(
            metric("profiler_memory_bytes{process=\"daemon\"}") > 1e6
                && metric("profiler_samples_lost_total{reason=\"ring_full\"}") == 0.0
        );
        assert!(metrics.contains("# TYPE profiler_stacks_truncated_total counter"));
    });
}

#[test]
fn slow_and_greedy_clients_never_stall_sampling() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let _daemon = Daemon::start(scratch, "frequency = 499");
        let connect = |request: &[u8]| {
            let mut stream = UnixStream::connect(scratch.path("socket")).unwrap();
            _ = stream.write_all(request);
            stream
        };
        let answer = |mut stream: UnixStream| {
            let mut text = String::new();
            _ = stream.read_to_string(&mut text);
            text
        };
        assert!(
            answer(connect(
                format!("GET /v1/top?focus={} HTTP/1.1\r\n\r\n", "x".repeat(20_000)).as_bytes()
            ))
            .contains(" 431 ")
        );
        let greedy: Vec<_> = (0..8).map(|_| connect(b"GET /v1/export HTTP/1.1\r\n\r\n")).collect();
        let slow: Vec<_> =
            (0..300).map(|n| connect(if n % 2 == 0 { b"GET /v1/to" } else { b"" })).collect();
        scratch.profctl("status").text();
        scratch.run("./split");
        let waiting: Vec<_> = (0..100).map(|_| connect(b"GET /v1/top HTTP/1.1\r\n\r\n")).collect();
        assert_eq!(
            waiting.into_iter().map(answer).filter(|text| text.contains("major_part")).count(),
            100
        );
        drop(slow);
        drop(greedy);
        assert!(number(&scratch.json("top --process split")["total"]) > 0.93);
        assert_eq!(scratch.json("status")["lost_samples"], 0);
    });
}

#[test]
fn samples_that_do_not_fit_lose_their_stacks_and_then_are_counted() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        // The ring keeps the size that suits the first frequency.
        let daemon = Daemon::start(scratch, "");
        scratch.write("config.toml", "frequency = 4999");
        daemon.0.signal(Signal::HUP);
        eventually("the frequency has changed", || scratch.json("status")["frequency"] == 4999);
        // The ring should be empty, and the daemon at rest.
        scratch.run("profctl top; sleep 2");
        daemon.0.signal(Signal::STOP);
        scratch.run("WORK_SECONDS=2 ./split");
        daemon.0.signal(Signal::CONT);
        scratch
            .stacks("--process split")
            .assert_has("[truncated: buffer full];step;major_part", 5.0)
            .assert_path(SPLIT_PATH, 5.0);
        let top = scratch.json("top --process split");
        let (samples, lost) = (number(&top["samples"]), number(&top["lost_samples"]));
        assert!(
            lost > 0.0 && ((samples + lost) / 4999.0 / 2.0 - 1.0).abs() < 0.1,
            "{samples} and {lost} lost"
        );
        assert_eq!(scratch.json("status")["lost"]["ring_full"], top["lost_samples"]);
    });
}

#[test]
fn the_helper_has_no_privileges_and_may_die() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; gcc -O2 -g $W/split.c -DMAJOR=twin_part -o twin"));
        let _daemon = Daemon::start(scratch, "frequency = 499");
        scratch.run("WORK_SECONDS=0.3 ./split; profctl top");
        let status = scratch.run("cat $(grep -l '^Name:.profiler-symbol' /proc/[0-9]*/status)");
        for line in
            ["Uid:\t65534\t65534", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
        {
            assert!(status.contains(line), "{status}");
        }
        let pid = status.lines().find_map(|line| line.strip_prefix("Pid:\t")).unwrap();
        scratch.run(&format!("kill -9 {pid}; WORK_SECONDS=0.3 ./twin"));
        scratch.stacks("--process twin").assert_path("main;simulate;step;twin_part", 50.0);
    });
}

#[test]
fn debug_information_past_the_memory_limit_falls_back_to_the_symbol_table() {
    e2e(|scratch| {
        // One has a section that is too large to inflate, and the other too many units to index.
        scratch.run(&format!(
            "{BUILD_SPLIT}; objcopy --dump-section .debug_str=strings --dump-section .debug_info=units split
             truncate --size 200M strings; objcopy --update-section .debug_str=strings split inflating; objcopy --compress-debug-sections=zstd inflating
             for n in $(seq 16); do cat units units > twice; mv twice units; done; objcopy --update-section .debug_info=units split indexing"
        ));
        let _daemon =
            Daemon::start(scratch, "frequency = 499\n[symbols]\nmemory_limit = \"64 MiB\"");
        for (program, cause) in [
            ("inflating", "a compressed section is damaged or too large"),
            ("indexing", "only the symbol table is used: the helper needs more than its 64.0 MiB"),
        ] {
            scratch.run(&format!("./{program}"));
            let stacks = scratch.stacks(&format!("--process {program}"));
            stacks.assert_whole(99.0).assert_path("main;simulate;step", 95.0);
            let diagnosis = scratch.profctl(&format!("doctor --process {program}")).text();
            assert!(diagnosis.contains(cause), "{diagnosis}");
        }
    });
}

#[test]
fn past_its_budget_it_samples_less_and_keeps_totals_right() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let daemon = Daemon::start(scratch, "frequency = 997\ncpu_budget = \"0.01%\"");
        let program = scratch.exec("./split").env("WORK_SECONDS", "600").start();
        eventually("the frequency is lowered", || scratch.json("status")["frequency"] != 997);
        let lowered = program.cpu_seconds();
        eventually("it has run for a while since", || program.cpu_seconds() > lowered + 2.0);
        program.signal(Signal::STOP);
        assert!(scratch.profctl("status").text().contains("because of `cpu_budget`"));
        let total = number(&scratch.json("top --process split")["total"]);
        assert!(
            (total / program.cpu_seconds() - 1.0).abs() < 0.1,
            "{total} of {}",
            program.cpu_seconds()
        );

        scratch.write("config.toml", "frequency = 997");
        daemon.0.signal(Signal::HUP);
        eventually("the frequency is back", || scratch.json("status")["frequency"] == 997);
    });
}

#[test]
fn queries_do_not_count_against_the_cpu_budget() {
    e2e(|scratch| {
        // Nothing is sampled, so nearly all that the daemon does is to answer.
        let _daemon = Daemon::start(scratch, "cpu_budget = \"20%\"\n[include]\nusers = [4001]");
        // A long pattern is costly to compile, and asking for the past writes nothing.
        scratch.run("end=$(($(date +%s) + 12)); while [ $(date +%s) -lt $end ]; do curl -s --unix-socket socket -g 'http://localhost/v1/top?until=10m&focus=%5Cw{15}'; done > /dev/null");
        let status = scratch.json("status");
        assert!(
            status["frequency"] == 49 && status["problems"] == serde_json::json!([]),
            "{status}"
        );
    });
}
