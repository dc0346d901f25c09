//! Writes history. Times are nanoseconds since 1970, and always the caller's.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use profiler_health::Health;
use profiler_profile::{
    Event, EventSet,
    code::{Architecture, FunctionCode},
    steps::TICK_NANOS,
};
use profiler_sample::{Batch, Sample};
use profiler_settings::Retention;
use profiler_symbolize::Named;
use profiler_sys::NANOS_PER_SECOND;
use rusqlite::{TransactionBehavior, params};
use rustc_hash::FxHashMap;

use crate::{
    Finding, Folder, Key, Version,
    dictionary::{Dictionary, Unnamed, Unwritten},
    disk,
    disk::{Branches, Conditions, Counts, LabelSets},
    error::SegmentError,
    folder,
    heat::Hot,
    naming::Urgency,
    reader::Found,
    retention,
    retention::SEGMENTS_RETAINED,
    rollup,
    segment::Segment,
    stacks::Tables,
    tables::{Contexts, NameTables},
    upgrade::upgrade,
    window::TIERS,
};

/// A new segment is begun when the dictionary takes this much memory. While nothing can be
/// written, samples are dropped once it takes three times as much.
const DICTIONARY_BYTES: usize = 12 << 20;
/// The most counts and windows that wait in memory for a disk that is full.
const MAX_UNWRITTEN_ENTRIES: usize = 1 << 20;
const MAX_UNWRITTEN_WINDOWS: usize = 8640;
const MAX_UNWRITTEN_LABEL_BYTES: usize = 32 << 20;
const MAX_UNWRITTEN_CODE: usize = 4 << 20;
const MAX_SEGMENT_AGE: i64 = 86_400 * NANOS_PER_SECOND;

/// Clocks drift by less than this between two batches, unless they are stepped.
const COVERAGE_SLACK: i64 = NANOS_PER_SECOND / 10;

#[derive(Default)]
struct Window {
    row: Option<i64>,
    counts: FxHashMap<Key, u64>,
    label_sets: LabelSets,
    lost: u64,
    conditions: Conditions,
    is_dirty: bool,
}

/// The segment being written.
struct Open {
    path: PathBuf,
    /// `None` until the file is open.
    segment: Option<Segment>,
    begun: Option<i64>,
    dictionary: Dictionary,
    /// By start, in seconds.
    windows: BTreeMap<i64, Window>,
    /// Each with its row, if it has one.
    coverage: Vec<(Option<i64>, Range<i64>)>,
    unwritten_samples: u64,
    unwritten_nanos: u64,
    /// Whether there is more to write than resident sizes, which an idle machine has too.
    has_stacks: bool,
}

pub struct History {
    folder: Arc<Folder>,
    pub retention: Retention,
    open: Open,
    /// Counts the segments begun, so that names for an abandoned one are not added to the next.
    generation: u64,
    /// Those of an earlier format that were there at the start, and have not been tried yet.
    to_upgrade: Vec<PathBuf>,
    /// No sample is still to come from before this. The folder learns it once they are written.
    complete_until: i64,
    boot_id: String,
    boot: u64,
    health: Arc<Health>,
}

impl Open {
    fn new(path: PathBuf) -> Self {
        Self {
            path,
            segment: None,
            begun: None,
            dictionary: Dictionary::default(),
            windows: BTreeMap::new(),
            coverage: Vec::new(),
            unwritten_samples: 0,
            unwritten_nanos: 0,
            has_stacks: false,
        }
    }

    /// `None` if it is of an earlier format, from another processor, or cannot be added to.
    fn resume(path: &Path) -> Result<Option<Self>, SegmentError> {
        let segment = Segment::open_to_write(path)?;
        if segment.version != Version::CURRENT || segment.architecture()? != Architecture::of_host()
        {
            return Ok(None);
        }
        let tables = Tables::read(&segment, usize::MAX)?;
        let names = NameTables::read(&segment, &tables, |_| true)?;
        let contexts = Contexts::read(&segment)?.len();
        let Some(dictionary) = Dictionary::resume(contexts, tables, &names) else {
            return Ok(None);
        };
        Ok(Some(Self {
            begun: segment.meta("begun")?,
            segment: Some(segment),
            dictionary,
            ..Self::new(path.into())
        }))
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
            other => other.ok()?,
        });
        let last_boot = folder.segments().iter().rev().find_map(|path| {
            let segment = Segment::open_to_read(path).ok()?;
            Some((segment.meta::<String>("boot_id").ok()??, segment.meta::<i64>("boot").ok()??))
        });
        let boot = match last_boot {
            Some((id, boot)) if id == boot_id => boot,
            other => {
                (now / NANOS_PER_SECOND).max(other.map_or(0, |(_, boot)| boot.saturating_add(1)))
            }
        };
        let next = folder.next_segment();
        let open = resumed.unwrap_or_else(|| Open::new(next));
        let is_old = |path: &PathBuf| {
            Segment::open_to_read(path).is_ok_and(|it| it.version != Version::CURRENT)
        };
        folder.set_complete_until(now);
        Self {
            complete_until: now,
            to_upgrade: folder.segments().into_iter().filter(is_old).collect(),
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
        let label_bytes: usize = self.open.windows.values().map(|it| it.label_sets.size()).sum();
        if entries > MAX_UNWRITTEN_ENTRIES
            || label_bytes > MAX_UNWRITTEN_LABEL_BYTES
            || self.open.windows.len() > MAX_UNWRITTEN_WINDOWS
            || self.open.dictionary.size() > 3 * DICTIONARY_BYTES
        {
            // The time is left uncovered, so that queries show it as a gap.
            self.health.lost_in_store.add(taken);
            return;
        }
        for sample in batch.samples.iter().filter(|sample| sample.count > 0) {
            let mut key = self.open.dictionary.key(sample, self.boot);
            if !sample.labels.is_empty() {
                key.labels = self.open.window(sample.time).label_sets.add(&sample.labels);
            }
            self.count(sample.time, key, sample.count);
            self.open.has_stacks |= sample.event != Event::RESIDENT;
            self.open.unwritten_nanos += if sample.event == Event::CPU { sample.weight } else { 0 };
        }
        self.open.dictionary.add_late_names(&batch.late_names);
        self.open.dictionary.end_batch();
        self.open.unwritten_samples += taken;
        if batch.lost > 0 {
            self.open.window(batch.covered.end).lost += batch.lost;
        }
        if taken > 0 {
            self.open.window(batch.covered.end - 1).conditions.cpu_ticks += batch.cpu_ticks;
        }
        let known = EventSet::all();
        let events = Conditions {
            on: batch.events,
            off: EventSet(known.0 & !batch.events.0),
            ..Conditions::default()
        };
        let began = rollup::start_of(0, batch.covered.start.div_euclid(NANOS_PER_SECOND));
        for (start, window) in &mut self.open.windows {
            // A late sample's window has a row of its own beside one that says what was on.
            if *start >= began || window.conditions.on == EventSet::default() {
                window.conditions += events;
            }
        }
        self.cover(batch.covered.clone());
        self.complete_until = batch.pending_since.unwrap_or(batch.covered.end);
    }

    /// Interns samples, but for their own labels, without counting them. The keys are valid until the next segment begins.
    pub fn keys(&mut self, samples: &[Sample]) -> Vec<Key> {
        let keys =
            samples.iter().map(|sample| self.open.dictionary.key(sample, self.boot)).collect();
        self.open.dictionary.end_batch();
        keys
    }

    pub fn count(&mut self, time: i64, mut key: Key, count: u64) {
        if self.folder.is_recording() {
            key.step = (time.rem_euclid(TIERS[0] * NANOS_PER_SECOND) / TICK_NANOS) as u8;
        }
        *self.open.window(time).counts.entry(key).or_default() += count;
    }

    pub fn cover(&mut self, span: Range<i64>) {
        self.open.begun.get_or_insert(span.start);
        self.complete_until = span.end;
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
        self.open.dictionary.heat.cool();
    }

    pub fn add_code(&mut self, (generation, module): (u64, u32), functions: Vec<FunctionCode>) {
        let code = &mut self.open.dictionary.unwritten.code;
        if generation == self.generation
            && code.iter().map(|(_, it)| it.bytes.len()).sum::<usize>() < MAX_UNWRITTEN_CODE
        {
            code.extend(functions.into_iter().map(|function| (module, function.into())));
        }
    }

    /// Whether anything besides the passing of time and resident sizes is unwritten.
    pub fn has_news(&self) -> bool {
        self.open.has_stacks
            || !self.open.dictionary.unwritten.names.is_empty()
            || !self.open.dictionary.unwritten.code.is_empty()
    }

    /// Writes all that is in memory, in one transaction. On failure it stays there for the next try.
    pub fn flush(&mut self, now: i64) -> bool {
        if let Err(error) = self.recover_from_deletion() {
            self.health
                .report(Health::WRITING, Some(format!("the data folder is gone, and {error:#}")));
            return false;
        }
        let mut result = self.write(now);
        while matches!(result, Err(SegmentError::Unavailable(_)))
            && let Some(path) = self.folder.move_on(&self.open.path)
        {
            (self.open.path, self.open.segment) = (path, None);
            result = self.write(now);
        }
        let problem = match &result {
            Err(SegmentError::Damaged(cause)) => {
                self.set_aside(&self.open.path.clone(), cause);
                None
            }
            Err(SegmentError::Unavailable(cause)) => Some(format!(
                "cannot write history to {}: {}; sampling goes on, and writing resumes by itself",
                self.folder.latest_path().display(),
                if self.is_disk_full() { "the disk is full" } else { cause },
            )),
            Ok(()) => None,
        };
        self.health.report(Health::WRITING, problem);
        result.is_ok()
    }

    /// For when there will be no next try.
    pub fn count_unwritten_as_lost(&mut self) {
        self.health.lost_in_store.add(std::mem::take(&mut self.open.unwritten_samples));
    }

    fn recover_from_deletion(&mut self) -> anyhow::Result<()> {
        self.folder.restore()?;
        if self.open.segment.is_some() && self.open.path.try_exists().is_ok_and(|exists| !exists) {
            self.abandon_segment();
        }
        Ok(())
    }

    /// What is unwritten refers to stacks that only that file has.
    fn abandon_segment(&mut self) {
        self.count_unwritten_as_lost();
        self.begin_segment();
    }

    fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(self.folder.latest_path())
            .is_ok_and(|it| it.f_bavail * it.f_frsize < 1 << 20)
    }

    fn write(&mut self, now: i64) -> Result<(), SegmentError> {
        let open = &mut self.open;
        open.dictionary.name_from_tables();
        let segment = match &mut open.segment {
            Some(segment) => &*segment,
            None if open.path.exists() => open.segment.insert(Segment::open_to_write(&open.path)?),
            None => open.segment.insert(Segment::create(&open.path)?),
        };
        let transaction = segment.transaction(TransactionBehavior::Immediate)?;
        // The first write of a run is the one whose coverage has no row yet.
        if open.coverage.first().is_none_or(|(row, _)| row.is_none()) {
            let meta = params![open.begun.unwrap_or(now), self.boot_id, self.boot as i64];
            transaction.execute(
                "REPLACE INTO meta VALUES ('begun', ?), ('boot_id', ?), ('boot', ?)",
                meta,
            )?;
        }
        write_unwritten(segment, &open.dictionary)?;

        // Row IDs are kept only once the transaction has committed.
        let mut new_rows = Vec::new();
        for (start, window) in open.windows.iter_mut().filter(|(_, window)| window.is_dirty) {
            let counted = window.counts.iter().map(|(key, count)| (*key, *count)).collect();
            let counts = Counts::new(counted, window.label_sets.clone());
            let entries = counts.cost();
            let blob = disk::encode_counts(&counts.under(window.conditions))?;
            let row = params![window.row, start, entries, window.lost as i64, blob];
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
        (open.dictionary.unwritten, open.has_stacks) = (Unwritten::default(), false);
        open.dictionary.stacks.unwritten = Branches::default();
        // A sample that comes later for a closed window gets a row of its own.
        let current = rollup::start_of(0, now.div_euclid(NANOS_PER_SECOND));
        open.windows.retain(|start, window| {
            window.is_dirty = false;
            *start == current && !self.folder.is_recording()
        });
        open.coverage.drain(..open.coverage.len().saturating_sub(1));
        self.folder.set_complete_until(self.complete_until.min(now));
        self.health.stored.add(std::mem::take(&mut open.unwritten_samples));
        self.health.stored_nanos.add(std::mem::take(&mut open.unwritten_nanos));
        Ok(())
    }

    /// Acts on what a query came across.
    pub fn apply(&mut self, finding: Finding) {
        match finding.0 {
            (path, Found::Damage(cause)) => self.set_aside(&path, &cause),
            // If this cannot be stored, the next query does the work again.
            (path, Found::Names(lists)) => {
                let segment = Segment::open_to_write(&path);
                if let Some(segment) = segment.ok().filter(|it| it.version == Version::CURRENT) {
                    _ = disk::encode_names(&lists).and_then(|it| segment.append("names", &it));
                }
            }
        }
    }

    fn set_aside(&mut self, path: &Path, cause: &str) {
        let is_open = path == self.open.path;
        if is_open {
            self.open.segment = None;
        }
        self.folder.set_aside(path, cause);
        if is_open {
            self.abandon_segment();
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
        self.open.dictionary.forget_idle_contexts(now);
        let expiry = now.saturating_sub(self.retention.max_age_nanos());
        retention::enforce_size(&self.folder, self.retention, &self.open.path);
        if self.folder.is_recording() {
            return;
        }
        retention::expire_damaged_files(&self.folder, expiry);
        // One at a time, as samples wait meanwhile.
        if let Some(path) = self.to_upgrade.pop().filter(|it| it.exists())
            && let Err(cause) = upgrade(&path)
        {
            log::warn!("{} keeps its format, and is not rolled up: {cause}", path.display());
        }
        let complete_until = self.folder.complete_until().as_second();
        let times = rollup::Times { now, expiry, complete_until };
        for path in self.folder.segments() {
            let is_open = path == self.open.path;
            if is_open
                && (self.has_news() || self.open.windows.values().any(|window| window.is_dirty))
            {
                continue;
            }
            if let Err(SegmentError::Damaged(cause)) = retention::maintain(&path, is_open, times) {
                self.set_aside(&path, &cause);
            }
        }
        self.open.coverage.iter_mut().for_each(|(_, span)| {
            span.start = span.start.max(rollup::expired_until(expiry)).min(span.end)
        });
    }
}

fn write_unwritten(segment: &Segment, dictionary: &Dictionary) -> Result<(), SegmentError> {
    let (Unwritten { contexts, names, code }, branches) =
        (&dictionary.unwritten, &dictionary.stacks.unwritten);
    if !contexts.is_empty() {
        segment.append("contexts", &disk::encode_records(contexts, disk::QUICK)?)?;
    }
    if !branches.parents.is_empty() {
        segment.append("stacks", &disk::compress(&branches.encode()?, disk::QUICK)?)?;
    }
    if !names.is_empty() {
        segment.append("names", &disk::encode_names(names)?)?;
    }
    for (module, function) in code {
        let row = params![module, function.address as i64, disk::encode(function)?];
        segment.connection.prepare_cached("REPLACE INTO code VALUES (?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}
