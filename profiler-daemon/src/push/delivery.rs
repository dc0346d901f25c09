//! Walks through history in order, and delivers each window. Times are seconds since 1970.

use std::{
    ops::Range,
    sync::{PoisonError, mpsc},
    time::Duration,
};

use jiff::Timestamp;
use profiler_api::PushStatus;
use profiler_profile::{Event, EventSet, Profile, ReadError, memory, time::Span};
use profiler_query::{QueryError, Selection};
use profiler_sys as sys;

use super::{Backend, cursor::Cursor, request::Request, round::Round, series};

/// History's shortest window.
const GRAIN: i64 = 10;
/// Each daemon pushes a window after its end by a random part of the interval, up to this, so that a fleet's requests are spread.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// A cursor that is further ahead of the clock than this was set by another clock.
const MAX_AHEAD: i64 = 120;
/// About half an hour's worth. A backend also fails on a request that it cannot convert, and one such
/// window must not hold up all later ones.
const MAX_SERVER_ERRORS: u32 = 30;
/// The same once that has happened to the last window, if the backend takes other requests. One service that is
/// always over its limit must not keep the others behind.
const MAX_REPEATED_ERRORS: u32 = 2;
/// The most stack frames and samples of one window. Beyond them, the smallest stacks are merged.
const MAX_STACKS: usize = 1_000_000;
/// A window's requests are made and sent in batches of about this size.
const BATCH_BYTES: usize = 16 << 20;
/// Of one batch. A backend that finds every request too large must not get one for each stack.
const MAX_SPLITS: usize = 1024;
/// A window that does not fit in memory may, once a query has ended.
const MAX_TRIES_FOR_MEMORY: u32 = 5;
/// How often a window's names are copied, at most, while a request is made.
const COPIES_OF_NAMES: usize = 8;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The daemon is stopping, or the backend is no longer configured.
pub struct Stopped;

pub struct Delivery {
    backend: Backend,
    statuses: super::Statuses,
    /// Of its own status.
    index: usize,
    engine: profiler_engine::Handle,
    stopped: mpsc::Receiver<()>,
    cursor: Cursor,
    /// With those that a reload has turned off, as windows that have them may still be waiting.
    events: EventSet,
    /// Whether a part of the last window was given up after errors.
    has_given_up: bool,
    /// How long a window waits after its end.
    delay: Duration,
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
}

fn round_down(seconds: i64) -> i64 {
    seconds - seconds.rem_euclid(GRAIN)
}

/// Windows end at the same moments on all hosts, and an outage ends for all at once.
fn random_part(of: Duration) -> Duration {
    of.min(MAX_DELAY).mul_f64(fastrand::f64())
}

/// Until a window that ends at `end` is due.
fn time_until_due(end: i64, delay: Duration, now: Timestamp) -> Option<Duration> {
    let due = time(end).checked_add(delay).ok()?;
    due.duration_since(now).try_into().ok()
}

impl Delivery {
    pub fn new(
        backend: Backend,
        (statuses, index): (super::Statuses, usize),
        engine: profiler_engine::Handle,
        stopped: mpsc::Receiver<()>,
    ) -> Self {
        let cursor = Cursor::new(engine.folder().path(), &backend);
        Self {
            delay: random_part(backend.interval.0),
            backend,
            statuses,
            index,
            engine,
            stopped,
            cursor,
            events: EventSet::default(),
            has_given_up: false,
        }
    }

    pub fn run(mut self) -> Result<(), Stopped> {
        let now = round_down(Timestamp::now().as_second());
        let stored = self.cursor.load().unwrap_or_else(|error| {
            log::warn!("{}: how far it got is unknown, so it begins now: {error}", self.backend);
            None
        });
        let mut done = stored.unwrap_or(now).max(0);
        // A clock that is behind at boot is soon set, and what was delivered must not go again.
        while done > Timestamp::now().as_second() + MAX_AHEAD {
            self.report(Some(&format!("it has been served until {}, which is in the future: set the clock, or delete push-*.json in the data folder and restart", time(done))));
            self.sleep(Duration::from_secs(10))?;
        }
        self.report(None);
        let interval = self.backend.interval.0.as_secs() as i64;
        // Time in which the daemon did not run is crossed in growing strides.
        let mut cpu_nanos = 0;
        let (mut stride, mut tries_for_memory) = (interval, 0);
        // A fleet that is restarted at once has windows that are due already.
        self.advance(done)?;
        self.sleep(self.delay)?;
        loop {
            self.advance(done)?;
            let Some(kept) = self.wait_until_stored(done, done + interval)? else {
                done = round_down(Timestamp::now().as_second());
                continue;
            };
            if kept.start > done + GRAIN {
                self.update(|status| status.expired_seconds += (kept.start - done) as u64)?;
                done = round_down(kept.start);
                continue;
            }
            let end = (done + stride).min(round_down(kept.end)).max(done + interval);
            match crate::memory::bounded(|| self.read(done..end)) {
                Ok((profiles, _)) if profiles.iter().all(|it| it.meta.span.is_none()) => {
                    (done, stride) = (end, stride.saturating_mul(2).min(86_400))
                }
                _ if end > done + interval => stride = interval,
                Ok((profiles, reached)) => {
                    self.deliver(profiles)?;
                    self.sleep(self.engine.health.budget.rest_for_own_work(&mut cpu_nanos))?;
                    (done, stride, tries_for_memory) = (reached, interval, 0);
                }
                Err(QueryError::Read(ReadError::OutOfMemory))
                    if tries_for_memory < MAX_TRIES_FOR_MEMORY =>
                {
                    tries_for_memory += 1;
                    self.sleep(MAX_BACK_OFF)?;
                }
                Err(error @ QueryError::Read(ReadError::Overflow | ReadError::OutOfMemory)) => {
                    self.skip(error.to_string())?;
                    (done, tries_for_memory) = (end, 0);
                }
                Err(error) => {
                    self.report(Some(&error.to_string()));
                    self.sleep(MAX_BACK_OFF)?;
                }
            }
        }
    }

    fn sleep(&self, duration: Duration) -> Result<(), Stopped> {
        match self.stopped.recv_timeout(duration) {
            Err(mpsc::RecvTimeoutError::Timeout) => Ok(()),
            _ => Err(Stopped),
        }
    }

    fn update(&self, change: impl FnOnce(&mut PushStatus)) -> Result<(), Stopped> {
        let mut all = self.statuses.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleep(Duration::ZERO)?;
        all.get_mut(self.index).map(change).ok_or(Stopped)
    }

    fn report(&self, cause: Option<&str>) {
        let problem = cause
            .map(|it| format!("{} fails, and is tried again until it works: {it}", self.backend));
        self.engine.health.report(&self.backend.to_string(), problem);
    }

    /// If this cannot be saved, a restart sends some windows a second time.
    fn advance(&self, done: i64) -> Result<(), Stopped> {
        _ = self.cursor.save(done);
        self.update(|status| status.done_until = Some(time(done)))
    }

    /// Returns the complete part of history, once it reaches `end`; or `None` if the clock is set back.
    fn wait_until_stored(&self, done: i64, end: i64) -> Result<Option<Range<i64>>, Stopped> {
        loop {
            if Timestamp::now().as_second() < done - MAX_AHEAD {
                return Ok(None);
            } else if let Some(left) = time_until_due(end, self.delay, Timestamp::now()) {
                self.sleep(left.min(Duration::from_secs(60)))?;
                continue;
            } else if self.engine.synced_until() < time(end) {
                self.engine.sync_unasked();
            }
            let complete_until = self.engine.synced_until().as_second();
            match (complete_until >= end).then(|| self.engine.folder().contents().span).flatten() {
                Some(span) => return Ok(Some(span.start.as_second()..complete_until)),
                // Samples wait for a binary or the next census, or in memory for a disk that is full.
                None => self.sleep(Duration::from_secs(2))?,
            }
        }
    }

    /// A profile for each event, and their end: old history comes in longer windows.
    fn read(&mut self, range: Range<i64>) -> Result<(Vec<Profile>, i64), QueryError> {
        let (span, mut reached) =
            (Span { start: time(range.start), end: time(range.end) }, range.end);
        let has_stacks = |event: &Event| ![Event::RESIDENT, Event::OOM_KILLS].contains(event);
        self.events =
            self.events.iter().chain(self.engine.sample_types()).filter(has_stacks).collect();
        let profiles = self.events.iter().map(|event| {
            let selection = Selection { event: Some(event.to_string()), ..Selection::default() };
            let (profile, extent) =
                self.engine.archive().collect(&selection, &series::NEEDS, span, MAX_STACKS)?;
            reached = reached.max(extent.reached);
            Ok::<_, QueryError>(profile)
        });
        let mut profiles: Vec<Profile> = profiles.collect::<Result<_, _>>()?;
        profiles.retain(|it| !it.meta.is_partial || it.meta.event != Event::WALL.name());
        memory::reserve(
            COPIES_OF_NAMES * profiles.iter().map(|it| it.text_bytes()).sum::<usize>(),
        )?;
        Ok((profiles, reached))
    }

    fn deliver(&mut self, profiles: Vec<Profile>) -> Result<(), Stopped> {
        let backend = self.backend.clone();
        let mut requests = profiles
            .into_iter()
            .flat_map(|profile| {
                series::requests(profile, !backend.is_pyroscope(), backend.max_depth())
            })
            .map(|pieces| Request::new(&backend, pieces));
        let (mut has_samples, mut refusal) = (false, None);
        loop {
            let batch = next_batch(&mut requests);
            sys::release_free_memory();
            if batch.is_empty() {
                break;
            }
            (has_samples, refusal) = (true, self.send(batch)?.or(refusal));
        }
        self.report(None);
        match refusal {
            Some(cause) => self.skip(cause),
            // The cursor is saved next, even if the thread is being stopped.
            None => {
                Ok(_ = self.update(|status| status.delivered_windows += u64::from(has_samples)))
            }
        }
    }

    fn skip(&self, cause: String) -> Result<(), Stopped> {
        log::warn!("{}: a window was refused, and is skipped: {cause}", self.backend);
        self.update(|it| {
            (it.skipped_windows, it.last_refusal) = (it.skipped_windows + 1, Some(cause))
        })
    }

    /// Tries until the backend has accepted each request or refused it for good. Returns the cause of a refusal.
    fn send(&mut self, mut requests: Vec<Request>) -> Result<Option<String>, Stopped> {
        let (mut back_off, mut errors, mut accepted, mut refusal) = (FIRST_BACK_OFF, 0, 0, None);
        let mut splits = 0;
        loop {
            let round =
                Round::send(&self.backend, requests, || self.sleep(Duration::ZERO).is_err());
            (requests, accepted, refusal) =
                (round.left, accepted + round.accepted, round.refusal.or(refusal));
            for (request, cause) in round.too_large {
                splits += 1;
                match (splits <= MAX_SPLITS).then(|| request.halves(&self.backend)).flatten() {
                    Some(halves) => requests.extend(halves),
                    None => refusal = Some(cause),
                }
            }
            errors += u32::from(round.error.is_some() && round.outage.is_none());
            let max_errors = if self.has_given_up && accepted > 0 {
                MAX_REPEATED_ERRORS
            } else {
                MAX_SERVER_ERRORS
            };
            if requests.is_empty() || errors > max_errors {
                self.has_given_up = !requests.is_empty();
                return Ok(round.error.or(refusal));
            }
            self.update(|status| status.failed_requests += round.failed)?;
            if round.failed > 0 {
                self.report(round.outage.or(round.error).as_deref());
                let wait = back_off.max(round.wait.min(MAX_RETRY_AFTER));
                self.sleep(wait + random_part(wait / 2))?;
                back_off = MAX_BACK_OFF.min(back_off * 2);
            }
        }
    }
}

fn next_batch(requests: &mut impl Iterator<Item = Request>) -> Vec<Request> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < BATCH_BYTES
        && let Some(request) = requests.next()
    {
        bytes += request.body.len();
        batch.push(request);
    }
    batch
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_fleet_pushes_a_window_in_every_second_of_the_interval() {
        fastrand::seed(1);
        let seconds_after_end = |interval: u64| {
            let of_host =
                |_| time_until_due(600, random_part(Duration::from_secs(interval)), time(600));
            BTreeSet::from_iter((0..1000).map(of_host).map(|it| it.unwrap().as_secs()))
        };
        assert_eq!(seconds_after_end(30), BTreeSet::from_iter(0..30));
        assert_eq!(seconds_after_end(3600), BTreeSet::from_iter(0..60));
    }
}
