//! `profctl doctor` names what is wrong and what to do.

use profiler_tests::{Daemon, Run};
use serde_json::Value;

use crate::{BUILD_SPLIT, e2e, number};

fn find<'a>(list: &'a Value, key: &str, name: &str) -> Option<&'a Value> {
    list.as_array().unwrap().iter().find(|item| item[key] == name)
}

#[test]
fn checks_the_machine() {
    e2e(|scratch| {
        let checks = &scratch.json("doctor")["checks"];
        for (name, ok) in [("kernel", true), ("btf", true), ("privileges", true), ("daemon", false)]
        {
            assert_eq!(find(checks, "name", name).unwrap()["ok"], ok, "{checks}");
        }
        let (code, text, _) = scratch.exec("setpriv --bounding-set=-all profctl doctor").outcome();
        assert!(
            code == 1 && text.contains("PROBLEM  privileges") && text.contains("sudo"),
            "{text}"
        );
        let _daemon = Daemon::start(scratch, "");
        assert!(!scratch.profctl("doctor").text().contains("PROBLEM"));
    });
}

#[test]
fn a_good_profile_needs_no_advice() {
    e2e(|scratch| {
        scratch.run(BUILD_SPLIT);
        scratch.record("./split");
        let diagnosis = scratch.json("doctor --input out.pb");
        let module = &diagnosis["modules"][0];
        assert!(
            module["name"] == "split"
                && module["named_percent"] == 100.0
                && number(&module["inline_info_percent"]) > 70.0,
            "{module}"
        );
        assert_eq!(find(&diagnosis["problems"], "module", "split"), None);
        assert_eq!(scratch.profctl("top --input out.pb").outcome().2, "");
    });
}

#[test]
fn problems_are_ranked_and_come_with_their_remedy() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -s $W/split.c -o stripped; gcc -O2 $W/split.c -o lineless; gcc -O2 -g $W/stacks.c -o lying");
        scratch.record("sh -c 'WORK_SECONDS=0.9 ./stripped; WORK_SECONDS=0.6 ./lineless; WORK_SECONDS=0.3 ./lying under_liar'");
        let diagnosis = scratch.json("doctor --input out.pb");
        let ours = diagnosis["problems"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| !it["module"].as_str().unwrap().contains(".so"));
        let expected = [
            ("stripped", "no_names", "-g"),
            ("lineless", "no_debug_info", "-g"),
            ("lying", "unknown_mapping", "unwind information"),
        ];
        assert!(ours.clone().count() >= 3, "{diagnosis}");
        for (problem, (module, code, remedy)) in ours.zip(expected) {
            assert!(
                problem["module"] == module
                    && problem["code"] == code
                    && problem["remedy"].as_str().unwrap().contains(remedy),
                "{problem}"
            );
        }
        let module = |name| find(&diagnosis["modules"], "name", name).unwrap();
        assert!(
            number(&module("stripped")["named_percent"]) < 2.0
                && module("lineless")["lines_percent"] == 0.0
        );
        assert!(
            number(&module("lying")["whole_stacks_percent"]) < 5.0
                && (78.0..88.0).contains(&number(&diagnosis["whole_stacks_percent"]))
        );
        for query in ["top", "top --json", "export --format folded"] {
            let pointer = scratch.profctl(&format!("{query} --input out.pb")).outcome().2;
            assert!(
                pointer.lines().count() == 1 && pointer.contains("profctl doctor --input out.pb"),
                "{pointer}"
            );
        }
    });
}
