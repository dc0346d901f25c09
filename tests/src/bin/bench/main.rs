//! The benchmarks. Each prints its figures beside their targets.
#![expect(clippy::unwrap_used, reason = "a tool for developers, which stops at any failure")]

mod cluster;
mod cost;
mod counts;
mod flips;
mod impact;
mod import;
mod kills;
mod meter;
mod page;
mod peer;
mod queries;
mod replay;
mod runtimes;
mod scale;
mod soak;
mod storage;
mod work;

const BENCHMARKS: &[(&str, fn())] = &[
    ("cost", cost::of_compiler_and_python),
    ("server", cost::of_server),
    ("slowdown", impact::slowdown),
    ("idle", impact::idle),
    ("events", impact::events),
    ("processes", scale::processes),
    ("python", scale::python),
    ("runtimes", || {
        [runtimes::virtual_machines, runtimes::interpreters].iter().for_each(|run| run())
    }),
    ("interpreters", runtimes::interpreters),
    ("applications", runtimes::large_programs),
    ("counts", counts::cost),
    ("roofs", counts::roofs),
    ("offload", counts::offload),
    ("huge", scale::huge_binary),
    ("replay", replay::run),
    ("queries", queries::run),
    ("compiler", queries::of_compiler),
    ("import", import::run),
    ("kills", kills::run),
    ("flips", flips::run),
    ("tracer", cluster::tracer),
    ("suites", cluster::suites),
    ("crowd", cluster::crowd),
    ("ranks", cluster::folder),
    ("page", page::run),
    ("soak", soak::run),
];

fn main() {
    profiler_engine::init();
    profiler_tests::isolate_program();

    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the benchmarks are {names:?}"
    );
    let is_wanted = |name: &str| {
        wanted.iter().any(|it| it == name)
            || (wanted.is_empty() && !["soak", "interpreters"].contains(&name))
    };
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| is_wanted(name)) {
        println!("{name}");
        // The kernel times BPF programs while this descriptor is open, which slows each run of one.
        let _statistics = (!["slowdown", "events"].contains(name))
            .then(|| aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap());
        run();
    }
}

/// Prints a figure, and whether it is within its limit if it has one.
fn report(what: &str, value: f64, unit: &str, limit: Option<f64>) {
    let verdict = limit.map(|limit| {
        format!("{} (at most {limit:.2})", if value <= limit { "met" } else { "MISSED" })
    });
    println!("  {what:<64} {value:>10.3} {unit:<6} {}", verdict.unwrap_or_default());
}

/// Prints the median, after the lowest and the highest.
fn report_spread(what: &str, values: Vec<f64>, unit: &str, limit: Option<f64>) {
    let [low, high] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap());
    report(&format!("{what} ({low:.2} to {high:.2})"), median(values), unit, limit);
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}
