//! The kernel program's objects are committed, one for each processor, so that users need no eBPF toolchain.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use object::{Object, ObjectSection, elf::SHF_EXECINSTR};

use crate::{
    cpu::Cpu,
    prebuilt::{self, Stamp},
    setup,
    shell::{self, run, target_dir, workspace},
};

const STAMP: Stamp = Stamp {
    path: "crates/capture/bpf/built-from.txt",
    sources: &["profiler-common/src", "profiler-ebpf/Cargo.toml", "profiler-ebpf/src"],
    stale: "the committed eBPF object is stale: run `cargo xtask build-ebpf`",
};

fn object_of(cpu: Cpu) -> PathBuf {
    workspace().join(format!("crates/capture/bpf/{cpu}.bpf.o"))
}

fn cargo_for_bpf(subcommand: &str, cpu: Cpu) -> Result<Command> {
    let architecture = format!("--cfg=bpf_target_arch=\"{cpu}\"");
    let mut command =
        prebuilt::cargo(subcommand, &[&architecture, "-Cdebuginfo=2", "-Clink-arg=--btf"])?;
    command
        .args("--package profiler-ebpf --profile ebpf --target bpfel-unknown-none".split(' '))
        .env("PATH", format!("{}:{}", setup::bpf_linker()?.display(), shell::search_path()));
    Ok(command)
}

fn build(cpu: Cpu) -> Result<Vec<u8>> {
    run(&mut cargo_for_bpf("build", cpu)?)?;
    Ok(fs::read(target_dir().join("bpfel-unknown-none/ebpf/profiler-ebpf"))?)
}

pub fn lint() -> Result<()> {
    // No line of it is for one processor alone.
    run(cargo_for_bpf("clippy", Cpu::X86_64)?.args(["--", "-D", "warnings"]))
}

pub fn update() -> Result<()> {
    for cpu in Cpu::ALL {
        fs::write(object_of(cpu), build(cpu)?)?;
    }
    STAMP.write()
}

/// Symbol names and debug information vary with the machine, but the instructions do not.
fn instructions(bytes: &[u8]) -> Result<Vec<&[u8]>> {
    let file = object::File::parse(bytes)?;
    let is_code = |flags| matches!(flags, object::SectionFlags::Elf { sh_flags } if sh_flags & u64::from(SHF_EXECINSTR) != 0);
    file.sections()
        .filter(|section| is_code(section.flags()))
        .map(|section| Ok(section.data()?))
        .collect()
}

pub fn check() -> Result<()> {
    if !STAMP.check()? {
        return build(Cpu::X86_64).map(drop);
    }
    for cpu in Cpu::ALL {
        let (built, committed) = (build(cpu)?, fs::read(object_of(cpu))?);
        ensure!(instructions(&built)? == instructions(&committed)?, STAMP.stale);
    }
    Ok(())
}
