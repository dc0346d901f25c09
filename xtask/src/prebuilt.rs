//! What the kernel program and the agent have in common: each is built with its own `core`, and committed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use crate::{
    setup,
    shell::{self, workspace},
};

/// `flags` go to rustc.
pub fn cargo(subcommand: &str, flags: &[&str]) -> Result<Command> {
    let library = setup::rust_source()?;
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or(std::env::home_dir().map(|it| it.join(".cargo")));
    let registries = cargo_home
        .iter()
        .flat_map(|home| fs::read_dir(home.join("registry/src")))
        .flatten()
        .flatten();
    let mut flags = Vec::from_iter(flags.iter().map(|it| it.to_string()));
    // BTF names source files, and must not tell where this machine keeps them.
    let folders = [(workspace().into(), "."), (library.clone(), "library")];
    for (folder, name) in
        folders.into_iter().chain(registries.map(|entry| (entry.path(), "crates")))
    {
        flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
    }
    let mut command = shell::cargo(subcommand);
    command
        .args(["--locked", "-Zbuild-std=core"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    Ok(command)
}

/// A file with the compiler's version and a hash of the source.
pub struct Stamp {
    pub path: &'static str,
    pub sources: &'static [&'static str],
    /// What to say if the source has changed.
    pub stale: &'static str,
}

fn hash_tree(path: &Path, hasher: &mut blake3::Hasher) -> Result<()> {
    if path.is_file() {
        hasher.update(&fs::read(path)?);
        return Ok(());
    }
    let mut entries: Vec<PathBuf> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_tree(entry, hasher))
}

impl Stamp {
    fn lines(&self) -> Result<[String; 2]> {
        let mut hasher = blake3::Hasher::new();
        self.sources.iter().try_for_each(|it| hash_tree(&workspace().join(it), &mut hasher))?;
        Ok([format!("rustc {}", setup::rust_version()?), format!("source {}", hasher.finalize())])
    }

    pub fn write(&self) -> Result<()> {
        Ok(fs::write(workspace().join(self.path), self.lines()?.join("\n") + "\n")?)
    }

    /// Fails if the source has changed. Returns whether the compiler is the same.
    pub fn check(&self) -> Result<bool> {
        let [compiler, source] = self.lines()?;
        let recorded = fs::read_to_string(workspace().join(self.path))?;
        ensure!(recorded.lines().any(|line| line == source), self.stale);
        let is_same = recorded.lines().any(|line| line == compiler);
        if !is_same {
            eprintln!(
                "xtask: {} names another compiler than {compiler}, so only the source was compared",
                self.path
            );
        }
        Ok(is_same)
    }
}
