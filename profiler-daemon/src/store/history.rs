//! Writes history. Times are nanoseconds since 1970, and always the caller's.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use profiler_analysis::code::FunctionCode;
use rusqlite::{Connection, TransactionBehavior, params};
use rustc_hash::FxHashMap;

use super::{
    Folder,
    dictionary::{Dictionary, Hot, Unnamed},
    folder,
    format::{self, Counts, Key},
    naming::Urgency,
    rollup::{self, TIERS},
    segment::{self, SegmentError},
    tables::{NameTables, Tables},
};
use crate::{
    config::Retention,
    event::Event,
    health::Health,
    sample::{Batch, Sample},
    symbolize::Named,
    sys::NANOS_PER_SECOND,
};

/// A new segment is begun when the dictionary takes this much memory. While nothing can be
/// written, samples are dropped once it takes three times as much.
const DICTIONARY_BYTES: usize = 16 << 20;
/// The most counts and windows that wait in memory for a disk that is full.
const MAX_UNWRITTEN_ENTRIES: usize = 1 << 20;
const MAX_UNWRITTEN_WINDOWS: usize = 8640;
const MAX_UNWRITTEN_CODE: usize = 4 << 20;
const MAX_SEGMENT_AGE: i64 = 86_400 * NANOS_PER_SECOND;
/// A segment is at most this fraction of what is retained, as the oldest is deleted whole.
const SEGMENTS_RETAINED: u64 = 8;
/// Clocks drift by less than this between two batches, unless they are stepped.
const COVERAGE_SLACK: i64 = NANOS_PER_SECOND / 10;

#[derive(Default)]
struct Window {
    row: Option<i64>,
    counts: FxHashMap<Key, u64>,
    lost: u64,
    is_dirty: bool,
}

/// The segment being written.
struct Open {
    path: PathBuf,
    /// `None` until the file exists.
    connection: Option<Connection>,
    begun: Option<i64>,
    dictionary: Dictionary,
    /// By start, in seconds.
    windows: BTreeMap<i64, Window>,
    /// Each with its row, if it has one.
    coverage: Vec<(Option<i64>, Range<i64>)>,
    unwritten_samples: u64,
    unwritten_nanos: u64,
}

pub struct History {
    folder: Arc<Folder>,
    pub retention: Retention,
    open: Open,
    /// Counts the segments begun, so that names for an abandoned one are not added to the next.
    generation: u64,
    boot_id: String,
    boot: u64,
    health: Arc<Health>,
}

impl Open {
    fn new(path: PathBuf) -> Self {
        Self {
            path,
            connection: None,
            begun: None,
            dictionary: Dictionary::default(),
            windows: BTreeMap::new(),
            coverage: Vec::new(),
            unwritten_samples: 0,
            unwritten_nanos: 0,
        }
    }

    fn resume(path: &Path) -> Result<Self, SegmentError> {
        let connection = segment::open(path)?;
        let tables = Tables::read(&connection)?;
        let names = NameTables::read(&connection, &tables)?;
        let dictionary = Dictionary::resume(tables, &names);
        Ok(Self {
            begun: segment::meta(&connection, "begun")?,
            connection: Some(connection),
            dictionary,
            ..Self::new(path.into())
        })
    }

    fn window(&mut self, time: i64) -> &mut Window {
        let window =
            self.windows.entry(rollup::start_of(0, time.div_euclid(NANOS_PER_SECOND))).or_default();
        window.is_dirty = true;
        window
    }
}

impl History {
    /// Goes on with the newest segment. `boot_id` tells this boot from the one that wrote it.
    pub fn open(
        folder: Arc<Folder>,
        retention: Retention,
        boot_id: &str,
        now: i64,
        health: Arc<Health>,
    ) -> Self {
        let resumed = folder.segments().last().and_then(|path| match Open::resume(path) {
            Err(SegmentError::Damaged(cause)) => {
                folder.set_aside(path, &cause);
                None
            }
            other => other.ok(),
        });
        let last_boot = folder.segments().iter().rev().find_map(|path| {
            let connection = segment::open(path).ok()?;
            Some((
                segment::meta::<String>(&connection, "boot_id").ok()??,
                segment::meta::<i64>(&connection, "boot").ok()??,
            ))
        });
        let boot = match last_boot {
            Some((id, boot)) if id == boot_id => boot,
            other => {
                (now / NANOS_PER_SECOND).max(other.map_or(0, |(_, boot)| boot.saturating_add(1)))
            }
        };
        let open = resumed.unwrap_or_else(|| Open::new(folder.next_segment()));
        Self {
            folder,
            retention,
            open,
            generation: 0,
            boot_id: boot_id.into(),
            boot: boot as u64,
            health,
        }
    }

    pub fn add(&mut self, batch: &Batch) {
        let taken = batch.samples.iter().filter(|sample| !sample.is_repeat).count() as u64;
        let entries: usize = self.open.windows.values().map(|window| window.counts.len()).sum();
        if entries > MAX_UNWRITTEN_ENTRIES
            || self.open.windows.len() > MAX_UNWRITTEN_WINDOWS
            || self.open.dictionary.size() > 3 * DICTIONARY_BYTES
        {
            // The time is left uncovered, so that queries show it as a gap.
            self.health.lost_in_store.add(taken);
            return;
        }
        for sample in batch.samples.iter().filter(|sample| sample.count > 0) {
            let key = self.open.dictionary.key(sample, self.boot);
            self.count(sample.time, key, sample.count);
            self.open.unwritten_nanos += if sample.event == Event::CPU { sample.weight } else { 0 };
        }
        self.open.dictionary.add_late_names(&batch.late_names);
        self.open.dictionary.end_batch();
        self.open.unwritten_samples += taken;
        if batch.lost > 0 {
            self.open.window(batch.covered.end).lost += batch.lost;
        }
        self.cover(batch.covered.clone());
    }

    /// Interns samples without counting them. The keys are valid until the next segment begins.
    pub fn keys(&mut self, samples: &[Sample]) -> Vec<Key> {
        let keys =
            samples.iter().map(|sample| self.open.dictionary.key(sample, self.boot)).collect();
        self.open.dictionary.end_batch();
        keys
    }

    pub fn count(&mut self, time: i64, key: Key, count: u64) {
        *self.open.window(time).counts.entry(key).or_default() += count;
    }

    pub fn cover(&mut self, span: Range<i64>) {
        self.open.begun.get_or_insert(span.start);
        match self.open.coverage.last_mut() {
            Some((_, last)) if (span.start - last.end).abs() < COVERAGE_SLACK => {
                last.end = last.end.max(span.end)
            }
            _ => self.open.coverage.push((None, span)),
        }
    }

    /// Removes the locations that await the helper and are at least as urgent as `least`. Each
    /// module's come with a ticket.
    pub fn take_unnamed(&mut self, least: Urgency) -> Vec<((u64, u32), Unnamed)> {
        let taken = self.open.dictionary.take_unnamed(least).into_iter();
        taken.map(|(module, unnamed)| ((self.generation, module), unnamed)).collect()
    }

    pub fn add_names(&mut self, (generation, module): (u64, u32), locations: &[u32], named: Named) {
        if generation == self.generation {
            self.open.dictionary.add_names(module, locations, named);
        }
    }

    /// Removes the functions that have become hot and are that urgent, each module's with a ticket.
    pub fn take_hot(&mut self, least: Urgency) -> Vec<((u64, u32), Hot)> {
        let taken = self.open.dictionary.take_hot(least).into_iter();
        taken.map(|(module, hot)| ((self.generation, module), hot)).collect()
    }

    /// Begins a new period in which functions may become hot.
    pub fn cool(&mut self) {
        self.open.dictionary.cool();
    }

    pub fn add_code(&mut self, (generation, module): (u64, u32), functions: Vec<FunctionCode>) {
        let code = &mut self.open.dictionary.code;
        if generation == self.generation
            && code.iter().map(|(_, it)| it.bytes.len()).sum::<usize>() < MAX_UNWRITTEN_CODE
        {
            code.extend(functions.into_iter().map(|function| (module, function)));
        }
    }

    /// Whether anything besides the passing of time is unwritten.
    pub fn has_news(&self) -> bool {
        self.open.windows.values().any(|window| window.is_dirty)
            || !self.open.dictionary.names.is_empty()
            || !self.open.dictionary.code.is_empty()
    }

    /// Writes all that is in memory, in one transaction. On failure it stays there for the next try.
    pub fn flush(&mut self, now: i64) -> bool {
        let result = self.write(now);
        let problem = match &result {
            Err(SegmentError::Damaged(cause)) => {
                self.set_aside(&self.open.path.clone(), cause);
                None
            }
            Err(SegmentError::Unavailable(cause)) => Some(format!(
                "cannot write history to {}: {}; sampling goes on, and writing resumes by itself",
                self.folder.path().display(),
                if self.is_disk_full() { "the disk is full" } else { cause },
            )),
            Ok(()) => None,
        };
        self.health.report("writing history", problem);
        result.is_ok()
    }

    fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(self.folder.path()).is_ok_and(|it| it.f_bavail * it.f_frsize < 1 << 20)
    }

    fn write(&mut self, now: i64) -> Result<(), SegmentError> {
        let open = &mut self.open;
        open.dictionary.name_from_tables();
        let connection = match &mut open.connection {
            Some(connection) => connection,
            None => open.connection.insert(segment::create(&open.path)?),
        };
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // The first write of a run is the one whose coverage has no row yet.
        if open.coverage.first().is_none_or(|(row, _)| row.is_none()) {
            let meta = params![open.begun.unwrap_or(now), self.boot_id, self.boot as i64];
            transaction.execute(
                "REPLACE INTO meta VALUES ('begun', ?), ('boot_id', ?), ('boot', ?)",
                meta,
            )?;
        }
        let Dictionary { additions, names, code, .. } = &mut open.dictionary;
        if !additions.contexts.is_empty() || !additions.stack_parents.is_empty() {
            segment::append_block(&transaction, "dictionary", additions)?;
        }
        if !names.is_empty() {
            segment::append_block(&transaction, "names", names)?;
        }
        for (module, function) in code.iter() {
            let row = params![module, function.address as i64, format::encode(function)?];
            transaction.prepare_cached("REPLACE INTO code VALUES (?, ?, ?)")?.execute(row)?;
        }
        // Row IDs are kept only once the transaction has committed.
        let mut new_rows = Vec::new();
        for (start, window) in open.windows.iter_mut().filter(|(_, window)| window.is_dirty) {
            let counts =
                Counts::new(window.counts.iter().map(|(key, count)| (*key, *count)).collect());
            let row = params![
                window.row,
                start,
                counts.len() as i64,
                window.lost as i64,
                format::encode(&counts)?
            ];
            transaction
                .prepare_cached("REPLACE INTO windows VALUES (?, 0, ?, NULL, ?, ?, ?)")?
                .execute(row)?;
            new_rows.push((&mut window.row, transaction.last_insert_rowid()));
        }
        for (row, span) in &mut open.coverage {
            transaction
                .prepare_cached("REPLACE INTO coverage VALUES (?, ?, ?)")?
                .execute(params![*row, span.start, span.end])?;
            new_rows.push((row, transaction.last_insert_rowid()));
        }
        transaction.commit()?;

        new_rows.into_iter().for_each(|(row, id)| *row = Some(id));
        (*additions, *names, *code) = Default::default();
        // A sample that comes later for a closed window gets a row of its own.
        let current = rollup::start_of(0, now.div_euclid(NANOS_PER_SECOND));
        open.windows.retain(|start, window| {
            window.is_dirty = false;
            *start == current
        });
        open.coverage.drain(..open.coverage.len().saturating_sub(1));
        self.health.stored.add(std::mem::take(&mut open.unwritten_samples));
        self.health.stored_nanos.add(std::mem::take(&mut open.unwritten_nanos));
        Ok(())
    }

    pub fn set_aside(&mut self, path: &Path, cause: &str) {
        let is_open = path == self.open.path;
        if is_open {
            self.open.connection = None;
        }
        self.folder.set_aside(path, cause);
        if is_open {
            // These refer to stacks that only the damaged file has.
            self.health.lost_in_store.add(self.open.unwritten_samples);
            self.begin_segment();
        }
    }

    /// Whether the segment being written is as old or as large as it should get.
    pub fn is_segment_full(&self, now: i64) -> bool {
        let max_age = (self.retention.max_age_nanos() / SEGMENTS_RETAINED as i64)
            .clamp(TIERS[0] * NANOS_PER_SECOND, MAX_SEGMENT_AGE);
        self.open.begun.is_some_and(|begun| (now - begun).abs() > max_age)
            || self.open.dictionary.size() > DICTIONARY_BYTES
            || folder::size(&self.open.path) > self.retention.max_size.0 / SEGMENTS_RETAINED
    }

    /// Call after a successful flush.
    pub fn begin_segment(&mut self) {
        self.open = Open::new(self.folder.next_segment());
        self.generation += 1;
    }

    /// Rolls windows up, and deletes what is no longer retained. Call after a flush.
    pub fn maintain(&mut self, now: i64) {
        self.open.dictionary.forget_idle_contexts(std::time::Instant::now());
        let expiry = now.saturating_sub(self.retention.max_age_nanos());
        let mut room = self.retention.max_size.0 - self.retention.max_size.0 / SEGMENTS_RETAINED;
        // Oldest first: on a full disk, only deleting can make the room that the rest needs.
        let closed: Vec<_> =
            self.folder.segments().into_iter().filter(|path| *path != self.open.path).collect();
        let fitting = closed
            .iter()
            .rev()
            .take_while(|path| {
                room.checked_sub(folder::size(path)).inspect(|left| room = *left).is_some()
            })
            .count();
        let (excess, kept) = closed.split_at(closed.len() - fitting);
        excess.iter().for_each(|path| delete(path));

        let is_written = self.open.connection.is_some() && !self.has_news();
        for path in kept.iter().chain(Some(&self.open.path.clone()).filter(|_| is_written)) {
            let result = segment::open(path).and_then(|mut connection| {
                if *path != self.open.path
                    && segment::coverage(&connection)?.iter().all(|span| span.end < expiry)
                {
                    delete(path);
                    return Ok(());
                }
                segment::compact(&mut connection, "dictionary")?;
                segment::compact(&mut connection, "names")?;
                rollup::maintain(&mut connection, now, expiry)
            });
            if let Err(SegmentError::Damaged(cause)) = result {
                self.set_aside(path, &cause);
            }
        }
        self.open.coverage.iter_mut().for_each(|(_, span)| {
            span.start = span.start.max(rollup::expired_until(expiry)).min(span.end)
        });
    }
}

fn delete(path: &Path) {
    match fs::remove_file(path) {
        Ok(()) => _ = fs::remove_file(path.with_extension("db-journal")),
        Err(error) => log::warn!("cannot delete {}: {error}", path.display()),
    }
}
