//! A daemon whose socket, history, configuration and log are in a test's folder.

use std::{fs, os::unix::net::UnixStream};

use rustix::process::Signal;

use crate::{Run, Running, Scratch, eventually};

pub struct Daemon(pub Running);

impl Daemon {
    pub const COMMAND: &str =
        "profiler-daemon --socket socket --data-dir data --config config.toml";

    /// Returns once it answers.
    pub fn start(scratch: &Scratch, config: &str) -> Self {
        scratch.write("config.toml", config);
        let mut daemon = Self::launch(scratch);
        eventually("the daemon answers", || {
            assert!(
                daemon.0.0.try_wait().unwrap().is_none(),
                "the daemon ended: {}",
                scratch.read("daemon.log")
            );
            UnixStream::connect(scratch.path("socket")).is_ok()
                && scratch.profctl("status").outcome().0 == 0
        });
        daemon
    }

    /// Returns at once, and uses the configuration that is there.
    pub fn launch(scratch: &Scratch) -> Self {
        assert_eq!(std::process::id(), 1, "a daemon runs only inside `isolated`");
        let log =
            fs::File::options().create(true).append(true).open(scratch.path("daemon.log")).unwrap();
        Self(scratch.exec(Self::COMMAND).stderr(log).start())
    }

    pub fn stop(mut self) {
        self.0.signal(Signal::TERM);
        assert!(self.0.wait().success());
    }
}
