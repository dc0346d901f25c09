//! The stacks that the runtimes' own profilers have found, read without any of our code.

use std::collections::HashMap;

use profiler_tests::{Scratch, Stacks};
use serde_json::Value;

pub fn flight_recorder(scratch: &Scratch, file: &str) -> Stacks {
    let printed = scratch.run(&format!(
        "$T/openjdk21/lib/jvm/bin/jfr print --events jdk.ExecutionSample --stack-depth 2048 {file}"
    ));
    let stack = |event: &str| {
        let names = event.lines().filter_map(|line| Some(line.trim().split_once('(')?.0.into()));
        (names.rev().collect(), 1)
    };
    Stacks(printed.split("stackTrace = [").skip(1).map(stack).collect())
}

pub fn node(scratch: &Scratch, file: &str) -> Stacks {
    let profile: Value = serde_json::from_str(&scratch.read(file)).unwrap();
    let nodes = profile["nodes"].as_array().unwrap();
    let mut parents = HashMap::new();
    for node in nodes {
        parents.extend(node["children"].as_array().into_iter().flatten().map(|id| (id, node)));
    }
    let stack = |node: &Value| {
        let path = std::iter::successors(Some(node), |it| parents.get(&it["id"]).copied());
        let name = |it: &Value| it["callFrame"]["functionName"].as_str().unwrap().to_owned();
        let mut frames = Vec::from_iter(path.map(name));
        frames.reverse();
        (frames, node["hitCount"].as_u64().unwrap_or(0))
    };
    Stacks(nodes.iter().map(stack).collect())
}

pub fn go(scratch: &Scratch, file: &str) -> Stacks {
    let printed = scratch.run(&format!("go tool pprof -traces -sample_index=samples {file}"));
    let stack = |trace: &str| {
        let (count, frames) = trace.trim_start_matches('-').trim().split_once(' ')?;
        let names = frames.lines().rev().filter_map(|line| line.split_whitespace().next());
        Some((names.map(String::from).collect(), count.parse().ok()?))
    };
    Stacks(printed.split("-----------+").skip(1).filter_map(stack).collect())
}
