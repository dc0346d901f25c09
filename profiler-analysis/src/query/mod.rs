//! Questions about a profile, and their answers.
//!
//! A [`Question`] is at once a command line and an HTTP request: both are parsed by clap.

mod attribute;
pub mod doctor;
pub mod export;
mod params;
mod selection;
mod summary;
mod symbols;
pub mod top;
mod view;

use clap::{Args, Parser};
use serde::Serialize;

pub(crate) use self::symbols::Frame;
pub use self::{
    selection::{Selection, is_within_cgroup, unit_matches},
    summary::{SCHEMA_VERSION, Summary},
    view::View,
};
use crate::Profile;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The question itself is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NoSamples(String),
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

fn check_pattern(pattern: &str) -> Result<String, QueryError> {
    compile(pattern).map(|_| pattern.into())
}

#[derive(Clone, Debug, Parser, Serialize)]
#[serde(untagged)]
pub enum Question {
    Top(top::Options),
    Export(export::Options),
    Doctor(doctor::Options),
}

/// Which labels a question must tell apart. History is faster to read with fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// None: all selected samples may have the labels of any one of them.
    Stacks,
    Processes,
    Threads,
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

impl Question {
    /// The last part of the question's route, which is also its command.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Top(_) => "top",
            Self::Export(_) => "export",
            Self::Doctor(_) => "doctor",
        }
    }

    pub fn query(&self) -> &Query {
        match self {
            Self::Top(options) => &options.query,
            Self::Export(options) => &options.query,
            Self::Doctor(options) => &options.query,
        }
    }

    pub fn query_mut(&mut self) -> &mut Query {
        match self {
            Self::Top(options) => &mut options.query,
            Self::Export(options) => &mut options.query,
            Self::Doctor(options) => &mut options.query,
        }
    }

    pub fn detail(&self) -> Detail {
        let selection = &self.query().selection;
        match self {
            _ if selection.tid.is_some() => Detail::Threads,
            Self::Top(top::Options { by: top::Grouping::Thread, .. })
            | Self::Export(export::Options { format: export::Format::Pprof, .. }) => {
                Detail::Threads
            }
            Self::Top(options) if !options.by.is_of_code() => Detail::Processes,
            _ if selection.pid.is_some() => Detail::Processes,
            _ => Detail::Stacks,
        }
    }

    pub fn answer(&self, profile: Profile) -> Result<Reply, QueryError> {
        let view = View::new(profile, self.query())?;
        Ok(match self {
            Self::Top(options) => Reply::json(&view.summary, &top::top(&view, options)),
            Self::Export(options) => export::export(&view, options.format),
            Self::Doctor(options) => Reply::json(&view.summary, &doctor::doctor(&view, options)),
        })
    }
}
