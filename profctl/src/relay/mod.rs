//! Stands in for a recorded command: passes on the signals that were meant for it, and is suspended and ends as it does.
//!
//! The command is in our process group, so the terminal, its pipeline and its job treat it as they would without us.
//! What is sent to that group or to the whole job reaches it by itself, and only the rest is passed on.

mod sentinel;

use std::{
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use profiler_engine::{
    launch,
    machine::{group_of, is_in_foreground},
    signals::{
        self, Received, SIGCHLD, SIGCONT, SIGINT, SIGSTOP, SIGTERM, SIGTTIN, SIGTTOU, SIGXCPU, bit,
    },
};
use rustix::process::{DumpableBehavior, Pid, Signal, getpid, getppid, kill_current_process_group};

use self::sentinel::Sentinel;
pub use self::sentinel::run_if_asked;

/// A batch system signals a job's processes one after the other, and `timeout` its child and then the group.
const GRACE: Duration = Duration::from_millis(50);
/// What the sentinel has seen explains our own signals for this long.
const MEMORY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_WAITING: usize = 4096;
/// What shells add to the number of a fatal signal.
const SIGNALLED: i32 = 128;

struct State {
    sentinel: Sentinel,
    command: Option<Pid>,
    /// Those that are yet to be passed on or dropped, in order.
    waiting: Vec<Received>,
    /// By signal: how many that the sentinel got are not yet matched with ours, and when it last got one.
    observed: [(usize, Option<Instant>); signals::COUNT as usize],
    /// All that have come.
    seen: u64,
    /// Whether the terminal has stopped the job for using it from the background, since it was last continued.
    is_stopped_by_terminal: bool,
}

/// Dropping it ends the sentinel. Signals stay blocked.
pub struct Relay(Arc<Mutex<State>>);

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Relay {
    /// Call it before any thread is started, and before the recorder, which would take the sentinel for the command's.
    pub fn start() -> Result<Self> {
        signals::block_all();
        let sentinel =
            Sentinel::start().context("cannot start the process that watches for signals")?;
        let (command, waiting, seen, is_stopped_by_terminal) = Default::default();
        let state = State {
            sentinel,
            command,
            waiting,
            observed: [(0, None); _],
            seen,
            is_stopped_by_terminal,
        };
        let state = Arc::new(Mutex::new(state));
        let weak = Arc::downgrade(&state);
        std::thread::Builder::new().name("signals".into()).spawn(move || keep_relaying(&weak))?;
        Ok(Self(state))
    }

    /// Signals go to the command that `start` launches, those that came before it too.
    pub fn launch<T>(
        &self,
        start: impl FnOnce() -> Result<T>,
        pid_of: impl FnOnce(&T) -> Pid,
    ) -> Result<T> {
        let mut state = lock(&self.0);
        state.sentinel.ask();
        state.observed.fill((0, None));
        start().inspect(|command| state.command = Some(pid_of(command)))
    }

    /// Call it before the command is waited for, when its number may become another's.
    pub fn forget_command(&self) {
        lock(&self.0).command = None;
    }

    /// Whether a run that ended with `status` was cut short from outside: by Ctrl-C or SIGTERM, or by a signal that
    /// killed it.
    pub fn was_interrupted(&self, status: Option<ExitStatus>) -> bool {
        let mut state = lock(&self.0);
        state.collect(signals::ALL);
        let asking = [SIGINT, SIGTERM].into_iter().filter(|it| !signals::was_ignored(*it));
        asking.chain(status.and_then(|it| it.signal())).any(|it| state.seen & bit(it) != 0)
    }
}

fn keep_relaying(shared: &Weak<Mutex<State>>) {
    let mut timeout = POLL_INTERVAL;
    loop {
        let first = signals::take(signals::ALL, timeout);
        let Some(state) = shared.upgrade() else { return };
        first.into_iter().for_each(|it| lock(&state).add(it));
        if !lock(&state).waiting.is_empty() {
            std::thread::sleep(GRACE);
            lock(&state).pass_on();
        }
        let mut state = lock(&state);
        state.follow_suspension();
        timeout = if state.waiting.is_empty() { POLL_INTERVAL } else { Duration::ZERO };
    }
}

impl State {
    fn add(&mut self, received: Received) {
        match (received.signal, received.sender) {
            (SIGTTIN | SIGTTOU, None) => self.is_stopped_by_terminal = true,
            (SIGCONT, _) => self.is_stopped_by_terminal = false,
            _ => {}
        }
        let is_ours = match received.sender {
            None => [SIGCHLD, SIGXCPU].contains(&received.signal),
            Some(sender) => sender == self.sentinel.pid() || sender == std::process::id(),
        };
        if !is_ours && self.waiting.len() < MAX_WAITING {
            self.seen |= bit(received.signal);
            self.waiting.push(received);
        }
    }

    fn collect(&mut self, wanted: u64) {
        let pending = std::iter::from_fn(|| signals::take(wanted, Duration::ZERO));
        pending.take(MAX_WAITING).for_each(|it| self.add(it));
    }

    fn pass_on(&mut self) {
        let Some(command) = self.command else { return };
        self.collect(signals::ALL);
        let (counts, mut just_observed) = (self.sentinel.ask(), 0);
        for ((count, (left, when)), signal) in counts.into_iter().zip(&mut self.observed).zip(1..) {
            *left = if when.is_some_and(|it| it.elapsed() < MEMORY) { *left } else { 0 };
            if count > 0 {
                (*left, *when) = (*left + usize::from(count), Some(Instant::now()));
                just_observed |= bit(signal);
            }
        }
        self.collect(just_observed & signals::ALL);
        // In our place, as the group's leader, the command could not have left the group.
        let [own, its] = [getpid(), command].map(|it| group_of(it.as_raw_pid().cast_unsigned()));
        let has_left = own == Some(std::process::id()) && its != own;
        let mut handled = 0;
        for received in std::mem::take(&mut self.waiting) {
            let (signal, (left, _)) =
                (received.signal, &mut self.observed[received.signal as usize - 1]);
            let is_queued = signal >= signals::FIRST_QUEUED;
            // Had they come to the command so close together, they could have become one.
            if !is_queued && handled & bit(signal) != 0 {
                continue;
            }
            handled |= bit(signal);
            // A later signal to stop erases a pending SIGCONT, so the sentinel may have seen another.
            let is_owed = signal == SIGCONT && launch::suspension_of(command).is_some();
            let was_for_all = *left > 0 && !is_owed;
            *left = if is_queued { left.saturating_sub(1) } else { 0 };
            let is_from_command = received.sender == Some(command.as_raw_pid().cast_unsigned());
            match (is_from_command, was_for_all) {
                (true, false) => getppid().into_iter().for_each(|parent| received.pass_to(parent)),
                (false, false) => received.pass_to(command),
                (false, true) if has_left => received.pass_to(command),
                _ => {}
            }
        }
    }

    /// The shell takes the terminal back only when its own child is suspended.
    fn follow_suspension(&mut self) {
        self.collect(bit(SIGCONT) | bit(SIGTTIN) | bit(SIGTTOU));
        let command = self.command.filter(|_| self.waiting.is_empty());
        let Some((command, signal)) = command.zip(command.and_then(launch::suspension_of)) else {
            return;
        };
        let pid = command.as_raw_pid().cast_unsigned();
        if self.is_stopped_by_terminal
            && [SIGTTIN, SIGTTOU].contains(&signal)
            && is_in_foreground(pid)
        {
            // `fg` has come in between. The shell saw us running, and so has continued nothing.
            _ = kill_current_process_group(Signal::CONT);
        } else if self.sentinel.watch(pid).is_ok() {
            signals::suffer(if signals::was_ignored(signal) { SIGSTOP } else { signal });
            // The sentinel's own signal is dropped, and another's is passed on.
            self.collect(bit(SIGCONT));
            self.pass_on();
        }
    }
}

/// Ends this process as the command ended. A shell tells a program that Ctrl-C killed from one that exited.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // Our core dump would replace the command's.
        _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        signals::suffer(signal);
    }
    (status.code().or(status.signal().map(|it| SIGNALLED + it)).unwrap_or(1) as u8).into()
}
