//! The daemon's configuration file.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use profiler_api::{DEFAULT_SOCKET, cli::Arguments};
use profiler_profile::Event;
use profiler_settings::{CpuBudget, Frequency, Retention, RuleSet, Rules, Symbols, Variables};
use serde::Deserialize;

use crate::{push, server::Http};

pub const DEFAULT_CONFIG: &str = "/etc/profiler/config.toml";

const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub frequency: Frequency,
    #[serde(deserialize_with = "some_events")]
    pub events: Vec<Event>,
    pub cpu_budget: CpuBudget,
    pub socket: PathBuf,
    pub data_dir: PathBuf,
    /// Its members see everything, as root does.
    pub access_group: String,
    pub assume_kernel_fixed: bool,
    pub retention: Retention,
    pub include: RuleSet,
    pub exclude: RuleSet,
    pub labels: Variables,
    pub symbols: Symbols,
    #[serde(deserialize_with = "push::distinct")]
    pub push: Vec<push::Backend>,
    pub http: Option<Http>,
}

fn some_events<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<Event>, D::Error> {
    Some(Vec::deserialize(list)?)
        .filter(|it| !it.is_empty())
        .ok_or_else(|| serde::de::Error::custom("`events` is empty: there is nothing to sample"))
}

impl Default for Config {
    fn default() -> Self {
        Self {
            frequency: Frequency(49),
            events: vec![Event::CPU, Event::RESIDENT, Event::OOM_KILLS],
            cpu_budget: CpuBudget::Auto,
            socket: DEFAULT_SOCKET.into(),
            data_dir: "/var/lib/profiler".into(),
            access_group: "profiler".into(),
            assume_kernel_fixed: false,
            retention: Retention::default(),
            include: RuleSet::default(),
            exclude: RuleSet::default(),
            labels: Variables::default(),
            symbols: Symbols::default(),
            push: Vec::new(),
            http: None,
        }
    }
}

impl Config {
    /// The configuration file's settings, overridden by the flags.
    pub fn of(arguments: &Arguments) -> Result<Self> {
        let config = Self::load(arguments.config.as_deref())?;
        Ok(Self {
            socket: arguments.socket.clone().unwrap_or(config.socket),
            data_dir: arguments.data_dir.clone().unwrap_or(config.data_dir),
            frequency: arguments.frequency.unwrap_or(config.frequency),
            assume_kernel_fixed: arguments.assume_kernel_fixed || config.assume_kernel_fixed,
            ..config
        })
    }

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
            (
                profiler_profile::text::line_at(text, error.span().map_or(0, |span| span.start)),
                error.message().replace('\n', "; "),
            )
        })
    }

    pub fn settings(&self) -> profiler_engine::Settings {
        profiler_engine::Settings {
            frequency: self.frequency,
            events: self.events.clone(),
            rules: Rules { include: self.include.clone(), exclude: self.exclude.clone() },
            variables: self.labels.clone(),
            cpu_budget: Some(self.cpu_budget.share_at(self.frequency)),
            max_allocator_rate: 0,
            retention: self.retention,
            symbols: self.symbols.clone(),
        }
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
    fn there_is_a_cpu_budget_unless_one_is_given_and_it_follows_the_frequency() {
        let budget = |text| Config::parse(text).unwrap().settings().cpu_budget;
        let texts = ["", "frequency = 9", "frequency = 98", "frequency = 98\ncpu_budget = '50%'"];
        assert_eq!(texts.map(budget), [0.03, 0.03, 0.06, 0.5].map(Some));
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let config =
            Config::parse("\u{feff}frequency = 19\r\n[retention]\r\nmax_size = \"1.5GiB\"\r\n")
                .unwrap();
        assert_eq!(
            (config.frequency, config.retention.max_size),
            (Frequency(19), profiler_settings::Size(3 << 29))
        );
    }

    #[test]
    fn an_exclusion_takes_patterns_and_fails_closed() {
        use profiler_settings::CgroupPath::{Tail, Unknown, Whole};

        let rules =
            Config::parse("[exclude]\nunits = [\"keys-*\"]\ncgroups = [\"/jobs/*/secret\"]")
                .unwrap()
                .settings()
                .rules;
        for path in [
            Whole("/system.slice/keys-1.service/worker"),
            Whole("/jobs/7/secret/below"),
            Tail("/far/down"),
            Unknown,
        ] {
            assert!(!rules.admit(0, path));
        }
        assert!(
            rules.admit(0, Whole("/system.slice/keys.service"))
                && rules.admit(0, Whole("/jobs/7/8/secret"))
        );
        let of_users = Config::parse("[exclude]\nusers = [5]").unwrap().settings().rules;
        assert!(of_users.admit(0, Unknown), "no cgroup could change this");
    }

    #[test]
    fn exclusion_wins_over_inclusion() {
        let text = "[include]\nunits = [\"web\"]\nusers = [1000]\n[exclude]\ncgroups = [\"/system.slice/web.service/secret\"]";
        let rules = Config::parse(text).unwrap().settings().rules;
        let admits = |uid, path| rules.admit(uid, profiler_settings::CgroupPath::Whole(path));
        assert!(admits(0, "/system.slice/web.service") && admits(1000, "/"));
        assert!(
            !admits(0, "/system.slice/db.service")
                && !admits(1000, "/system.slice/web.service/secret")
        );
    }
}
