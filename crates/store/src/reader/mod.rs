//! Reads a range of history as a stream of samples. It opens every segment read-only.

mod code;
mod first;
mod improve;
mod scan;
mod tally;
mod translate;

use std::{
    cell::RefCell,
    ffi::OsString,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
    sync::RwLockReadGuard,
    time::Instant,
};

use jiff::{SignedDuration, Timestamp};
use profiler_profile::{
    Dictionary, Event, EventSet, Keys, Labels, LocationId, Meta, Needs, Part, ReadError,
    SampleSource, key, steps::TICK_NANOS, time::Span,
};
use profiler_symbolize::Symbolizer;
use profiler_sys::{NANOS_PER_SECOND, proc::CpuTicks};
use rusqlite::TransactionBehavior;
use rustc_hash::FxHashMap;

pub use self::code::Origins;
use self::{
    first::{FirstReading, Gathered},
    scan::{Failure, Resolver, Selected, Shape, Subject, Totals, Window},
};
use crate::{
    Folder,
    disk::{Conditions, LabelSets, messages::NameList},
    error::SegmentError,
    plan, rollup,
    segment::Segment,
    stacks::Tables,
    tables::Contexts,
    timestamp,
    window::{self, TIERS},
};

/// Less stolen time than this share is within the noise of any answer.
const NOTABLE_STEAL: f64 = 0.03;
/// Fewer clock ticks say too little of the share.
const MIN_STOLEN_TICKS: u64 = 5;

pub struct Request<'a> {
    pub range: Span,
    pub event: Event,
    /// Sees all the labels of a sample, and says whether it is wanted.
    pub select: &'a dyn Fn(&Labels) -> bool,
    pub needs: Needs,
    /// If set, only this user's processes are read, and kernel frames are folded into one.
    pub only_user: Option<u32>,
    pub now: Timestamp,
    pub deadline: Instant,
    /// If set, modules that lack debug information are named anew when some has been installed.
    pub symbolizer: Option<&'a Symbolizer>,
    /// If set, only the windows past it are read, and it is moved past those.
    pub bookmark: Option<&'a Bookmark>,
    /// Should pass it to [`History::apply`](crate::History::apply).
    pub report: &'a dyn Fn(Finding),
}

/// How far a recording has been read: the last window of each segment, by its name, as it may move to another folder.
#[derive(Default)]
pub struct Bookmark(RefCell<FxHashMap<OsString, i64>>);

impl Bookmark {
    fn advance(&self, segment: &Path, rows: &mut Vec<window::Row>) {
        let mut by_segment = self.0.borrow_mut();
        let last = by_segment.entry(segment.file_name().unwrap_or_default().into()).or_default();
        rows.retain(|row| row.id > *last);
        *last = rows.iter().map(|row| row.id).max().unwrap_or(*last);
    }
}

/// Something that a query came across in a segment, for the writer to act on.
pub struct Finding(pub(crate) (PathBuf, Found));

pub(crate) enum Found {
    Damage(String),
    /// Each with its module.
    Names(Vec<(u32, NameList)>),
}

/// What the first reading learned of one segment.
struct Visited {
    path: PathBuf,
    windows: Vec<Window>,
    label_sets: LabelSets,
    selected: FxHashMap<Subject, Option<Selected>>,
    /// By the segment's ID.
    locations: Vec<Option<LocationId>>,
    parts: usize,
}

pub struct Reader<'a> {
    folder: &'a Folder,
    request: Request<'a>,
    _keeps_maintenance_out: RwLockReadGuard<'a, ()>,
    visited: Vec<Visited>,
    /// In seconds: the requested range in whole windows, and what that has grown to.
    seconds: Range<i64>,
    reached: Range<i64>,
    /// In seconds: where the windows begin that may still be written anew. A recording has none.
    open: Range<i64>,
    /// Why some of the range is missing, each a sentence.
    damage: Vec<String>,
    /// The length of a step in nanoseconds, if the question needs any.
    step: Option<i64>,
    gathered: Gathered,
}

fn in_nanos(seconds: &Range<i64>) -> Range<i64> {
    seconds.start.saturating_mul(NANOS_PER_SECOND)..seconds.end.saturating_mul(NANOS_PER_SECOND)
}

fn steal_warning(CpuTicks { busy, stolen }: CpuTicks) -> Option<String> {
    let share = stolen as f64 / busy.max(1) as f64;
    (share >= NOTABLE_STEAL && stolen >= MIN_STOLEN_TICKS).then(|| {
        format!(
            "the host of this virtual machine took CPU time away: these seconds include it, and may be {:.0}% above what `time` reports",
            100.0 * share
        )
    })
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a Folder, request: Request<'a>) -> Self {
        let Span { start, end } = request.range;
        let last = end.as_second() - i64::from(end.subsec_nanosecond() == 0);
        let seconds =
            rollup::start_of(0, start.as_second().max(0))..rollup::start_of(0, last) + TIERS[0];
        let step = || match folder.is_recording() {
            true => TICK_NANOS,
            false => {
                TIERS[rollup::tier_for_timeline(&seconds, request.now.as_second())]
                    * NANOS_PER_SECOND
            }
        };
        // Windows that begin after the deadline are left from before the clock was set back.
        let left = request.deadline.saturating_duration_since(Instant::now()).as_secs() as i64;
        let open = folder.complete_until().as_second()..Timestamp::now().as_second() + left + 1;
        Self {
            folder,
            open: if folder.is_recording() { 0..0 } else { open },
            damage: Vec::new(),
            _keeps_maintenance_out: folder.begin_reading(),
            visited: Vec::new(),
            step: request.needs.steps.then(step),
            reached: seconds.clone(),
            seconds,
            gathered: Gathered::new(request.deadline),
            request,
        }
    }

    /// The time that the windows read so far span, in seconds since 1970. It includes the requested range.
    pub fn reached(&self) -> Range<i64> {
        self.reached.clone()
    }

    /// Those of its warnings that tell of damage.
    pub fn damage(&self) -> &[String] {
        &self.damage
    }

    /// It is filled in as the reader reads.
    pub fn origins(&self) -> Rc<RefCell<Origins>> {
        self.gathered.origins.clone()
    }

    fn shape(&self) -> Shape {
        let Request { needs, only_user, deadline, .. } = &self.request;
        Shape {
            has_stacks: needs.stacks,
            has_threads: needs.has_label(key::TID),
            has_unique_labels: key::UNIQUE.iter().any(|it| needs.has_label(it)),
            has_ticks: self.step == Some(TICK_NANOS),
            fold_kernel: only_user.is_some(),
            deadline: *deadline,
        }
    }

    /// A question that takes whatever labels there are does not.
    fn asks_for_unique_labels(&self) -> bool {
        matches!(self.request.needs.labels, Keys::Only(_)) && self.shape().has_unique_labels
    }

    /// No window of the range begins before this, in seconds.
    fn earliest_start(&self) -> i64 {
        rollup::start_of(TIERS.len() - 1, self.seconds.start)
    }

    /// Chooses the windows, and reads what may change. Also returns the segment's coverage.
    fn plan(
        &self,
        path: &Path,
        segment: &Segment,
    ) -> Result<(Vec<Window>, Vec<Range<i64>>), SegmentError> {
        let _consistent = segment.transaction(TransactionBehavior::Deferred)?;
        let top_tier = TIERS.len() - 1;
        let nearby =
            self.earliest_start()..rollup::start_of(top_tier, self.seconds.end) + TIERS[top_tier];
        // Only the shortest windows have thread IDs and unique labels.
        let longest = if self.shape().has_threads || self.asks_for_unique_labels() {
            0
        } else {
            self.step.map_or(i64::MAX, |step| step / NANOS_PER_SECOND)
        };
        let (mut windows, mut rows) = (Vec::new(), window::rows(segment, nearby)?);
        self.request.bookmark.inspect(|it| it.advance(path, &mut rows));
        for row in plan::choose(&rows, &self.seconds, longest) {
            let offset = (row.start - self.earliest_start()).saturating_mul(NANOS_PER_SECOND);
            let step = self.step.map_or(0, |step| offset / step);
            let is_open = row.tier == 0 && self.open.contains(&row.start);
            let snapshot = is_open.then(|| window::read(segment, &row)).transpose()?;
            windows.push(Window { row, step: step.try_into().unwrap_or(u32::MAX), snapshot });
        }
        Ok((windows, segment.coverage()?))
    }

    /// Returns the segment's coverage too.
    fn read_segment(
        &mut self,
        path: &Path,
        dictionary: &mut Dictionary,
        visit: &mut dyn FnMut(&mut Dictionary, Part),
    ) -> Result<(Totals, Vec<Range<i64>>), Failure> {
        let segment = Segment::open_to_read(path)?;
        let (windows, coverage) = self.plan(path, &segment)?;
        if windows.is_empty() {
            return Ok((Totals::default(), coverage));
        }
        for Window { row, .. } in &windows {
            self.reached = self.reached.start.min(row.start)..self.reached.end.max(row.end());
        }
        let (shape, contexts) = (self.shape(), Contexts::read(&segment)?);
        let visited = Visited {
            path: path.into(),
            windows: Vec::new(),
            label_sets: LabelSets::default(),
            selected: FxHashMap::default(),
            locations: Vec::new(),
            parts: 0,
        };
        let mut reading = FirstReading {
            request: &self.request,
            segment: &segment,
            contexts,
            visited,
            gathered: &mut self.gathered,
            dictionary,
            visit,
        };
        let totals = scan::scan(&segment, &windows, shape, &mut reading);

        // The parts from before the damage have been counted, and cannot be taken back.
        if let Err(Failure::Segment(SegmentError::Damaged(cause))) = &totals
            && reading.visited.parts > 0
        {
            (self.request.report)(Finding((path.into(), Found::Damage(cause.clone()))));
            return Err(SegmentError::unavailable(
                "it is damaged, and is being set aside: ask again",
            )
            .into());
        }
        let mut visited = Visited { windows, ..reading.visited };
        visited.selected.retain(|_, selected| selected.is_some());
        visited.selected.shrink_to_fit();
        self.visited.extend((visited.parts > 0).then_some(visited));
        Ok((totals?, coverage))
    }
}

impl SampleSource for Reader<'_> {
    /// A damaged segment is reported, and its time becomes a gap.
    fn read(
        &mut self,
        dictionary: &mut Dictionary,
        visit: &mut dyn FnMut(&mut Dictionary, Part),
    ) -> Result<Meta, ReadError> {
        let event = self.request.event;
        let mut meta = Meta::new(event.name(), event.unit());
        let (mut coverage, mut conditions) = (Vec::new(), Conditions::default());
        let (mut damaged, mut damaged_seconds) = (self.folder.damaged_files().len(), 0_i64);
        for path in self.folder.segments() {
            match self.read_segment(&path, dictionary, visit) {
                Ok((totals, covered)) => {
                    meta.lost_samples = meta.lost_samples.saturating_add(totals.lost_samples);
                    conditions += totals.conditions;
                    coverage.extend(plan::without(
                        covered,
                        &Vec::from_iter(totals.damaged.iter().map(in_nanos)),
                    ));
                    damaged_seconds = totals.damaged.iter().fold(damaged_seconds, |sum, it| {
                        sum.saturating_add(it.end.saturating_sub(it.start))
                    });
                }
                Err(Failure::Query(error)) => return Err(error),
                Err(Failure::Segment(SegmentError::Damaged(cause))) => {
                    damaged += 1;
                    (self.request.report)(Finding((path, Found::Damage(cause))));
                }
                Err(Failure::Segment(_)) if !path.exists() => {}
                Err(Failure::Segment(SegmentError::Unavailable(cause))) => {
                    return Err(ReadError::Unavailable { path, cause });
                }
            }
        }

        meta.period = self.gathered.period;
        (meta.span, meta.gaps) = plan::covered(coverage, &in_nanos(&self.reached));
        let first = self.earliest_start().saturating_mul(NANOS_PER_SECOND);
        meta.first_step = self.step.map(|step| Span {
            start: timestamp(first),
            end: timestamp(first.saturating_add(step)),
        });
        meta.warnings.extend(steal_warning(conditions.cpu_ticks).filter(|_| event == Event::CPU));
        let needed = if event == Event::WALL { event.sampled() } else { EventSet::of(&[event]) };
        let lacking =
            Vec::from_iter(needed.iter().filter(|it| conditions.off.has(*it)).map(Event::name));
        meta.is_partial = !lacking.is_empty();
        meta.warnings.extend(meta.is_partial.then(|| {
            let verb = if lacking.len() > 1 { "were" } else { "was" };
            format!("{} {verb} not sampled for some or all of this time", lacking.join(" and "))
        }));
        // These are counts of pages and seconds.
        meta.counts_samples = event != Event::RESIDENT;
        let margin = SignedDuration::from_secs(TIERS[0]);
        let asked_until = self.request.range.end.min(self.request.now);
        let is_covered = meta.gaps.is_empty()
            && meta.span.is_some_and(|span| {
                span.start.duration_since(self.request.range.start) < margin
                    && asked_until.duration_since(span.end) < margin
            });
        self.damage.extend((damaged_seconds > 0).then(|| {
            format!("{damaged_seconds} s of this time are missing, because their part of history is damaged")
        }));
        if damaged > 0 && !is_covered {
            self.damage.push(format!("some of this time may have been in the {damaged} damaged files of history that `profctl status` lists"));
        }
        meta.warnings.extend_from_slice(&self.damage);
        Ok(meta)
    }

    fn replay(&mut self, mut skipped: usize, visit: &mut dyn FnMut(Part)) -> Result<(), ReadError> {
        for visited in &self.visited {
            let mut replay =
                Replay { visited, skipped: skipped.min(visited.parts), seen: 0, visit };
            skipped -= replay.skipped;
            if replay.skipped == visited.parts {
                continue;
            }
            let segment = Segment::open_to_read(&visited.path).map_err(Failure::from);
            match segment.and_then(|segment| {
                scan::scan(&segment, &visited.windows, self.shape(), &mut replay)
            }) {
                Err(Failure::Query(error)) => return Err(error),
                Err(Failure::Segment(cause)) if replay.seen < visited.parts => {
                    return Err(ReadError::Unavailable {
                        path: visited.path.clone(),
                        cause: cause.to_string(),
                    });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// A later reading, which needs neither contexts nor names.
struct Replay<'a> {
    visited: &'a Visited,
    skipped: usize,
    seen: usize,
    visit: &'a mut dyn FnMut(Part),
}

impl Resolver for Replay<'_> {
    fn number_of(&mut self, labels: &Labels) -> Result<u32, SegmentError> {
        Ok(self.visited.label_sets.find(labels).unwrap_or(u32::MAX))
    }

    fn select(&mut self, subject: Subject) -> Result<Option<Selected>, SegmentError> {
        Ok(self.visited.selected.get(&subject).copied().flatten())
    }

    fn translate(&mut self, _: &Tables, _: &[u32]) -> Result<(), SegmentError> {
        Ok(())
    }

    fn locations(&self) -> &[Option<LocationId>] {
        &self.visited.locations
    }

    fn visit(&mut self, part: Part) -> Result<(), Failure> {
        if (self.skipped..self.visited.parts).contains(&self.seen) {
            (self.visit)(part);
        }
        self.seen += 1;
        Ok(())
    }
}
