//! Samples of every process from plain perf events, where eBPF cannot be used.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use profiler_profile::{Event, EventSet, event::Trigger};

use super::{Counts, Drained, Inbox, KernelRequest, Options, Source, perf::Perf, queue::Queue};
use crate::attributes;

pub struct WholeMachine {
    /// With the events that can be sampled.
    options: Options,
    queue: Arc<Queue>,
    perf: Option<Perf>,
    cpus: usize,
}

impl WholeMachine {
    pub fn open(options: &Options) -> Result<Self> {
        Ok(Self {
            options: options.clone(),
            queue: Arc::new(Queue::of_all_users()?),
            perf: None,
            cpus: 0,
        })
    }
}

impl Source for WholeMachine {
    fn choose(&mut self, wanted: EventSet) -> Vec<(Event, anyhow::Error)> {
        let refusal = |event: Event| match event.trigger() {
            Trigger::Traced => Some((event, anyhow!("it needs eBPF"))),
            _ => Some((event, attributes::check(event).err()?)),
        };
        let refusals: Vec<_> = wanted.iter().filter_map(refusal).collect();
        self.options.events =
            wanted.iter().filter(|event| refusals.iter().all(|(it, _)| it != event)).collect();
        refusals
    }

    fn start(&mut self, frequency: u32) -> Result<bool> {
        if self.perf.as_ref().is_some_and(Perf::has_every_cpu) {
            return Ok(false);
        }
        self.stop();
        self.options.frequency = frequency;
        let perf = self.perf.insert(Perf::open(&self.options, 0, self.queue.clone())?);
        self.cpus = perf.cpus;
        perf.start()
    }

    fn stop(&mut self) {
        if let Some(mut perf) = self.perf.take() {
            perf.stop();
            perf.read();
            self.queue.doubt_owners();
        }
    }

    fn fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.queue.bell.as_fd()]
    }

    fn drain(&mut self, inbox: &mut Inbox) -> Drained {
        self.perf.as_ref().inspect(|perf| perf.read());
        self.queue.drain(inbox)
    }

    fn request(&mut self, _: KernelRequest) {}

    fn counts(&mut self) -> Counts {
        Counts { cpus: self.cpus, ..self.queue.counts() }
    }
}
