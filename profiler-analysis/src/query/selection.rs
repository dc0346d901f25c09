//! Which samples a question is about.

use clap::Args;
use serde::Serialize;

use crate::{Profile, profile::Labels, time::check_time};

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
    /// The start: 10m, 2h ago, 03:00, yesterday, 2026-12-24 03:00 or RFC 3339 [default: 5 minutes
    /// before the end, or all of a file]
    #[arg(long, value_name = "TIME", value_parser = check_time, allow_hyphen_values = true)]
    pub since: Option<String>,
    /// The end, written like --since [default: now]
    #[arg(long, value_name = "TIME", value_parser = check_time, allow_hyphen_values = true)]
    pub until: Option<String>,
    /// What was sampled: cpu, off-cpu, page-faults or a counter [default: cpu, or a file's own]
    #[arg(long)]
    pub event: Option<String>,
    /// Which of a file's sample types to use, such as alloc_space [default: the file's own]
    #[arg(long, value_name = "TYPE")]
    pub sample_type: Option<String>,
}

/// Whether `cgroup` is `ancestor` or lies below it.
pub fn is_within_cgroup(cgroup: &str, ancestor: &str) -> bool {
    let ancestor = ancestor.strip_prefix("/sys/fs/cgroup").unwrap_or(ancestor).trim_matches('/');
    let rest = cgroup.trim_start_matches('/').strip_prefix(ancestor);
    ancestor.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether `wanted` names `unit`, or a unit or slice that encloses its `cgroup`.
pub fn unit_matches(unit: Option<&str>, cgroup: Option<&str>, wanted: &str) -> bool {
    let enclosing = cgroup.unwrap_or_default().split('/').filter(|part| part.contains('.'));
    unit.into_iter()
        .chain(enclosing)
        .any(|it| it == wanted || it.strip_suffix(".service") == Some(wanted))
}

fn process_matches(name: &str, wanted: &str) -> bool {
    name == wanted || (name.len() == KERNEL_NAME_LEN && wanted.starts_with(name))
}

impl Selection {
    /// `user` must be a number by now: only the caller can look up names.
    pub fn matches(&self, labels: &Labels) -> bool {
        let text = |wanted: &Option<String>,
                    actual: &Option<String>,
                    test: fn(&str, &str) -> bool| {
            wanted.as_ref().is_none_or(|wanted| actual.as_ref().is_some_and(|it| test(it, wanted)))
        };
        let (unit, cgroup) = (labels.unit.as_deref(), labels.cgroup.as_deref());
        self.pid.is_none_or(|pid| labels.pid == Some(pid))
            && self.tid.is_none_or(|tid| labels.tid == Some(tid))
            && self
                .user
                .as_ref()
                .is_none_or(|user| labels.uid.is_some_and(|uid| user.parse() == Ok(uid)))
            && text(&self.process, &labels.process, process_matches)
            && self.unit.as_ref().is_none_or(|wanted| unit_matches(unit, cgroup, wanted))
            && text(&self.cgroup, &labels.cgroup, is_within_cgroup)
            && text(&self.container, &labels.container, |id, wanted| id.starts_with(wanted))
    }

    pub(super) fn apply(&self, profile: &mut Profile) {
        let mut keep: Vec<bool> =
            profile.labels.iter().map(|labels| self.matches(labels)).collect();
        if self.pid.is_some() {
            let selected = profile.samples.iter().filter(|sample| keep[sample.labels.index()]);
            let latest = selected.map(|sample| profile.labels(sample.labels).process_start).max();
            for (keep, labels) in keep.iter_mut().zip(&profile.labels) {
                *keep &= Some(labels.process_start) == latest;
            }
        }
        profile.samples.retain(|sample| keep[sample.labels.index()]);
    }

    /// The flags that select by label, as they would be typed.
    pub fn describe(&self) -> String {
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
        let set =
            flags.iter().filter_map(|(flag, value)| Some(format!("--{flag} {}", value.as_ref()?)));
        set.collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroups_match_at_whole_levels() {
        assert!(
            is_within_cgroup("/a/b", "/a")
                && is_within_cgroup("/a", "a/")
                && is_within_cgroup("/a", "/")
        );
        assert!(!is_within_cgroup("/ab", "/a"));
    }

    #[test]
    fn units_match_with_their_slice_and_without_their_suffix() {
        let matches = |wanted| {
            unit_matches(Some("nginx.service"), Some("/system.slice/nginx.service"), wanted)
        };
        assert!(matches("nginx") && matches("nginx.service") && matches("system.slice"));
        assert!(!matches("ngin") && !matches("system"));
    }

    #[test]
    fn a_long_process_name_matches_what_the_kernel_kept_of_it() {
        assert!(process_matches("profiler-daemon", "profiler-daemon-2"));
        assert!(!process_matches("python", "python3"));
    }
}
