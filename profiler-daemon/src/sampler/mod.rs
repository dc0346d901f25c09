//! The thread that drains the kernel's buffers and turns their records into unwound samples.

mod inbox;
mod pipeline;
mod resolver;
mod rules;
mod run;

use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use rustix::event::{EventfdFlags, eventfd};

pub use self::rules::{RuleSet, Rules};
use crate::{
    binary::Progress,
    health::Health,
    process::{AddressSpace, scan::Snapshot},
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

pub struct Options {
    pub frequency: u32,
    pub scope: Scope,
    pub rules: Rules,
    pub tap: Option<Tap>,
}

enum Message {
    Files(Progress),
    Snapshot(Snapshot),
    /// A scan of all processes, begun at `time`, has ended.
    Scanned {
        alive: FxHashSet<u32>,
        time: u64,
    },
    Sync(mpsc::Sender<()>),
    Configure {
        frequency: u32,
        rules: Rules,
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
        _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// Waits until the samples taken so far have been handed on.
    pub fn sync(&self) {
        let (done, wait) = mpsc::channel();
        self.send(Message::Sync(done));
        _ = wait.recv_timeout(Duration::from_secs(5));
    }

    pub fn configure(&self, frequency: u32, rules: Rules) {
        self.send(Message::Configure { frequency, rules });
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
    let mut inbox = inbox::Inbox::default();
    inbox.receive(record);
    inbox.samples.len()
}
