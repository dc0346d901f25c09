//! Adds up the windows of one segment, for the samples that a request may and wants to see.

use indexmap::IndexSet;
use profiler_analysis::{
    profile::{Labels, ProcessStart},
    time::Span,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Detail, Request, Selection};
use crate::{
    process::cgroup,
    store::{
        format::{Context, Counts},
        segment::SegmentError,
        tables::Tables,
    },
};

/// A count of samples, and their value.
type Sum = (u64, i64);

pub struct Tally<'a> {
    tables: &'a Tables,
    request: &'a Request<'a>,
    pub labels: IndexSet<Labels, FxBuildHasher>,
    /// By context and thread: the index in `labels`, or `None` if it is not selected.
    selected: FxHashMap<(u32, u32), Option<u32>>,
    /// For a timeline, the step that is being added.
    step: Option<Span>,
    /// The sums for the first labels, by stack. With [`Detail::Stacks`] there are no others.
    first: Vec<Sum>,
    others: FxHashMap<(u32, u32), Sum>,
    pub period: Option<i64>,
}

fn labels(context: &Context, tid: u32) -> Labels {
    let path = context.cgroup.as_deref();
    Labels {
        pid: Some(context.pid),
        tid: Some(tid).filter(|tid| *tid != 0),
        uid: Some(context.uid),
        process_start: Some(ProcessStart {
            boot: context.boot,
            nanos_since_boot: context.start_time,
        }),
        process: Some(context.process.clone()),
        thread: Some(context.thread.clone()),
        unit: path.and_then(cgroup::unit).map(String::from),
        cgroup: Some(path.unwrap_or("/").into()),
        container: path.and_then(cgroup::container).map(String::from),
        team: context.team,
        step: None,
        other: Vec::new(),
    }
}

/// A timeline has each set of labels once for each step, so it keeps only those that it shows or selects by.
fn coarsen(labels: Labels, selection: &Selection) -> Labels {
    let is_one_process = selection.pid.is_some();
    Labels {
        pid: labels.pid.filter(|_| is_one_process),
        process_start: labels.process_start.filter(|_| is_one_process),
        cgroup: labels.cgroup.filter(|_| selection.cgroup.is_some() || selection.unit.is_some()),
        thread: None,
        team: None,
        ..labels
    }
}

impl<'a> Tally<'a> {
    pub fn new(tables: &'a Tables, request: &'a Request<'a>) -> Self {
        Self {
            tables,
            request,
            labels: IndexSet::default(),
            selected: FxHashMap::default(),
            step: None,
            first: vec![(0, 0); tables.stacks.len()],
            others: FxHashMap::default(),
            period: None,
        }
    }

    pub fn len(&self) -> usize {
        /// A set of labels takes as much memory as this many stacks.
        const LABELS: usize = 10;
        self.others.len() + LABELS * self.labels.len()
    }

    fn select(&mut self, id: u32, context: &Context, tid: u32) -> Option<u32> {
        let Request { selection, detail, only_user, .. } = *self.request;
        let tid = if detail == Detail::Threads || selection.tid.is_some() { tid } else { 0 };
        *self.selected.entry((id, tid)).or_insert_with(|| {
            let is_visible = only_user.is_none_or(|user| context.uid == user && !context.private);
            let is_wanted =
                is_visible && context.event == selection.event.as_deref().unwrap_or("cpu");
            let labels = is_wanted
                .then(|| Labels { step: self.step, ..labels(context, tid) })
                .filter(|labels| selection.matches(labels))?;
            let labels =
                if detail == Detail::Timeline { coarsen(labels, selection) } else { labels };
            self.period = i64::try_from(context.weight).ok();
            let is_merged = detail == Detail::Stacks && !self.labels.is_empty();
            Some(if is_merged { 0 } else { self.labels.insert_full(labels).0 as u32 })
        })
    }

    /// What is added next is in this step of a timeline.
    pub fn begin_step(&mut self, step: Span) {
        if self.step.replace(step) != Some(step) {
            self.selected.clear();
        }
    }

    pub fn add(&mut self, counts: &Counts) -> Result<(), SegmentError> {
        let missing = || SegmentError::damaged("a window refers to something that is missing");
        for (key, entries) in counts.runs() {
            let context = self.tables.contexts.get(key.context as usize).ok_or_else(missing)?;
            let Some(labels) = self.select(key.context, context, key.tid) else { continue };
            // A timeline has no stacks.
            let merged = self.step.map(|_| 0);
            for (stack, count) in entries.map(|(stack, count)| (merged.unwrap_or(stack), count)) {
                let first = self.first.get_mut(stack as usize).ok_or_else(missing)?;
                let sum = if labels == 0 {
                    first
                } else {
                    self.others.entry((labels, stack)).or_default()
                };
                *sum = (
                    sum.0.saturating_add(count),
                    sum.1.saturating_add_unsigned(count.saturating_mul(context.weight)),
                );
            }
        }
        Ok(())
    }

    /// The labels, stack and sum of everything counted.
    pub fn sums(&self) -> impl Iterator<Item = (u32, u32, Sum)> {
        let first = self
            .first
            .iter()
            .zip(0..)
            .filter(|(sum, _)| sum.0 > 0)
            .map(|(sum, stack)| (0, stack, *sum));
        first.chain(self.others.iter().map(|((labels, stack), sum)| (*labels, *stack, *sum)))
    }

    /// For each stack, whether it or one below it was counted.
    pub fn used_stacks(&self) -> Vec<bool> {
        let mut used = vec![false; self.tables.stacks.len()];
        self.sums().for_each(|(_, stack, _)| used[stack as usize] = true);
        for (stack, (parent, _)) in self.tables.stacks.iter().enumerate().rev() {
            used[*parent as usize] |= used[stack];
        }
        used
    }
}
