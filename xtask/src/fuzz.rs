//! Runs the fuzz targets under libFuzzer, guided by coverage.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{
    cpu::Cpu,
    setup,
    shell::{self, cargo, target_dir, workspace},
    tools,
};

/// What `cargo fuzz` passes, but for the sanitizers: those need a nightly compiler, and the parsers are safe Rust.
/// Assertions and overflow checks are those of the dev profile: on in this workspace, and off in its dependencies.
const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

pub fn run(mut targets: Vec<String>, minutes: u32) -> Result<()> {
    if targets.is_empty() {
        for source in fs::read_dir(workspace().join("fuzz/fuzz_targets"))? {
            targets
                .extend(source?.path().file_stem().map(|name| name.to_string_lossy().into_owned()));
        }
    }
    let folder = target_dir().join("fuzz");
    fs::create_dir_all(folder.join("seeds"))?;
    setup::packages(&["clang", "g++", "linux-perf", "llvm"])?;
    setup::go()?;
    tools::runtimes(false)?;
    let mut tests = cargo("test --locked --workspace --test parsers");
    shell::run(
        tests.env("FUZZ_SEEDS", folder.join("seeds")).env(tools::VARIABLE, tools::folder()?),
    )?;
    let triple = format!("{}-unknown-linux-gnu", Cpu::HOST);
    let mut build = cargo(&format!(
        "build --locked --package profiler-fuzz --bins --target {triple} --target-dir"
    ));
    shell::run(build.arg(&folder).env("RUSTFLAGS", FLAGS).env("CARGO_PROFILE_DEV_OPT_LEVEL", "1"))?;

    let mut failed = Vec::new();
    for target in targets {
        fs::create_dir_all(folder.join("corpus").join(&target))?;
        let mut fuzzer = Command::new(folder.join(&triple).join("debug").join(&target));
        let limits = format!(
            "-max_total_time={} -max_len=32768 -timeout=20 -verbosity=0 -print_final_stats=1",
            60 * minutes
        );
        fuzzer
            .current_dir(&folder)
            .args(limits.split(' '))
            .arg(format!("-artifact_prefix={target}-"));
        eprintln!("xtask: fuzzing {target}");
        failed.extend(
            shell::run(fuzzer.arg(format!("corpus/{target}")).arg("seeds")).err().map(|_| target),
        );
    }
    ensure!(
        failed.is_empty(),
        "{} failed on inputs that are now in {}",
        failed.join(", "),
        folder.display()
    );
    Ok(())
}
