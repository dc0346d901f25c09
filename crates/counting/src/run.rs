//! Answers the agents of the command's processes, and gives each thread its counters.

use std::{
    collections::BTreeSet,
    io,
    process::{Command, ExitStatus},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use profiler_agent::{
    message::{Message, kind},
    pool::{Pool, Settings},
};
use profiler_inject::{Client, Obstacle, Remote, Server};
use profiler_profile::counts::FunctionCounts;
use profiler_sys::{launch::Launched, proc, threads};

use crate::{
    install::Installer,
    plan::Plan,
    tally::{Tally, arena_bytes, slot_bytes},
};

/// Collecting one thread's addresses takes about a fiftieth of this.
const INTERVAL_FOR_EACH_THREAD: Duration = Duration::from_micros(200);

/// Says by its PID whether a process that has just started a program is to be counted.
pub type Chooser = Box<dyn Fn(u32) -> bool + Send>;

pub struct Outcome {
    pub status: ExitStatus,
    /// Of the command, and of the children that it has waited for.
    pub user_seconds: f64,
    /// For each function that was wanted, with the number of its binary.
    pub functions: Vec<(usize, FunctionCounts)>,
    /// Why some of the run was not counted, each a sentence.
    pub problems: Vec<String>,
}

pub struct Run {
    pub command: Launched,
    server: Server<Counter>,
}

impl Run {
    /// Each thread notes its addresses once in `interval`.
    pub fn start(
        command: Command,
        plan: Plan,
        chooser: Chooser,
        interval: Duration,
    ) -> io::Result<Self> {
        let plan = Arc::new(plan);
        let (tally, installer) = (Tally::new(plan.clone())?, Installer::new(plan.clone()));
        let counter =
            Counter { plan, tally, installer, chooser, interval, problems: BTreeSet::new() };
        let server = Server::start(Settings { is_counting: 1, ..Settings::default() }, counter)?;
        let command = Launched::start(command, true, |gate| server.launch(gate, false))?;
        Ok(Self { command, server })
    }

    /// Call once the command has ended. Processes that outlive it go on in their copies.
    pub fn finish(self) -> Outcome {
        let Self { command, server } = self;
        let stat = proc::stat(command.pid().as_raw_pid().cast_unsigned());
        let ticks = stat.map_or(0, |it| it.utime + it.cutime.unsigned_abs());
        let (status, pool) = (command.wait(), server.pool());
        // A setuid program's functions cannot have been sampled in the first run either.
        let obstacles = server.obstacles().into_iter().filter(|it| *it != Obstacle::Privileged);
        let mut problems = Vec::from_iter(
            obstacles.map(|it| format!("a process {it}, so its counts may be too low")),
        );
        server.with_client(|Counter { plan, tally, problems: own, .. }| {
            tally.end_threads(|_, _| true);
            let was_surprised = |function: &usize| {
                pool.surprises
                    .get(function / 64)
                    .is_some_and(|it| it.load(Relaxed) >> (function % 64) & 1 == 1)
            };
            (0..plan.functions.len()).filter(was_surprised).for_each(|it| tally.note_surprise(it));
            problems.extend(own.iter().cloned());
            let overflow = || "there were more threads than there are counters for".into();
            problems.extend(tally.has_overflowed.then(overflow));
            let user_seconds = proc::seconds_of_ticks(ticks);
            Outcome { status, user_seconds, functions: tally.results(), problems }
        })
    }
}

struct Counter {
    plan: Arc<Plan>,
    tally: Tally,
    installer: Installer,
    chooser: Chooser,
    interval: Duration,
    problems: BTreeSet<String>,
}

impl Counter {
    fn install(&mut self, is_new: bool, process: &mut Remote<'_>) -> io::Result<()> {
        if is_new {
            let arguments = [self.tally.arena.id as u64, 0, 0, 0, 0, 0];
            process.installed.arena_bytes = [slot_bytes(&self.plan), arena_bytes(&self.plan)];
            process.installed.arena = process.call(libc::SYS_shmat, arguments)?;
        }
        for (functions, cause) in self.installer.update(process)? {
            self.tally.note_failure(functions, &cause);
        }
        Ok(())
    }
}

impl Client for Counter {
    fn started(&mut self, message: &Message) {
        self.tally.end_threads(|_, process| process == message.pid);
    }

    fn loaded(&mut self, message: &Message, process: &mut Remote<'_>) -> u64 {
        let is_new = message.kind == kind::STARTED
            && !self.plan.functions.is_empty()
            && (self.chooser)(message.pid);
        if !is_new && process.installed.arena == 0 {
            return 0;
        }
        // A process can be killed at any moment.
        if let Err(error) = self.install(is_new, process)
            && proc::has_memory(message.tid)
        {
            self.problems.insert(format!("a process could not be counted: {error}"));
        }
        if is_new && process.installed.arena != 0 { self.began(message) } else { 0 }
    }

    fn began(&mut self, &Message { pid, tid, .. }: &Message) -> u64 {
        self.tally
            .end_threads(|thread, process| thread == tid || !threads::exists(process, thread));
        1 + self.tally.add_thread(tid, pid)
    }

    fn tick(&mut self, _: &Pool) -> Duration {
        let interval = self.interval.max(INTERVAL_FOR_EACH_THREAD * self.tally.threads() as u32);
        self.tally.collect_addresses();
        interval
    }
}
