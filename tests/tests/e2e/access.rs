//! Each user sees their own processes, and nothing of anyone else's, on every route.

use profiler_tests::{Daemon, Run, Scratch, Stacks, built};

use crate::{BUILD_SPLIT, e2e, e2e_mostly_idle};

const ALICE: &str = "setpriv --reuid 4001 --regid 4001 --clear-groups";
const BOB: &str = "setpriv --reuid 4002 --regid 4002 --clear-groups";
const CONFIG: &str = "frequency = 499\naccess_group = \"4100\"";
const NO_SAMPLES: &str = "no_samples";
const NO_FUNCTION: &str = "no_such_function";
/// Every route, in each form that shows something different.
const ROUTES: &[&str] = &[
    "/v1/top?by=function",
    "/v1/top?by=line",
    "/v1/top?by=file",
    "/v1/top?by=module",
    "/v1/top?by=thread",
    "/v1/top?by=process",
    "/v1/export?format=folded",
    "/v1/export?format=pprof",
    "/v1/top?by=loop",
    "/v1/tree?min_percent=0",
    "/v1/regions?by=process",
    "/v1/timeline?by=process",
    "/v1/flame?limit=0",
    "/v1/top?by=name",
    "/v1/top?by=label:script",
    "/v1/callers?function=step",
    "/v1/annotate?function=step&asm",
    "/v1/diff?base_since=2m&since=1m&base_until=now",
    "/v1/export?format=svg",
    "/v1/export?format=firefox",
    "/v1/export?format=llvm",
    "/v1/pack?limit=0",
    "/v1/doctor?limit=0",
    "/v1/status?",
    "/metrics?",
];

fn start(scratch: &Scratch) -> Daemon {
    std::fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
    Daemon::start(scratch, CONFIG)
}

/// All that the routes tell a user, with `params` added to each. What a sampled function's code
/// could call is left out: that is the user's own binary, and no one's samples.
///
/// An error shows nothing, and so proves nothing. Only those with an `expected` code may come.
fn everything(scratch: &Scratch, user: &str, params: &str, expected: &[&str]) -> String {
    let get = |route: &&str| {
        let status = scratch.run(&format!("{user} curl -s --unix-socket socket 'http://localhost{route}{params}' -w '%{{stderr}}%{{http_code}}' 2>&1 > answer"));
        let text = scratch.run("case $(head -c 2 answer) in PK) python3 -m zipfile -e answer pack; sed 's/callees[^]]*//g' pack/*.json; gunzip -c pack/*.gz;; *) gunzip -cf answer;; esac");
        let is_expected =
            expected.iter().any(|code| text.contains(&format!("\"code\":\"{code}\"")));
        assert!(status == "200" || is_expected, "{route}{params} answered {status}: {text}");
        text
    };
    ROUTES.iter().map(get).collect()
}

fn stacks(scratch: &Scratch, user: &str, flags: &str) -> Stacks {
    Stacks::parse(&scratch.run(&format!("{user} ./profctl export --format folded {flags}")))
}

#[test]
fn users_see_only_their_own_and_the_group_sees_all() {
    e2e_mostly_idle(|scratch| {
        scratch.run("for who in alice bob; do cp $W/split.c ${who}_source.c; gcc -O2 -g -I$W ${who}_source.c -DMAJOR=${who}_function -o ${who}_program; done");
        let _daemon = start(scratch);
        scratch
            .run(&format!("export WORK_SECONDS=0.3; {ALICE} ./alice_program; {BOB} ./bob_program"));
        for (user, own, other, other_id) in
            [(ALICE, "alice_", "bob_", 4002), (BOB, "bob_", "alice_", 4001)]
        {
            let seen = everything(scratch, user, "", &[]);
            assert!(
                ["function", "source", "program"]
                    .iter()
                    .all(|part| seen.contains(&format!("{own}{part}")))
                    && !seen.contains(other)
            );
            assert!(
                !everything(scratch, user, &format!("&user={other_id}"), &[NO_SAMPLES])
                    .contains(other)
            );
        }
        for user in [
            "env",
            "setpriv --reuid 4003 --regid 4003 --groups 4100",
            "setpriv --reuid 4003 --regid 4100 --clear-groups",
        ] {
            stacks(scratch, user, "")
                .assert_has("alice_function", 1.0)
                .assert_has("bob_function", 1.0);
        }
    });
}

#[test]
fn kernel_frames_are_folded_into_one() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/stacks.c -o program");
        let _daemon = start(scratch);
        scratch.run(&format!("WORK_SECONDS=0.5 {ALICE} ./program in_kernel"));
        stacks(scratch, ALICE, "--process program")
            .assert_has("main;in_kernel;*;[kernel]", 80.0)
            .assert_lacks("[kernel];*");
        stacks(scratch, "env", "--process program").assert_has("vfs_read", 80.0);
        assert!(!everything(scratch, ALICE, "", &[NO_FUNCTION]).contains("vfs_read"));
    });
}

#[test]
fn a_reused_pid_shows_each_user_their_own_process() {
    e2e_mostly_idle(|scratch| {
        scratch.run("for who in alice bob; do gcc -O2 -g $W/split.c -DMAJOR=${who}_function -o ${who}_program; done");
        scratch.run("gcc -O2 -g $W/processes.c -o program");
        let _daemon = start(scratch);
        for (user, who) in [(ALICE, "alice"), (BOB, "bob")] {
            scratch.run(&format!("WORK_SECONDS=0.3 ./program as_5000 {user} ./{who}_program"));
        }
        for (user, own, other) in [
            (ALICE, "alice_function", "bob_"),
            (BOB, "bob_function", "alice_"),
            ("env", "bob_function", "alice_"),
        ] {
            let seen = everything(scratch, user, "&pid=5000", &[]);
            assert!(seen.contains(own) && !seen.contains(other), "{user}");
        }
    });
}

#[test]
fn a_process_that_changes_its_user_or_is_undumpable() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/processes.c -o program");
        let _daemon = start(scratch);
        scratch.run("./program changes_user 4001 4002");
        for (user, expected) in
            [(ALICE, [true, false, false]), (BOB, [false, true, false]), ("env", [true; 3])]
        {
            let seen = everything(scratch, user, "", &[NO_FUNCTION]);
            assert_eq!(
                ["first_work", "second_work", "third_work"].map(|name| seen.contains(name)),
                expected,
                "{user}"
            );
        }
    });
}

#[test]
fn a_setuid_program_is_hidden_from_both_its_users() {
    e2e_mostly_idle(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; mkdir suid; mount -t tmpfs none suid; install -o 4002 -m 4755 split suid"));
        let _daemon = start(scratch);
        scratch.run(&format!("WORK_SECONDS=0.3 {ALICE} suid/split; umount --lazy suid"));
        assert!([ALICE, BOB].iter().all(|user| {
            !everything(scratch, user, "", &[NO_SAMPLES, NO_FUNCTION]).contains("major_part")
        }));
        scratch
            .exec(&format!("{ALICE} ./profctl top --focus major_part"))
            .fails(1, &["your own processes"]);
        stacks(scratch, "env", "--user 4001").assert_has("major_part", 10.0);
    });
}
