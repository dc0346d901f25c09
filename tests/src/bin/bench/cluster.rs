//! Recording a job: what it costs without root, whether it disturbs, what is lost among many processes, and reading a file from each rank.

use profiler_formats::pprof;
use profiler_profile::{key, symbols::NamedProfile};
use profiler_tests::{
    Scratch,
    alike::{USER, compare},
    built,
};

use crate::{import::measure, report, report_spread, work::cpus};

const PAIRS: usize = 41;
const RANKS: u32 = 1000;

fn prepare() -> Scratch {
    let scratch = Scratch::default();
    std::fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
    scratch.run("chown 4001 .; gcc -O2 -g $W/fixed.c -o fixed; gcc -O2 -g $W/split.c -o split; ip link set lo up");
    scratch
}

/// The command times itself, so that the recorder's start and end do not count.
pub fn tracer() {
    let scratch = prepare();
    let python =
        "/usr/bin/python3 -c 'def f(n): return n if n < 2 else f(n - 1) + f(n - 2)\nf(34)'";
    let starts = "for run in $(seq 300); do /bin/true; done";
    for (what, work, source, aim) in [
        ("C", "./fixed 1000", "trace", Some(1.0)),
        ("C", "./fixed 1000", "perf", Some(1.0)),
        ("Python", python, "trace", Some(1.0)),
        ("300 empty programs", starts, "trace", None),
    ] {
        let work = format!("{work} & ").repeat(cpus());
        scratch.write(
            "work.sh",
            format!("began=$(date +%s%N); {work} wait; echo $(($(date +%s%N) - began))"),
        );
        let time = |is_traced: bool| {
            let recorder =
                format!("./profctl record --source {source} --frequency 99 --output own.pb --");
            let recorder = if is_traced { &recorder } else { "" };
            scratch.run(&format!("{USER} {recorder} sh work.sh")).trim().parse::<f64>().unwrap()
        };
        let pair = |pair: usize| {
            let is_first = pair.is_multiple_of(2);
            let ratio = time(is_first) / time(!is_first);
            100.0 * (if is_first { ratio } else { ratio.recip() } - 1.0)
        };
        report_spread(
            &format!("slowdown by --source {source} at 99 Hz, {what} on each CPU"),
            (0..PAIRS).map(pair).collect(),
            "%",
            aim,
        );
    }
}

/// Whole suites of CPython's tests, plainly and in each way of recording.
pub fn suites() {
    let scratch = prepare();
    scratch.run("cp $W/unharmed/suite.py .");
    for name in ["signal", "subprocess", "threading", "socket", "asyncio"] {
        let cache = scratch.path("roofs").display().to_string();
        let (plain, differences) =
            compare(&scratch, &format!("/usr/bin/python3 suite.py test_{name}"), &cache);
        differences.iter().for_each(|it| eprintln!("{it}"));
        let tests = plain.0.lines().last().unwrap();
        report(
            &format!("ways in which test_{name} differs, of {tests}"),
            differences.len() as f64,
            "",
            Some(0.0),
        );
    }
}

pub fn crowd() {
    let scratch = prepare();
    let command = "sh -c 'for rank in $(seq 112); do WORK_SECONDS=0.3 ./split & done; wait'";
    for (source, user) in [("ebpf", ""), ("perf", USER), ("trace", USER)] {
        scratch.run(&format!("{user} ./profctl record --source {source} --frequency 499 --output {source}.pb -- {command}"));
        let stacks = scratch.stacks(&format!("--input {source}.pb"));
        let lost =
            scratch.json(&format!("top --input {source}.pb"))["lost_samples"].as_u64().unwrap();
        let lacking = lost + stacks.with("[truncated*") + stacks.with("[no stack]");
        let percent = 100.0 * lacking as f64 / (lost + stacks.total()) as f64;
        report(
            &format!("112 processes at 499 Hz, by {source}: lost or cut"),
            percent,
            "%",
            Some(1.0),
        );
    }
}

/// Each file is a real recording of a rank of LAMMPS, under another rank's labels.
pub fn folder() {
    let scratch = prepare();
    scratch.run("mkdir run; sed 's/^run .*/run 1000000/' $W/counts/melt.lammps > melt");
    let record = "./profctl record --duration 30s --output 'rank-{rank}.pb' -- timeout 32 lmp -in melt -log none";
    scratch.run(&format!(
        "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 {record} > /dev/null || true"
    ));
    let recorded =
        profiler_formats::read(&std::fs::read(scratch.path("rank-0.pb")).unwrap(), None).unwrap();
    for rank in 0..RANKS {
        let profile = recorded.extract(&recorded.part.samples, |labels| {
            let mut labels = labels.clone();
            labels.retain(|it| ![key::RANK, key::HOST].contains(&it));
            labels.with(key::RANK, rank).with(key::HOST, rank / 100)
        });
        scratch.write(&format!("run/{rank}.pb"), pprof::write(&NamedProfile::new(profile)));
    }
    report("samples in each file", recorded.part.sample_count() as f64, "", None);
    for query in
        ["top", "top --spread rank", "mpi", "timeline --by rank", "mpi --since +5s --until +20s"]
    {
        let (seconds, memory) = measure(&scratch, &format!("profctl {query} --input run"), 3);
        report(&format!("{query}, {RANKS} files"), seconds, "s", Some(5.0));
        report("its memory", memory, "MiB", Some(1024.0));
    }
}
