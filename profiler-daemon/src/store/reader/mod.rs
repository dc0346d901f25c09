//! Reads a range of history as a [`Profile`].

mod code;
mod improve;
mod tally;
mod translate;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    time::Instant,
};

use profiler_analysis::{
    Profile,
    profile::{Meta, ProfileBuilder},
    query::{Detail, Selection},
    time::Span,
};

pub use self::code::Origins;
use self::{tally::Tally, translate::Translator};
use super::{
    Folder, plan,
    rollup::{self, TIERS},
    segment::{self, SegmentError},
    tables::{NameTables, Tables},
    timestamp,
};
use crate::{
    event::Event,
    symbolize::Symbolizer,
    sys::{self, NANOS_PER_SECOND},
};

/// The most samples and stack frames in an answer, which then takes about 200 MiB.
const MAX_SIZE: usize = 4_000_000;

pub struct Request<'a> {
    pub range: Span,
    pub selection: &'a Selection,
    pub detail: Detail,
    /// If set, only this user's processes are read, and kernel frames are folded into one.
    pub only_user: Option<u32>,
    pub deadline: Instant,
    /// If set, modules that lack debug information are named anew when some has been installed.
    pub symbolizer: Option<&'a Symbolizer>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "the answer would have more than {MAX_SIZE} stacks and frames: ask for a shorter range or fewer processes"
    )]
    TooLarge,
    #[error("the query took too long: ask for a shorter range")]
    TooSlow,
    #[error("cannot read {}: {cause}", .path.display())]
    Unavailable { path: PathBuf, cause: String },
}

enum Failure {
    Segment(SegmentError),
    Limit(ReadError),
}

impl From<SegmentError> for Failure {
    fn from(error: SegmentError) -> Self {
        Self::Segment(error)
    }
}

struct Reading<'a> {
    request: &'a Request<'a>,
    builder: ProfileBuilder,
    meta: Meta,
    coverage: Vec<Range<i64>>,
    /// The requested range, widened to whole windows, in seconds.
    reached: Range<i64>,
    size: usize,
    /// The tier whose windows are the steps of a timeline.
    step_tier: usize,
    origins: Origins,
}

/// A damaged segment is passed to `on_damage`, and its time becomes a gap.
pub fn read(
    folder: &Folder,
    request: &Request<'_>,
    mut on_damage: impl FnMut(&Path, String),
) -> Result<(Profile, Origins), ReadError> {
    let Span { start, end } = request.range;
    let last = end.as_second() - i64::from(end.subsec_nanosecond() == 0);
    let seconds = rollup::start_of(0, start.as_second())..rollup::start_of(0, last) + TIERS[0];
    let event =
        request.selection.event.as_ref().and_then(|it| it.parse().ok()).unwrap_or(Event::CPU);
    let mut reading = Reading {
        request,
        builder: ProfileBuilder::default(),
        meta: Meta::new(event.name(), event.unit()),
        coverage: Vec::new(),
        reached: seconds.clone(),
        size: 0,
        step_tier: rollup::tier_for_timeline(&seconds, sys::wall_nanos() / NANOS_PER_SECOND),
        origins: Origins::default(),
    };
    for path in folder.segments() {
        match reading.add_segment(&path, &seconds) {
            Ok(()) => {}
            Err(Failure::Limit(error)) => return Err(error),
            Err(Failure::Segment(SegmentError::Damaged(cause))) => on_damage(&path, cause),
            // Retention has just deleted it.
            Err(Failure::Segment(_)) if !path.exists() => {}
            Err(Failure::Segment(SegmentError::Unavailable(cause))) => {
                return Err(ReadError::Unavailable { path, cause });
            }
        }
    }
    let Reading { builder, mut meta, coverage, reached, mut origins, .. } = reading;
    origins.reached = reached.end;
    (meta.span, meta.gaps) = plan::covered(coverage, &in_nanos(&reached));
    Ok((builder.finish(meta).ok_or(ReadError::TooLarge)?, origins))
}

fn in_nanos(seconds: &Range<i64>) -> Range<i64> {
    seconds.start.saturating_mul(NANOS_PER_SECOND)..seconds.end.saturating_mul(NANOS_PER_SECOND)
}

impl Reading<'_> {
    /// Adds nothing unless the whole segment could be read.
    fn add_segment(&mut self, path: &Path, seconds: &Range<i64>) -> Result<(), Failure> {
        let request = self.request;
        let mut connection = segment::open(path)?;
        // One transaction, so that a roll-up cannot make a sample count twice or not at all.
        let transaction = connection.transaction().map_err(SegmentError::from)?;
        let coverage = segment::coverage(&transaction)?;
        let longest = TIERS.len() - 1;
        let nearby = rollup::start_of(longest, seconds.start)
            ..rollup::start_of(longest, seconds.end) + TIERS[longest];
        let step = (request.detail == Detail::Timeline).then_some(self.step_tier);
        let windows = plan::choose(
            &rollup::rows(&transaction, nearby)?,
            seconds,
            match step {
                _ if request.detail == Detail::Threads || request.selection.tid.is_some() => 0,
                step => step.map_or(i64::MAX, |tier| TIERS[tier]),
            },
        );
        if windows.is_empty() {
            self.coverage.extend(coverage);
            return Ok(());
        }

        let tables = Tables::read(&transaction)?;
        let mut names = NameTables::read(&transaction, &tables)?;
        let mut tally = Tally::new(&tables, request);
        let mut lost_samples = 0_u64;
        for window in &windows {
            let (counts, lost) = segment::window(&transaction, window.id)?;
            if let Some(tier) = step {
                let start = rollup::start_of(tier, window.start);
                let Range { start, end } = in_nanos(&(start..start + TIERS[tier]));
                tally.begin_step(Span { start: timestamp(start), end: timestamp(end) });
            }
            tally.add(&counts)?;
            lost_samples = lost_samples.saturating_add(lost);
            if self.size + tally.len() > MAX_SIZE {
                return Err(Failure::Limit(ReadError::TooLarge));
            } else if Instant::now() > request.deadline {
                return Err(Failure::Limit(ReadError::TooSlow));
            }
        }
        drop(transaction);

        let used = tally.used_stacks();
        if let Some(symbolizer) = request.symbolizer {
            improve::improve(
                &connection,
                &tables,
                &mut names,
                &used,
                symbolizer,
                request.deadline,
            )?;
        }
        self.meta.period = tally.period.unwrap_or(self.meta.period);
        let translator =
            Translator::new(&tables, &names, request.only_user.is_some(), &mut self.builder);
        translator.add(&used, tally);
        self.size = self.builder.size();
        for id in tables.modules_on(&used) {
            self.origins.note(&tables.modules[id as usize], path.into(), id);
        }
        self.meta.lost_samples = self.meta.lost_samples.saturating_add(lost_samples);
        self.coverage.extend(coverage);
        for window in windows {
            self.reached = self.reached.start.min(window.start)..self.reached.end.max(window.end());
        }
        Ok(())
    }
}
