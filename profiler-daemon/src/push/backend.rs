//! One `[[push]]` table of the configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    time::Duration,
};

use profiler_settings::{Age, Url};
use serde::Deserialize;

use super::protocol::Protocol;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backend {
    pub backend: Protocol,
    #[serde(deserialize_with = "without_secrets")]
    pub url: Url,
    #[serde(default = "default_interval", deserialize_with = "whole_windows")]
    pub interval: Age,
    #[serde(default)]
    pub labels: BTreeMap<LabelName, String>,
    pub ca_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// With it, the token is the password of basic authentication.
    pub username: Option<String>,
    pub tenant: Option<HeaderText>,
    /// For OTLP that ends in Pyroscope.
    #[serde(default)]
    pub for_pyroscope: bool,
}

impl Backend {
    /// Whatever the protocol, Pyroscope stores a request's series one by one, and fails at the first that it refuses.
    /// Repeating a request of several would repeat some, so it gets one in each.
    pub fn is_pyroscope(&self) -> bool {
        self.backend == Protocol::Pyroscope || self.for_pyroscope
    }

    /// Pyroscope answers only when a series is stored: after about half a second.
    pub fn requests_at_once(&self) -> usize {
        if self.is_pyroscope() { 48 } else { 1 }
    }

    /// By default Pyroscope drops the innermost frames of a deeper stack, and so gives their time to a caller.
    pub fn max_depth(&self) -> Option<usize> {
        self.is_pyroscope().then_some(1000)
    }
}

fn default_interval() -> Age {
    Age(Duration::from_secs(30))
}

fn whole_windows<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Age, D::Error> {
    let interval = Age::deserialize(text)?;
    let is_valid = interval.0.as_millis().is_multiple_of(10_000)
        && (10..=3600).contains(&interval.0.as_secs());
    let refusal = || serde::de::Error::custom("the interval must be a multiple of 10s, up to 1h");
    is_valid.then_some(interval).ok_or_else(refusal)
}

/// The URL is shown to every user by `status`.
fn without_secrets<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Url, D::Error> {
    let text = String::deserialize(text)?;
    if text.contains(['@', '?', '#']) {
        return Err(serde::de::Error::custom(
            "the URL may have no credentials or parameters: use `username` and `token_file`",
        ));
    }
    text.try_into().map_err(serde::de::Error::custom)
}

/// Two that go to one place would share their cursor.
pub fn distinct<'de, D: serde::Deserializer<'de>>(tables: D) -> Result<Vec<Backend>, D::Error> {
    let (all, mut seen) = (Vec::<Backend>::deserialize(tables)?, BTreeSet::new());
    match all.iter().find(|backend| !seen.insert(backend.to_string())) {
        Some(twice) => Err(serde::de::Error::custom(format!("{twice} is configured twice"))),
        None => Ok(all),
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "pushing to {} at {}", self.backend.name(), self.url.0)?;
        self.username.iter().try_for_each(|user| write!(formatter, " as {user}"))?;
        self.tenant.iter().try_for_each(|tenant| write!(formatter, " for {}", tenant.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct LabelName(pub String);

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'));
        let refusal =
            format!("{name:?} is not a label: use a letter, then letters, digits, _ or .");
        is_valid.then_some(Self(name)).ok_or(refusal)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HeaderText(pub String);

impl TryFrom<String> for HeaderText {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
        is_valid.then_some(Self(text)).ok_or("it must be one word of printable ASCII")
    }
}
