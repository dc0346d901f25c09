//! Pushing to backends, and the listener for scrapers.

use std::{collections::BTreeMap, fs, net::TcpListener};

use profiler_capture::attributes::clock_period;
use profiler_tests::{Daemon, Run, Scratch, Stacks, eventually};
use serde_json::Value;

use crate::{BUILD_SPLIT, MAKE_CERTIFICATES, SPLIT_PATH, e2e, e2e_mostly_idle, number};

const TOKEN: &str = "s3cret-t0ken";
const BACKENDS: &str = r#"
    frequency = 100
    events = ["cpu"]
    [[push]]
    backend = "otlp"
    url = "https://localhost:4443"
    interval = "10s"
    ca_file = "ca.pem"
    token_file = "token"
    tenant = "physics"
    labels = { "deployment.environment" = "test" }
    [[push]]
    backend = "pyroscope"
    url = "http://127.0.0.1:4040/"
    interval = "10s"
    username = "me"
    token_file = "token"
    [[push]]
    backend = "parca"
    url = "http://127.0.0.1:4040"
    interval = "10s"
    [[push]]
    backend = "parca"
    url = "https://localhost:4443"
    interval = "10s"
    [[push]]
    backend = "otlp"
    url = "http://127.0.0.1:4999"
    interval = "10s"
"#;

fn requests(scratch: &Scratch, backend: &str, status: u16) -> Vec<Value> {
    let lines = scratch.read("received");
    let all = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    all.filter(|it| it["backend"] == backend && it["status"] == status).collect()
}

fn series(requests: &[Value]) -> impl Iterator<Item = &Value> {
    requests.iter().flat_map(|request| request["series"].as_array().unwrap())
}

/// By stack, the samples of `split` that a backend was sent, at 100 Hz.
fn samples(requests: &[Value]) -> BTreeMap<Vec<String>, u64> {
    let mut samples = BTreeMap::new();
    for series in series(requests).filter(|it| {
        let has = |name: &str, value: &str| it["labels"][name] == value;
        has("service_name", "split") && has("__name__", "process_cpu")
            || has("service.name", "split") && has("type", "cpu/nanoseconds")
    }) {
        for (stack, nanos) in series["stacks"].as_object().unwrap() {
            *samples.entry(stack.split(';').map(String::from).collect()).or_default() +=
                nanos.as_u64().unwrap() / clock_period(100);
        }
    }
    samples
}

#[test]
fn every_window_arrives_in_order_after_an_outage_and_a_restart() {
    e2e_mostly_idle(|scratch| {
        scratch.run(&format!(
            "ip link set lo up; {BUILD_SPLIT}; echo {TOKEN} > token; {MAKE_CERTIFICATES}"
        ));
        scratch.run("printf 503 > answer-otlp; printf 400 > answer-pyroscope");
        let _receiver = scratch.exec("$T/receiver > received 2> receiver.log").start();
        let _never_answers = TcpListener::bind("127.0.0.1:4999").unwrap();
        let daemon = Daemon::start(scratch, BACKENDS);
        scratch.run("WORK_SECONDS=0.3 ./split");
        eventually("the first window has been tried", || {
            !requests(scratch, "otlp", 503).is_empty()
        });
        scratch.run("WORK_SECONDS=0.3 ./split");

        let status = || scratch.json("status");
        eventually("requests have been refused", || requests(scratch, "otlp", 503).len() >= 2);
        eventually("a window has been skipped", || status()["push"][1]["skipped_windows"] != 0);
        // Each backend has its own moment in the interval.
        eventually("the one without an authority has been tried", || {
            status().to_string().contains("certificate")
        });
        let (refused, before) = (requests(scratch, "otlp", 503), status());
        assert!(
            number(&refused[1]["time"]) - number(&refused[0]["time"]) >= 3.0,
            "Retry-After is ignored"
        );
        let text = scratch.profctl("status").text();
        assert!(
            ["503", "400", "certificate"].iter().all(|it| text.contains(it))
                && before["lost_samples"] == 0,
            "{text}"
        );
        daemon.stop();
        fs::remove_file(scratch.path("answer-otlp")).unwrap();
        fs::remove_file(scratch.path("answer-pyroscope")).unwrap();
        let _daemon = Daemon::start(scratch, BACKENDS);

        let stored = BTreeMap::from_iter(scratch.stacks("--process split").0);
        Stacks(stored.clone().into_iter().collect()).assert_has(SPLIT_PATH, 40.0);
        eventually("OTLP has it all, once", || samples(&requests(scratch, "otlp", 200)) == stored);
        eventually("Parca has it all, once", || {
            samples(&requests(scratch, "parca", 200)) == stored
        });
        eventually("Pyroscope has all that it did not refuse, and that only once", || {
            samples(
                &[requests(scratch, "pyroscope", 400), requests(scratch, "pyroscope", 200)]
                    .concat(),
            ) == stored
        });

        let accepted = requests(scratch, "otlp", 200);
        assert!(
            accepted.len() >= 2
                && accepted.is_sorted_by_key(|it| number(&it["series"][0]["start"]))
        );
        let (headers, labels) = (&accepted[0]["headers"], &accepted[0]["series"][0]["labels"]);
        assert!(
            headers["Authorization"][0] == format!("Bearer {TOKEN}")
                && headers["X-Scope-Orgid"][0] == "physics"
        );
        assert!(
            labels["deployment.environment"] == "test"
                && labels["type"] == "cpu/nanoseconds"
                && labels["host.name"].is_string(),
            "{labels}"
        );
        let pyroscope = &requests(scratch, "pyroscope", 400)[0];
        assert!(pyroscope["headers"]["Authorization"][0] == "Basic bWU6czNjcmV0LXQwa2Vu");
        assert_eq!(pyroscope["series"][0]["labels"]["__name__"], "process_cpu");
        let shown = [text, scratch.read("daemon.log")].concat();
        assert!(!shown.contains(TOKEN) && !shown.contains("bWU6"), "{shown}");
    });
}

#[test]
fn a_login_page_is_no_delivery_and_a_request_that_is_too_large_is_split() {
    e2e_mostly_idle(|scratch| {
        scratch
            .run(&format!("ip link set lo up; {BUILD_SPLIT}; touch login; printf 1 > max-stacks"));
        let _receiver = scratch.exec("$T/receiver > received 2> receiver.log").start();
        let backends = ["otlp", "pyroscope", "parca"];
        let table = |name| {
            format!(
                "[[push]]\nbackend = '{name}'\nurl = 'http://127.0.0.1:4040'\ninterval = '10s'\n"
            )
        };
        let _daemon =
            Daemon::start(scratch, &format!("frequency = 100\n{}", backends.map(table).concat()));
        scratch.run("WORK_SECONDS=0.5 ./split");
        let stored = BTreeMap::from_iter(scratch.stacks("--process split").0);

        let of_each = |field: &str| {
            let status = scratch.json("status");
            [0, 1, 2].map(|index| number(&status["push"][index][field]))
        };
        eventually("each has got the page", || {
            backends.iter().all(|it| !requests(scratch, it, 0).is_empty())
        });
        eventually("each is a problem", || {
            scratch.json("status")["problems"].to_string().matches("login page").count() == 3
        });
        assert_eq!(of_each("delivered_windows"), [0.0; 3]);

        fs::remove_file(scratch.path("login")).unwrap();
        for backend in backends {
            eventually("it has all, once", || samples(&requests(scratch, backend, 200)) == stored);
            assert!(!requests(scratch, backend, 413).is_empty());
            let accepted = requests(scratch, backend, 200);
            let mut times = Vec::from_iter(
                series(&accepted).map(|it| format!("{}{}", it["labels"], it["start"])),
            );
            times.sort();
            assert!(times.is_sorted_by(|a, b| a < b), "a backend would take two pieces for copies");
        }
        assert_eq!(of_each("skipped_windows"), [0.0; 3]);
    });
}

#[test]
fn each_event_of_many_services_goes_side_by_side() {
    e2e(|scratch| {
        scratch.run("ip link set lo up; gcc -O2 -g $W/incidents/stage.c -o stage");
        let _receiver = scratch.exec("$T/receiver > received 2> receiver.log").start();
        let table =
            "[[push]]\nbackend = 'pyroscope'\nurl = 'http://127.0.0.1:4040'\ninterval = '10s'";
        let _daemon = Daemon::start(scratch, &format!("events = ['wall', 'memory']\n{table}"));
        scratch.run(
            "for n in $(seq 30); do cp /bin/sleep service$n; ./service$n 1 & done
             taskset -c 0 ./stage compute 1 & taskset -c 0 ./stage grow; wait",
        );
        let has = |service: &str, name: &str| {
            series(&requests(scratch, "pyroscope", 200)).any(|it| {
                it["labels"]["service_name"] == service && it["labels"]["__name__"] == name
            })
        };
        eventually("each event has come", || {
            ["process_cpu", "off_cpu", "run_queue", "wall", "memory"]
                .iter()
                .all(|name| has("stage", name))
        });
        assert!(requests(scratch, "pyroscope", 200).iter().any(|it| number(&it["others"]) >= 4.0));
    });
}

#[test]
fn otlp_for_pyroscope_counts_samples_and_the_helper_goes_between_windows() {
    e2e_mostly_idle(|scratch| {
        scratch.run(&format!("ip link set lo up; {BUILD_SPLIT}"));
        let _receiver = scratch.exec("$T/receiver > received 2> receiver.log").start();
        let table = "backend = 'otlp'\nurl = 'http://127.0.0.1:4040'\ninterval = '20s'\nfor_pyroscope = true";
        let _daemon = Daemon::start(scratch, &format!("frequency = 199\n[[push]]\n{table}"));
        scratch.run("WORK_SECONDS=0.5 ./split");
        let seconds = || -> f64 {
            let requests = requests(scratch, "otlp", 200);
            let own = series(&requests).filter(|it| it["labels"]["service.name"] == "split");
            own.map(|it| {
                assert_eq!(it["labels"]["type"], "samples/count");
                let period: f64 = it["labels"]["period"].as_str().unwrap().parse().unwrap();
                it["stacks"].as_object().unwrap().values().map(number).sum::<f64>() * period / 1e9
            })
            .sum()
        };
        eventually("it has come", || seconds() > 0.4);
        // A query would keep it.
        let helpers = || {
            scratch
                .run("cat /proc/[0-9]*/comm 2>/dev/null || true")
                .matches("profiler-symbol")
                .count()
        };
        eventually("the helper has gone", || helpers() == 0);
        let stored = number(&scratch.json("top --process split")["total"]);
        eventually("the totals agree", || (seconds() - stored).abs() < 0.011);
        // Pyroscope keeps the series before one that it refuses, so a request that is repeated must have only one.
        let accepted = requests(scratch, "otlp", 200);
        assert!(series(&accepted).any(|it| it["labels"]["service.name"] != "split"));
        assert_eq!(series(&accepted).count(), accepted.len());
    });
}

#[test]
fn go_tool_pprof_scrapes_with_the_token() {
    e2e(|scratch| {
        scratch.run(&format!("ip link set lo up; {BUILD_SPLIT}; echo {TOKEN} > token"));
        let _daemon = Daemon::start(
            scratch,
            "frequency = 499\n[http]\nlisten = \"127.0.0.1:7070\"\ntoken_file = \"token\"",
        );
        let program = scratch.exec("./split").env("WORK_SECONDS", "600").start();
        let get = |options: &str, path: &str| {
            scratch.run(&format!("curl -s --noproxy '*' -o body -w '%{{http_code}}' {options} 'http://127.0.0.1:7070{path}'"))
        };
        let bearer = format!("-H 'Authorization: Bearer {TOKEN}'");
        assert_eq!(
            [get("", "/metrics"), get("-u x:wrong", "/metrics"), get(&bearer, "/v1/top")],
            ["401", "401", "404"]
        );
        assert!(
            get(&bearer, "/metrics") == "200"
                && scratch.read("body").contains("profiler_samples_taken_total")
        );
        assert_eq!(get(&bearer, "/debug/pprof/profile?seconds=0"), "400");

        eventually("history has samples from before", || program.cpu_seconds() > 1.0);
        let before = program.cpu_seconds();
        assert_eq!(get(&bearer, "/debug/pprof/profile?seconds=1&process=split"), "200");
        let (total, used) =
            (number(&scratch.json("top --input body")["total"]), program.cpu_seconds() - before);
        assert!(total > 0.1 && total < used + 0.1, "{total} of {used}");
        assert_eq!(get(&bearer, "/debug/pprof/profile?seconds=1&process=nothing"), "200");
        let top = scratch.run(&format!("PPROF_TMPDIR=$PWD go tool pprof -top 'http://x:{TOKEN}@127.0.0.1:7070/debug/pprof/profile?seconds=1&pid={}'", program.pid()));
        assert!(top.contains("major_part"), "{top}");
    });
}

#[test]
fn the_listener_is_open_only_on_loopback_and_by_choice() {
    e2e(|scratch| {
        scratch.run("ip link set lo up");
        for (settings, cause) in [
            ("listen = \"127.0.0.1:7070\"", "token_file"),
            ("listen = \"0.0.0.0:7070\"\nno_token = true", "loopback"),
        ] {
            scratch.write("config.toml", format!("[http]\n{settings}"));
            scratch.exec(&format!("{} --check-config", Daemon::COMMAND)).fails(1, &[cause]);
        }
        let _daemon =
            Daemon::start(scratch, "[http]\nlisten = \"127.0.0.1:7070\"\nno_token = true");
        let get = |options: &str| {
            scratch.run(&format!("curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' {options} http://127.0.0.1:7070/metrics"))
        };
        assert_eq!([get(""), get("-H 'Host: example.org'")], ["200", "403"]);
    });
}
