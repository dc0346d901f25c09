//! The daemon's configuration file.

use std::{
    fs, io,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use profiler_analysis::time::parse_duration;
use serde::Deserialize;

use crate::{
    event::Event,
    push,
    sampler::{RuleSet, Rules},
    server::Http,
};

pub const DEFAULT_CONFIG: &str = "/etc/profiler/config.toml";
pub const DEFAULT_SOCKET: &str = "/run/profiler/profiler.sock";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub frequency: Frequency,
    pub events: Vec<Event>,
    pub cpu_budget: Percent,
    pub socket: PathBuf,
    pub data_dir: PathBuf,
    /// Its members see everything, as root does.
    pub access_group: String,
    pub assume_kernel_fixed: bool,
    pub retention: Retention,
    pub include: RuleSet,
    pub exclude: RuleSet,
    pub symbols: Symbols,
    #[serde(deserialize_with = "push::distinct")]
    pub push: Vec<push::Backend>,
    pub http: Option<Http>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub max_age: Age,
    pub max_size: Size,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Symbols {
    pub debug_dirs: Vec<PathBuf>,
    pub debuginfod_urls: Vec<Url>,
    pub debuginfod_cache_size: Size,
    /// For the helper process.
    pub memory_limit: Size,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            frequency: Frequency(49),
            events: vec![Event::CPU],
            cpu_budget: Percent(1.0),
            socket: DEFAULT_SOCKET.into(),
            data_dir: "/var/lib/profiler".into(),
            access_group: "profiler".into(),
            assume_kernel_fixed: false,
            retention: Retention::default(),
            include: RuleSet::default(),
            exclude: RuleSet::default(),
            symbols: Symbols::default(),
            push: Vec::new(),
            http: None,
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Age(Duration::from_hours(14 * 24)), max_size: Size(1 << 30) }
    }
}

impl Default for Symbols {
    fn default() -> Self {
        Self {
            debug_dirs: Vec::new(),
            debuginfod_urls: Vec::new(),
            debuginfod_cache_size: Size(1 << 30),
            memory_limit: Size(512 << 20),
        }
    }
}

impl Retention {
    pub fn max_age_nanos(&self) -> i64 {
        self.max_age.0.as_nanos().try_into().unwrap_or(i64::MAX)
    }
}

impl Config {
    /// Without a path, reads the default file if it exists.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let file = path.unwrap_or(Path::new(DEFAULT_CONFIG));
        match fs::File::open(file)
            .and_then(|it| io::read_to_string(io::Read::take(it, MAX_CONFIG_BYTES)))
        {
            Err(error) if path.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Ok(Self::default())
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(anyhow!("{} is not UTF-8 text: save it as UTF-8", file.display()))
            }
            text => {
                let text = text.with_context(|| format!("cannot read {}", file.display()))?;
                Self::parse(&text)
                    .map_err(|(line, cause)| anyhow!("{}, line {line}: {cause}", file.display()))
            }
        }
    }

    /// On failure, returns the line and the cause.
    pub fn parse(text: &str) -> Result<Self, (usize, String)> {
        toml::from_str(text).map_err(|error| {
            let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
            (before.filter(|byte| **byte == b'\n').count() + 1, error.message().replace('\n', "; "))
        })
    }

    pub fn rules(&self) -> Rules {
        Rules { include: self.include.clone(), exclude: self.exclude.clone() }
    }
}

/// Samples a second on each CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Frequency(pub u32);

impl TryFrom<i64> for Frequency {
    type Error = String;

    fn try_from(hertz: i64) -> Result<Self, String> {
        match hertz {
            1..=10_000 => Ok(Self(hertz as u32)),
            _ => Err(format!("the frequency is from 1 to 10000 Hz, not {hertz}")),
        }
    }
}

impl FromStr for Frequency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<i64>()
            .map_err(|_| "the frequency is a whole number of samples a second".to_owned())?
            .try_into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Age(pub Duration);

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let age = parse_duration(&text).map_err(|error| error.to_string())?;
        if age >= Duration::from_secs(10) {
            Ok(Self(age))
        } else {
            Err(format!("{text:?} is less than one window of 10s"))
        }
    }
}

/// A fraction, written as a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Percent(pub f64);

impl TryFrom<String> for Percent {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        (number
            .filter(|number| *number > 0.0 && *number <= 100.0)
            .map(|number: f64| Self(number / 100.0)))
        .ok_or_else(|| format!("{text:?} is not a percentage above 0: write it like \"0.5%\""))
    }
}

/// Bytes, written with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim().to_lowercase();
        let power = ["k", "m", "g", "t"]
            .iter()
            .zip(1..)
            .find_map(|(prefix, power)| Some((unit.strip_prefix(prefix)?, power)));
        let scale = match power {
            Some(("" | "ib", power)) => Some(1024_f64.powi(power)),
            Some(("b", power)) => Some(1000_f64.powi(power)),
            _ => None,
        };
        match number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale) {
            Some(bytes) if bytes >= 100_000.0 => Ok(Self(bytes as u64)),
            Some(_) => Err(format!("{text:?} is too small: the least is 100 KB")),
            None => Err(format!("{text:?} is not a size: write it like \"500 MiB\" or \"2 GB\"")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(pub String);

impl TryFrom<String> for Url {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let uri = text.parse::<ureq::http::Uri>().ok();
        let is_valid = uri.is_some_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some()
        });
        if is_valid {
            Ok(Self(text))
        } else {
            Err(format!("{text:?} is not an http:// or https:// URL"))
        }
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_states_the_defaults() {
        let shipped = include_str!("../../packaging/config.toml");
        assert_eq!(Config::parse(shipped).unwrap(), Config::default());
        let uncommented: Vec<_> = shipped
            .lines()
            .map(|line| {
                line.strip_prefix('#')
                    .filter(|rest| rest.starts_with(char::is_alphabetic))
                    .unwrap_or(line)
            })
            .collect();
        assert_ne!(uncommented.join("\n").trim(), shipped.trim());
        assert_eq!(Config::parse(&uncommented.join("\n")).unwrap(), Config::default());
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, line, cause) in [
            ("\nfrequncy = 49", 2, "unknown field `frequncy`"),
            ("frequency = 0", 1, "from 1 to 10000"),
            ("[retention]\n\nmax_age = \"soon\"", 3, "not a duration"),
            ("[retention]\nmax_size = \"1,5 GB\"", 2, "not a size"),
            ("[exclude]\nusers = [0, \"no-such-user\"]", 2, "no user"),
            ("[symbols]\ndebuginfod_urls = [\"example.org\"]", 2, "URL"),
            ("socket = /run/x", 1, ""),
        ] {
            let error = Config::parse(text).unwrap_err();
            assert!(error.0 == line && error.1.contains(cause), "{text}: {error:?}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let config =
            Config::parse("\u{feff}frequency = 19\r\n[retention]\r\nmax_size = \"1.5GiB\"\r\n")
                .unwrap();
        assert_eq!((config.frequency, config.retention.max_size), (Frequency(19), Size(3 << 29)));
    }

    #[test]
    fn exclusion_wins_over_inclusion() {
        let text = "[include]\nunits = [\"web\"]\nusers = [1000]\n[exclude]\ncgroups = [\"/system.slice/web.service/secret\"]";
        let rules = Config::parse(text).unwrap().rules();
        assert!(rules.admit(0, "/system.slice/web.service") && rules.admit(1000, "/"));
        assert!(
            !rules.admit(0, "/system.slice/db.service")
                && !rules.admit(1000, "/system.slice/web.service/secret")
        );
    }
}
