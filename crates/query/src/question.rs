//! The registry of questions.

use clap::{ArgMatches, Args, FromArgMatches};
use profiler_profile::{
    Keys, Needs, Profile, SampleSource, code::CodeSource, symbols::NamedProfile, time::Span,
};
use serde::Serialize;
use ts_rs::TS;

use crate::{
    Events, Query, QueryError, Reply, Summary, annotate, callers, diff, doctor, explain, export,
    flame,
    kind::{Inputs, Kind},
    labels, loops, mpi, offload, pack, regions, roofline, timeline, top, tree,
};

/// Each line has a route's last part, which is also the command, the options that implement [`Kind`], and the type of
/// its JSON, if it has any.
macro_rules! registry {
    ($($command:literal => $variant:ident($options:ty) $(-> $answer:ty)?,)*) => {
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Question {
            $($variant($options),)*
        }

        impl Question {
            pub const COMMANDS: &[&str] = &[$($command,)*];

            pub fn command(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $command,)*
                }
            }

            pub fn query(&self) -> &Query {
                match self {
                    $(Self::$variant(options) => &options.query,)*
                }
            }

            pub fn query_mut(&mut self) -> &mut Query {
                match self {
                    $(Self::$variant(options) => &mut options.query,)*
                }
            }

            /// Calls `visitor` with each command that answers in JSON, and that answer's type.
            pub fn visit_answers(visitor: &mut impl AnswerVisitor) {
                $($(visitor.visit_answer::<$answer>($command);)?)*
            }

            fn kind(&self) -> &dyn Kind {
                match self {
                    $(Self::$variant(options) => options,)*
                }
            }

            /// A command's flags, and what makes its question of their values.
            pub(crate) fn flags_of(command: &str) -> Option<(clap::Command, FromFlags)> {
                match command {
                    $($command => Some((
                        <$options>::augment_args(clap::Command::new($command)),
                        |flags| <$options>::from_arg_matches(flags).map(Self::$variant),
                    )),)*
                    _ => None,
                }
            }
        }
    };
}

pub trait AnswerVisitor {
    fn visit_answer<T: TS + 'static>(&mut self, command: &str);
}

type FromFlags = fn(&ArgMatches) -> Result<Question, clap::Error>;

registry! {
    "top" => Top(top::Options) -> top::Top,
    "tree" => Tree(tree::Options) -> tree::Tree,
    "flame" => Flame(flame::Options) -> flame::Flame,
    "callers" => Callers(callers::Options) -> callers::Callers,
    "annotate" => Annotate(annotate::Options) -> annotate::Annotation,
    "regions" => Regions(regions::Options) -> regions::Regions,
    "mpi" => Mpi(mpi::Options) -> mpi::Mpi,
    "loops" => Loops(loops::Options) -> loops::Loops,
    "roofline" => Roofline(roofline::Options) -> roofline::Roofline,
    "offload" => Offload(offload::Options) -> offload::Offload,
    "timeline" => Timeline(timeline::Options) -> timeline::Timeline,
    "diff" => Diff(diff::Options) -> diff::WithTrees,
    "explain" => Explain(explain::Options) -> explain::Explanation,
    "export" => Export(export::Options),
    "pack" => Pack(pack::Options),
    "labels" => Labels(labels::Options) -> labels::Labels<'static>,
    "doctor" => Doctor(doctor::Options) -> doctor::Diagnosis,
}

impl Question {
    pub fn pack(query: Query) -> Self {
        Self::Pack(pack::Options { query })
    }

    pub fn needs(&self) -> Needs {
        let (Query { selection, shaping }, mut needs) = (self.query(), self.kind().needs());
        if let Keys::Only(keys) = &mut needs.labels {
            keys.splice(0..0, selection.keys().into_iter().map(String::from));
        }
        needs.stacks |= shaping.filters_stacks();
        needs
    }

    /// Whether a pack of the selection gives the same answer.
    pub fn is_answered_by_pack(&self) -> bool {
        self.kind().is_answered_by_pack()
    }

    /// Only `diff` uses a base. `code` is asked for the functions that the samples come with no code of.
    pub fn answer(
        &self,
        source: &mut dyn SampleSource,
        base: Option<&mut dyn SampleSource>,
        code: CodeSource<'_>,
    ) -> Result<Reply, QueryError> {
        let (kind, mut query) = (self.kind(), self.query().clone());
        query.shaping.no_activities = kind.is_about_code();
        kind.answer(Inputs { view: kind.view(source, &query)?, base, code })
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
        self.kind().across_events().is_some()
    }

    pub fn answer_across(&self, events: &dyn Events, range: Span) -> Result<Reply, QueryError> {
        let of_one = || QueryError::Usage(format!("{} is about one event", self.command()));
        self.kind().across_events().ok_or_else(of_one)?.answer_across(events, &self.needs(), range)
    }
}
