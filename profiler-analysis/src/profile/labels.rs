//! Who ran a stack.

use serde::{Deserialize, Serialize};

use crate::time::Span;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub uid: Option<u32>,
    pub process_start: Option<ProcessStart>,
    pub process: Option<String>,
    pub thread: Option<String>,
    pub unit: Option<String>,
    pub cgroup: Option<String>,
    pub container: Option<String>,
    /// Set on one sample of each tick in a parallel region, so those add up to its wall time.
    pub team: Option<Team>,
    /// In a profile for a timeline, when the samples were taken.
    pub step: Option<Span>,
    /// Other tools' labels, kept for export.
    pub other: Vec<(String, String)>,
}

/// Tells apart the processes that had one PID. A later process compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessStart {
    /// A number that grows with each boot.
    pub boot: u64,
    pub nanos_since_boot: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Team {
    /// The opener and the runtime's workers, asleep or not.
    pub threads: u32,
    /// The machine's.
    pub cpus: u32,
}

impl Labels {
    /// The labels as other tools see them.
    pub fn pairs(&self) -> Vec<(&str, String)> {
        let number = |value: Option<u32>| value.map(|value| value.to_string());
        let start = self.process_start.map(|at| format!("{}:{}", at.boot, at.nanos_since_boot));
        [
            ("pid", number(self.pid)),
            ("tid", number(self.tid)),
            ("uid", number(self.uid)),
            ("process_start", start),
            ("process", self.process.clone()),
            ("thread", self.thread.clone()),
            ("unit", self.unit.clone()),
            ("cgroup", self.cgroup.clone()),
            ("container", self.container.clone()),
            ("parallel_team", self.team.map(|team| format!("{}/{}", team.threads, team.cpus))),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .chain(self.other.iter().map(|(key, value)| (key.as_str(), value.clone())))
        .collect()
    }

    /// The inverse of [`Labels::pairs`].
    pub fn set(&mut self, key: &str, value: String) {
        let start = value.split_once(':').and_then(|(boot, nanos)| {
            Some(ProcessStart { boot: boot.parse().ok()?, nanos_since_boot: nanos.parse().ok()? })
        });
        let team = value.split_once('/').and_then(|(threads, cpus)| {
            Some(Team { threads: threads.parse().ok()?, cpus: cpus.parse().ok()? })
        });
        match (key, value.parse().ok()) {
            ("pid", Some(pid)) => self.pid = Some(pid),
            ("tid", Some(tid)) => self.tid = Some(tid),
            ("uid", Some(uid)) => self.uid = Some(uid),
            ("process_start", _) if start.is_some() => self.process_start = start,
            ("parallel_team", _) if team.is_some() => self.team = team,
            ("process", _) => self.process = Some(value),
            ("thread", _) => self.thread = Some(value),
            ("unit", _) => self.unit = Some(value),
            ("cgroup", _) => self.cgroup = Some(value),
            ("container", _) => self.container = Some(value),
            _ => self.other.push((key.into(), value)),
        }
    }
}
