//! The benchmarks. Each prints its figures beside their targets.
#![expect(clippy::unwrap_used, reason = "a tool for developers, which stops at any failure")]

mod cost;
mod import;
mod queries;
mod storage;

const BENCHMARKS: &[(&str, fn())] = &[
    ("cost", cost::run),
    ("storage", storage::run),
    ("queries", queries::run),
    ("import", import::run),
];

fn main() {
    profiler_daemon::init();
    profiler_tests::isolate_program();
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the benchmarks are {names:?}"
    );
    for (name, run) in BENCHMARKS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        println!("{name}");
        run();
    }
}

/// Prints a figure, and whether it is within its limit if it has one.
fn report(what: &str, value: f64, unit: &str, limit: Option<f64>) {
    let verdict = limit.map(|limit| {
        format!("{} (at most {limit})", if value <= limit { "met" } else { "MISSED" })
    });
    println!("  {what:<52} {value:>10.2} {unit:<6} {}", verdict.unwrap_or_default());
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
