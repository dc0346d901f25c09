//! The thread that drains the kernel's buffers and turns their records into unwound samples.

mod governor;
mod inbox;
mod pipeline;
mod requests;
mod resolver;
mod rules;
mod run;
pub mod source;
mod stacks;
mod stitch;
mod weights;

use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use rustix::event::{EventfdFlags, eventfd};

pub use self::{
    inbox::{Inbox, RawSample},
    requests::KernelRequest,
    rules::{RuleSet, Rules},
};
use crate::{
    binary::Progress,
    event::Event,
    health::Health,
    process::{AddressSpace, scan::Snapshot, sleepers::Sleeper},
    sample::Batch,
    threads::spawn_essential,
    unwind::Capture,
};

/// Which processes of this PID namespace are sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Process(u32),
    /// The processes that the thread which starts the sampler spawns afterwards, and theirs.
    Descendants,
}

/// Sees each user stack after it is unwound. Tests use it to record their own workloads.
pub type Tap = Box<dyn FnMut(Capture<'_>, &AddressSpace) + Send>;

/// Takes a batch, or returns it if it cannot do so without waiting. Waits if told `true`.
pub type Sink = Box<dyn FnMut(Batch, bool) -> Option<Batch> + Send>;

/// How the kernel is asked for samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Ebpf,
    /// Plain perf events, which a user may open on their own processes. Takes one event.
    Perf,
}

pub struct Options {
    pub frequency: u32,
    pub events: Vec<Event>,
    pub scope: Scope,
    pub method: Method,
    pub rules: Rules,
    /// The share of the machine's CPU time above which the frequency is lowered. With `None`, it is
    /// not lowered even if samples are lost.
    pub cpu_budget: Option<f64>,
    pub tap: Option<Tap>,
    pub filter: Option<source::Filter>,
}

impl Options {
    /// CPU time, by eBPF.
    pub fn new(frequency: u32, scope: Scope) -> Self {
        let (events, method, rules) = (vec![Event::CPU], Method::Ebpf, Rules::default());
        Self { frequency, events, scope, method, rules, cpu_budget: None, tap: None, filter: None }
    }
}

enum Message {
    Files(Progress),
    Snapshot(Snapshot),
    /// A process's sleeping threads.
    Sleepers(u32, Vec<Sleeper>),
    /// A scan of all processes, begun at `time`, has ended.
    Scanned {
        alive: FxHashSet<u32>,
        time: u64,
    },
    Sync(mpsc::Sender<()>),
    Configure {
        frequency: u32,
        rules: Rules,
        cpu_budget: f64,
    },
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

    /// Waits until the samples taken so far have been handed on.
    pub fn sync(&self) {
        let (done, wait) = mpsc::channel();
        self.send(Message::Sync(done));
        _ = wait.recv_timeout(Duration::from_secs(5));
    }

    pub fn configure(&self, frequency: u32, rules: Rules, cpu_budget: f64) {
        self.send(Message::Configure { frequency, rules, cpu_budget });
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

/// The samples in one ring buffer record. For fuzzing.
pub(crate) fn count_samples(record: &[u8]) -> usize {
    let mut inbox = Inbox::default();
    inbox.receive(record);
    inbox.samples.len() + usize::from(source::parse_sample(record).is_some())
}
