//! Starts the command that is recorded, as this process was itself started.

use std::{
    env,
    ffi::OsStr,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    sync::{Arc, OnceLock},
};

use rustix::process::{Pid, WaitId, WaitIdOptions, WaitIdStatus, waitid};

use crate::{limits, signals};

/// Holds a command between `fork` and `exec`. If this is dropped first, the command does not start.
pub struct Gate {
    /// The file that it is about to run.
    pub program: PathBuf,
    pid: PipeReader,
    go: PipeWriter,
    refusal: Arc<OnceLock<String>>,
}

fn find_program(name: &OsStr) -> PathBuf {
    let folders = env::var_os("PATH").filter(|_| !name.as_encoded_bytes().contains(&b'/'));
    let mut paths = folders.iter().flat_map(env::split_paths).map(|folder| folder.join(name));
    paths.find(|it| it.is_file()).unwrap_or(name.into())
}

impl Gate {
    fn before(command: &mut Command, refusal: Arc<OnceLock<String>>) -> io::Result<Self> {
        let ((pid, pid_writer), (go_reader, go)) = (io::pipe()?, io::pipe()?);
        let wait = move || {
            (&pid_writer).write_all(&std::process::id().to_ne_bytes())?;
            let mut may_go = [0];
            (&go_reader).read_exact(&mut may_go)?;
            if may_go == [1] { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
        };
        // SAFETY: the closure only reads and writes pipes, which is allowed between `fork` and `exec`.
        unsafe { command.pre_exec(wait) };
        Ok(Self { program: find_program(command.get_program()), pid, go, refusal })
    }

    /// Lets the command go on once `prepare` has been given its PID, unless that says why it must not.
    pub fn open(mut self, prepare: impl FnOnce(u32) -> Result<(), String>) {
        let mut pid = [0; 4];
        if self.pid.read_exact(&mut pid).is_ok() {
            match prepare(u32::from_ne_bytes(pid)) {
                Ok(()) => _ = self.go.write_all(&[1]),
                Err(cause) => _ = self.refusal.set(cause),
            }
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        _ = self.go.write_all(&[0]);
    }
}

pub struct Launched(Child);

/// Only looks. Waiting would take the news from a thread of ours that traces the child.
fn news_of(child: Pid, wanted: WaitIdOptions) -> io::Result<Option<WaitIdStatus>> {
    Ok(waitid(WaitId::Pid(child), wanted | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)?)
}

/// A child stays a zombie, whose account of CPU time can be read, until it is waited for.
pub fn has_ended(child: Pid) -> bool {
    news_of(child, WaitIdOptions::EXITED)
        .map_or(true, |news| news.is_some_and(|it| it.exited() || it.killed() || it.dumped()))
}

/// The signal by which job control has suspended a child, if it has.
pub fn suspension_of(child: Pid) -> Option<i32> {
    news_of(child, WaitIdOptions::STOPPED).ok()??.stopping_signal()
}

impl Launched {
    /// `announce` gets a gate if the command `is_held`, and must have another thread open that.
    pub fn start(
        mut command: Command,
        is_held: bool,
        announce: impl FnOnce(Gate),
    ) -> io::Result<Self> {
        let refusal = Arc::<OnceLock<String>>::default();
        is_held.then(|| Gate::before(&mut command, refusal.clone())).transpose()?.map(announce);
        limits::restore_for(&mut command);
        signals::restore_for(&mut command);
        command.spawn().map(Self).map_err(|error| {
            let of_command = || format!("{error}; check its path and permissions");
            io::Error::other(refusal.get().cloned().unwrap_or_else(of_command))
        })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn has_ended(&self) -> bool {
        has_ended(self.pid())
    }

    /// Call once it has ended.
    pub fn wait(mut self) -> ExitStatus {
        // A tracer takes the status only of a command that is killed in the middle of `exec`.
        self.0.wait().unwrap_or(ExitStatus::from_raw(libc::SIGKILL))
    }
}
