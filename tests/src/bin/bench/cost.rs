//! What the profiler takes from a busy machine: a `g++` loop and a Python loop, at 97 Hz.

use std::{
    collections::BTreeMap,
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use profiler_tests::{Daemon, Run, Scratch};

use crate::report;

const WARM_UP: Duration = Duration::from_secs(15);
const SECONDS: u64 = 60;
const MIB: f64 = (1 << 20) as f64;

/// Sums a figure over the BPF objects that a process holds, each once. `figure` is given a
/// function that reads a field of the object's `fdinfo`.
fn sum_over(
    pid: u32,
    id_field: &str,
    figure: impl Fn(&dyn Fn(&str) -> Option<u64>) -> Option<u64>,
) -> f64 {
    let texts = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let objects = texts.filter_map(|text| {
        let field =
            |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        Some((field(id_field)?, figure(&field)?))
    });
    BTreeMap::from_iter(objects).values().sum::<u64>() as f64
}

/// Older kernels leave a ring's pages out of `memlock`.
fn map_bytes(pid: u32) -> f64 {
    const RING: u64 = 27;
    sum_over(pid, "map_id:", |field| {
        field("memlock:").max(field("max_entries:").filter(|_| field("map_type:") == Some(RING)))
    })
}

/// Resident bytes, without the rings, which are mapped twice and are counted as maps.
fn resident_bytes(pid: u32) -> f64 {
    let mut is_map = false;
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let sizes = smaps.lines().filter_map(|line| {
        if !line.split(' ').next()?.ends_with(':') {
            is_map = line.contains("bpf-map");
        }
        line.strip_prefix("Rss:")?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
            .filter(|_| !is_map)
    });
    sizes.sum::<f64>() * 1024.0
}

pub fn run() {
    // The kernel times BPF programs for as long as this descriptor is open.
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap();
    let scratch = Scratch::default();
    let daemon = Daemon::start(&scratch, "frequency = 97");
    let pid = daemon.0.pid();
    let cpus = std::thread::available_parallelism().unwrap().get();
    let loops = [
        "while [ ! -e stop ]; do g++ -O2 -c $W/heavy.cpp -o /dev/null; done",
        "while [ ! -e stop ]; do /usr/bin/python3 $W/busy.py 20; done",
    ];
    let mut work: Vec<_> =
        loops.iter().cycle().take(cpus).map(|script| scratch.shell(script).start()).collect();
    sleep(WARM_UP);

    let snapshot = || {
        let status = scratch.json("status");
        let field = |pointer: &str| status.pointer(pointer).unwrap().as_f64().unwrap();
        let in_kernel = sum_over(pid, "prog_id:", |field| field("run_time_ns:")) / 1e9;
        [
            in_kernel,
            field("/daemon/cpu_seconds"),
            field("/helper/cpu_seconds"),
            field("/taken_samples"),
            field("/lost_samples"),
            field("/helper/memory_bytes"),
        ]
    };
    let (before, began) = (snapshot(), Instant::now());
    let memory = (0..SECONDS).map(|_| {
        sleep(Duration::from_secs(1));
        (resident_bytes(pid) + map_bytes(pid)) / MIB
    });
    let memory: Vec<f64> = memory.collect();
    let (after, elapsed) = (snapshot(), began.elapsed().as_secs_f64());
    let [kernel, own, helper, samples, lost, _] =
        std::array::from_fn(|index| after[index] - before[index]);

    let share = |seconds: f64| 100.0 * seconds / (elapsed * cpus as f64);
    report(
        "CPU of eBPF, daemon and helper, of the machine",
        share(kernel + own + helper),
        "%",
        Some(1.0),
    );
    report(
        "the same from the start, warm-up included",
        100.0 * after[..3].iter().sum::<f64>() / ((elapsed + WARM_UP.as_secs_f64()) * cpus as f64),
        "%",
        None,
    );
    for (part, seconds) in [("eBPF", kernel), ("daemon", own), ("helper", helper)] {
        report(&format!("{part} time a sample"), 1e6 * seconds / samples, "µs", None);
    }
    report("samples lost", lost, "", Some(0.0));
    report(
        "memory of the daemon and its BPF maps, peak",
        memory.iter().copied().fold(0.0, f64::max),
        "MiB",
        Some(64.0),
    );
    report("memory of the helper, at the end", after[5] / MIB, "MiB", None);
    scratch.write("stop", "");
    work.iter_mut().for_each(|it| _ = it.wait());
}
