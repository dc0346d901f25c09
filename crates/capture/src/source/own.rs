//! Samples of a user's own processes, without eBPF.
//!
//! Perf events copy no more than 64 KB of a stack and nothing of an interpreter's frames, and a user's do not fire in
//! the kernel. So where they are allowed, they sample a command's own code, and its agents take the time in the kernel
//! and the processes that need more. Where they are not, the agents sample everything.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::{Result, bail};
use profiler_inject::Obstacle;
use profiler_profile::{Event, EventSet};
use profiler_sys::{self as sys, SECOND, launch::Gate};
use rustc_hash::FxHashMap;

use super::{
    Counts, Drained, Inbox, KernelRequest, Method, Options, Scope, Source, accounts::Accounts,
    agent::Agents, perf::Perf, queue::Queue,
};

/// A process is taken over once this many of its stacks were cut within a second. One alone may have been caught
/// in the middle of a signal or a context switch.
const CUTS_TO_TAKE_OVER: u32 = 3;
const MAX_CUT_PROCESSES: usize = 4096;
const WITHOUT_AGENT: &str =
    "stacks past 64 KB, interpreted frames and the callers of time in the kernel are missing";
const CROWDED: &str = "threads that spin while they wait had to share CPUs, and the scheduler's ticks can \
                       then miss their work and find only the waiting: give each rank and thread a CPU of its own";

pub struct OwnProcesses {
    options: Options,
    queue: Arc<Queue>,
    perf: Option<Perf>,
    /// Set while a command is sampled. No other process ever gets one.
    agents: Option<Agents>,
    /// Set for a command, and where time in the kernel is not sampled.
    accounts: Option<Accounts>,
    is_crowded: bool,
    /// By process: when the first of its latest cut stacks came, and how many have.
    cuts: FxHashMap<u32, (u64, u32)>,
}

impl OwnProcesses {
    /// `launcher` is the thread that will spawn a command.
    pub fn open(options: &Options, launcher: u32) -> Result<Self> {
        let queue = Arc::new(Queue::new()?);
        let perf = (options.method == Method::Perf)
            .then(|| Perf::open(options, launcher, queue.clone()))
            .transpose()?;
        if perf.is_none() {
            check_traceable(options)?;
        }
        let sees_kernel = perf.as_ref().is_some_and(|it| it.sees_kernel);
        let may_miss_time = !sees_kernel || options.scope == Scope::Descendants;
        let accounts = (options.events.has(Event::CPU) && may_miss_time)
            .then(|| Accounts::new(options, perf.is_some(), sees_kernel));
        let start = || Agents::start(options, perf.as_ref(), queue.clone());
        let is_wanted = options.scope == Scope::Descendants
            && profiler_inject::IS_SUPPORTED
            && (perf.is_none() || options.events.has(Event::CPU));
        let agents = match is_wanted.then(start).transpose() {
            Err(error) if perf.is_some() => {
                log::warn!("{WITHOUT_AGENT}, as {error}");
                None
            }
            agents => agents?,
        };
        Ok(Self {
            options: options.clone(),
            queue,
            perf,
            agents,
            accounts,
            is_crowded: false,
            cuts: FxHashMap::default(),
        })
    }

    fn note_cut(&mut self, pid: u32) {
        if self.cuts.len() >= MAX_CUT_PROCESSES {
            self.cuts.clear();
        }
        let now = sys::monotonic_nanos();
        let (since, count) = self.cuts.entry(pid).or_default();
        (*since, *count) = if now - *since < SECOND { (*since, *count + 1) } else { (now, 1) };
        if *count == CUTS_TO_TAKE_OVER {
            self.agents.iter_mut().for_each(|agents| agents.take_over(pid.into(), None));
        }
    }

    fn read(&mut self, is_last: bool) {
        self.perf.as_ref().inspect(|perf| perf.read());
        self.agents.as_ref().inspect(|agents| self.queue.count_lost(agents.read()));
        self.is_crowded |= self.agents.as_ref().is_some_and(Agents::is_crowded);
        if let Some(accounts) = &mut self.accounts {
            accounts.settle(&self.queue, self.agents.as_ref(), is_last);
        }
    }
}

fn check_traceable(Options { scope, events, .. }: &Options) -> Result<()> {
    if !profiler_inject::IS_SUPPORTED {
        bail!(
            "tracing works only on x86-64: run it with sudo, or have kernel.perf_event_paranoid set to 2"
        );
    } else if *scope != Scope::Descendants {
        bail!("only a command that is started here is ever traced: give one after --");
    } else if let Some(event) = events.iter().find(|it| ![Event::CPU, Event::OFF_CPU].contains(it))
    {
        bail!("tracing samples cpu and off-cpu, but not {event}");
    } else if events.has(Event::OFF_CPU)
        && sys::thread_files::ThreadFiles::new(std::process::id(), std::process::id(), false)
            .runs()
            .is_none()
    {
        bail!("off-cpu needs /proc/PID/schedstat, which this kernel lacks");
    }
    Ok(())
}

impl Source for OwnProcesses {
    fn choose(&mut self, wanted: EventSet) -> Vec<(Event, anyhow::Error)> {
        let others = wanted.iter().filter(|event| !self.options.events.has(*event));
        others
            .map(|event| (event, anyhow::anyhow!("without eBPF, a new event needs a restart")))
            .collect()
    }

    fn start(&mut self, _: u32) -> Result<bool> {
        self.perf.as_mut().map_or(Ok(false), Perf::start)
    }

    fn bias(&self) -> Option<String> {
        self.is_crowded.then(|| CROWDED.into())
    }

    fn launch(&mut self, gate: Gate) {
        match &self.agents {
            Some(agents) => agents.launch(gate),
            None => gate.open(|_| Ok(())),
        }
    }

    fn stop(&mut self) {
        self.perf.iter_mut().for_each(Perf::stop);
        self.read(true);
        self.accounts = None;
        for obstacle in self.agents.take().iter().flat_map(Agents::obstacles) {
            // The kernel ends a process's perf events when it runs what its user may not inspect.
            let has_perf = self.perf.is_some()
                && ![Obstacle::Privileged, Obstacle::Unreadable].contains(&obstacle);
            let loss = if has_perf { WITHOUT_AGENT } else { "its time has no stacks" };
            log::warn!("a process {obstacle}, so from there on {loss}");
        }
    }

    fn fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.queue.bell.as_fd()]
    }

    fn drain(&mut self, inbox: &mut Inbox) -> Drained {
        self.read(false);
        self.queue.drain(inbox)
    }

    fn request(&mut self, request: KernelRequest) {
        match (request, &mut self.agents) {
            (KernelRequest::StackCut { pid }, Some(_)) if self.perf.is_some() => self.note_cut(pid),
            (KernelRequest::Hint { tid, hint }, Some(agents)) => agents.set_hint(tid, hint),
            (KernelRequest::Interpreter { key, pid, binding, walk_program }, Some(agents)) => {
                match pid {
                    Some(pid) => agents.bind_process(pid, binding, walk_program),
                    None => agents.take_over(key, Some((binding, walk_program))),
                }
            }
            (KernelRequest::Update { map: "CODE_EPOCH", .. }, Some(agents)) => agents.resend_code(),
            _ => {}
        }
    }

    fn counts(&mut self) -> Counts {
        self.queue.counts()
    }
}
