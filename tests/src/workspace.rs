//! A test's own folder, and the programs that it builds and runs there.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Run, Stacks};

/// One of the profiler's binaries, as cargo built it beside this program.
pub fn built(name: &str) -> PathBuf {
    let this = env::current_exe().unwrap();
    let found = this
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!("THIS TEST CANNOT RUN: {name} is not built. Use `cargo xtask test`.")
    })
}

pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(name)
}

pub struct Scratch(TempDir);

impl Default for Scratch {
    /// Every user may enter it.
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("profiler-test-").tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }
}

impl Scratch {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A shell script that runs in the folder. `$W` is the workloads' folder and `$T` that of the
    /// tools that xtask fetches. `profctl` and `profiler-daemon` are on the path, and the socket is the folder's own.
    pub fn shell(&self, script: &str) -> Command {
        let path = format!(
            "{}:{}:/usr/sbin:/sbin",
            built("profctl").parent().unwrap().display(),
            env::var("PATH").unwrap()
        );
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.0).env("W", workload("")).env("PATH", path);
        command
            .env("PROFCTL_SOCKET", self.path("socket"))
            .env("T", env::var_os("PROFILER_TOOLS_DIR").unwrap_or("/use-cargo-xtask-test".into()))
            .env_remove("LD_LIBRARY_PATH")
            .env_remove("DEBUGINFOD_URLS");
        command
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.shell(script).text()
    }

    /// Like [`Scratch::shell`] for one command, which takes over the shell's PID.
    pub fn exec(&self, command: &str) -> Command {
        self.shell(&format!("exec {command}"))
    }

    pub fn profctl(&self, arguments: &str) -> Command {
        self.exec(&format!("profctl {arguments}"))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.profctl(&format!("{arguments} --json")).json()
    }

    #[track_caller]
    pub fn stacks(&self, arguments: &str) -> Stacks {
        Stacks::parse(&self.profctl(&format!("export --format folded {arguments}")).text())
    }

    /// Records a command into `out.pb`. `options` are those of `profctl record`.
    #[track_caller]
    pub fn record_with(&self, options: &str, command: &str) -> Stacks {
        let frequency = if options.contains("--frequency") { "" } else { "--frequency 997" };
        self.profctl(&format!("record {frequency} --output out.pb {options} -- {command}")).text();
        self.stacks("--input out.pb")
    }

    #[track_caller]
    pub fn record(&self, command: &str) -> Stacks {
        self.record_with("", command)
    }
}
