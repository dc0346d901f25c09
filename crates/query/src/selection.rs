//! Which samples a question is about.

use clap::Args;
use profiler_profile::{Labels, cgroup, key, time::check_time, wait};
use serde::Serialize;

/// The kernel keeps this many bytes of a process's name.
const KERNEL_NAME_LEN: usize = 15;

#[derive(Clone, Debug, Default, Args, Serialize)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// The latest process that had this PID in the range
    #[arg(long, short)]
    pub pid: Option<u32>,
    /// One thread
    #[arg(long)]
    pub tid: Option<u32>,
    /// Processes with this name
    #[arg(long, value_name = "NAME")]
    pub process: Option<String>,
    /// Processes of this user, by name or number
    #[arg(long)]
    pub user: Option<String>,
    /// A systemd unit; .service may be left out
    #[arg(long)]
    pub unit: Option<String>,
    /// A cgroup and those below it
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<String>,
    /// A container, by the beginning of its ID
    #[arg(long, value_name = "ID")]
    pub container: Option<String>,
    /// Samples with this label. Repeat it for other keys, or for other values of one key
    #[arg(long, value_name = "KEY=VALUE")]
    pub label: Vec<LabelValue>,
    /// The start: 10m, 2h ago, 03:00, yesterday, 2026-12-24 03:00, RFC 3339, or +2s from the start of a
    /// file [default: 5 minutes before the end, or all of a file]
    #[arg(long, value_name = "TIME", value_parser = check_time, allow_hyphen_values = true)]
    pub since: Option<String>,
    /// The end, written like --since [default: now]
    #[arg(long, value_name = "TIME", value_parser = check_time, allow_hyphen_values = true)]
    pub until: Option<String>,
    /// What was sampled: cpu, off-cpu, run-queue, wall, memory, resident, heap, page-faults or a counter [default: cpu, or a
    /// file's own]
    #[arg(long)]
    pub event: Option<String>,
    /// Which of a file's sample types to use, such as alloc_space [default: the file's own]
    #[arg(long, value_name = "TYPE")]
    pub sample_type: Option<String>,
    /// Leave out threads that only wait for work
    #[arg(long)]
    pub hide_idle: bool,
}

/// `KEY=VALUE`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelValue {
    pub key: String,
    pub value: String,
}

impl std::str::FromStr for LabelValue {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
        pair.map(|(key, value)| Self { key: key.into(), value: value.into() })
            .ok_or("write it as KEY=VALUE")
    }
}

impl std::fmt::Display for LabelValue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}={}", self.key, self.value)
    }
}

impl Serialize for LabelValue {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Whether `wanted` is how answers name the samples that lack a label, and these lack it.
fn asks_for_absent(labels: &Labels, key: &str, wanted: &str) -> bool {
    let absent_key = wanted.strip_prefix("[no ").and_then(|it| it.strip_suffix(']'));
    (absent_key == Some(key) || wanted == crate::grouping::UNKNOWN) && labels.get(key).is_none()
}

fn process_matches(name: &str, wanted: &str) -> bool {
    name == wanted || (name.len() == KERNEL_NAME_LEN && wanted.starts_with(name))
}

impl Selection {
    /// A user's name matches only samples that are labelled with it: the caller can look up its number.
    pub fn matches(&self, labels: &Labels) -> bool {
        let passes = |wanted: &Option<String>, key: &str, test: fn(&str, &str) -> bool| {
            wanted.as_ref().is_none_or(|wanted| {
                labels.values(key).any(|it| test(it, wanted))
                    || asks_for_absent(labels, key, wanted)
            })
        };
        let has_value = |LabelValue { key, value }: &LabelValue| {
            labels.values(key).any(|it| it == value) || asks_for_absent(labels, key, value)
        };
        let has_some_value =
            |key: &str| self.label.iter().filter(|it| it.key == key).any(has_value);
        let is_in_unit = |wanted: &String| {
            cgroup::unit_matches(labels.get(key::UNIT), labels.get(key::CGROUP), wanted)
                || asks_for_absent(labels, key::UNIT, wanted)
        };
        let has_user_name = self.user.is_some() && labels.get(key::USER) == self.user.as_deref();
        self.pid.is_none_or(|pid| labels.parse(key::PID) == Some(pid))
            && self.tid.is_none_or(|tid| labels.parse(key::TID) == Some(tid))
            && (has_user_name || passes(&self.user, key::UID, |uid, wanted| uid == wanted))
            && passes(&self.process, key::PROCESS, process_matches)
            && self.unit.as_ref().is_none_or(is_in_unit)
            && passes(&self.cgroup, key::CGROUP, cgroup::is_within)
            && passes(&self.container, key::CONTAINER, |id, wanted| {
                id.starts_with(wanted.trim_end_matches('…'))
            })
            && self.label.iter().all(|it| has_some_value(&it.key))
            && !(self.hide_idle && labels.get(key::WAIT) == Some(wait::IDLE))
    }

    /// As far as it can be applied before stacks have been looked at.
    pub fn of_any_wait(&self) -> Self {
        let label =
            self.label.iter().filter(|it| ![key::WAIT, key::REASON].contains(&it.key.as_str()));
        Self { label: label.cloned().collect(), hide_idle: false, ..self.clone() }
    }

    /// The labels that it looks at.
    pub(crate) fn keys(&self) -> Vec<&str> {
        let flags: [(bool, &[&str]); 8] = [
            (self.hide_idle, &[key::WAIT]),
            (self.pid.is_some(), &[key::PID, key::PROCESS_START]),
            (self.tid.is_some(), &[key::TID]),
            (self.user.is_some(), &[key::UID, key::USER]),
            (self.process.is_some(), &[key::PROCESS]),
            (self.unit.is_some(), &[key::UNIT, key::CGROUP]),
            (self.cgroup.is_some(), &[key::CGROUP]),
            (self.container.is_some(), &[key::CONTAINER]),
        ];
        let of_flags =
            flags.into_iter().filter(|(is_set, _)| *is_set).flat_map(|(_, keys)| keys).copied();
        of_flags.chain(self.label.iter().map(|it| it.key.as_str())).collect()
    }

    /// The flags that select by label, as they would be typed.
    pub fn describe(&self) -> String {
        let flags = self.flags().into_iter().map(|(flag, value)| format!("--{flag} {value}"));
        Vec::from_iter(flags).join(" ")
    }

    /// The same, as names and values.
    pub(crate) fn flags(&self) -> Vec<(&'static str, String)> {
        let number = |value: Option<u32>| value.map(|value| value.to_string());
        let flags = [
            ("pid", &number(self.pid)),
            ("tid", &number(self.tid)),
            ("process", &self.process),
            ("user", &self.user),
            ("unit", &self.unit),
            ("cgroup", &self.cgroup),
            ("container", &self.container),
        ];
        let set = flags.into_iter().filter_map(|(flag, value)| Some((flag, value.clone()?)));
        set.chain(self.label.iter().map(|label| ("label", label.to_string()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_of_different_keys_must_all_match_and_of_one_key_any() {
        let selects = |wanted: &[&str]| {
            let label = wanted.iter().map(|it| it.parse().unwrap()).collect();
            Selection { label, ..Selection::default() }
                .matches(&Labels::from_iter([("rank", "1"), ("host", "a")]))
        };
        assert!(selects(&["rank=0", "rank=1", "host=a"]) && selects(&["job=[no job]"]));
        assert!(
            !selects(&["rank=1", "host=b"])
                && !selects(&["job=1"])
                && !selects(&["rank=[no rank]"])
        );
    }

    #[test]
    fn a_long_process_name_matches_what_the_kernel_kept_of_it() {
        assert!(process_matches("profiler-daemon", "profiler-daemon-2"));
        assert!(!process_matches("python", "python3"));
    }
}
