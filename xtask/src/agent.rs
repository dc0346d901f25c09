//! The agent's code is committed, so that users need no source of the standard library.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{
    prebuilt::{self, Stamp},
    shell::{run, target_dir, workspace},
};

/// It has no vector registers, which a hooked system call must preserve, and no C library.
const TARGET: &str = "x86_64-unknown-none";
const IMAGE: &str = "crates/inject/agent/x86_64.bin";
const STAMP: Stamp = Stamp {
    path: "crates/inject/agent/built-from.txt",
    sources: &["profiler-common/src", "profiler-agent"],
    stale: "the committed agent is stale: run `cargo xtask build-agent`",
};

fn cargo_for_agent(subcommand: &str) -> Result<Command> {
    let flags = [
        "-Clink-arg=-Tprofiler-agent/link.ld",
        "-Clink-arg=--oformat=binary",
        "-Zplt=yes",
        "-Zrelax-elf-relocations=yes",
    ];
    let mut command = prebuilt::cargo(subcommand, &flags)?;
    command.args(["--package", "profiler-agent", "--profile", "agent", "--target", TARGET]);
    Ok(command)
}

fn build() -> Result<Vec<u8>> {
    run(&mut cargo_for_agent("build")?)?;
    Ok(fs::read(target_dir().join(TARGET).join("agent/agent"))?)
}

pub fn lint() -> Result<()> {
    run(cargo_for_agent("clippy")?.args(["--", "-D", "warnings"]))
}

pub fn update() -> Result<()> {
    fs::write(workspace().join(IMAGE), build()?)?;
    STAMP.write()
}

pub fn check() -> Result<()> {
    let (is_comparable, built) = (STAMP.check()?, build()?);
    ensure!(!is_comparable || built == fs::read(workspace().join(IMAGE))?, STAMP.stale);
    Ok(())
}
