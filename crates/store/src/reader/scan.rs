//! Goes through the chosen windows of one segment, as often as a query needs.

use std::{ops::Range, time::Instant};

use profiler_profile::{Labels, LabelsId, LocationId, Part, ReadError};

use super::tally::{Group, Tally};
use crate::{
    disk::{Conditions, Key},
    error::SegmentError,
    segment::Segment,
    stacks::Tables,
    window::{self, Contents, Row},
};

/// A part is ended once it has this many sums.
const PART_SUMS: usize = 400_000;

pub enum Failure {
    Segment(SegmentError),
    Query(ReadError),
}

impl From<SegmentError> for Failure {
    fn from(error: SegmentError) -> Self {
        Self::Segment(error)
    }
}

/// The labels of a context's samples in the query's dictionary, and what each weighs.
#[derive(Clone, Copy)]
pub struct Selected {
    pub labels: LabelsId,
    pub weight: u64,
}

/// All that decides the labels of some samples.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subject {
    pub context: u32,
    pub tid: u32,
    /// From [`Resolver::number_of`].
    pub labels: u32,
}

pub struct Window {
    pub row: Row,
    pub step: u32,
    /// Set for a window that is still being written, so that every reading finds the same in it.
    pub snapshot: Option<Contents>,
}

/// How to read the windows.
#[derive(Clone, Copy)]
pub struct Shape {
    pub has_stacks: bool,
    pub has_threads: bool,
    pub has_unique_labels: bool,
    /// Whether the steps within a window are told apart.
    pub has_ticks: bool,
    pub fold_kernel: bool,
    pub deadline: Instant,
}

/// What differs between the first reading and the later ones.
pub trait Resolver {
    /// Gives a sample's own labels a number that is the same in all windows.
    fn number_of(&mut self, labels: &Labels) -> Result<u32, SegmentError>;
    /// `None` if its samples are not selected.
    fn select(&mut self, subject: Subject) -> Result<Option<Selected>, SegmentError>;
    /// Has the locations of the `used` stacks translated.
    fn translate(&mut self, tables: &Tables, used: &[u32]) -> Result<(), SegmentError>;
    /// By the segment's ID.
    fn locations(&self) -> &[Option<LocationId>];
    fn visit(&mut self, part: Part) -> Result<(), Failure>;
}

/// What the windows say besides their counts.
#[derive(Default)]
pub struct Totals {
    pub lost_samples: u64,
    pub conditions: Conditions,
    /// In seconds.
    pub damaged: Vec<Range<i64>>,
}

pub fn scan(
    segment: &Segment,
    windows: &[Window],
    shape: Shape,
    resolver: &mut impl Resolver,
) -> Result<Totals, Failure> {
    let (mut tally, mut tables, mut totals) =
        (Tally::default(), Tables::default(), Totals::default());
    for Window { row, step, snapshot } in windows {
        if Instant::now() > shape.deadline {
            return Err(Failure::Query(ReadError::TooSlow));
        }
        let Contents { counts, lost } =
            snapshot.clone().map_or_else(|| window::read(segment, row), Ok)?;
        totals.damaged.extend(counts.damaged.as_chunks().0.iter().map(|[start, end]| *start..*end));
        totals.lost_samples = totals.lost_samples.saturating_add(lost);
        totals.conditions += counts.conditions();

        let wanted = |it: Labels| if shape.has_unique_labels { it } else { it.without_unique() };
        let numbers = counts.label_sets.iter().map(|it| resolver.number_of(&wanted(it)));
        let numbers: Vec<u32> = numbers.collect::<Result<_, _>>()?;
        for (Key { context, tid, step: tick, labels, .. }, entries) in counts.runs() {
            let tid = if shape.has_threads { tid } else { 0 };
            let subject = Subject { context, tid, labels: numbers[labels as usize] };
            let Some(Selected { labels, weight }) = resolver.select(subject)? else { continue };
            let entries =
                entries.map(|(stack, count)| (if shape.has_stacks { stack } else { 0 }, count));
            let step = step.saturating_add(if shape.has_ticks { tick.into() } else { 0 });
            tally.add(Group { labels, step }, weight, entries)?;
            if tally.len() >= PART_SUMS {
                end_part(segment, std::mem::take(&mut tally), &mut tables, shape, resolver)?;
            }
        }
    }
    if !tally.is_empty() {
        end_part(segment, tally, &mut tables, shape, resolver)?;
    }
    Ok(totals)
}

fn end_part(
    segment: &Segment,
    tally: Tally,
    tables: &mut Tables,
    shape: Shape,
    resolver: &mut impl Resolver,
) -> Result<(), Failure> {
    if tally.stacks_needed() > tables.stacks.len() {
        *tables = Tables::read(segment, tally.stacks_needed())?;
    }
    let used = tally.used_stacks(tables)?;
    resolver.translate(tables, &used)?;
    let location_of = |id: u32| *resolver.locations().get(id as usize)?;
    let part = tally.into_part(tables, &used, shape.fold_kernel, location_of)?;
    resolver.visit(part)
}
