//! The thread that drains the kernel's buffers and turns their records into unwound samples.

#![forbid(unsafe_code)]

mod governor;
mod kernel_frames;
pub mod kernel_symbols;
mod ledger;
mod outbox;
mod pipeline;
mod policy;
mod requests;
mod run;
mod schedule;
mod stacks;
mod stepper;
#[cfg(test)]
mod tests;
mod walk;

use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use profiler_capture::{Method, RawSample, Scope, sleepers::Sleeper, source};
use profiler_health::Health;
use profiler_process::{AddressSpace, KeepDebugFiles, ProcessKey};
use profiler_profile::{Event, EventSet};
use profiler_runtimes::Surveyed;
use profiler_sample::Batch;
use profiler_settings::{Rules, Variables};
use profiler_sys::{launch::Gate, proc::Snapshot, threads::spawn_essential};
use rustc_hash::FxHashSet;
use rustix::event::{EventfdFlags, eventfd};

pub use self::stepper::Stepper;

/// Sees each user stack after it is unwound. Tests use it to record their own workloads.
pub type Tap = Box<dyn FnMut(&RawSample, &AddressSpace) + Send>;

/// Takes a batch, or returns it if it cannot do so without waiting. Waits if told `true`.
pub type Sink = Box<dyn FnMut(Batch, bool) -> Option<Batch> + Send>;

pub struct Options {
    pub source: source::Options,
    pub rules: Rules,
    pub variables: Variables,
    /// The share of the machine's CPU time above which all work is slowed. With `None`, none
    /// is, even if samples are lost.
    pub cpu_budget: Option<f64>,
    pub keep_debug_files: Option<KeepDebugFiles>,
    pub tap: Option<Tap>,
    pub filter: Option<source::Filter>,
}

impl Options {
    /// CPU time, by eBPF.
    pub fn new(frequency: u32, scope: Scope) -> Self {
        let source = source::Options {
            frequency,
            events: EventSet::of(&[Event::CPU]),
            max_allocator_rate: 0,
            scope,
            method: Method::Ebpf,
            is_recording: false,
        };
        let (rules, variables) = Default::default();
        Self {
            source,
            rules,
            variables,
            cpu_budget: None,
            keep_debug_files: None,
            tap: None,
            filter: None,
        }
    }
}

/// What can change while sampling goes on.
pub struct Configuration {
    pub frequency: u32,
    pub events: EventSet,
    pub rules: Rules,
    pub variables: Variables,
    pub cpu_budget: f64,
}

enum Message {
    Snapshot(Snapshot),
    /// A process's sleeping threads.
    Sleepers(ProcessKey, Vec<Sleeper>),
    /// The stacks of threads that the census found, records for runtimes, and the CPU time that it took.
    Read(Vec<RawSample>, Vec<Vec<u8>>, u64),
    /// With the CPU time that it took.
    Surveyed(Vec<Surveyed>, u64),
    /// A scan of all processes has ended, and took this CPU time.
    Scanned(u64),
    /// The processes that `/proc` listed at `time`.
    Listed {
        alive: FxHashSet<u32>,
        time: u64,
    },
    Launch(Gate),
    Sync(mpsc::Sender<()>),
    Configure(Configuration),
    Stop,
}

/// Reaches the sampler's thread.
#[derive(Clone)]
pub struct Mailbox {
    messages: mpsc::Sender<Message>,
    bell: Arc<OwnedFd>,
}

impl Mailbox {
    fn send(&self, message: Message) {
        _ = self.messages.send(message);
        self.ring();
    }

    fn ring(&self) {
        _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    pub fn launch(&self, gate: Gate) {
        self.send(Message::Launch(gate));
    }

    /// Waits until the samples taken so far have been handed on.
    pub fn sync(&self) {
        let (done, wait) = mpsc::channel();
        self.send(Message::Sync(done));
        _ = wait.recv_timeout(Duration::from_secs(5));
    }

    pub fn configure(&self, configuration: Configuration) {
        self.send(Message::Configure(configuration));
    }
}

/// Dropping it stops sampling and hands on what is left.
pub struct Sampler {
    pub mailbox: Mailbox,
    thread: Option<JoinHandle<()>>,
}

impl Sampler {
    /// Returns once the timers run.
    pub fn start(options: Options, sink: Sink, health: Arc<Health>) -> Result<Self> {
        let (messages, received) = mpsc::channel();
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let mailbox = Mailbox { messages, bell };
        let launcher = (std::process::id(), rustix::thread::gettid().as_raw_pid() as u32);
        let (report, started) = mpsc::channel();
        let own_mailbox = mailbox.clone();
        let thread = spawn_essential("sampler", move || {
            match run::Loop::start(options, launcher, (own_mailbox, received), sink, health) {
                Ok(sampling) => {
                    _ = report.send(Ok(()));
                    sampling.run();
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        started.recv().context("the sampler ended unexpectedly")??;
        Ok(Self { mailbox, thread: Some(thread) })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.mailbox.send(Message::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}
