//! Fetches kernels and root file systems, and runs the tests that boot them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    cpu::Cpu,
    debian::Archive,
    dist, setup,
    shell::{self, as_root, cache_dir, read},
    tasks::{self, cargo_as_root},
};

/// The tests' name for it, its processor, its release of Debian unless that is 12, and the pattern of its package.
type Kernel = (&'static str, Cpu, Option<&'static str>, &'static str);

const USUAL_KERNELS: [Kernel; 2] = [
    ("6.1", Cpu::X86_64, None, r"6\.1\.0-[0-9]+-cloud-amd64"),
    ("6.12", Cpu::X86_64, None, r"6\.12\.[0-9]+.*-cloud-amd64"),
];
const OTHER_KERNELS: [Kernel; 3] = [
    ("5.10", Cpu::X86_64, Some("bullseye"), r"5\.10\.0-[0-9]+-cloud-amd64"),
    ("arm64-6.1", Cpu::Aarch64, None, r"6\.1\.0-[0-9]+-cloud-arm64"),
    ("arm64-6.12-16k", Cpu::Aarch64, None, r"6\.12\.[0-9]+.*-arm64-16k"),
];
const ARM64_PACKAGES: [&str; 8] = [
    "busybox-static",
    "lua5.4",
    "luajit",
    "openjdk-17-jre-headless",
    "perl",
    "php8.2-cli",
    "python3",
    "ruby",
];
const IN_DEBIAN: &str = "--include=systemd,systemd-sysv,dbus,containerd,runc,bindfs";

fn fetch(kernels: &[Kernel]) -> Result<PathBuf> {
    setup::packages(setup::VM_PACKAGES)?;
    let folder = cache_dir()?.join("vm");
    fs::create_dir_all(&folder)?;
    for (name, cpu, release, pattern) in kernels.iter().filter(|it| !folder.join(it.0).exists()) {
        let fetch = || {
            let archive = Archive::open(*cpu, *release)?;
            let package = archive.newest(&format!("^linux-image-{pattern}(-unsigned)?$"))?;
            archive.unpack(&[&package], false, &folder.join(name))
        };
        fetch().with_context(|| format!("cannot fetch Debian's {name} kernel"))?;
    }
    Ok(folder)
}

pub fn fetch_kernels() -> Result<PathBuf> {
    fetch(&USUAL_KERNELS)
}

/// Builds the programs for arm64, and fetches what runs beside them.
pub fn prepare_arm64() -> Result<PathBuf> {
    let folder = fetch(&OTHER_KERNELS)?;
    setup::packages(&["qemu-system-arm", "default-jdk-headless"])?;
    setup::go()?;
    if !folder.join("arm64").exists() {
        Archive::open(Cpu::Aarch64, None)?.unpack(&ARM64_PACKAGES, true, &folder.join("arm64"))?;
    }
    // Debian 12's Node is older than those that can be read.
    if !folder.join("arm64-node").exists() {
        let archive = Archive::open(Cpu::Aarch64, Some("trixie"))?;
        archive.unpack(&["nodejs"], true, &folder.join("arm64-node"))?;
    }
    let programs =
        "--bin profctl --bin profiler-daemon --bin record-fixtures --bin record-runtimes";
    shell::run(&mut Cpu::Aarch64.cargo(&format!("build --locked --workspace {programs}"))?)?;
    Ok(folder)
}

/// `filter` chooses tests by their names.
pub fn run(quick: bool, filter: Option<&str>) -> Result<()> {
    let folder = fetch_kernels()?;
    tasks::build()?;
    let mut tests = cargo_as_root("test --locked --workspace --no-fail-fast --test vm");
    if quick {
        tests.arg("--");
    } else {
        prepare_arm64()?;
        bootstrap(&folder.join("debian"))?;
        setup::packages(&["python3-yaml"])?;
        if !folder.join("kubelet/bin/kubelet").exists() {
            read(&mut setup::conda(&folder.join("kubelet"), "kubernetes-node=1.34"))?;
        }
        dist::build(Cpu::X86_64)?;
        tests
            .args(["--", "--include-ignored"])
            .env("PROFILER_DIST_DIR", dist::folder())
            .env("PROFILER_ARM64_DIR", Cpu::Aarch64.output("debug"));
    }
    shell::run(tests.args(filter).env("PROFILER_VM_DIR", folder))
}

/// A minimal Debian 12 with systemd and a container runtime.
fn bootstrap(destination: &Path) -> Result<()> {
    if destination.exists() {
        return Ok(());
    }
    setup::packages(&["debootstrap", "e2fsprogs"])?;
    eprintln!("xtask: bootstrapping Debian");
    let unfinished = destination.with_extension("unfinished");
    shell::run(as_root("rm").args(["-rf", "--one-file-system"]).arg(&unfinished))?;
    // In a namespace of its own, so that nothing stays mounted if it fails.
    let options = ["--mount", "debootstrap", "--variant=minbase", IN_DEBIAN, "bookworm"];
    read(as_root("unshare").args(options).arg(&unfinished))?;
    Ok(fs::rename(unfinished, destination)?)
}
