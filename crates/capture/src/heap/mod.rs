//! Keeps probes in the allocators of a process, or of a command and its descendants.

mod allocator;
mod prober;

use std::{
    sync::{Arc, OnceLock, mpsc},
    thread::JoinHandle,
};

use anyhow::{Result, ensure};
use aya::programs::ProgramFd;
use profiler_sys::{self as sys, SECOND, threads::spawn_essential};
use rustc_hash::FxHashMap;

use self::prober::{Order, Prober};
use crate::{
    options::{Options, Scope},
    sideband::{Change, ProcessEvent},
    uprobes::Uprobes,
};

/// The calls of this many seconds at the highest rate may come at once, as they do when a program starts.
const BURST_SECONDS: f64 = 10.0;
/// A child gets its probes at this age. Most are gone by then, and taking probes out is slow.
const CHILD_NANOS: u64 = SECOND / 20;
const MAX_ORDERS: usize = 4096;
const MAX_FOLLOWED: usize = 1 << 16;

/// Dropping it takes the probes out.
pub struct HeapProbes {
    orders: Option<mpsc::SyncSender<Order>>,
    thread: Option<JoinHandle<()>>,
    failure: Arc<OnceLock<String>>,
    follows_children: bool,
    /// Each with when its mappings are to be looked at, if they have changed.
    followed: FxHashMap<u32, Option<u64>>,
    max_rate: f64,
    /// At the last check: the time, the calls so far, and how many more may come at once.
    budget: (u64, u64, f64),
}

impl HeapProbes {
    pub fn start(options: &Options, load: impl FnOnce() -> Result<ProgramFd>) -> Result<Self> {
        ensure!(
            options.scope != Scope::All,
            "it slows each allocation down, so it is only for a chosen process: use `profctl record --event heap` with --pid or a command"
        );
        let (failure, (orders, received)) =
            (Arc::<OnceLock<String>>::default(), mpsc::sync_channel(MAX_ORDERS));
        let (places, probed) = Default::default();
        let mut prober = Prober {
            uprobes: Uprobes::find()?,
            program: load()?,
            failure: failure.clone(),
            places,
            probed,
        };
        let mut followed = FxHashMap::default();
        if let Scope::Process(pid) = options.scope {
            prober.look(pid)?;
            followed.insert(pid, None);
        }
        let thread = spawn_essential("prober", move || {
            received.into_iter().for_each(|order| prober.obey(order))
        })?;
        let (max_rate, follows_children) =
            (options.max_allocator_rate as f64, options.scope == Scope::Descendants);
        let budget = (sys::monotonic_nanos(), 0, max_rate * BURST_SECONDS);
        Ok(Self {
            orders: Some(orders),
            thread: Some(thread),
            failure,
            follows_children,
            followed,
            max_rate,
            budget,
        })
    }

    fn order(&self, order: Order) {
        if self.orders.as_ref().is_some_and(|orders| orders.try_send(order).is_err()) {
            _ = self
                .failure
                .set("processes start too fast to be probed: choose one with --pid".into());
        }
    }

    pub fn launch(&self, gate: profiler_sys::launch::Gate) {
        self.order(Order::Launch(gate));
    }

    pub fn follow(&mut self, events: &[ProcessEvent]) {
        let (own, mut events) = (std::process::id(), Vec::from_iter(events));
        events.sort_by_key(|event| event.time);
        for ProcessEvent { time, change } in events {
            match *change {
                // Of our own children, only the command is started by the first thread.
                Change::Fork { pid, tid, parent_pid, parent_tid }
                    if pid == tid
                        && self.follows_children
                        && self.followed.len() < MAX_FOLLOWED
                        && (parent_tid == own || self.followed.contains_key(&parent_pid)) =>
                {
                    self.followed.insert(pid, (parent_tid != own).then_some(time + CHILD_NANOS));
                }
                Change::Map { pid, .. } => {
                    _ = self.followed.get_mut(&pid).map(|due| due.get_or_insert(*time))
                }
                Change::Exit { pid, tid } if pid == tid && self.followed.remove(&pid).is_some() => {
                    self.order(Order::Forget(pid))
                }
                _ => {}
            }
        }
        let now = sys::monotonic_nanos();
        let due = self
            .followed
            .iter_mut()
            .filter_map(|(pid, due)| due.take_if(|due| *due <= now).map(|_| *pid));
        Vec::from_iter(due).into_iter().for_each(|pid| self.order(Order::Look(pid)));
    }

    /// Says why sampling must stop, given the calls so far.
    pub fn check(&mut self, calls: u64) -> Option<String> {
        let ((then, before, left), now) = (self.budget, sys::monotonic_nanos());
        let (seconds, new) =
            ((now - then) as f64 / SECOND as f64, calls.saturating_sub(before) as f64);
        self.budget =
            (now, calls, (left + seconds * self.max_rate - new).min(self.max_rate * BURST_SECONDS));
        let excess = || {
            format!(
                "the allocator was called {:.0} times a second: raise --max-rate to accept the slowdown",
                new / seconds
            )
        };
        self.failure.get().cloned().or_else(|| (self.budget.2 < 0.0).then(excess))
    }
}

impl Drop for HeapProbes {
    fn drop(&mut self) {
        self.orders = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}
