//! A small process beside the command, which tells which signals were sent to the whole job.
//!
//! A signal does not say whether it was sent to one process, to its group, or by a batch system to every process of a
//! job. The sentinel is in the same group and job, and nobody has a reason to signal it alone.

use std::{
    io::{self, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    time::Duration,
};

use profiler_engine::signals::{self, COUNT};
use rustix::process::{DumpableBehavior, Signal, getppid, kill_process, set_dumpable_behavior};

/// Not that of profctl, so that `pkill profctl` passes it by.
const NAME: &str = "signal-sentinel";
/// How often it looks at a suspended command, and how long it may take to answer.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// For each signal from 1, how often it came.
pub type Counts = [u8; COUNT as usize];

pub struct Sentinel {
    process: Child,
    line: UnixStream,
}

impl Sentinel {
    /// Signals must be blocked. It inherits that, and so misses none and survives all.
    pub fn start() -> io::Result<Self> {
        let (line, its_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .stdin(OwnedFd::from(its_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self { process: command.spawn()?, line })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The signals that it has got since it was last asked.
    pub fn ask(&mut self) -> Counts {
        let mut counts = [0; _];
        _ = self
            .line
            .write_all(&0_u32.to_ne_bytes())
            .and_then(|()| self.line.read_exact(&mut counts));
        counts
    }

    /// Until it is next asked, it continues this process whenever the command is not suspended.
    pub fn watch(&mut self, command: u32) -> io::Result<()> {
        self.line.write_all(&command.to_ne_bytes())
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// In the sentinel, this does not return.
pub fn run_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        // `pidof` then cannot tell its program.
        _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        _ = serve();
        std::process::exit(0);
    }
}

fn serve() -> io::Result<()> {
    use std::os::fd::AsFd;
    let (mut line, mut watched) = (UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?), 0);
    loop {
        let mut order = [0; 4];
        line.set_read_timeout((watched != 0).then_some(WATCH_INTERVAL))?;
        match line.read_exact(&mut order) {
            Ok(()) => watched = u32::from_ne_bytes(order),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if profiler_engine::machine::is_suspended(watched) => continue,
            Err(_) => _ = getppid().map(|parent| kill_process(parent, Signal::CONT)),
        }
        if watched == 0 {
            let mut counts: Counts = [0; _];
            while let Some(received) = signals::take(signals::ALL, Duration::ZERO) {
                let count = &mut counts[received.signal as usize - 1];
                *count = count.saturating_add(1);
            }
            line.write_all(&counts)?;
        }
    }
}
