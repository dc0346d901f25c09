//! What the tests and benchmarks need besides Debian's packages.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use crate::{
    setup,
    shell::{cache_dir, cargo, has_program, read, run, search_path, workspace},
};

/// Debian has 3.11. The first is one whose frames cannot be read.
const PYTHONS: [&str; 5] = ["3.9", "3.10", "3.12", "3.13", "3.14"];
const FROM_PYPI: [&str; 2] = ["intel-openmp", "py-spy"];

/// The tests know it as `$T`.
pub fn folder() -> Result<PathBuf> {
    let folder = cache_dir()?.join("tools");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub fn for_tests() -> Result<()> {
    let folder = folder()?;
    for version in PYTHONS {
        let prefix = folder.join(format!("python{version}"));
        if !prefix.join("bin/python3").exists() {
            ensure!(
                has_program("micromamba"),
                "the tests get CPython {version} from conda-forge: install micromamba"
            );
            read(&mut setup::conda(&prefix, &format!("python={version}")))?;
        }
    }
    if !folder.join("pypi/bin/py-spy").exists() {
        let install =
            ["-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed", "--prefix"];
        let python = folder.join("python3.12/bin/python3");
        read(Command::new(python).args(install).arg(folder.join("pypi")).args(FROM_PYPI))?;
    }
    let mut build = Command::new("go");
    build.args(["build", "-buildvcs=false", "-o"]).arg(folder.join("receiver"));
    read(build.current_dir(workspace().join("tests/receiver")))?;
    for_browser()
}

/// A peer in the benchmark. It needs clang 16 under the plain name.
pub fn lightswitch() -> Result<()> {
    let root = folder()?.join("lightswitch");
    if root.join("bin/lightswitch").exists() {
        return Ok(());
    }
    setup::packages(&["clang-16", "libelf-dev", "pkg-config", "zlib1g-dev"])?;
    let mut install = cargo("install --locked lightswitch@0.7.0 --root");
    install.arg(root).env("LIBBPF_SYS_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu");
    run(install.env("PATH", format!("/usr/lib/llvm-16/bin:{}", search_path())))
}

/// The web page's linter, type checker and browser driver.
pub fn for_browser() -> Result<()> {
    setup::unless_present("npm", &["nodejs", "npm"])?;
    setup::unless_present("chromium", &["chromium"])?;
    let changed =
        |name: &str| fs::metadata(workspace().join(name)).and_then(|it| it.modified()).ok();
    if changed("node_modules/.package-lock.json") < changed("package-lock.json") {
        read(&mut npm("ci --no-audit --no-fund"))?;
    }
    Ok(())
}

pub fn npm(arguments: &str) -> Command {
    let mut command = Command::new("npm");
    command.args(arguments.split(' ')).current_dir(workspace());
    command
}
