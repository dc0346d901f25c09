//! The text of `perf script` and the JSON formats, as people save them and as they break.
#![expect(clippy::unwrap_used, reason = "helpers of tests may panic too")]

use profiler_profile::symbols::NamedProfile;

/// Each stack with its value.
fn stacks(text: &str) -> Vec<(String, i64)> {
    let named = NamedProfile::new(profiler_formats::read(text.as_bytes(), None).unwrap());
    let mut all = Vec::from_iter(
        named.profile.part.samples.iter().map(|it| (named.names(it.stack).join(";"), it.value)),
    );
    all.sort();
    all
}

#[track_caller]
fn assert_reads(text: &str, expected: &[(&str, i64)]) {
    let expected =
        Vec::from_iter(expected.iter().map(|(stack, value)| (stack.to_string(), *value)));
    for variant in [
        text.into(),
        text.replace('\n', "\r\n"),
        text.replace('\t', "    "),
        format!("\u{feff}\n\n{text}\n\n"),
    ] {
        assert_eq!(stacks(&variant), expected, "{variant}");
    }
}

const SCRIPT: &str = "Web Content 2 812/813 [001] 93.250114:     250 cycles:u: \n\
    \t    1139 dot+0x10 (inlined)\n\
    \t    1139 ns::relax(int, char const*)+0x10 (/opt/my app/bin (deleted))\n\
    \t    1200 [unknown] (/lib/libc.so.6)\n\n\
    cafe 7 94.000000:     50 cycles:u: \n\n\
    \x20    add     9 95.000000:     7 cycles:u:  ffffffff81000010 read_tsc+0x4 ([kernel.kallsyms])\n";

#[test]
fn perf_script_in_each_of_its_shapes() {
    let expected = [
        ("[no stack]", 50),
        ("libc.so.6+0x1200;ns::relax(int, char const*);dot", 250),
        ("read_tsc", 7),
    ];
    assert_reads(SCRIPT, &expected);
    assert_reads(&format!("My run of Monday\n{SCRIPT}"), &expected);
    assert_reads(&SCRIPT.replace("\n\n", "\n"), &expected);
    assert_reads(
        "a 1 1.0: sched:sched_switch: prev_comm=a\n\tff schedule (/vmlinux)\n",
        &[("schedule", 1)],
    );
}

#[test]
fn perf_script_without_periods_counts_samples() {
    let profile = profiler_formats::read(
        b"a 1 1.0: cpu-clock:\n\t1 f (/a)\n\na 1 1.1: cpu-clock:\n\t1 f (/a)\n",
        None,
    )
    .unwrap();
    assert_eq!((profile.meta.event.as_str(), profile.part.total()), ("samples", 2));
}

#[test]
fn perf_script_with_other_fields() {
    for (line, value) in [
        ("a 1 U 1.0: 5 cycles: 1f face+0x1 (/a) insn: 48 01", 5),
        ("a 1 1.0: 5 page-faults: 7f10 [unknown] (/lib.so) 1f face (/a)", 5),
        ("a 1 1.0: 5 1f face (/a)", 1),
        ("a 1 1.0: 15 face (/a)", 1),
        ("a 1 1.0: 5 cycles: 1f face (/a)\n  a.c:7", 5),
    ] {
        assert_reads(line, &[("face", value)]);
    }
    assert_reads(&format!("a 1 1.0: 5 cycles: 1f f (/a)\n{}", "x:".repeat(200_000)), &[("f", 5)]);
    let error = profiler_formats::read(b"a 1\n\t1 f (/a)\n\t2 g (/a)\n\na 1\n\t1 f (/a)\n", None)
        .unwrap_err();
    assert!(error.to_string().contains("+time"), "{error}");
}

#[test]
fn a_name_without_its_parameters_is_compared_with_one_that_has_them() {
    let [mut bare, mut whole] = [&b"main;ns::solve 9\n"[..], b"main;_ZN2ns5solveEi 9\n"]
        .map(|it| profiler_formats::read(it, None).unwrap());
    let question = profiler_query::Question::from_params("diff", &[]).unwrap();
    let body = question
        .answer(&mut bare, Some(&mut whole), &mut |_, _| Ok(Vec::new()))
        .unwrap()
        .body
        .into_bytes()
        .unwrap();
    let diff: serde_json::Value = serde_json::from_slice(&body).unwrap();
    assert!(diff["rows"].as_array().unwrap().iter().all(|row| row["self_change"] == 0.0), "{diff}");
}

#[test]
fn two_clocks_are_never_added_up() {
    assert_reads("a 1 1.0: 5 cpu-clock: 1 f (/a)\na 1 1.0: 6 task-clock: 1 f (/a)\n", &[("f", 5)]);
}

const CPUPROFILE: &str = r#"{
 "nodes": [
  {"id": 1, "callFrame": {"functionName": "(root)"}},
  {"id": 2, "parent": 1, "callFrame": {"functionName": "main", "url": "file:///a%20b.js", "lineNumber": 0}},
  {"id": 3, "parent": 2, "callFrame": {"functionName": "", "url": "file:///a%20b.js", "lineNumber": 4}}],
 "startTime": 1000, "endTime": 1004, "samples": [3, 2, 3, 3], "timeDeltas": [0.5, 0.5, 2, -0.25]}"#;

#[test]
fn a_sample_of_a_cpuprofile_lasts_until_the_next() {
    assert_reads(CPUPROFILE, &[("[no stack]", 500), ("main", 2000), ("main;(anonymous)", 1500)]);
    assert_reads(
        &CPUPROFILE.replace("timeDeltas", "other"),
        &[("main", 1000), ("main;(anonymous)", 3000)],
    );
}

const SPEEDSCOPE: &str = r#"{
 "shared": {"frames": [{"name": "a"}, {"name": "b"}]},
 "profiles": [
  {"type": "evented", "unit": "milliseconds", "events": [
   {"type": "O", "at": 5, "frame": 0}, {"type": "O", "at": 6, "frame": 1},
   {"type": "C", "at": 8.5, "frame": 1}, {"type": "C", "at": 8.5, "frame": 0}]},
  {"type": "sampled", "unit": "seconds", "samples": [[1], []], "weights": [2, 7]},
  {"type": "sampled", "unit": "bytes", "samples": [[0]], "weights": [64]}]}"#;

#[test]
fn speedscopes_events_and_samples_are_added_up_by_unit() {
    assert_reads(SPEEDSCOPE, &[("a", 1_000_000), ("a;b", 2_500_000), ("b", 2_000_000_000)]);
    assert_eq!(
        profiler_formats::read(SPEEDSCOPE.as_bytes(), Some("space")).unwrap().part.total(),
        64
    );
}

#[test]
fn json_that_contradicts_itself_is_refused() {
    for (text, cause) in [
        (CPUPROFILE.replace("\"parent\": 1", "\"parent\": 3"), "no caller"),
        (CPUPROFILE.replace("[3, 2,", "[9, 2,"), "node 9"),
        (CPUPROFILE.replace("1004", "4"), "ends before"),
        (SPEEDSCOPE.replace("[[1], []]", "[[2], []]"), "frame is missing"),
        (SPEEDSCOPE.replace("[2, 7]", "[2]"), "weights"),
        (SPEEDSCOPE.replace("[2, 7]", "[1e300, 7]"), "too large"),
        (SPEEDSCOPE.replace("\"at\": 6", "\"at\": 4"), "order of time"),
        (SPEEDSCOPE.replace("8.5, \"frame\": 1", "8.5, \"frame\": 0"), "innermost"),
        (SPEEDSCOPE.replace("\"seconds\"", "\"weeks\""), "weeks"),
    ] {
        let error = profiler_formats::read(text.as_bytes(), None).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
