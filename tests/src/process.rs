//! Running programs.

use std::{
    fs,
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal};
use serde_json::Value;

/// Only a hang takes this long, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Fields of `stat`, counted from the end of the name.
const OWN_TIMES: usize = 11;
const CHILDREN_TIMES: usize = 13;

pub trait Run {
    /// The exit code, standard output and standard error.
    fn outcome(&mut self) -> (i32, String, String);

    fn start(&mut self) -> Running;

    /// The standard output of a command that must succeed.
    #[track_caller]
    fn text(&mut self) -> String {
        let (code, stdout, stderr) = self.outcome();
        assert_eq!(code, 0, "{stderr}");
        stdout
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Checks that a command fails with one short line that contains each of `phrases`.
    #[track_caller]
    fn fails(&mut self, expected_code: i32, phrases: &[&str]) {
        let (code, _, stderr) = self.outcome();
        let message = stderr.lines().rfind(|line| line.contains("error: ")).unwrap_or_default();
        assert!(
            code == expected_code && stderr.len() < 700 && !stderr.contains("panicked"),
            "{code}: {stderr}"
        );
        assert!(
            phrases.iter().all(|phrase| message.contains(phrase)),
            "{phrases:?} are not all in: {stderr}"
        );
    }
}

impl Run for Command {
    fn outcome(&mut self) -> (i32, String, String) {
        let output =
            self.output().unwrap_or_else(|error| panic!("THIS TEST CANNOT RUN {self:?}: {error}"));
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        // Whether this warning comes depends on what else the machine's host runs.
        let lines = stderr
            .split_inclusive('\n')
            .filter(|it| !it.contains("the host of this virtual machine"));
        // As a shell gives it.
        let killed =
            std::os::unix::process::ExitStatusExt::signal(&output.status).map(|it| 128 + it);
        (output.status.code().or(killed).unwrap_or(-1), stdout, lines.collect())
    }

    fn start(&mut self) -> Running {
        Running(
            self.spawn().unwrap_or_else(|error| panic!("THIS TEST CANNOT RUN {self:?}: {error}")),
        )
    }
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.0.wait().unwrap()
    }

    /// Waits until it, or a child of it, has had so much CPU time.
    pub fn wait_for_work(&self, seconds: f64) {
        let pid = self.pid().to_string();
        eventually("the program has done some work", || {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
            children
                .split_whitespace()
                .chain([&*pid])
                .any(|it| stat_seconds(it, OWN_TIMES) >= seconds)
        });
    }

    /// The CPU time of its main thread.
    pub fn cpu_seconds(&self) -> f64 {
        let statistics = fs::read_to_string(format!("/proc/{}/schedstat", self.pid())).unwrap();
        statistics.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The kernel's account of the CPU time of all children that this process has waited for.
pub fn children_cpu_seconds() -> f64 {
    stat_seconds("self", CHILDREN_TIMES)
}

/// The sum of a user time and a system time in a process's `stat`, or 0 if it has ended.
fn stat_seconds(process: &str, first_field: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(first_field).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < TIMEOUT, "it never came to be that {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}
