//! Questions about history.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use jiff::{Timestamp, ZonedDateTime};
use profiler_profile::{
    Dictionary, Event, EventSet, Keys, Labels, Meta, Needs, Part, Profile, ReadError, SampleSource,
    code::CodeSource,
    key, memory,
    time::{Span, TimeError, resolve_range},
};
use profiler_query::{Events, QueryError, Question, Refined, Reply, Selection};
use profiler_store::{Bookmark, Finding, Folder, Origins, Reader, Request, StoreHandle};
use profiler_symbolize::Symbolizer;

/// The most time that a question may take.
const TIME_LIMIT: Duration = Duration::from_secs(100);

/// The most stack frames and samples of one event in a question about several.
const MAX_COLLECTED: usize = 1_000_000;

/// A data folder as someone sees it at some time.
pub struct Archive<'a> {
    pub(crate) folder: &'a Folder,
    pub(crate) symbolizer: Option<&'a Symbolizer>,
    /// Is told what a query comes across.
    pub(crate) store: Option<&'a StoreHandle>,
    pub(crate) bookmark: Option<&'a Bookmark>,
    /// If set, only what that user may see without being root.
    pub only_user: Option<u32>,
    pub now: Timestamp,
    /// For every answer.
    pub warnings: Vec<String>,
    /// The same, while history cannot be written.
    pub(crate) unwritten: Option<String>,
    /// Those that are being sampled.
    pub(crate) events: EventSet,
    /// For all of its readings together.
    pub(crate) deadline: Instant,
}

/// The times that a question is about.
#[derive(Clone, Copy)]
pub struct Ranges {
    pub selected: Span,
    /// For `diff`.
    pub base: Option<Span>,
}

impl Ranges {
    pub fn of(question: &Question, now: &ZonedDateTime) -> Result<Self, QueryError> {
        let usage = |error: TimeError| QueryError::Usage(error.to_string());
        let Selection { since, until, .. } = &question.query().selection;
        let selected = resolve_range(since.as_deref(), until.as_deref(), now).map_err(usage)?;
        let base = match question {
            Question::Diff(options) => options.base_range(selected, now).map_err(usage)?,
            _ => None,
        };
        Ok(Self { selected, base })
    }
}

/// What a reading found, even if it found no samples.
#[derive(Default)]
pub struct Extent {
    /// The part of the range in which anything was recorded.
    pub covered: Option<Span>,
    /// Where its last window ends, in seconds since 1970. Old history comes in long windows.
    pub reached: i64,
    /// The warnings that tell of samples which history should have had.
    pub missing: Vec<String>,
    origins: Rc<RefCell<Origins>>,
}

/// A reader that is opened when it is first read, as a base's range depends on the selection's extent.
struct Source<'a> {
    open: &'a dyn Fn() -> Reader<'a>,
    reader: Option<Reader<'a>>,
    warnings: &'a [String],
    unwritten: Option<&'a String>,
    extent: &'a RefCell<Extent>,
}

impl SampleSource for Source<'_> {
    fn read(
        &mut self,
        dictionary: &mut Dictionary,
        visit: &mut dyn FnMut(&mut Dictionary, Part),
    ) -> Result<Meta, ReadError> {
        let reader = self.reader.insert((self.open)());
        let mut meta = reader.read(dictionary, visit)?;
        meta.warnings.extend(self.unwritten.into_iter().chain(self.warnings).cloned());
        self.extent.replace(Extent {
            covered: meta.span,
            reached: reader.reached().end,
            missing: reader.damage().iter().chain(self.unwritten).cloned().collect(),
            origins: reader.origins(),
        });
        Ok(meta)
    }

    fn replay(&mut self, skipped: usize, visit: &mut dyn FnMut(Part)) -> Result<(), ReadError> {
        self.reader.as_mut().map_or(Ok(()), |reader| reader.replay(skipped, visit))
    }
}

fn event_of(selection: &Selection) -> Result<Event, QueryError> {
    let heap_type = |name: &str| Event::named(name).filter(|it| Event::HEAP.sampled().has(*it));
    let name = selection.event.as_deref().unwrap_or(Event::CPU.name());
    let event = heap_type(name).map_or_else(|| name.parse(), Ok).map_err(QueryError::Usage)?;
    let types = if event == Event::HEAP { event.sample_types() } else { vec![event] };
    let wanted = types
        .iter()
        .find(|it| selection.sample_type.as_ref().is_none_or(|wanted| wanted == it.name()));
    wanted.copied().ok_or_else(|| {
        let (names, other) = (
            Vec::from_iter(types.iter().map(|it| it.name())).join(" or "),
            selection.sample_type.as_deref().unwrap_or_default(),
        );
        QueryError::Usage(format!("history has the sample type {names}, not {other:?}"))
    })
}

/// An archive, for a question about several events.
struct Across<'a> {
    archive: &'a Archive<'a>,
    /// Of the first reading.
    extent: RefCell<Option<Extent>>,
}

impl Events for Across<'_> {
    fn names(&self) -> Vec<String> {
        let usual = EventSet::sampled_for(&[Event::WALL, Event::MEMORY]);
        EventSet(usual.0 | self.archive.events.0).iter().map(|event| event.to_string()).collect()
    }

    fn collect(
        &self,
        selection: &Selection,
        needs: &Needs,
        range: Span,
    ) -> Result<Profile, QueryError> {
        let (profile, extent) = self.archive.collect(selection, needs, range, MAX_COLLECTED)?;
        self.extent.borrow_mut().get_or_insert(extent);
        Ok(profile)
    }
}

impl<'a> Archive<'a> {
    /// Of a folder that no engine runs on.
    pub fn new(folder: &'a Folder) -> Self {
        Self {
            folder,
            symbolizer: None,
            store: None,
            bookmark: None,
            only_user: None,
            now: Timestamp::now(),
            warnings: Vec::new(),
            unwritten: None,
            events: EventSet::default(),
            deadline: Instant::now() + TIME_LIMIT,
        }
    }

    /// Of a recording, only what has been written since `bookmark` was last used. Nothing is named anew.
    pub fn after(self, bookmark: &'a Bookmark) -> Self {
        Self { bookmark: Some(bookmark), symbolizer: None, ..self }
    }

    /// Gives `fold` the selection's samples, the base's, and their code.
    fn with_sources<T>(
        &self,
        selection: &Selection,
        needs: &Needs,
        ranges: Ranges,
        fold: impl FnOnce(
            &mut dyn SampleSource,
            &mut dyn SampleSource,
            CodeSource<'_>,
        ) -> Result<T, QueryError>,
    ) -> (Result<T, QueryError>, Extent) {
        let event = match event_of(selection) {
            Ok(event) => event,
            Err(error) => return (Err(error), Extent::default()),
        };
        let deadline = self.deadline;
        // What a thread waits for takes its stack to tell.
        let (has_waits, is_heap) =
            ([Event::OFF_CPU, Event::WALL].contains(&event), Event::HEAP.sampled().has(event));
        let (first_selection, mut needs) =
            (if has_waits { selection.of_any_wait() } else { selection.clone() }, needs.clone());
        if has_waits && (needs.has_label(key::WAIT) || needs.has_label(key::REASON)) {
            needs.stacks = true;
            if let Keys::Only(keys) = &mut needs.labels {
                keys.push(key::WAIT.into());
            }
        }
        let select = |labels: &Labels| first_selection.matches(labels);
        let report = |finding: Finding| {
            self.store.into_iter().zip([finding]).for_each(|(store, finding)| store.report(finding))
        };
        let open = |range: Span| {
            let Self { only_user, now, symbolizer, bookmark, .. } = *self;
            Reader::new(
                self.folder,
                Request {
                    range,
                    event,
                    select: &select,
                    needs: needs.clone(),
                    only_user,
                    now,
                    deadline,
                    symbolizer,
                    bookmark,
                    report: &report,
                },
            )
        };
        let (extent, base_extent) = (RefCell::<Extent>::default(), RefCell::default());
        let base_range = || base_before(ranges, extent.borrow().covered);
        let (open_selected, open_base) =
            (|| open(ranges.selected), || open(base_range().unwrap_or(ranges.selected)));
        let [mut selected, mut base] = [
            Source {
                open: &open_selected,
                reader: None,
                warnings: &self.warnings,
                unwritten: self.unwritten.as_ref(),
                extent: &extent,
            },
            Source {
                open: &open_base,
                reader: None,
                warnings: &[],
                unwritten: None,
                extent: &base_extent,
            },
        ]
        .map(|source| -> Box<dyn SampleSource> {
            if has_waits || is_heap {
                Box::new(Refined::new(source, is_heap))
            } else {
                Box::new(source)
            }
        });
        let result = fold(&mut *selected, &mut *base, &mut |module, addresses| {
            extent.borrow().origins.borrow().code(module, addresses, self.symbolizer, deadline)
        });
        drop((selected, base));
        let result = match ranges.base.zip(extent.borrow().covered) {
            Some(_) if base_range().is_none() => Err(QueryError::Usage(
                "the base lies within the selection's first window: begin it earlier".into(),
            )),
            _ => result,
        };
        (unless_out_of_memory(result), extent.into_inner())
    }

    pub fn answer(
        &self,
        question: &Question,
        ranges: Ranges,
    ) -> (Result<Reply, QueryError>, Extent) {
        if question.is_across_events() {
            let across = Across { archive: self, extent: RefCell::default() };
            return (
                unless_out_of_memory(question.answer_across(&across, ranges.selected)),
                across.extent.into_inner().unwrap_or_default(),
            );
        }
        self.with_sources(
            &question.query().selection,
            &question.needs(),
            ranges,
            |source, base, code| question.answer(source, ranges.base.map(|_| base), code),
        )
    }

    /// A profile of at most about `limit` stack frames and samples. It may be empty.
    pub fn collect(
        &self,
        selection: &Selection,
        needs: &Needs,
        range: Span,
        limit: usize,
    ) -> Result<(Profile, Extent), QueryError> {
        let ranges = Ranges { selected: range, base: None };
        let (profile, extent) = self.with_sources(selection, needs, ranges, |source, _, _| {
            Ok(profiler_query::collect(source, limit)?)
        });
        Ok((profile?, extent))
    }
}

/// Work that was refused memory has stopped early, so whatever came of it is wrong.
fn unless_out_of_memory<T>(result: Result<T, QueryError>) -> Result<T, QueryError> {
    memory::check()?;
    result
}

/// Both ranges grow to whole windows, and the one at their border belongs to the selection. `None` if
/// that leaves nothing of the base.
fn base_before(Ranges { selected, base }: Ranges, covered: Option<Span>) -> Option<Span> {
    let (base, border) =
        (base?, covered.map_or(selected.start, |span| span.start.min(selected.start)));
    let end = if base.end <= selected.start { base.end.min(border) } else { base.end };
    (base.start < end).then_some(Span { end, ..base })
}
