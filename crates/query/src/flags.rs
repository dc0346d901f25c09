//! The flags that every query takes.

use clap::Args;
use profiler_profile::symbols::Symbol;
use serde::Serialize;

use crate::{QueryError, Selection};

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
    /// Show the workers of OpenMP, TBB, OpenBLAS and rayon under their own threads, and not their region's callers
    #[arg(long)]
    pub no_stitch: bool,
    /// Show an interpreter's own native functions among those of its language
    #[arg(long)]
    pub show_interpreter: bool,
    /// Continue the stack of a wait for a lock with that of the thread that released it
    #[arg(long)]
    pub show_releaser: bool,
    /// Set for a question about the code itself, to which the markers of [`Activity`](profiler_profile::parallel::Activity)
    /// would be the innermost frames.
    #[arg(skip)]
    #[serde(skip)]
    pub no_activities: bool,
    /// Show at most N rows; 0 shows all
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

impl Shaping {
    /// Cuts `rows` to the limit and returns how many that removed.
    pub(crate) fn cut<T>(&self, rows: &mut Vec<T>) -> usize {
        let keep = self.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let removed = rows.len().saturating_sub(keep);
        rows.truncate(keep);
        removed
    }

    pub(crate) fn filters_stacks(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some()
    }
}

/// Matches the names of functions. A name as an answer prints it matches itself, whatever it means as a
/// regular expression.
pub(crate) struct Pattern(regex::Regex);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, QueryError> {
        let compile = |pattern: &str| regex::RegexBuilder::new(pattern).size_limit(1 << 20).build();
        let looks_like_name =
            pattern.contains("operator") || pattern.contains(['{', '*']) && pattern.contains("::");
        let compiled = compile(pattern).or_else(|error| {
            if looks_like_name { compile(&regex::escape(pattern)) } else { Err(error) }
        });
        compiled.map(Self).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            QueryError::Usage(format!("{pattern:?} is not a regular expression: {cause}"))
        })
    }

    /// By symbol.
    pub fn matches(&self, symbols: &[Symbol]) -> Vec<bool> {
        // As expressions, `[kernel]` would match nearly everything, and `f (a.c:1)` not itself.
        let text = self.0.as_str();
        let is_special = text.contains(['[', '(', '+', '|', '*']);
        let is_name = is_special && symbols.iter().any(|it| it.name == text);
        // Nor would `operator()` be told from other operators.
        let is_operator = is_special
            && text.contains("operator")
            && symbols.iter().any(|it| it.name.contains(text));
        let matches = |it: &Symbol| {
            if is_name {
                it.name == text
            } else if is_operator {
                it.name.contains(text)
            } else {
                self.0.is_match(&it.name) || self.0.is_match(&it.spellings.short)
            }
        };
        symbols.iter().map(matches).collect()
    }
}

pub(crate) fn check_pattern(pattern: &str) -> Result<String, QueryError> {
    Pattern::new(pattern).map(|_| pattern.into())
}

pub(crate) fn parse_percent(text: &str) -> Result<f64, String> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("it must be a number from 0 to 100".into())
}
