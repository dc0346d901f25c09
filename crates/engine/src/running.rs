//! Starts and stops the threads that sample, name and store.

use std::{
    process::Command,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use profiler_capture::{Method, Scope};
use profiler_health::Health;
use profiler_profile::{Event, EventSet};
use profiler_sampler::{Configuration, Mailbox, Sampler};
use profiler_settings::{Frequency, Retention, Rules, Symbols, Variables};
use profiler_store::{Folder, Store, StoreHandle};
use profiler_symbolize::Symbolizer;
use profiler_sys::{self as sys, launch::Launched};

use crate::Archive;

#[derive(Clone)]
pub struct Settings {
    pub frequency: Frequency,
    pub events: Vec<Event>,
    pub rules: Rules,
    pub variables: Variables,
    /// The percentage of the machine above which all work is slowed. With `None` it never is.
    pub cpu_budget: Option<f64>,
    /// The calls of an allocator in a second above which the heap is no longer sampled.
    pub max_allocator_rate: u64,
    pub retention: Retention,
    pub symbols: Symbols,
}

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
    pub started: Timestamp,
    configured: Arc<Mutex<Vec<Event>>>,
    pub method: Method,
    /// The watermark at the end of the last sync, in seconds since 1970.
    named_until: Arc<AtomicI64>,
}

impl Engine {
    pub fn start(folder: Folder, config: &Settings, scope: Scope, method: Method) -> Result<Self> {
        sys::limits::allow_many_files();
        // A dump would hold other processes' stacks. A recorded command would inherit this limit.
        if scope != Scope::Descendants {
            sys::limits::forbid_core_dumps();
        }
        if !folder.is_recording() {
            profiler_binary::leave_mounts_free(folder.path());
        }
        let (folder, health) = (Arc::new(folder), Arc::<Health>::default());
        let symbolizer = Symbolizer::start(
            config.symbols.clone(),
            folder.path().join("debuginfod"),
            health.clone(),
        )?;
        let store =
            Store::start(folder.clone(), config.retention, symbolizer.clone(), health.clone())?;
        ensure!(!config.events.is_empty(), "`events` is empty: there is nothing to sample");
        let source = profiler_capture::source::Options {
            frequency: config.frequency.0,
            events: EventSet::sampled_for(&config.events),
            max_allocator_rate: config.max_allocator_rate,
            scope,
            method,
            is_recording: folder.is_recording(),
        };
        let options = profiler_sampler::Options {
            source,
            rules: config.rules.clone(),
            variables: config.variables.clone(),
            cpu_budget: config.cpu_budget,
            keep_debug_files: Some(profiler_symbolize::keep_debug_files),
            tap: None,
            filter: None,
        };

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
            method,
            named_until: Arc::default(),
            configured: Arc::new(Mutex::new(config.events.clone())),
        };
        Ok(Self { handle, sampler: Some(sampler), _store: store })
    }

    /// Starts the command of [`Scope::Descendants`]. Call it on the thread that started the engine.
    pub fn launch(&self, command: Command) -> std::io::Result<Launched> {
        let is_held = self.handle.method != Method::Ebpf || self.handle.samples(Event::HEAP);
        Launched::start(command, is_held, |gate| self.handle.sampler.launch(gate))
    }

    pub fn stop_sampling(&mut self) {
        self.sampler = None;
    }
}

impl Handle {
    /// Whether all that an event needs is on.
    pub fn samples(&self, event: Event) -> bool {
        EventSet(self.health.events.get()).has_all(event.sampled())
    }

    /// Those of the configured events that are on.
    pub fn events(&self) -> Vec<Event> {
        let configured = self.configured.lock().unwrap_or_else(PoisonError::into_inner);
        let is_on =
            |event: &Event| self.samples(*event) || EventSet(self.health.events.get()).has(*event);
        indexmap::IndexSet::<_>::from_iter(configured.iter().copied().filter(is_on))
            .into_iter()
            .collect()
    }

    /// The columns of a recording: those events, and all that can be asked of their samples.
    pub fn sample_types(&self) -> Vec<Event> {
        let all = self
            .events()
            .into_iter()
            .flat_map(Event::sample_types)
            .chain(self.samples(Event::WALL).then_some(Event::WALL));
        indexmap::IndexSet::<_>::from_iter(all).into_iter().collect()
    }

    /// Waits until the samples taken so far can be read.
    pub fn sync(&self) {
        self.symbolizer.stay_warm();
        self.sync_unasked();
    }

    /// The same where no question is likely to follow, so that the helper need not stay.
    pub fn sync_unasked(&self) {
        let _awaited = self.health.budget.awaited();
        self.sampler.sync();
        self.store.sync();
        self.named_until.store(self.folder.complete_until().as_second(), Ordering::Relaxed);
    }

    /// The time before which a sync would add neither a sample nor a name.
    pub fn synced_until(&self) -> Timestamp {
        let named = Timestamp::from_second(self.named_until.load(Ordering::Relaxed));
        // A time in the future is from before the clock was set back.
        let named = named.ok().filter(|it| *it <= Timestamp::now()).unwrap_or_default();
        named.min(self.folder.complete_until())
    }

    /// Has what the sampler has handed on written, without hurrying it. Returns whether all of it has its names.
    pub fn flush_within(&self, timeout: Duration) -> bool {
        self.symbolizer.stay_warm();
        self.store.sync_within(timeout)
    }

    /// History as it is now.
    pub fn archive(&self) -> Archive<'_> {
        let unwritten = self.health.problem(Health::WRITING).map(|_| "the latest samples are missing, because history cannot be written: `profctl status` says why".into());
        let late = Some(self.health.late_samples.get()).filter(|count| *count > 0).map(|count| {
            format!("{count} of the latest samples are missing, as their stacks are still being read: ask again")
        });
        Archive {
            symbolizer: Some(&self.symbolizer).filter(|_| self.health.naming_is_stalled.get() == 0),
            store: Some(&self.store),
            events: EventSet(self.health.events.get()),
            warnings: late.into_iter().collect(),
            unwritten,
            ..Archive::new(&self.folder)
        }
    }

    /// Whether the last try at writing history failed.
    pub fn cannot_write(&self) -> bool {
        self.health.problem(Health::WRITING).is_some()
    }

    /// Whether the heap has been sampled for as long as it may.
    pub fn has_stopped_early(&self) -> bool {
        self.health.problem(Health::HEAP).is_some()
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn configure(&self, config: &Settings) {
        self.configured.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&config.events);
        self.sampler.configure(Configuration {
            frequency: config.frequency.0,
            events: EventSet::sampled_for(&config.events),
            rules: config.rules.clone(),
            variables: config.variables.clone(),
            cpu_budget: config.cpu_budget.unwrap_or(f64::INFINITY),
        });
        self.store.configure(config.retention);
        self.symbolizer.configure(config.symbols.clone());
    }

    /// How long ago the sampler last showed a sign of life.
    pub fn silent_for(&self) -> Duration {
        Duration::from_nanos(sys::monotonic_nanos().saturating_sub(self.health.heartbeat.get()))
    }
}
