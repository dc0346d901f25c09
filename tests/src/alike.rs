//! Runs a command plainly and in each way in which it can be recorded.

use std::fs;

use crate::{Run, Scratch, built};

/// Makes what follows an ordinary user's.
pub const USER: &str = "setpriv --reuid 4001 --regid 4001 --clear-groups";

/// Each with how often it runs the command.
const WAYS: [(&str, usize); 4] = [
    ("--source ebpf", 1),
    ("--source perf", 1),
    ("--source trace --event cpu,off-cpu", 1),
    ("--counts", 2),
];

/// What a command has printed, and its status.
#[derive(Debug, PartialEq)]
pub struct Behaviour(pub String, pub i32);

/// The command's plain run, and the ways in which it did otherwise, each with what it did and its standard error. It
/// runs as an ordinary user. `cache` is a folder for the roofs that `--counts` measures.
pub fn compare(scratch: &Scratch, command: &str, cache: &str) -> (Behaviour, Vec<String>) {
    if !scratch.path("profctl").exists() {
        fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
    }
    // The user cannot reach the cache.
    scratch.run(&format!(
        "XDG_CACHE_HOME={cache} profctl record --counts --output first.pack -- true
         mkdir -p cache; cp -r {cache}/profctl cache; chown -R 4001 ."
    ));
    let run = |line: &str| {
        let (code, stdout, stderr) =
            scratch.exec(&format!("env HOME=$PWD XDG_CACHE_HOME=$PWD/cache {line}")).outcome();
        (Behaviour(stdout, code), stderr)
    };
    let (plain, _) = run(&format!("{USER} {command}"));
    let difference = |(way, times): (&str, usize)| {
        _ = fs::remove_file(scratch.path("way.pb"));
        let record = format!("./profctl record {way} --output way.pb --");
        let (found, stderr) = match way.contains("ebpf") {
            true => run(&format!("{record} {USER} {command}")),
            false => run(&format!("{USER} {record} {command}")),
        };
        let is_alike = found == Behaviour(plain.0.repeat(times), plain.1);
        (!is_alike).then(|| format!("{way}: {found:?}\n{stderr}"))
    };
    let differences = WAYS.into_iter().filter_map(difference).collect();
    (plain, differences)
}
