//! Counts against values that are known by construction, and against callgrind.

use profiler_tests::{Run, Scratch, built, row};
use serde_json::Value;

use super::{CACHE, KERNELS, ask, assert_counts, kernel, loop_in, record, rows};
use crate::{e2e, number};

const TRIAD: &str = "-- ./program triad 1003 200000";
const ELEMENTS: f64 = 1003.0 * 200_000.0;
const OF_TRIAD: [(&str, f64); 4] = [
    ("entries", 200_000.0),
    ("iterations", ELEMENTS),
    ("flop", 2.0 * ELEMENTS),
    ("bytes", 24.0 * ELEMENTS),
];

#[test]
fn scalar_loops_to_the_last_digit() {
    e2e(|scratch| {
        scratch.run(&format!("gcc -O2 -fno-tree-vectorize {KERNELS}"));
        let script = "./program triad 1003 200000; ./program spmv,brief 1000 30000; ./program matmul 200 50; ./program apply 1000 50000";
        let (_, stderr) = record(scratch, &format!("-- sh -c '{script}'"));
        assert!(
            stderr.starts_with("profctl: the command runs twice") && !stderr.contains("warning"),
            "{stderr}"
        );
        let loops = ask(scratch, "loops");
        let triad = kernel(&loops, "triad");
        assert_counts(triad, &OF_TRIAD, 0.0);
        assert_counts(
            triad,
            &[("bytes_stored", 8.0 * ELEMENTS), ("trip_count", 1003.0), ("depth", 1.0)],
            0.0,
        );
        assert_eq!((&triad["exact"], &triad["function"]), (&true.into(), &"triad".into()));
        assert_counts(
            kernel(&loops, "spmv"),
            &[("entries", 3e7), ("iterations", 24e7), ("flop", 48e7), ("bytes", 480e7)],
            0.0,
        );
        assert_counts(kernel(&loops, "brief"), &[("entries", 3e7), ("trip_count", 3.0)], 0.0);
        assert_counts(
            kernel(&loops, "matmul"),
            &[("entries", 2e6), ("flop", 8e8), ("depth", 3.0)],
            0.0,
        );
        assert_counts(
            kernel(&loops, "matmul's rows"),
            &[("entries", 50.0), ("iterations", 1e4), ("flop", 0.0)],
            0.0,
        );

        assert_eq!(row(&ask(scratch, "top"), "damped")["calls"], 50_000_000);
        assert!(scratch.profctl("top --input out.pack").text().contains(" 50000000  program"));
        let annotation = ask(scratch, "annotate triad");
        let body = annotation["lines"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["source"].as_str().unwrap().contains("3.0"));
        assert_counts(body.unwrap(), &[("executions", ELEMENTS), ("flop", 2.0 * ELEMENTS)], 0.0);

        // Two packs add up, and a part of one has no counts.
        assert_counts(
            kernel(&ask(scratch, "loops --input out.pack"), "triad"),
            &[("iterations", 2.0 * ELEMENTS)],
            0.0,
        );
        record(scratch, "-- sh -c './program triad 1003 100000; ./program triad 1003 100000'");
        let pid = &ask(scratch, "top --by process")["rows"][0]["pid"];
        let part = ask(scratch, &format!("loops --pid {pid}"));
        assert!(
            kernel(&part, "triad")["iterations"].is_null()
                && part["uncounted"].to_string().contains("selection"),
            "{part}"
        );
    });
}

/// The loop has a vector body and a remainder, which is a loop or not.
#[test]
fn one_source_loop_however_it_is_compiled() {
    e2e(|scratch| {
        for compiler in [
            "gcc -O3",
            "gcc -O3 -march=native -static",
            "clang -O2 -no-pie",
            "clang -O3 -march=native -fuse-ld=lld",
            "gcc -Os",
        ] {
            scratch.run(&format!("{compiler} {KERNELS}"));
            record(scratch, TRIAD);
            let loops = ask(scratch, "loops");
            eprintln!("{compiler}");
            assert_counts(&loops["rows"][0], &OF_TRIAD[..3], 0.0);
            assert_counts(&loops["rows"][0], &OF_TRIAD[3..], 0.01);
            assert_eq!(rows(&loops).filter(|it| it["function"] == "triad").count(), 1);
            assert_eq!(loops["rows"][0]["arithmetic"] == "vector", compiler != "gcc -Os");
        }
        scratch.run(&format!("gcc -O0 {KERNELS}"));
        record(scratch, TRIAD);
        assert_counts(&ask(scratch, "loops")["rows"][0], &OF_TRIAD[..3], 0.0);
    });
}

/// Without a remainder, only the lanes tell how many iterations one of the machine's does.
#[test]
fn a_loop_that_converts_has_its_true_trip_count_or_a_lower_bound() {
    e2e(|scratch| {
        for compiler in ["gcc -O2", "gcc -O3 -mavx2", "clang -O2"] {
            scratch.run(&format!("{compiler} -g $W/counts/mixed.c -o program"));
            record(scratch, "-- ./program");
            let loops = ask(scratch, "loops");
            for name in ["from_index", "widen", "narrow"] {
                let found = loop_in(&loops, "mixed.c", name);
                let is_known =
                    found["parts"].as_array().unwrap().iter().all(|it| it["step"].is_u64());
                let trips = number(&found["trip_count"]);
                assert!(trips == 1000.0 || (!is_known && trips < 1000.0), "{compiler}: {found:#}");
            }
        }
    });
}

#[test]
fn fortran_rust_and_a_stripped_program_without_root() {
    e2e(|scratch| {
        for compiler in
            ["gfortran -O3 -fno-inline -g $W/counts/triad.f90", "rustc -O -g $W/counts/triad.rs"]
        {
            scratch.run(&format!("{compiler} -o program"));
            record(scratch, "-- ./program");
            assert_counts(&ask(scratch, "loops")["rows"][0], &OF_TRIAD, 0.01);
        }
        std::fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
        scratch.run(&format!(
            "gcc -O2 -fno-tree-vectorize {KERNELS}; strip program; rm out.pack; chown 4001 .
             setpriv --reuid 4001 --regid 4001 --clear-groups env HOME=$PWD ./profctl record --counts --output out.pack {TRIAD}
             rm program"
        ));
        let hottest = &ask(scratch, "loops")["rows"][0];
        assert_counts(hottest, &OF_TRIAD, 0.0);
        assert!(hottest["line"].is_null() && hottest["bound"].is_string(), "{hottest}");
    });
}

fn sum_of(answer: &Value, field: &str) -> f64 {
    answer["functions"].as_array().unwrap().iter().map(|it| number(&it[field])).sum()
}

#[test]
fn threads_of_openmp_and_of_a_blas_library() {
    e2e(|scratch| {
        scratch.run(&format!("gcc -O2 -fopenmp -fno-tree-vectorize {KERNELS}"));
        record(
            scratch,
            "-- env OMP_NUM_THREADS=4 OMP_WAIT_POLICY=passive ./program triad 1000000 300",
        );
        assert_counts(
            &ask(scratch, "loops")["rows"][0],
            &[("entries", 1200.0), ("iterations", 3e8), ("flop", 6e8)],
            0.0,
        );

        scratch.run("gcc -O2 -g $W/counts/blas.c -o program -lopenblas");
        record(scratch, "-- env OPENBLAS_NUM_THREADS=2 ./program");
        let flop = sum_of(&ask(scratch, "roofline"), "flop") / (40.0 * 2.0 * 512_f64.powi(3));
        assert!((1.0..1.01).contains(&flop), "{flop}");
    });
}

#[test]
fn only_active_lanes_count() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/counts/masks.c -o program");
        let (truth, _) = record(scratch, "-- ./program");
        if !truth.contains("with_mask") {
            eprintln!("THE MASKS OF AVX-512 ARE NOT TESTED: this processor has none");
        }
        let loops = ask(scratch, "loops");
        for words in truth.lines().map(|line| Vec::from_iter(line.split(' '))) {
            let found = rows(&loops).find(|it| it["function"] == words[0]).unwrap();
            assert_counts(
                found,
                &[("flop", words[1].parse().unwrap()), ("bytes_stored", words[2].parse().unwrap())],
                0.0,
            );
        }
    });
}

/// The instructions of each function.
#[test]
fn callgrind_agrees() {
    let compare = |scratch: &Scratch, command: &str, least: usize| {
        record(scratch, &format!("--frequency 5000 -- {command} > /dev/null"));
        scratch.run(&format!("valgrind --tool=callgrind --callgrind-out-file=theirs --compress-strings=no --compress-pos=no --separate-recs=1 --skip-plt=no --demangle=no {command} >/dev/null 2>&1"));
        let (mut theirs, mut name, mut is_call) =
            (std::collections::BTreeMap::<&str, f64>::new(), "", false);
        let text = scratch.read("theirs");
        for line in text.lines() {
            name = line.strip_prefix("fn=").unwrap_or(name);
            if let Some((_, cost)) = line
                .split_once(' ')
                .filter(|(position, _)| !is_call && position.parse::<u64>().is_ok())
            {
                *theirs.entry(name).or_default() += cost.parse::<f64>().unwrap();
            }
            is_call = line.starts_with("calls=");
        }
        let ours = ask(scratch, "roofline");
        let functions =
            ours["functions"].as_array().unwrap().iter().filter(|it| it["module"] == "program");
        let pairs: Vec<(&Value, f64)> =
            functions.filter_map(|it| Some((it, *theirs.get(it["function"].as_str()?)?))).collect();
        pairs
            .iter()
            .for_each(|(ours, theirs)| assert_counts(ours, &[("instructions", *theirs)], 0.0));
        assert!(pairs.len() >= least, "only {} functions were compared", pairs.len());
    };
    e2e(|scratch| {
        scratch.run(&format!("gcc -O3 {KERNELS}"));
        compare(scratch, "./program spmv,brief,smooth,apply,steps 1001 10000", 4);
        scratch.run("g++ -O2 -g $W/counts/behaviour.cpp -o program");
        compare(scratch, "./program table 300000", 1);
        compare(scratch, "./program red_zone 300000", 1);
    });
}

#[test]
fn chosen_ranks_of_open_mpi() {
    e2e(|scratch| {
        scratch.run("ip link set lo up; mpicc.openmpi -O2 -g $W/counts/ranks.c -o program");
        let mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader -n 2";
        let check = |inputs: &str, iterations: f64| {
            let loops = scratch.json(&format!("loops {inputs}"));
            assert_counts(
                rows(&loops).find(|it| it["function"] == "work").unwrap(),
                &[("iterations", iterations)],
                0.0,
            );
        };
        let (stdout, _) = record(scratch, &format!("--count-ranks 1 -- {mpirun} ./program"));
        assert_eq!([stdout.matches("rank 0").count(), stdout.matches("rank 1").count()], [2, 2]);
        check("--input out.pack", 1e8);
        assert_eq!(
            rows(&ask(scratch, "top --by rank"))
                .filter(|it| it["name"] == "0" || it["name"] == "1")
                .count(),
            2
        );
        record(scratch, &format!("-- {mpirun} ./program"));
        check("--input out.pack", 1.5e8);

        // As after srun, each rank has its own recorder.
        scratch.run(&format!(
            "{mpirun} profctl record --output 'run-{{rank}}.pb' -- ./program
             {CACHE} {mpirun} profctl record --counts --count-ranks 0 --first-run 'run-{{rank}}.pb' --output 'run-{{rank}}.pack' -- ./program"
        ));
        check("--input run-0.pack --input run-1.pack", 5e7);
        scratch.run(&format!(
            "mpicc.openmpi -O2 -g -rdynamic $W/counts/ranks.c $W/counts/late_finalize.c -o late
             {CACHE} {mpirun} profctl record --counts --output 'run-{{rank}}.pack' -- ./late
             test -d was-late"
        ));
        check("--input run-0.pack --input run-1.pack", 1.5e8);
        let (code, _, stderr) = scratch
            .profctl("record --counts --count-ranks 7 --output out.pack -- ./program")
            .outcome();
        assert!(
            code == 1
                && stderr.contains("has the times but no counts")
                && stderr.contains("--by rank"),
            "{stderr}"
        );
    });
}
