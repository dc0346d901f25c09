//! End-to-end tests: the built binaries, the running kernel, and real compilers' output.
#![expect(clippy::unwrap_used, reason = "helpers of tests may panic too")]

mod access;
mod bounds;
mod cluster;
mod code;
mod compare;
mod counts;
mod debug_info;
mod doctor;
mod errors;
mod events;
mod exchange;
mod figures;
mod fleet;
mod history;
mod imports;
mod incidents;
mod interpreted;
mod jit;
mod labels;
mod linking;
mod live;
mod managed;
mod names;
mod neighbour;
mod page;
mod parallel;
mod processes;
mod python;
mod recordings;
mod rootless;
mod sampling;
mod service;
mod stacks;
mod tracing;
mod unharmed;
mod without_ebpf;

/// The path to the larger part of `split.c`.
const SPLIT_PATH: &str = "_start;*;main;simulate;step;major_part";
/// Makes an authority, and a certificate of its for `localhost`.
const MAKE_CERTIFICATES: &str = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=authority
    openssl req -x509 $key -keyout server.key -out server.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
/// Builds `split.c` as `split`.
const BUILD_SPLIT: &str = "gcc -O2 -g -fomit-frame-pointer $W/split.c -o split";

/// Runs a test's body in its own namespace, with a scratch folder.
fn e2e(body: impl FnOnce(&profiler_tests::Scratch)) {
    let _turn = profiler_tests::Turn::take(1);
    e2e_mostly_idle(body);
}

/// For a test that needs the CPUs to itself: a thread that waits for one looks like imbalance.
fn e2e_alone(body: impl FnOnce(&profiler_tests::Scratch)) {
    let _turn = profiler_tests::Turn::take(usize::MAX);
    e2e_mostly_idle(body);
}

/// For a test that waits for the clock, and so need not wait for the CPUs.
fn e2e_mostly_idle(body: impl FnOnce(&profiler_tests::Scratch)) {
    profiler_tests::isolated(|| body(&Default::default()));
}

fn number(value: &serde_json::Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
