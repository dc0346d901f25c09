//! Other tools accept what we write, and we theirs.

use profiler_tests::{Run, Scratch, row};

use crate::{BUILD_SPLIT, e2e, number};

const BUILD_GO: &str = "cp $W/goprofiles/* .; go build -buildvcs=false -o program";

/// The total that `go tool pprof` reports, in the unit given.
fn pprof_total(scratch: &Scratch, unit: &str, arguments: &str) -> f64 {
    let report = scratch.run(&format!("go tool pprof -top -unit={unit} {arguments} 2>/dev/null"));
    let total = report.split(" of ").nth(1).unwrap().split(' ').next().unwrap();
    total.trim_end_matches(char::is_alphabetic).parse().unwrap()
}

#[test]
fn go_finds_the_hot_call_in_our_profile() {
    e2e(|scratch| {
        scratch.run(BUILD_GO);
        scratch.record("./program");
        let decisions = |flags: &str| {
            scratch.run(&format!("go build -buildvcs=false {flags} -gcflags=-m -o program 2>&1"))
        };
        assert!(!decisions("").contains("inlining call to scramble"));
        let with_profile = scratch.run(
            "go build -buildvcs=false -pgo=out.pb -gcflags='-m -d=pgodebug=1' -o program 2>&1",
        );
        assert!(
            with_profile.contains("inlining call to scramble")
                && with_profile.contains("hot-budget check allows inlining for call main.scramble"),
            "{with_profile:.2000}"
        );
    });
}

#[test]
fn llvm_accepts_our_sample_profile() {
    e2e(|scratch| {
        scratch.run("clang -O2 -g $W/split.c -o split");
        scratch.record("./split");
        scratch.run("profctl export --input out.pb --format llvm --output split.prof; llvm-profdata merge --sample split.prof -o merged.prof");
        let shown = scratch.run("llvm-profdata show --sample --function step merged.prof");
        assert!(
            shown.contains("1: inlined callee: major_part")
                && shown.contains("2: inlined callee: minor_part"),
            "{shown}"
        );
        let remarks = scratch.run("clang -O2 -g -c -fprofile-sample-use=split.prof -Rpass-analysis=sample-profile $W/split.c 2>&1");
        assert!(
            remarks.contains("Applied") && remarks.contains("samples from profile"),
            "{remarks}"
        );
    });
}

#[test]
fn the_flame_graph_and_firefox_exports_hold_every_sample() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        let stacks = scratch.record("env WORK_SECONDS=0.4 ./split");
        scratch.run("profctl export --input out.pb --format svg --output out.svg; python3 -c 'import xml.dom.minidom as xml; xml.parse(\"out.svg\")'");
        let picture = scratch.read("out.svg");
        assert!(
            picture.contains(&format!("total_samples=\"{}\"", stacks.total()))
                && picture.contains("function zoom")
                && picture.contains("major_part (")
        );
        let firefox = scratch.profctl("export --input out.pb --format firefox").json();
        let threads = firefox["threads"].as_array().unwrap();
        let weights =
            threads.iter().flat_map(|thread| thread["samples"]["weight"].as_array().unwrap());
        assert_eq!(weights.map(number).sum::<f64>(), stacks.total() as f64);
        assert!(
            firefox["meta"]["preprocessedProfileVersion"].is_u64()
                && firefox.to_string().contains("major_part")
        );
    });
}

#[test]
fn gos_own_profiles_have_the_totals_that_go_tool_pprof_gives() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_GO}; ./program; gunzip < cpu.pb > plain.pb"));
        let cpu = scratch.json("top --input cpu.pb");
        assert!((number(&cpu["total"]) * 1e9 - pprof_total(scratch, "ns", "cpu.pb")).abs() < 1.0);
        assert_eq!(
            (&cpu["rows"][0]["name"], &cpu),
            (&"main.scramble".into(), &scratch.json("top --input plain.pb"))
        );
        let merged = scratch.json("top --input cpu.pb --input plain.pb");
        assert!(
            (number(&merged["total"]) * 1e9 - pprof_total(scratch, "ns", "cpu.pb plain.pb")).abs()
                < 1.0
        );
        for (sample_type, unit) in
            [("inuse_space", "bytes"), ("alloc_space", "bytes"), ("alloc_objects", "count")]
        {
            let heap = scratch.json(&format!("top --input heap.pb --sample-type {sample_type}"));
            assert_eq!(
                (number(&heap["total"]), &heap["value_unit"]),
                (
                    pprof_total(scratch, "B", &format!("-sample_index={sample_type} heap.pb")),
                    &unit.into()
                )
            );
            row(&heap, "main.churn");
        }
        assert_eq!(scratch.json("top --input heap.pb")["event"], "inuse_space");
        scratch
            .profctl("top --input heap.pb --sample-type cpu")
            .fails(1, &["alloc_objects, alloc_space, inuse_objects, inuse_space"]);
        scratch.profctl("top --input heap.pb --input cpu.pb").fails(1, &["--sample-type"]);
        assert!(scratch.profctl("annotate scramble --asm --input cpu.pb").text().contains("imul"));
    });
}
