//! What a row or a series stands for: the values of `--by`.

use std::{ffi::OsStr, fmt, str::FromStr};

use clap::builder::{PossibleValue, TypedValueParser};
use profiler_profile::{Labels, key};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// The name of a group of which nothing is known.
pub(crate) const UNKNOWN: &str = "[unknown]";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(into = "String", try_from = "String")]
#[ts(type = "string")]
pub enum Grouping {
    #[default]
    Function,
    Line,
    Loop,
    File,
    Module,
    Thread,
    Process,
    /// All processes of one name.
    Name,
    User,
    Label(String),
}

const NAMED: [(&str, Grouping); 9] = [
    ("function", Grouping::Function),
    ("line", Grouping::Line),
    ("loop", Grouping::Loop),
    ("file", Grouping::File),
    ("module", Grouping::Module),
    ("thread", Grouping::Thread),
    ("process", Grouping::Process),
    ("name", Grouping::Name),
    ("user", Grouping::User),
];

impl Grouping {
    /// Those that have a name of their own.
    pub fn built_in() -> Vec<Self> {
        GroupingParser { allows_code: true }.choices().map(|(_, grouping)| grouping).collect()
    }
    /// Whether rows are parts of stacks, and not who ran them.
    pub fn is_of_code(&self) -> bool {
        self.keys().is_empty()
    }

    /// The labels that may name a group. The first that a sample has does.
    pub(crate) fn keys(&self) -> Vec<&str> {
        match self {
            Self::Function | Self::Line | Self::Loop | Self::File | Self::Module => Vec::new(),
            Self::Thread => vec![key::THREAD],
            Self::Process | Self::Name => vec![key::PROCESS],
            Self::User => vec![key::USER, key::UID],
            Self::Label(key) => vec![key],
        }
    }

    pub(crate) fn value<'a>(&self, labels: &'a Labels) -> Option<&'a str> {
        self.keys().into_iter().find_map(|key| labels.get(key))
    }

    /// The name of the row for samples that lack the label.
    pub(crate) fn name_of_absent(&self) -> String {
        match self {
            Self::Label(key) => format!("[no {key}]"),
            _ => UNKNOWN.into(),
        }
    }
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        GroupingParser { allows_code: true }.parse_text(text)
    }
}

impl TryFrom<String> for Grouping {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Grouping> for String {
    fn from(grouping: Grouping) -> Self {
        grouping.to_string()
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key) if key::GROUPINGS.contains(&key.as_str()) => formatter.write_str(key),
            Self::Label(key) => write!(formatter, "label:{key}"),
            _ => formatter
                .write_str(NAMED.iter().find(|(_, it)| it == self).map_or("", |(name, _)| name)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct GroupingParser {
    pub allows_code: bool,
}

impl GroupingParser {
    fn choices(self) -> impl Iterator<Item = (&'static str, Grouping)> {
        let labels = key::GROUPINGS.into_iter().map(|key| (key, Grouping::Label(key.into())));
        NAMED.into_iter().filter(move |(_, it)| self.allows_code || !it.is_of_code()).chain(labels)
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        self.choices().map(|(name, _)| name).chain(["label:KEY"])
    }

    pub fn parse_text(self, text: &str) -> Result<Grouping, String> {
        let label = text
            .strip_prefix("label:")
            .filter(|key| !key.is_empty())
            .map(|key| Grouping::Label(key.into()));
        let named = || self.choices().find(|(name, _)| *name == text).map(|(_, grouping)| grouping);
        label.or_else(named).ok_or_else(|| {
            format!("the possible values are {}", Vec::from_iter(self.names()).join(", "))
        })
    }
}

impl TypedValueParser for GroupingParser {
    type Value = Grouping;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Grouping, clap::Error> {
        let parser = *self;
        (move |text: &str| parser.parse_text(text)).parse_ref(command, argument, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.names().map(PossibleValue::new)))
    }
}
