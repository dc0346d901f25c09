//! No question takes the daemon past its memory, and no input is too deep for `profctl`.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
};

use profiler_tests::{Daemon, Run, Scratch, row};
use serde_json::json;

use crate::{e2e, e2e_mostly_idle, number};

const DEPTH: usize = 200_000;

fn peak_mebibytes(daemon: &Daemon) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.0.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    peak.parse::<u64>().unwrap() >> 10
}

/// Returns once history has `deep.c`, whose stacks take over 500 MB when they are spelled out.
fn daemon_with_deep_stacks(scratch: &Scratch) -> Daemon {
    scratch.run("gcc -O2 -g -pthread $W/deep.c -o deep");
    let daemon = Daemon::start(scratch, "frequency = 99");
    scratch.run("./deep");
    daemon
}

#[test]
fn answers_larger_than_the_daemons_memory_are_streamed_or_refused() {
    e2e(|scratch| {
        let daemon = daemon_with_deep_stacks(scratch);
        let samples = number(&scratch.json("top --process deep")["samples"]);
        let export = "profctl export --process deep --format";
        let sums = "import sys; lines = [(len(it), int(it[it.rindex(b' '):])) for it in sys.stdin.buffer]; print([sum(it) for it in zip(*lines)])";
        let folded = scratch.shell(&format!("{export} folded | python3 -c \"{sums}\"")).json();
        assert!(number(&folded[0]) > 5e8 && number(&folded[1]) == samples, "{folded}");
        assert!(
            scratch.run(&format!("{export} svg")).contains(&format!("total_samples=\"{samples}\""))
        );
        scratch.run(&format!(
            "{export} firefox | python3 -m json.tool --compact > /dev/null; {export} pprof > out.pb
             profctl pack --process deep --output out.pack"
        ));
        for file in ["out.pb", "out.pack"] {
            assert_eq!(number(&scratch.json(&format!("top --input {file}"))["samples"]), samples);
        }
        assert!(peak_mebibytes(&daemon) < 256, "{}", peak_mebibytes(&daemon));

        // Each of its 200,000 rows would have a name of 2,300 bytes.
        scratch
            .profctl("tree --by label:tid --min-percent 0")
            .fails(1, &["more memory", "shorter range"]);
        assert!(peak_mebibytes(&daemon) < 512, "{}", peak_mebibytes(&daemon));
        let tree = scratch.json("tree --process deep --min-percent 0");
        assert!(tree["rows"].as_array().unwrap().len() > 3500);
    });
}

#[test]
fn clients_that_do_not_read_hold_up_no_one_and_get_no_part_as_the_whole() {
    e2e_mostly_idle(|scratch| {
        let daemon = daemon_with_deep_stacks(scratch);
        let ask = |()| {
            let mut client = UnixStream::connect(scratch.path("socket")).unwrap();
            client.write_all(b"GET /v1/export?format=folded HTTP/1.1\r\n\r\n").unwrap();
            // Its answer has begun, so the one before has been given up.
            client.read_exact(&mut [0; 12]).unwrap();
            client
        };
        let stalled = [(); 3].map(ask);
        assert!(number(&scratch.json("top --process deep")["samples"]) > 0.0);
        assert_eq!(scratch.json("status")["cut_answers"], 3);
        assert!(scratch.profctl("status").text().contains("3 were cut off"));
        assert!(peak_mebibytes(&daemon) < 256, "{}", peak_mebibytes(&daemon));
        for mut client in stalled {
            let mut answer = Vec::new();
            client.read_to_end(&mut answer).unwrap();
            assert!(
                answer.windows(7).take(500).any(|it| it == b"chunked")
                    && !answer.ends_with(b"\r\n0\r\n\r\n")
            );
        }
    });
}

fn name_at(depth: usize) -> &'static str {
    ["even", "odd"][depth % 2]
}

/// Asks all that any file can answer. `total` is of the file, and so of its outermost function.
fn assert_is_answered(scratch: &Scratch, file: &str, total: f64) {
    let top = scratch.json(&format!("top --input {file}"));
    assert_eq!([&top["total"], &row(&top, "even")["total"]].map(number), [total; 2]);
    let diff = format!("diff --base {file}");
    for command in [
        "tree --limit 9",
        "tree --bottom-up --limit 0",
        "callers odd",
        "timeline",
        "regions",
        "loops",
        &diff,
    ] {
        assert_eq!(
            number(&scratch.json(&format!("{command} --input {file}"))["total"]),
            total,
            "{command}"
        );
    }
    for command in ["export", &diff] {
        let picture = scratch.profctl(&format!("{command} --format svg --input {file}")).text();
        // Frames of under a ten-thousandth are not drawn.
        assert!(
            picture.matches("<title>").count() >= DEPTH - DEPTH / 10_000
                && picture.ends_with("</svg>")
        );
    }
    let firefox = scratch.profctl(&format!("export --format firefox --input {file}")).json();
    assert_eq!(firefox["threads"][0]["stackTable"]["length"], DEPTH);
}

#[test]
fn one_very_deep_stack_goes_through_every_command() {
    e2e(|scratch| {
        let folded = Vec::from_iter((0..DEPTH).map(name_at)).join(";") + " 5\n";
        scratch.write("deep.folded", &folded);
        assert_is_answered(scratch, "deep.folded", 5.0);
        scratch.run(
            "profctl export --input deep.folded > deep.pb; profctl pack --input deep.pb --output deep.pack
             profctl export --input deep.pack --format html > deep.html",
        );
        assert!(scratch.profctl("export --input deep.pack --format folded").text() == folded);
    });
}

#[test]
fn a_sample_at_every_depth_is_answered_or_refused() {
    e2e(|scratch| {
        let node = |id: usize| {
            let name = if id == 0 { "(root)" } else { name_at(id - 1) };
            let children = Vec::from_iter((id < DEPTH).then_some(id + 1));
            json!({"id": id, "callFrame": {"functionName": name}, "hitCount": id.min(1), "children": children})
        };
        let nodes = Vec::from_iter((0..=DEPTH).map(node));
        let cpuprofile = json!({"nodes": nodes, "startTime": 0, "endTime": DEPTH * 1000});
        scratch.write("deep.cpuprofile", cpuprofile.to_string());
        assert_is_answered(scratch, "deep.cpuprofile", DEPTH as f64 / 1000.0);

        let opens = (0..DEPTH).map(|depth| json!({"type": "O", "at": depth, "frame": depth % 2}));
        let closes =
            (0..DEPTH).rev().map(|depth| json!({"type": "C", "at": DEPTH, "frame": depth % 2}));
        let thread = json!({"unit": "none", "events": Vec::from_iter(opens.chain(closes))});
        let frames = json!([{"name": "even"}, {"name": "odd"}]);
        scratch.write(
            "deep.json",
            json!({"shared": {"frames": frames}, "profiles": [thread]}).to_string(),
        );
        assert_eq!(scratch.json("top --input deep.json")["total"], DEPTH as f64);

        for (command, limit) in [
            ("export --format folded", "4 GiB"),
            ("export --format pprof", "250 million frames"),
            ("export --format html", "250 million frames"),
            ("pack", "250 million frames"),
        ] {
            scratch
                .profctl(&format!("{command} --input deep.json --output out"))
                .fails(1, &["too deep", limit]);
            assert!(!scratch.path("out").exists());
        }
    });
}
