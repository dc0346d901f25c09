//! This process's resource limits, which a command that it starts must not inherit.

use std::{os::unix::process::CommandExt, process::Command, sync::LazyLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The open binaries, a few events for each CPU, and the connections.
const WANTED_FILES: u64 = 32_768;

static FIRST_FILE_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

pub fn allow_many_files() {
    let Rlimit { current, maximum } = *FIRST_FILE_LIMIT;
    let current = current.map(|current| current.max(WANTED_FILES.min(maximum.unwrap_or(u64::MAX))));
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// Gives a command the limit that this process began with. One that uses `select` depends on it.
pub(crate) fn restore_for(command: &mut Command) {
    let limit = *FIRST_FILE_LIMIT;
    // SAFETY: the closure makes one system call, which is allowed between `fork` and `exec`.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}

pub fn forbid_core_dumps() {
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}
