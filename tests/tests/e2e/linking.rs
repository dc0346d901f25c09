//! Names are right however a binary was linked, stripped or moved.

use profiler_tests::{Scratch, built};

use crate::{BUILD_SPLIT, SPLIT_PATH, e2e, number};

/// Builds `linked/` as `program`. Only the first unit is sure to have debug information.
fn build(scratch: &Scratch, flags: &str, linker_flags: &str) {
    scratch.run(&format!(
"cp $W/linked/unit.c first.c; cp first.c second.c; gcc='gcc -O2 -I$W -ffunction-sections -fno-ipa-icf'
 eval $gcc -g -DUSER=first_user -DROUNDS=3000000 -DWITH_UNUSED -c first.c
 eval $gcc {flags} -DUSER=second_user -DROUNDS=1000000 -c second.c $W/linked/main.c
 gcc first.o second.o main.o {linker_flags} -o program"
));
}

#[test]
fn a_discarded_function_names_nothing() {
    e2e(|scratch| {
        for (flags, linker) in [("-g", "bfd"), ("", "bfd"), ("", "gold"), ("", "lld")] {
            build(scratch, flags, &format!("-fuse-ld={linker} -Wl,--gc-sections"));
            scratch
                .record("env WORK_SECONDS=0.3 ./program left")
                .assert_has("_start;*;main;left", 95.0)
                .assert_lacks("never_called");
        }
    });
}

#[test]
fn folded_functions_show_both_names_and_either_finds_them() {
    e2e(|scratch| {
        build(scratch, "-g", "-fuse-ld=lld -Wl,--icf=all");
        for name in ["left", "right"] {
            scratch
                .record(&format!("env WORK_SECONDS=0.3 ./program {name}"))
                .assert_has("main;left | right", 95.0);
            assert_eq!(
                scratch.json(&format!("callers {name} --input out.pb"))["callers"][0]["name"],
                "main"
            );
        }
    });
}

#[test]
fn static_functions_of_one_name_have_a_row_each_and_each_printed_name_is_accepted() {
    e2e(|scratch| {
        for flags in ["-g", ""] {
            build(scratch, flags, "");
            scratch.record("./program statics");
            let top = scratch.json("top --input out.pb");
            for (row, (share, caller)) in top["rows"]
                .as_array()
                .unwrap()
                .iter()
                .zip([(75.0, "first_user"), (25.0, "second_user")])
            {
                let name = row["name"].as_str().unwrap();
                assert!(
                    name.starts_with("helper")
                        && (number(&row["self_percent"]) - share).abs() < 10.0,
                    "{top}"
                );
                assert_eq!(
                    scratch.json(&format!("callers '{name}' --input out.pb"))["callers"][0]["name"],
                    caller
                );
                assert_eq!(
                    scratch.json(&format!("top --focus '{name}' --input out.pb"))["total"],
                    row["total"]
                );
            }
        }
    });
}

#[test]
fn of_aliases_and_labels_the_name_is_the_one_in_the_source() {
    e2e(|scratch| {
        for flags in ["-g", ""] {
            build(scratch, flags, "");
            scratch
                .record("env WORK_SECONDS=0.3 ./program alias")
                .assert_has("main;MPI_Barrier", 95.0);
            scratch
                .record("env WORK_SECONDS=0.3 ./program by_hand")
                .assert_has("main;by_hand", 95.0)
                .assert_lacks("again");
        }
    });
}

#[test]
fn debug_sections_in_the_old_compressed_form() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; objcopy --compress-debug-sections=zlib-gnu split; readelf -S split | grep -q zdebug"));
        scratch.record("./split").assert_has(SPLIT_PATH, 50.0);
    });
}

/// Removes the section headers, which a program does not need to run.
const STRIP_HARD: &str = "llvm-objcopy --strip-sections";

#[test]
fn go_is_named_as_it_is_loaded() {
    e2e(|scratch| {
        let build = "out=$PWD; cd $W/go_library; go build -buildvcs=false -o $out/program";
        for script in [
            format!(
                "{build} -buildmode=pie -ldflags='-s -w -linkmode=external -extldflags=-fuse-ld=lld'"
            ),
            format!("{build}; {STRIP_HARD} $out/program"),
        ] {
            scratch.run(&script);
            scratch.record("./program").assert_has("runtime.main;main.main;main.churn", 80.0);
        }
    });
}

#[test]
fn a_c_program_without_section_headers_keeps_its_callers() {
    e2e(|scratch| {
        scratch.run(&format!("{BUILD_SPLIT}; {STRIP_HARD} split"));
        scratch.record("./split").assert_whole(95.0);
    });
}

#[test]
fn c_callers_above_a_go_library() {
    e2e(|scratch| {
        scratch.write("main.c", "void Enter(void); __attribute__((noipa)) void call_go(void) { Enter(); } int main(void) { call_go(); }");
        scratch.run("out=$PWD; (cd $W/go_library; go build -buildvcs=false -buildmode=c-shared -o $out/libgo.so); gcc -O1 -g main.c ./libgo.so -o program");
        scratch.record("./program").assert_has("_start;*;main;call_go;Enter;*;main.churn", 80.0);
    });
}

const BUILD_MOVED: &str = "gcc -O2 -g -fno-omit-frame-pointer $W/moved.c -o program";

#[test]
fn text_that_was_moved_to_anonymous_memory() {
    e2e(|scratch| {
        scratch.run("gcc -O2 -g $W/moved.c -o program");
        scratch.record("./program text").assert_has("_start;*;main;run_for;hot", 85.0);
    });
}

#[test]
fn a_library_that_is_truncated_after_use() {
    e2e(|scratch| {
        scratch.run(&format!(
            "{BUILD_MOVED}; gcc -O2 -g -shared -fPIC -DLARGE $W/moved.c -o large.so"
        ));
        scratch.record("./program truncated $PWD/large.so").assert_has("run_for;hot", 85.0);
    });
}

#[test]
fn generated_code_in_a_memfd_without_root() {
    e2e(|scratch| {
        crate::jit::own_tmp(scratch);
        std::fs::copy(built("profctl"), scratch.path("profctl")).unwrap();
        scratch.run(&format!("{BUILD_MOVED}; mkdir -m 777 own"));
        scratch.run("TMPDIR=$PWD/own setpriv --reuid 4001 --regid 4001 --clear-groups ./profctl record --frequency 997 --output own/out.pb -- ./program memfd");
        scratch.stacks("--input own/out.pb").assert_has("run_for;Latest.run", 95.0);
    });
}

#[test]
fn a_late_name_does_not_reach_the_code_that_was_there_before() {
    e2e(|scratch| {
        crate::jit::own_tmp(scratch);
        scratch.run(BUILD_MOVED);
        let stacks = scratch.record("./program replaced");
        stacks
            .assert_has("run_for;Latest.run", 20.0)
            .assert_has("run_for;[unnamed jit code]", 50.0);
    });
}
