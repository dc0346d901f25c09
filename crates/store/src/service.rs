//! The thread that owns [`History`]: when it writes, asks for names, and cleans up.

use std::{
    io,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use profiler_health::Health;
use profiler_profile::code::FunctionCode;
use profiler_sample::{Batch, Naming};
use profiler_settings::Retention;
use profiler_symbolize::{Named, Symbolizer};
use profiler_sys as sys;
use profiler_sys::{NANOS_PER_SECOND, threads::spawn_essential};

use crate::{
    Finding, Folder, History,
    dictionary::Unnamed,
    heat::Hot,
    naming::{Rounds, Urgency},
};

/// A sample and the name of a new binary's function must both be on disk within ten seconds.
/// Batches come on whole seconds, so these are half a second more than is meant.
const FLUSH_INTERVAL: Duration = Duration::from_millis(7500);
const NAMING_INTERVAL: Duration = Duration::from_millis(3500);
/// With no samples, only the passing of time is to be written.
const IDLE_FLUSH_INTERVAL: Duration = Duration::from_secs(60);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);
/// Queries that never pause do not put maintenance off for longer.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(600);
/// How long a query, and stopping, wait for names.
const NAMING_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a full segment stays open for them. Names that come later are dropped.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(600);
const DAY_NANOS: i64 = 86_400 * NANOS_PER_SECOND;
const MAX_NAMING_JOBS: usize = 1024;
const QUEUED_MESSAGES: usize = 16;
/// After the wall clock has jumped forward, age is counted without the jump for this long, so
/// that a clock which is briefly wrong does not expire history.
const STEP_PROBATION: Duration = Duration::from_secs(3600);

enum Message {
    Batch(Batch),
    Named {
        ticket: (u64, u32),
        locations: Vec<u32>,
        named: Named,
    },
    Code {
        ticket: (u64, u32),
        functions: Vec<FunctionCode>,
    },
    /// With how long names are waited for. The answer says whether all have come.
    Sync(Duration, mpsc::Sender<bool>),
    Found(Finding),
    Configure(Retention),
    Stop,
}

#[derive(Clone)]
pub struct StoreHandle(mpsc::SyncSender<Message>);

impl StoreHandle {
    /// Returns the batch if the queue is full and `wait` is false.
    pub fn offer(&self, batch: Batch, wait: bool) -> Option<Batch> {
        match self.0.try_send(Message::Batch(batch)) {
            Err(mpsc::TrySendError::Full(message)) if wait => self.0.send(message).ok().and(None),
            Err(mpsc::TrySendError::Full(Message::Batch(batch))) => Some(batch),
            _ => None,
        }
    }

    /// Waits until what was offered has its names and is on disk, as far as that is possible.
    pub fn sync(&self) {
        self.sync_within(NAMING_TIMEOUT);
    }

    /// Returns whether the names have come in that time.
    pub fn sync_within(&self, timeout: Duration) -> bool {
        let (done, wait) = mpsc::channel();
        _ = self.0.send(Message::Sync(timeout, done));
        wait.recv_timeout(timeout + Duration::from_secs(5)) == Ok(true)
    }

    pub fn report(&self, finding: Finding) {
        _ = self.0.send(Message::Found(finding));
    }

    pub fn configure(&self, retention: Retention) {
        _ = self.0.send(Message::Configure(retention));
    }
}

/// Dropping it writes what is left.
pub struct Store {
    pub handle: StoreHandle,
    thread: Option<JoinHandle<()>>,
}

impl Store {
    pub fn start(
        folder: Arc<Folder>,
        retention: Retention,
        symbolizer: Symbolizer,
        health: Arc<Health>,
    ) -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(QUEUED_MESSAGES);
        let handle = StoreHandle(sender);
        let own_handle = handle.clone();
        let thread = spawn_essential("store", move || {
            let boot_id =
                std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            let now = sys::wall_nanos();
            let history =
                History::open(folder.clone(), retention, boot_id.trim(), now, health.clone());
            // A clock by which all of history has expired since the last run may be wrong.
            let last = folder.contents().span.map(|span| span.end.as_nanosecond() as i64);
            let doubtful = last.filter(|last| {
                now.saturating_sub(*last) > retention.max_age_nanos().max(DAY_NANOS)
            });
            let clock = AgeClock::new(doubtful.unwrap_or(now), sys::boot_nanos() as i64);
            Service::new(history, folder, symbolizer, own_handle, clock, health).run(&messages);
        })?;
        Ok(Self { handle, thread: Some(thread) })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        _ = self.handle.0.send(Message::Stop);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Service {
    history: History,
    folder: Arc<Folder>,
    symbolizer: Symbolizer,
    handle: StoreHandle,
    /// Jobs are done in order, so these two say which are still out.
    jobs_sent: usize,
    jobs_done: usize,
    /// Each waits for the jobs up to its number, until its time.
    syncs: Vec<(usize, Instant, mpsc::Sender<bool>)>,
    /// A segment that is full is closed once its names have come.
    full_since: Option<Instant>,
    started: Instant,
    last_flush: Instant,
    last_cooling: Instant,
    last_maintenance: Option<Instant>,
    rounds: Rounds,
    clock: AgeClock,
    health: Arc<Health>,
    /// When a job last ended, or none was out.
    last_progress: Instant,
}

impl Service {
    fn new(
        history: History,
        folder: Arc<Folder>,
        symbolizer: Symbolizer,
        handle: StoreHandle,
        clock: AgeClock,
        health: Arc<Health>,
    ) -> Self {
        Self {
            history,
            folder,
            symbolizer,
            handle,
            jobs_sent: 0,
            jobs_done: 0,
            syncs: Vec::new(),
            full_since: None,
            started: Instant::now(),
            last_flush: Instant::now(),
            last_cooling: Instant::now(),
            last_maintenance: None,
            rounds: Rounds::default(),
            clock,
            health,
            last_progress: Instant::now(),
        }
    }

    fn run(mut self, messages: &mpsc::Receiver<Message>) {
        let mut stopped: Option<Instant> = None;
        loop {
            let (jobs_done, was_idle) = (self.jobs_done, self.jobs_done == self.jobs_sent);
            let longest = if was_idle && stopped.is_none() {
                IDLE_FLUSH_INTERVAL
            } else {
                Duration::from_secs(2)
            };
            let deadlines =
                self.syncs.iter().map(|(_, deadline, _)| deadline.duration_since(Instant::now()));
            match messages.recv_timeout(deadlines.fold(longest, Duration::min)) {
                Ok(Message::Batch(batch)) => self.add(&batch),
                Ok(Message::Named { ticket, locations, named }) => {
                    self.history.add_names(ticket, &locations, named);
                    self.jobs_done += 1;
                }
                Ok(Message::Code { ticket, functions }) => {
                    self.history.add_code(ticket, functions);
                    self.jobs_done += 1;
                }
                Ok(Message::Sync(timeout, done)) => {
                    self.ask_for_names(Urgency::NextRound);
                    self.syncs.push((self.jobs_sent, Instant::now() + timeout, done));
                }
                Ok(Message::Found(finding)) => self.history.apply(finding),
                Ok(Message::Configure(retention)) => {
                    self.history.retention = retention;
                    self.maintain();
                }
                Ok(Message::Stop) => {
                    self.ask_for_names(Urgency::NextRound);
                    self.flush();
                    stopped = Some(Instant::now());
                }
                Err(_) => {}
            }
            if self.jobs_done == self.jobs_sent && self.rounds.end() {
                self.symbolizer.rest();
            }
            if was_idle || jobs_done != self.jobs_done {
                self.last_progress = Instant::now();
            }
            // Once naming has stalled, queries no longer wait for it.
            let is_stalled = self.last_progress.elapsed() > NAMING_TIMEOUT;
            self.health.naming_is_stalled.set(is_stalled.into());
            self.health.report(
                "naming functions",
                is_stalled.then(|| {
                    "new code has no names yet: a file system or debuginfod server is slow".into()
                }),
            );
            let jobs_done = self.jobs_done;
            let is_over = |last_job: usize, deadline: Instant| {
                is_stalled || jobs_done >= last_job || Instant::now() >= deadline
            };
            if stopped.is_some_and(|since| is_over(self.jobs_sent, since + NAMING_TIMEOUT)) {
                self.flush();
                self.history.count_unwritten_as_lost();
                return;
            }
            let is_segment_done = self.full_since.is_some_and(|since| {
                jobs_done >= self.jobs_sent || since.elapsed() > CLOSING_TIMEOUT
            });
            let settled: Vec<_> = self
                .syncs
                .extract_if(.., |(last_job, deadline, _)| is_over(*last_job, *deadline))
                .collect();
            if !settled.is_empty() {
                self.flush();
                settled
                    .into_iter()
                    .for_each(|(last_job, _, done)| _ = done.send(jobs_done >= last_job));
            }
            if is_segment_done {
                self.full_since = None;
                if self.flush() {
                    self.history.begin_segment();
                    self.maintain();
                }
            }
        }
    }

    fn add(&mut self, batch: &Batch) {
        self.history.add(batch);
        let interval = if self.history.has_news() { FLUSH_INTERVAL } else { IDLE_FLUSH_INTERVAL };
        // Work is due now if the next batch would come too late for it.
        let span =
            (batch.covered.end - batch.covered.start).clamp(NANOS_PER_SECOND, 3 * NANOS_PER_SECOND);
        let until_next = Duration::from_nanos(span as u64);
        let is_due = self.last_flush.elapsed() + until_next >= interval;
        let is_naming_due = self.last_cooling.elapsed() + until_next >= NAMING_INTERVAL;
        if is_naming_due {
            self.last_cooling = Instant::now();
            self.history.cool();
        }
        let is_full = self.history.is_segment_full(sys::wall_nanos());
        let begins_round = is_naming_due && self.rounds.begin_if_due();
        if begins_round {
            self.symbolizer.begin_round();
        }
        let least = match () {
            () if is_full || begins_round => Urgency::NextRound,
            () if is_naming_due => Urgency::Soon,
            () => Urgency::Now,
        };
        self.ask_for_names(least);
        if is_full {
            self.full_since.get_or_insert_with(Instant::now);
        }
        let interval = MAINTENANCE_INTERVAL.min(self.history.retention.max_age.0 / 8);
        let is_maintenance_due =
            self.last_maintenance.is_none_or(|last| last.elapsed() >= interval);
        if !(is_maintenance_due && self.maintain()) && is_due {
            self.flush();
        }
    }

    fn flush(&mut self) -> bool {
        self.last_flush = Instant::now();
        self.history.flush(sys::wall_nanos())
    }

    /// Flushes first. Returns false if it is put off for a query, or for the CPU budget.
    fn maintain(&mut self) -> bool {
        let folder = self.folder.clone();
        let exclusion = folder.exclude_readers();
        if (exclusion.is_none() || self.health.budget.is_overdrawn())
            && self.last_maintenance.unwrap_or(self.started).elapsed() < MAX_POSTPONEMENT
        {
            return false;
        }
        self.flush();
        self.last_maintenance = Some(Instant::now());
        self.history.maintain(self.clock.now(sys::wall_nanos(), sys::boot_nanos() as i64));
        sys::release_free_memory();
        true
    }

    /// Asks for all that is at least as urgent as `least`.
    fn ask_for_names(&mut self, least: Urgency) {
        if self.jobs_sent - self.jobs_done >= MAX_NAMING_JOBS {
            return;
        }
        for (ticket, Hot { module, entries }) in self.history.take_hot(least) {
            let (handle, Naming::File(file)) = (self.handle.clone(), &module.naming) else {
                continue;
            };
            self.jobs_sent += 1;
            self.symbolizer.code(
                module.info.clone(),
                Some(file.clone()),
                entries,
                move |functions| _ = handle.0.send(Message::Code { ticket, functions }),
            );
        }
        for (ticket, Unnamed { module, locations, targets }) in self.history.take_unnamed(least) {
            let handle = self.handle.clone();
            self.jobs_sent += 1;
            self.symbolizer.name(module, targets, move |named| {
                _ = handle.0.send(Message::Named { ticket, locations, named })
            });
        }
    }
}

/// The wall clock, less any forward step that it has taken lately.
struct AgeClock {
    /// What is added to the time since boot.
    offset: i64,
    stepped_at: Option<i64>,
}

impl AgeClock {
    fn new(wall: i64, since_boot: i64) -> Self {
        Self { offset: wall - since_boot, stepped_at: None }
    }

    fn now(&mut self, wall: i64, since_boot: i64) -> i64 {
        let has_stepped = wall - since_boot - self.offset > 60 * NANOS_PER_SECOND;
        if !has_stepped
            || since_boot - *self.stepped_at.get_or_insert(since_boot)
                > STEP_PROBATION.as_nanos() as i64
        {
            *self = Self::new(wall, since_boot);
        }
        since_boot + self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600 * NANOS_PER_SECOND;

    #[test]
    fn a_forward_step_counts_only_once_it_has_lasted() {
        let mut clock = AgeClock::new(1000 * HOUR, 0);
        assert_eq!(clock.now(9001 * HOUR, HOUR), 1001 * HOUR);
        assert_eq!(clock.now(1002 * HOUR, 2 * HOUR), 1002 * HOUR);
        assert_eq!(clock.now(9003 * HOUR, 3 * HOUR), 1003 * HOUR);
        assert_eq!(clock.now(9005 * HOUR, 5 * HOUR), 9005 * HOUR);
    }
}
