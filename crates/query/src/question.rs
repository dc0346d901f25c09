//! Every kind of question, what it needs of its samples, and who answers it.

use std::rc::Rc;

use clap::Parser;
use profiler_formats::{pack, pprof, svg};
use profiler_profile::{
    Keys, Needs, Profile, SampleSource, code::CodeSource, memory, symbols::NamedProfile, time::Span,
};
use serde::Serialize;

use crate::{
    Body, Events, Grouping, Query, QueryError, Row, Summary, View, annotate, callers, diff, doctor,
    explain, export, flame, labels, loops, mpi, offload, regions, roofline,
    study::{Studies, prepare},
    timeline, top, tree,
};

/// The most stack frames and samples in an exported file.
pub const MAX_EXPORTED: usize = 4_000_000;

#[derive(Clone, Debug, Parser)]
pub enum Question {
    Top(top::Options),
    Tree(tree::Options),
    Flame(tree::Options),
    Callers(callers::Options),
    Annotate(annotate::Options),
    Regions(regions::Options),
    Mpi(mpi::Options),
    Loops(loops::Options),
    Roofline(roofline::Options),
    Offload(offload::Options),
    Timeline(timeline::Options),
    Diff(diff::Options),
    Explain(explain::Options),
    Export(export::Options),
    Pack(Query),
    Labels(Query),
    Doctor(doctor::Options),
}

/// An answer, ready to be sent.
pub struct Reply {
    pub content_type: &'static str,
    pub summary: Summary,
    /// If it is worth a mention: the share of what is shown that lacks names, lines or callers.
    pub doubtful_percent: Option<f64>,
    pub body: Body,
}

impl Reply {
    fn file(content_type: &'static str, summary: Summary, body: Body) -> Self {
        Self { content_type, doubtful_percent: summary.doubtful_percent(None), summary, body }
    }

    fn showing<'a>(
        self,
        rows: impl IntoIterator<Item = &'a Row>,
        is_flawed: fn(&Row) -> bool,
    ) -> Self {
        let in_rows =
            rows.into_iter().filter(|row| is_flawed(row)).map(|row| row.self_percent).sum();
        Self { doubtful_percent: self.summary.doubtful_percent(Some(in_rows)), ..self }
    }

    /// For an answer that missing names and frames do not touch, or that tells of them itself.
    fn without_quality_warning(self) -> Self {
        Self { doubtful_percent: None, ..self }
    }

    /// Fails if some of the samples could not be read, as the answer is then wrong.
    fn json(view: &View<'_>, answer: impl Serialize + 'static) -> Result<Self, QueryError> {
        view.check()?;
        Ok(Self::file("application/json", view.summary.clone(), Body::json(answer)))
    }
}

/// The [`Query`] of a question that is borrowed either way.
macro_rules! query_of {
    ($question:expr) => {
        match $question {
            Question::Top(top::Options { query, .. })
            | Question::Tree(tree::Options { query, .. })
            | Question::Flame(tree::Options { query, .. })
            | Question::Callers(callers::Options { query, .. })
            | Question::Annotate(annotate::Options { query, .. })
            | Question::Regions(regions::Options { query, .. })
            | Question::Mpi(mpi::Options { query, .. })
            | Question::Loops(loops::Options { query, .. })
            | Question::Roofline(roofline::Options { query, .. })
            | Question::Offload(offload::Options { query, .. })
            | Question::Timeline(timeline::Options { query, .. })
            | Question::Diff(diff::Options { query, .. })
            | Question::Export(export::Options { query, .. })
            | Question::Doctor(doctor::Options { query, .. })
            | Question::Explain(explain::Options { query })
            | Question::Labels(query)
            | Question::Pack(query) => query,
        }
    };
}

impl Question {
    /// One of each kind, with no flag set.
    pub fn all() -> [Self; 17] {
        [
            Self::Labels(Default::default()),
            Self::Explain(Default::default()),
            Self::Top(Default::default()),
            Self::Tree(Default::default()),
            Self::Flame(Default::default()),
            Self::Callers(Default::default()),
            Self::Annotate(Default::default()),
            Self::Regions(Default::default()),
            Self::Mpi(Default::default()),
            Self::Loops(Default::default()),
            Self::Roofline(Default::default()),
            Self::Offload(Default::default()),
            Self::Timeline(Default::default()),
            Self::Diff(Default::default()),
            Self::Export(Default::default()),
            Self::Pack(Default::default()),
            Self::Doctor(Default::default()),
        ]
    }

    /// The last part of the question's route, which is also its command.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Top(_) => "top",
            Self::Tree(_) => "tree",
            Self::Flame(_) => "flame",
            Self::Callers(_) => "callers",
            Self::Annotate(_) => "annotate",
            Self::Regions(_) => "regions",
            Self::Mpi(_) => "mpi",
            Self::Loops(_) => "loops",
            Self::Roofline(_) => "roofline",
            Self::Offload(_) => "offload",
            Self::Timeline(_) => "timeline",
            Self::Diff(_) => "diff",
            Self::Explain(_) => "explain",
            Self::Export(_) => "export",
            Self::Pack(_) => "pack",
            Self::Labels(_) => "labels",
            Self::Doctor(_) => "doctor",
        }
    }

    pub fn query(&self) -> &Query {
        query_of!(self)
    }

    pub fn query_mut(&mut self) -> &mut Query {
        query_of!(self)
    }

    pub fn needs(&self) -> Needs {
        let Query { selection, shaping } = self.query();
        let own_keys = match self {
            Self::Pack(_) => return Needs::EVERYTHING,
            Self::Export(export::Options { format: export::Format::Firefox, .. }) => {
                return Needs::EVERYTHING;
            }
            Self::Export(export::Options { format: export::Format::Pprof, .. }) => {
                return Needs::ALL_BUT_STEPS;
            }
            Self::Labels(_) => return labels::needs(&selection.keys(), shaping.filters_stacks()),
            Self::Tree(options) | Self::Flame(options) => {
                options.by.iter().flat_map(Grouping::keys).collect()
            }
            Self::Top(options) => options.keys(),
            Self::Timeline(options) => options.by.keys(),
            Self::Regions(_) => regions::KEYS.to_vec(),
            Self::Mpi(_) => mpi::KEYS.to_vec(),
            _ => Vec::new(),
        };
        let keys = selection.keys().into_iter().chain(own_keys).map(String::from).collect();
        let is_timeline = matches!(self, Self::Timeline(_));
        Needs {
            labels: Keys::Only(keys),
            stacks: !is_timeline || shaping.filters_stacks(),
            addresses: match self {
                Self::Top(options) => options.by == Grouping::Loop,
                _ => !matches!(
                    self,
                    Self::Tree(_) | Self::Flame(_) | Self::Callers(_) | Self::Timeline(_)
                ),
            },
            steps: is_timeline,
        }
    }

    /// Whether it asks about machine code and files, and not functions and lines.
    fn is_about_code(&self) -> bool {
        match self {
            Self::Top(options) => {
                [Grouping::Module, Grouping::File, Grouping::Loop].contains(&options.by)
            }
            Self::Export(options) => options.format == export::Format::Llvm,
            Self::Annotate(_) | Self::Loops(_) | Self::Roofline(_) | Self::Offload(_) => true,
            _ => false,
        }
    }

    /// For a scraper, to which an idle process is no error: with no samples, it is an empty pprof.
    pub fn answer_even_if_empty(&self, mut profile: Profile) -> Result<Reply, QueryError> {
        let empty = NamedProfile::new(profile.extract(&[], Clone::clone));
        match self.answer(&mut profile, None, &mut |_, _| Ok(Vec::new())) {
            Err(QueryError::NoSamples(_)) => Ok(Reply::file(
                export::Format::Pprof.content_type(),
                Summary::of(&empty.profile.meta),
                export::Format::Pprof.body(empty)?,
            )),
            reply => reply,
        }
    }

    /// Whether it is for [`Self::answer_across`].
    pub fn is_across_events(&self) -> bool {
        match self {
            Self::Timeline(options) => {
                options.query.selection.event.as_deref() == Some(timeline::MEMORY)
            }
            _ => matches!(self, Self::Explain(_)),
        }
    }

    pub fn answer_across(&self, events: &dyn Events, range: Span) -> Result<Reply, QueryError> {
        let (summary, body) = match self {
            Self::Timeline(options) => timeline::of_memory(events, options, &self.needs(), range)
                .map(|it| (it.summary.clone(), Body::json(it)))?,
            _ => {
                let answer = explain::explain(
                    events,
                    &explain::Options { query: self.query().clone() },
                    range,
                )?;
                (answer.summary.clone(), Body::json(answer))
            }
        };
        Ok(Reply::file("application/json", summary, body).without_quality_warning())
    }

    /// Only `diff` uses a base. `code` is asked for the functions that the samples come with no code of.
    pub fn answer(
        &self,
        source: &mut dyn SampleSource,
        base: Option<&mut dyn SampleSource>,
        code: CodeSource<'_>,
    ) -> Result<Reply, QueryError> {
        let mut query = self.query().clone();
        query.shaping.no_activities = self.is_about_code();
        let mut view = match self {
            Self::Pack(_) => View::with_all_frames(source, &query)?,
            _ => View::new(source, &query)?,
        };
        match self {
            Self::Top(options) => {
                let answer = Rc::new(top::top(&mut view, options, code)?);
                let reply = Reply::json(&view, answer.clone())?;
                Ok(match options.by {
                    Grouping::Line | Grouping::File => {
                        reply.showing(&answer.rows, |row| row.file.is_none() && row.is_in_binary())
                    }
                    _ if options.by.is_of_code() => reply.showing(&answer.rows, Row::lacks_name),
                    _ => reply.without_quality_warning(),
                })
            }
            Self::Tree(options) => {
                view.merge_parts(tree::MAX_STACKS);
                let answer = Rc::new(tree::tree(&view, options));
                Ok(Reply::json(&view, answer.clone())?
                    .showing(answer.rows.iter().map(|node| &node.row), Row::lacks_name))
            }
            Self::Flame(options) => {
                view.merge_parts(tree::MAX_STACKS);
                Reply::json(&view, flame::flame(&view, options))
            }
            Self::Labels(_) => {
                // It borrows from the view, and is small.
                let answer = serde_json::json!(labels::labels(&view));
                Reply::json(&view, answer).map(Reply::without_quality_warning)
            }
            Self::Callers(options) => {
                memory::reserve(view.symbols.bytes_as_rows())?;
                let answer = Rc::new(callers::callers(&view, options)?);
                let rows = answer.callers.iter().chain(&answer.callees).map(|call| &call.row);
                Ok(Reply::json(&view, answer.clone())?.showing(rows, Row::lacks_name))
            }
            Self::Annotate(options) => {
                let answer = annotate::annotate(&mut view, options, code)?;
                Reply::json(&view, answer).map(Reply::without_quality_warning)
            }
            Self::Regions(options) => {
                let answer = Rc::new(regions::regions(&view, options));
                view.summary = answer.summary.clone();
                Ok(Reply::json(&view, answer.clone())?
                    .showing(answer.rows.iter().map(|region| &region.row), Row::lacks_name))
            }
            Self::Mpi(options) => {
                let answer = mpi::mpi(&view, options)?;
                view.summary = answer.summary.clone();
                Ok(Reply::json(&view, answer)?.showing([], Row::lacks_name))
            }
            Self::Loops(options) => {
                let preparation = prepare(&mut view, code);
                let answer = loops::loops(
                    &view,
                    &Studies::of(&view, &preparation),
                    &preparation,
                    &options.query,
                );
                Reply::json(&view, answer).map(Reply::without_quality_warning)
            }
            Self::Roofline(options) => {
                let preparation = prepare(&mut view, code);
                let answer = Rc::new(roofline::roofline(&view, &preparation, &options.query)?);
                view.summary = answer.loops.summary.clone();
                let reply = Reply::json(&view, answer.clone())?.without_quality_warning();
                Ok(match options.format {
                    roofline::Format::Table => reply,
                    roofline::Format::Svg => Reply {
                        content_type: "image/svg+xml",
                        body: Body::new(move |out| out.write_all(&roofline::chart::draw(&answer))),
                        ..reply
                    },
                })
            }
            Self::Offload(options) => {
                let preparation = prepare(&mut view, code);
                Reply::json(&view, offload::offload(&view, &preparation, options)?)
                    .map(Reply::without_quality_warning)
            }
            Self::Timeline(options) => {
                let is_one_step = view.meta.first_step.is_none();
                view.summary.warnings.extend(is_one_step.then(|| {
                    "the samples of this file have no times, so all are in one step".into()
                }));
                Reply::json(&view, timeline::timeline(&view, options))
                    .map(Reply::without_quality_warning)
            }
            Self::Doctor(options) => Reply::json(&view, doctor::doctor(&view, options))
                .map(Reply::without_quality_warning),
            Self::Export(options) => {
                let (profile, summary) = view.into_profile(MAX_EXPORTED)?;
                Ok(Reply::file(
                    options.format.content_type(),
                    summary,
                    options.format.body(profile)?,
                ))
            }
            Self::Diff(options) => compare(view, diff::view_of_base(base, options)?, options),
            Self::Explain(_) => {
                Err(QueryError::Usage("explain needs history or a recording".into()))
            }
            Self::Pack(_) => {
                view.fetch_code(|_, _| true, code);
                let (profile, summary) = view.into_profile(MAX_EXPORTED)?;
                pprof::check_size(&profile)?;
                Ok(Reply::file(
                    "application/zip",
                    summary,
                    Body::new(move |out| pack::write_to(&profile, out)),
                ))
            }
        }
    }
}

fn compare(
    mut view: View<'_>,
    mut base: View<'_>,
    options: &diff::Options,
) -> Result<Reply, QueryError> {
    let own = view.summary.warnings.clone();
    let of_base = base.summary.warnings.iter().filter(|it| !own.contains(it));
    view.summary.warnings.extend(of_base.map(|warning| format!("in the base, {warning}")));
    memory::reserve(view.symbols.bytes_as_rows() + base.symbols.bytes_as_rows())?;
    let answer = diff::diff(&view, &base, options)?;
    base.check()?;
    view.summary = answer.summary.clone();
    if options.format == diff::Format::Table {
        return Reply::json(&view, answer);
    } else if options.format == diff::Format::Trees {
        let whole = tree::Options { min_percent: 0.0, ..Default::default() };
        let tree_of = |side: &mut View<'_>| {
            side.merge_parts(tree::MAX_STACKS);
            flame::flame(side, &whole)
        };
        let (selection, of_base) = (tree_of(&mut view), tree_of(&mut base));
        base.check()?;
        return Reply::json(
            &view,
            flame::Comparison { diff: answer, trees: flame::Sides { selection, base: of_base } },
        );
    }
    let (profile, summary) = view.into_profile(tree::MAX_STACKS)?;
    let (base, _) = base.into_profile(tree::MAX_STACKS)?;
    Ok(Reply::file(
        "image/svg+xml",
        summary,
        Body::new(move |out| svg::write_difference_to(&profile, &base, answer.base_scale, out)),
    ))
}
