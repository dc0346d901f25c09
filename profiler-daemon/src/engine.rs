//! Joins the sampler, the store and the symbolizer. The daemon runs one for good; `profctl record`
//! runs one for a while, on a temporary folder.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use profiler_analysis::{
    Profile,
    code::FunctionCode,
    profile::Module,
    query::{Detail, Selection},
    time::Span,
};
use rustix::process::{Resource, Rlimit};

use crate::{
    config::Config,
    event::Event,
    health::{Health, Status},
    kernel::{
        attributes,
        support::{self, Release},
    },
    sampler::{self, Mailbox, Method, Sampler, Scope},
    store::{self, Folder, Origins, ReadError, Store, StoreHandle},
    symbolize::Symbolizer,
    sys,
};

/// The most time that reading history may take.
pub const QUERY_TIME_LIMIT: Duration = Duration::from_secs(30);
/// The open binaries, two events a CPU, and the connections.
const WANTED_FILES: u64 = 32_768;

/// Dropping it stops sampling and writes what is left. The handle can still read afterwards.
pub struct Engine {
    pub handle: Handle,
    /// Dropped in this order.
    sampler: Option<Sampler>,
    _store: Store,
}

#[derive(Clone)]
pub struct Handle {
    pub health: Arc<Health>,
    folder: Arc<Folder>,
    sampler: Mailbox,
    store: StoreHandle,
    symbolizer: Symbolizer,
    started: Timestamp,
    /// Those that are being sampled.
    pub events: Arc<[Event]>,
}

/// Fails, with the cause and the remedy, if this process cannot sample this machine.
pub fn check_machine(assume_kernel_fixed: bool) -> Result<()> {
    Release::running().check(assume_kernel_fixed)?;
    support::check_privileges()?;
    support::pid_namespace()?;
    Ok(())
}

/// Checks the machine and locks the data folder.
pub fn prepare(config: &Config) -> Result<Folder> {
    check_machine(config.assume_kernel_fixed)?;
    Folder::open(&config.data_dir)
}

/// One configuration may serve machines with and without counters, so only having none is a failure.
fn available_events(config: &Config, health: &Health) -> Result<Vec<Event>> {
    let (mut events, mut refusal) = (Vec::new(), None);
    for event in &config.events {
        match attributes::check(*event) {
            Ok(()) if events.contains(event) => {}
            Ok(()) => events.push(*event),
            Err(error) => refusal = Some(error),
        }
    }
    if events.is_empty() {
        return Err(
            refusal.unwrap_or_else(|| anyhow!("`events` is empty: there is nothing to sample"))
        );
    }
    health.report("events", refusal.map(|error| error.to_string()));
    Ok(events)
}

impl Engine {
    /// Only the daemon's own engine adapts its frequency.
    pub fn start(
        folder: Folder,
        config: &Config,
        scope: Scope,
        method: Method,
        is_daemon: bool,
    ) -> Result<Self> {
        // Recorded commands would inherit these limits, and a command's own files are few.
        if scope != Scope::Descendants {
            let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
            let current =
                current.map(|current| current.max(WANTED_FILES.min(maximum.unwrap_or(u64::MAX))));
            _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current, maximum });
            // A core dump would hold other processes' stacks.
            _ = rustix::process::setrlimit(
                Resource::Core,
                Rlimit { current: Some(0), maximum: Some(0) },
            );
        }
        let (folder, health) = (Arc::new(folder), Arc::<Health>::default());
        let symbolizer = Symbolizer::start(
            config.symbols.clone(),
            folder.path().join("debuginfod"),
            health.clone(),
        )?;
        let store =
            Store::start(folder.clone(), config.retention, symbolizer.clone(), health.clone())?;
        let options = sampler::Options {
            events: available_events(config, &health)?,
            method,
            rules: config.rules(),
            cpu_budget: is_daemon.then_some(config.cpu_budget.0),
            ..sampler::Options::new(config.frequency.0, scope)
        };
        let events = options.events.as_slice().into();
        let sink = store.handle.clone();
        let sampler = Sampler::start(
            options,
            Box::new(move |batch, wait| sink.offer(batch, wait)),
            health.clone(),
        )?;
        let handle = Handle {
            health,
            folder,
            sampler: sampler.mailbox.clone(),
            store: store.handle.clone(),
            symbolizer,
            started: Timestamp::now(),
            events,
        };
        Ok(Self { handle, sampler: Some(sampler), _store: store })
    }

    pub fn stop_sampling(&mut self) {
        self.sampler = None;
    }
}

impl Handle {
    /// Waits until the samples taken so far can be read.
    pub fn sync(&self) {
        self.symbolizer.stay_warm();
        self.sampler.sync();
        self.store.sync();
    }

    /// With `only_user`, reads what that user may see without being root.
    pub fn read(
        &self,
        range: Span,
        selection: &Selection,
        detail: Detail,
        only_user: Option<u32>,
    ) -> Result<(Profile, Origins), ReadError> {
        let deadline = Instant::now() + QUERY_TIME_LIMIT;
        let request = store::Request {
            range,
            selection,
            detail,
            only_user,
            deadline,
            symbolizer: Some(&self.symbolizer).filter(|_| self.health.naming_is_stuck.get() == 0),
        };
        store::read(&self.folder, &request, |path, cause| self.store.report_damage(path, cause))
    }

    /// The code of a profile that [`Handle::read`] gave, from history or from the binaries.
    pub fn code_source(
        &self,
        origins: Origins,
    ) -> impl FnMut(&Module, &[u64]) -> Result<Vec<FunctionCode>, String> + use<> {
        let (symbolizer, deadline) = (self.symbolizer.clone(), Instant::now() + QUERY_TIME_LIMIT);
        move |module, addresses| origins.code(module, addresses, &symbolizer, deadline)
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn status(&self) -> Status {
        self.health.status(self.started, self.folder.status())
    }

    pub fn configure(&self, config: &Config) {
        self.sampler.configure(config.frequency.0, config.rules(), config.cpu_budget.0);
        self.store.configure(config.retention);
        self.symbolizer.configure(config.symbols.clone());
    }

    /// How long ago the sampler last showed a sign of life.
    pub fn silent_for(&self) -> Duration {
        Duration::from_nanos(sys::monotonic_nanos().saturating_sub(self.health.heartbeat.get()))
    }
}
