//! The samples after selection and shaping: what every query folds over.

use std::{cell::RefCell, hash::Hash};

use indexmap::IndexMap;
use profiler_profile::{
    Dictionary, Labels, LocationId, Meta, Part, ProcessStart, Profile, ReadError, SampleSource,
    code::CodeSource,
    key,
    marker::MERGED,
    memory,
    symbols::{NamedProfile, Outlined, Style, SymbolFrame, Symbols},
};

use crate::{
    Query, QueryError, Selection, Shaping, Summary,
    attribute::{Attribution, Cost},
    flags::Pattern,
    merge::Merger,
    reshape,
    summary::{Totals, percent},
};

/// So much of the stacks and samples stays in memory. The rest is read again for each fold.
const MAX_KEPT_BYTES: usize = 96 << 20;

/// About the most that one binary's code takes, with its lines.
const MAX_CODE_BYTES: usize = 8 << 20;

pub struct View<'a> {
    pub(crate) dictionary: Dictionary,
    pub(crate) meta: Meta,
    pub(crate) symbols: Symbols,
    pub summary: Summary,
    pub(crate) full_names: bool,
    filter: Filter,
    /// The first parts, filtered. There is at least one.
    kept: Vec<Part>,
    /// Has the other parts, if there are any.
    rest: Option<RefCell<&'a mut dyn SampleSource>>,
    /// Set if the rest could not be read again, so that a fold missed some samples.
    failure: RefCell<Option<ReadError>>,
    /// The marker for [`Merger`], if there is more than one part.
    merged: Option<LocationId>,
}

/// Makes a part of the source into one of the view.
#[derive(Default)]
struct Filter {
    /// By label set.
    is_selected: Vec<bool>,
    /// `None` leaves stacks as they are stored.
    shaping: Option<Shaping>,
    /// For `--focus` and `--ignore`: whether each location matches, and whether a stack must have a match.
    patterns: Vec<(Vec<bool>, bool)>,
}

impl Filter {
    fn apply(&self, dictionary: &Dictionary, part: &mut Part) {
        if let Some(shaping) = &self.shaping {
            reshape(dictionary, part, shaping);
        }
        self.drop_samples(part);
    }

    fn drop_samples(&self, part: &mut Part) {
        part.samples.retain(|sample| self.is_selected[sample.labels.index()]);
        for (is_match, must_match) in &self.patterns {
            let has_match = part.fold_stacks(false, |above, at| above || is_match[at.index()]);
            part.samples.retain(|sample| has_match[sample.stack.index()] == *must_match);
        }
    }
}

/// What the first reading learns.
#[derive(Default)]
struct Survey {
    /// By location and by label set.
    is_used: Vec<bool>,
    has_samples: Vec<bool>,
    outlined: Outlined,
    totals: Totals,
    kept: Vec<Part>,
    /// Of all parts.
    bytes: usize,
    parts: usize,
}

impl Survey {
    fn add(&mut self, dictionary: &Dictionary, part: Part) {
        self.is_used.resize(dictionary.locations().len(), false);
        part.mark_locations(&mut self.is_used);
        self.has_samples.resize(dictionary.label_sets().len(), false);
        part.samples.iter().for_each(|sample| self.has_samples[sample.labels.index()] = true);
        self.outlined.observe(dictionary, &part);
        self.totals.add(dictionary, &part);
        (self.bytes, self.parts) = (self.bytes + part.bytes(), self.parts + 1);
        if self.parts == 1 || self.bytes <= MAX_KEPT_BYTES {
            self.kept.push(part);
        }
    }
}

impl<'a> View<'a> {
    /// Fails if no sample is left.
    pub fn new(source: &'a mut dyn SampleSource, query: &Query) -> Result<Self, QueryError> {
        Self::read(source, query, Some(query.shaping.clone()))
    }

    /// The same, but stacks keep all their frames, so that the result can be queried again.
    pub fn with_all_frames(
        source: &'a mut dyn SampleSource,
        query: &Query,
    ) -> Result<Self, QueryError> {
        Self::read(source, query, None)
    }

    fn read(
        source: &'a mut dyn SampleSource,
        query: &Query,
        shaping: Option<Shaping>,
    ) -> Result<Self, QueryError> {
        let (mut filter, selection) = (Filter { shaping, ..Filter::default() }, &query.selection);
        let (mut dictionary, mut survey) = (Dictionary::default(), Survey::default());
        let meta = source.read(&mut dictionary, &mut |dictionary, mut part| {
            let new_labels = dictionary.label_sets().iter().skip(filter.is_selected.len());
            filter.is_selected.extend(new_labels.map(|labels| selection.matches(labels)));
            filter.apply(dictionary, &mut part);
            survey.add(dictionary, part);
        })?;
        if let Some(event) = selection.event.as_ref().filter(|event| !meta.is_of(event)) {
            return Err(QueryError::NoSamples(format!(
                "there are no samples of the event {event:?}: these are of {:?}",
                meta.event
            )));
        }
        if !survey.has_samples.contains(&true) {
            return Err(nothing_selected(selection));
        }

        let merged = (survey.parts > 1).then(|| dictionary.add_marker(MERGED));
        survey.is_used.resize(dictionary.locations().len(), false);
        merged.inspect(|at| survey.is_used[at.index()] = true);
        let Shaping { no_inline, full_names, .. } = query.shaping;
        let mut view = Self {
            symbols: Symbols::new(
                &dictionary,
                &survey.is_used,
                &survey.outlined,
                Style { no_inline, full_names },
            ),
            summary: survey.totals.summary(&meta),
            rest: (survey.parts > survey.kept.len()).then(|| RefCell::new(source)),
            kept: survey.kept,
            failure: RefCell::default(),
            dictionary,
            meta,
            full_names,
            filter,
            merged,
        };
        memory::check()?;
        if selection.pid.is_some() {
            view.keep_latest_process(&survey.has_samples);
        }
        view.apply_patterns(&query.shaping)?;
        Ok(view)
    }

    /// Of the processes that had one PID.
    fn keep_latest_process(&mut self, has_samples: &[bool]) {
        let start = |labels: &Labels| labels.parse::<ProcessStart>(key::PROCESS_START);
        let starts: Vec<_> = self.dictionary.label_sets().iter().map(start).collect();
        let sampled =
            || starts.iter().zip(has_samples).filter(|(_, has)| **has).map(|(start, _)| start);
        if sampled().min() != sampled().max() {
            let latest = sampled().max().copied();
            self.keep_labels(|labels| Some(start(labels)) == latest);
        }
    }

    pub(crate) fn keep_labels(&mut self, is_kept: impl Fn(&Labels) -> bool) {
        let sets = self.filter.is_selected.iter_mut().zip(self.dictionary.label_sets());
        sets.for_each(|(is_selected, labels)| *is_selected &= is_kept(labels));
        self.filter_again();
    }

    fn apply_patterns(&mut self, shaping: &Shaping) -> Result<(), QueryError> {
        for (flag, pattern, must_match) in
            [("focus", &shaping.focus, true), ("ignore", &shaping.ignore, false)]
        {
            let Some(pattern) = pattern else { continue };
            let by_symbol = Pattern::new(pattern)?.matches(&self.symbols.all);
            let is_match = |at: u32| {
                self.symbols
                    .frames(LocationId(at))
                    .iter()
                    .any(|frame| by_symbol[frame.symbol as usize])
            };
            self.filter.patterns.push((
                (0..self.dictionary.locations().len() as u32).map(is_match).collect(),
                must_match,
            ));
            if !self.filter_again() {
                self.check()?;
                return Err(QueryError::NoSamples(format!(
                    "--{flag} {pattern:?} leaves no samples"
                )));
            }
        }
        Ok(())
    }

    /// Returns whether any sample is left.
    fn filter_again(&mut self) -> bool {
        self.kept.iter_mut().for_each(|part| self.filter.drop_samples(part));
        let (mut totals, mut has_samples) = (Totals::default(), false);
        self.for_each_part(|part| {
            totals.add(&self.dictionary, part);
            has_samples |= !part.samples.is_empty();
        });
        self.summary = totals.summary(&self.meta);
        has_samples
    }

    /// A result that comes of it holds only if [`Self::check`] then passes.
    pub(crate) fn for_each_part(&self, mut visit: impl FnMut(&Part)) {
        // A fold may rely on a first part, for which the reading has reserved memory.
        let mut is_first = true;
        let mut visit = |part: &Part| {
            if std::mem::take(&mut is_first) || memory::reserve(part.working_bytes()).is_ok() {
                visit(part);
            }
        };
        self.kept.iter().for_each(&mut visit);
        let Some(source) = self.rest.as_ref().filter(|_| self.failure.borrow().is_none()) else {
            return;
        };
        let result = source.borrow_mut().replay(self.kept.len(), &mut |mut part| {
            self.filter.apply(&self.dictionary, &mut part);
            visit(&part);
        });
        self.failure.replace(result.err());
    }

    pub(crate) fn check(&self) -> Result<(), QueryError> {
        memory::check()?;
        self.failure.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// The self and total value of the groups that `groups_of` gives each location. See [`Attribution`].
    pub(crate) fn attribute<K: Hash + Eq>(
        &self,
        groups_of: impl FnMut(LocationId, &mut Vec<K>),
    ) -> Vec<(K, Cost)> {
        let mut attribution = Attribution::new(&self.dictionary, groups_of);
        self.for_each_part(|part| attribution.add(part));
        attribution.finish()
    }

    /// Makes one part of all. If it would be larger than `limit`, the smallest stacks are merged.
    pub(crate) fn merge_parts(&mut self, limit: usize) {
        let Some(marker) = self.merged.take() else { return };
        let mut merger = Merger::new(marker, limit);
        // Those in memory are freed as they are added, and leave empty ones.
        self.kept.iter_mut().for_each(|part| merger.add(&std::mem::take(part)));
        self.for_each_part(|part| merger.add(part));
        (self.kept, self.rest) = (vec![merger.finish(&mut self.meta)], None);
        self.summary.warnings.clone_from(&self.meta.warnings);
    }

    pub(crate) fn into_profile(
        mut self,
        limit: usize,
    ) -> Result<(NamedProfile, Summary), QueryError> {
        self.merge_parts(limit);
        self.check()?;
        let profile = Profile {
            meta: self.meta,
            dictionary: self.dictionary,
            part: self.kept.pop().unwrap_or_default(),
        };
        Ok((NamedProfile { profile, symbols: self.symbols }, self.summary))
    }

    /// A value as answers give it, and its percentage of the total.
    pub(crate) fn share(&self, value: i64) -> (f64, f64) {
        let value = self.meta.present(value);
        (value, percent(value, self.summary.total))
    }

    /// The frames that count as calls: a stitch marker only qualifies the next one.
    pub(crate) fn calls_at(&self, at: LocationId) -> &[SymbolFrame] {
        if self.is_stitch(at) { &[] } else { self.symbols.frames(at) }
    }

    pub(crate) fn is_stitch(&self, at: LocationId) -> bool {
        self.dictionary.stitch_at(at).is_some()
    }

    /// Gets the code of the `wanted` locations. Returns why some binaries' is missing, the busiest first.
    pub(crate) fn fetch_code(
        &mut self,
        wanted: impl Fn(&Self, LocationId) -> bool,
        source: CodeSource<'_>,
    ) -> Vec<String> {
        let dictionary = &self.dictionary;
        let mut lacking = self.attribute(|at, groups| {
            let location = dictionary.location(at);
            let is_lacking = dictionary.is_in_binary(location)
                && dictionary.code_at(location.module, location.address).is_none();
            groups.extend(
                (is_lacking && wanted(self, at)).then_some((location.module, location.address)),
            );
        });
        lacking.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.total.abs()));
        let mut by_module: IndexMap<_, Vec<u64>> = IndexMap::new();
        for ((module, address), _) in lacking {
            by_module.entry(module).or_default().push(address);
        }
        let mut notes = Vec::new();
        for (module, addresses) in by_module {
            if memory::reserve(MAX_CODE_BYTES).is_err() {
                break;
            }
            match source(self.dictionary.module(module), &addresses) {
                Ok(functions) => self.dictionary.add_code(module, functions),
                Err(cause) => notes.push(cause),
            }
        }
        notes
    }
}

fn nothing_selected(selection: &Selection) -> QueryError {
    QueryError::NoSamples(match selection.describe().as_str() {
        "" if selection.hide_idle => "there are no samples but of idle threads".into(),
        "" => "there are no samples".into(),
        flags => format!("no sample matches {flags}"),
    })
}
