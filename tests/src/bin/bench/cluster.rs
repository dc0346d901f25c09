//! Recording a job: what it costs without root, whether it disturbs, what is lost among many processes, and reading a file from each rank.

use profiler_formats::pprof;
use profiler_profile::{key, symbols::NamedProfile};
use profiler_tests::{
    Scratch,
    alike::{USER, compare},
    built,
};

use crate::{import::measure, report, report_spread, work::cpus};

const PAIRS: usize = 5;
const RANKS: u32 = 1000;

fn prepare() -> Scratch {
    let scratch = Scratch::default();
    std::fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
    scratch.run("chown 4001 .; gcc -O2 -g $W/split.c -o split; ip link set lo up");
    scratch
}

/// The same work differs by several percent between runs on a virtual machine. So each program measures the time in
/// which it does not run, which is what sampling, unwinding and naming take from it.
pub fn tracer() {
    let scratch = prepare();
    scratch.run("gcc -O2 -g $W/cluster/gaps.c -o gaps; cp $W/cluster/gaps.py .");
    let starts = "began=$(date +%s%N); for run in $(seq 500); do /bin/true; done
                  echo $((($(date +%s%N) - began) / 500))e-6";
    for (what, work, source, unit, aim) in [
        ("slowdown of C", "./gaps 10", "trace", "%", Some(1.0)),
        ("slowdown of C", "./gaps 10", "perf", "%", Some(1.0)),
        ("slowdown of Python", "/usr/bin/python3 gaps.py 10", "trace", "%", Some(1.0)),
        ("delay of each exec", starts, "trace", "ms", None),
    ] {
        scratch.write("work.sh", format!("({work}) & ").repeat(cpus()) + "wait");
        let mean = |recorder: &str| {
            let printed = scratch.run(&format!("{USER} {recorder} sh work.sh"));
            printed.lines().map(|it| it.parse::<f64>().unwrap()).sum::<f64>() / cpus() as f64
        };
        let recorder =
            format!("./profctl record --source {source} --frequency 99 --output own.pb --");
        let pairs = (0..PAIRS).map(|_| mean(&recorder) - mean("")).collect();
        report_spread(&format!("{what} on every CPU, by {source} at 99 Hz"), pairs, unit, aim);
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
