//! Questions about a profile, and their answers.
//!
//! A [`Question`] is at once a command line and an HTTP request: both are parsed by clap.

pub mod annotate;
mod attribute;
pub mod callers;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod flame;
mod hot_loops;
mod lookup;
mod outlined;
mod params;
pub mod regions;
mod reshape;
mod selection;
mod summary;
mod symbols;
pub mod timeline;
pub mod top;
pub mod tree;
mod view;

use clap::{Args, Parser};
use serde::Serialize;

pub(crate) use self::symbols::Frame;
pub use self::{
    lookup::FunctionName,
    selection::{Selection, is_within_cgroup, unit_matches},
    summary::{SCHEMA_VERSION, Summary},
    view::View,
};
use crate::{
    Profile,
    code::CodeSource,
    formats::{pack, svg},
};

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The question itself is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoSamples(String),
    /// The same for the base of a comparison.
    #[error("{0}")]
    EmptyBase(String),
    /// The function is unknown or ambiguous, or lacks what the question needs.
    #[error("{0}")]
    Function(String),
}

/// The flags that every query takes.
#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Query {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    #[serde(flatten)]
    pub shaping: Shaping,
}

#[derive(Clone, Debug, Default, Args, Serialize)]
#[command(next_help_heading = "Shaping")]
pub struct Shaping {
    /// Keep only stacks in which a function's name matches
    #[arg(long, value_name = "REGEX", value_parser = check_pattern)]
    pub focus: Option<String>,
    /// Drop stacks in which a function's name matches
    #[arg(long, value_name = "REGEX", value_parser = check_pattern)]
    pub ignore: Option<String>,
    /// Count inlined functions as the function that contains them
    #[arg(long)]
    pub no_inline: bool,
    /// Show template arguments and parameters
    #[arg(long)]
    pub full_names: bool,
    /// Show the workers of OpenMP and TBB under their own threads, and not their region's callers
    #[arg(long)]
    pub no_stitch: bool,
    /// Show the interpreter's own native functions among Python's
    #[arg(long)]
    pub show_interpreter: bool,
    /// Show at most N rows; 0 shows all
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Shaping {
    /// Cuts `rows` to the limit and returns how many that removed.
    fn cut<T>(&self, rows: &mut Vec<T>) -> usize {
        let keep = self.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let removed = rows.len().saturating_sub(keep);
        rows.truncate(keep);
        removed
    }
}

fn compile(pattern: &str) -> Result<regex::Regex, QueryError> {
    regex::RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        QueryError::Usage(format!("{pattern:?} is not a regular expression: {cause}"))
    })
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("it must be a number from 0 to 100".into())
}

fn check_pattern(pattern: &str) -> Result<String, QueryError> {
    compile(pattern).map(|_| pattern.into())
}

#[derive(Clone, Debug, Parser, Serialize)]
#[serde(untagged)]
pub enum Question {
    Top(top::Options),
    Tree(tree::Options),
    Flame(tree::Options),
    Callers(callers::Options),
    Annotate(annotate::Options),
    Regions(regions::Options),
    Timeline(timeline::Options),
    Diff(diff::Options),
    Export(export::Options),
    Pack(Query),
    Doctor(doctor::Options),
}

/// Which labels a question must tell apart. History is faster to read with fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// None: all selected samples may have the labels of any one of them.
    Stacks,
    Processes,
    Threads,
    /// Processes and steps of time, but no stacks.
    Timeline,
}

/// An answer, ready to be sent.
pub struct Reply {
    pub content_type: &'static str,
    pub summary: Summary,
    pub body: Vec<u8>,
}

impl Reply {
    fn json(summary: &Summary, answer: &impl Serialize) -> Self {
        // Answers hold only strings, numbers and lists, which always serialize.
        let body = serde_json::to_vec(answer).unwrap_or_default();
        Self { content_type: "application/json", summary: summary.clone(), body }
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
            | Question::Timeline(timeline::Options { query, .. })
            | Question::Diff(diff::Options { query, .. })
            | Question::Export(export::Options { query, .. })
            | Question::Doctor(doctor::Options { query, .. })
            | Question::Pack(query) => query,
        }
    };
}

impl Question {
    /// The last part of the question's route, which is also its command.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Top(_) => "top",
            Self::Tree(_) => "tree",
            Self::Flame(_) => "flame",
            Self::Callers(_) => "callers",
            Self::Annotate(_) => "annotate",
            Self::Regions(_) => "regions",
            Self::Timeline(_) => "timeline",
            Self::Diff(_) => "diff",
            Self::Export(_) => "export",
            Self::Pack(_) => "pack",
            Self::Doctor(_) => "doctor",
        }
    }

    pub fn query(&self) -> &Query {
        query_of!(self)
    }

    pub fn query_mut(&mut self) -> &mut Query {
        query_of!(self)
    }

    pub fn detail(&self) -> Detail {
        let selection = &self.query().selection;
        match self {
            Self::Timeline(_) => Detail::Timeline,
            _ if selection.tid.is_some() => Detail::Threads,
            Self::Regions(_) => Detail::Processes,
            Self::Top(top::Options { by: top::Grouping::Thread, .. })
            | Self::Pack(_)
            | Self::Export(export::Options {
                format: export::Format::Pprof | export::Format::Firefox,
                ..
            }) => Detail::Threads,
            Self::Top(options) if !options.by.is_of_code() => Detail::Processes,
            _ if selection.pid.is_some() => Detail::Processes,
            _ => Detail::Stacks,
        }
    }

    /// For a scraper, to which an idle process is no error: with no samples, it is an empty pprof.
    pub fn answer_even_if_empty(&self, profile: Profile) -> Result<Reply, QueryError> {
        let empty = View::whole(profile.extract(&[], Clone::clone));
        match self.answer(profile, None, &mut |_, _| Ok(Vec::new())) {
            Err(QueryError::NoSamples(_)) => export::export(&empty, export::Format::Pprof),
            reply => reply,
        }
    }

    /// Only `diff` uses a base. `code` is asked for the functions that the profile has no code of.
    pub fn answer(
        &self,
        profile: Profile,
        base: Option<Profile>,
        code: CodeSource<'_>,
    ) -> Result<Reply, QueryError> {
        let mut view = match self {
            Self::Pack(query) => View::select(profile, query)?,
            _ => View::new(profile, self.query())?,
        };
        let summary = view.summary.clone();
        Ok(match self {
            Self::Top(options) => Reply::json(&summary, &top::top(&mut view, options, code)),
            Self::Tree(options) => Reply::json(&summary, &tree::tree(&view, options)),
            Self::Flame(options) => Reply::json(&summary, &flame::flame(&view, options)),
            Self::Callers(options) => Reply::json(&summary, &callers::callers(&view, options)?),
            Self::Annotate(options) => {
                Reply::json(&summary, &annotate::annotate(&mut view, options, code)?)
            }
            Self::Regions(options) => Reply::json(&summary, &regions::regions(&view, options)),
            Self::Timeline(options) => Reply::json(&summary, &timeline::timeline(&view, options)),
            Self::Export(options) => export::export(&view, options.format)?,
            Self::Doctor(options) => Reply::json(&summary, &doctor::doctor(&view, options)),
            Self::Diff(options) => {
                let base = diff::view_of_base(base, options)?;
                let answer = diff::diff(&view, &base, options)?;
                match options.format {
                    diff::Format::Table => Reply::json(&summary, &answer),
                    diff::Format::Svg => Reply {
                        content_type: "image/svg+xml",
                        summary,
                        body: svg::write_difference(&view, &base, answer.base_scale),
                    },
                }
            }
            Self::Pack(_) => {
                view.fetch_code(|_, _| true, code);
                Reply { content_type: "application/zip", summary, body: pack::write(&view) }
            }
        })
    }
}
