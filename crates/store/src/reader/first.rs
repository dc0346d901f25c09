//! The first reading of a segment, which decides what is selected and fills in the query's dictionary.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use profiler_profile::{
    Dictionary, Event, Labels, LocationId, Part, ProcessStart, ReadError, key, marker, memory, wait,
};
use profiler_sys::users::user_name;
use rustc_hash::FxHashMap;

use super::{
    Finding, Found, Origins, Request, Visited,
    improve::improve,
    scan::{Failure, Resolver, Selected, Subject},
    translate::Translator,
};
use crate::{
    disk::messages::Context,
    error::SegmentError,
    segment::Segment,
    stacks::Tables,
    tables::{Contexts, NameTables},
};

/// An answer tells apart about 1.3 million processes, and an export about 400,000 threads.
const MAX_LABEL_PAIRS: usize = 4_000_000;

/// About what a query keeps for one thread of one context, with its labels.
const SELECTION_BYTES: usize = 1024;

/// A query spends at most this long on naming anew.
const NAMING_TIMEOUT: Duration = Duration::from_secs(15);

/// What the readings of all segments add to.
pub struct Gathered {
    pub origins: Rc<RefCell<Origins>>,
    /// The weight of the latest samples.
    pub period: i64,
    /// In all the label sets that were added.
    label_pairs: usize,
    magnitude: i64,
    user_names: FxHashMap<u32, Option<String>>,
    naming_deadline: Instant,
}

impl Gathered {
    pub fn new(deadline: Instant) -> Self {
        let naming_deadline = deadline.min(Instant::now() + NAMING_TIMEOUT);
        Self {
            origins: Rc::default(),
            period: 0,
            label_pairs: 0,
            magnitude: 0,
            user_names: FxHashMap::default(),
            naming_deadline,
        }
    }
}

pub(super) struct FirstReading<'a> {
    pub request: &'a Request<'a>,
    pub segment: &'a Segment,
    pub contexts: Contexts,
    pub visited: Visited,
    pub gathered: &'a mut Gathered,
    pub dictionary: &'a mut Dictionary,
    pub visit: &'a mut dyn FnMut(&mut Dictionary, Part),
}

impl FirstReading<'_> {
    /// The stored ones, and those that the context's own fields give.
    fn labels(&mut self, context: &Context, Subject { tid, labels: own, .. }: Subject) -> Labels {
        let mut labels: Labels =
            context.labels.iter().map(|label| (&label.key, &label.value)).collect();
        labels.append(self.visited.label_sets.get(own).cloned().unwrap_or_default());
        if self
            .request
            .only_user
            .is_some_and(|user| labels.parse(key::BEHIND_UID).is_some_and(|it: u32| it != user))
        {
            labels.set(key::BEHIND, marker::ANOTHER_USER);
        }
        labels.retain(|key| key != key::BEHIND_UID);
        let is_running = self.request.event == Event::WALL && context.event == Event::CPU.name();
        labels.extend(is_running.then_some((key::WAIT, wait::RUNNING)));
        labels.add(key::PID, context.pid);
        labels.add(key::UID, context.uid);
        labels.add(
            key::PROCESS_START,
            ProcessStart { boot: context.boot, nanos_since_boot: context.start_time },
        );
        labels.extend((tid != 0).then_some((key::TID, tid)));
        // Looking a name up can be slow.
        if self.request.needs.has_label(key::USER) {
            let name = self
                .gathered
                .user_names
                .entry(context.uid)
                .or_insert_with(|| user_name(context.uid));
            labels.extend(name.as_ref().map(|name| (key::USER, name)));
        }
        labels
    }

    fn decide(&mut self, context: &Context, subject: Subject) -> Option<Selected> {
        let Request { event, select, needs, only_user, .. } = self.request;
        let is_visible = only_user.is_none_or(|user| context.uid == user && !context.private);
        if !is_visible || !Event::named(&context.event).is_some_and(|it| event.summands().has(it)) {
            return None;
        }
        let mut labels = Some(self.labels(context, subject)).filter(select)?;
        labels.retain(|key| needs.has_label(key));
        self.gathered.period = context.weight.try_into().unwrap_or(0);
        let (known, pairs) = (self.dictionary.label_sets().len(), labels.iter().count());
        let labels = self.dictionary.add_labels(labels);
        self.gathered.label_pairs += if labels.index() == known { pairs } else { 0 };
        Some(Selected { labels, weight: context.weight })
    }
}

impl Resolver for FirstReading<'_> {
    fn number_of(&mut self, labels: &Labels) -> Result<u32, SegmentError> {
        let sets = &mut self.visited.label_sets;
        let (before, number) = (sets.size(), sets.add(labels));
        memory::reserve(sets.size() - before)?;
        Ok(number)
    }

    fn select(&mut self, subject: Subject) -> Result<Option<Selected>, SegmentError> {
        if let Some(known) = self.visited.selected.get(&subject) {
            return Ok(*known);
        }
        memory::reserve(SELECTION_BYTES)?;
        let selected = self.decide(&self.contexts.get(subject.context)?, subject);
        self.visited.selected.insert(subject, selected);
        Ok(selected)
    }

    fn translate(&mut self, tables: &Tables, used: &[u32]) -> Result<(), SegmentError> {
        let Visited { path, locations, .. } = &mut self.visited;
        locations.resize(tables.locations.len().max(locations.len()), None);
        let mut is_new = vec![false; tables.locations.len()];
        for location in used.iter().map(|stack| tables.stacks[*stack as usize].1 as usize) {
            is_new[location] = locations[location].is_none();
        }
        let new: Vec<u32> = (0..is_new.len() as u32).filter(|id| is_new[*id as usize]).collect();
        let mut modules = BTreeSet::new();
        modules.extend(new.iter().map(|id| tables.locations[*id as usize].module));
        if modules.is_empty() {
            return Ok(());
        }

        let mut names = NameTables::read(self.segment, tables, |module| modules.contains(&module))?;
        if let Some(symbolizer) = self.request.symbolizer {
            let better =
                improve(tables, &names, &modules, symbolizer, self.gathered.naming_deadline);
            better.iter().try_for_each(|(module, list)| names.extend(*module, list.clone()))?;
            if !better.is_empty() {
                (self.request.report)(Finding((path.clone(), Found::Names(better))));
            }
        }
        let mut translator = Translator::new(tables, &names, self.request, self.dictionary);
        for id in new {
            locations[id as usize] = Some(translator.location(id));
        }
        for module in modules {
            self.gathered.origins.borrow_mut().note(
                &tables.modules[module as usize],
                path.clone(),
                module,
            );
        }
        Ok(())
    }

    fn locations(&self) -> &[Option<LocationId>] {
        &self.visited.locations
    }

    fn visit(&mut self, part: Part) -> Result<(), Failure> {
        if self.gathered.label_pairs > MAX_LABEL_PAIRS {
            return Err(Failure::Query(ReadError::TooManyLabels));
        }
        memory::reserve(part.working_bytes()).map_err(Failure::Query)?;
        let sum = part
            .samples
            .iter()
            .try_fold(self.gathered.magnitude, |sum, sample| sum.checked_add(sample.value));
        self.gathered.magnitude = sum.ok_or(Failure::Query(ReadError::Overflow))?;
        self.visited.parts += 1;
        (self.visit)(self.dictionary, part);
        Ok(())
    }
}
