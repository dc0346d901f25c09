//! What each unit or process used of one resource in a range, and whether that differs from another range.

use std::collections::BTreeMap;

use profiler_profile::{
    Labels, Profile, cgroup,
    event::{Descriptor, Sum},
    key, steps, wait,
};

use crate::Selection;

/// A change counts at this many standard deviations. A host has hundreds of pairs of a process and a resource.
const SIGMAS: f64 = 4.0;
/// The profiler is busier after it starts and while it is asked, which is no news.
const OWN_PROCESSES: [&str; 3] = ["profiler-daemon", "profiler-symbol", "profctl"];

/// The processes of one name in one unit, and one kind of their waits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub process: Option<String>,
    pub unit: Option<String>,
    pub wait: Option<String>,
}

impl Group {
    pub const KEYS: [&str; 4] = [key::PROCESS, key::UNIT, key::CGROUP, key::WAIT];

    /// A session's or a container's scope has a new name each time.
    pub fn of(labels: &Labels) -> Self {
        let unit = labels.get(key::UNIT).filter(|unit| !cgroup::is_transient(unit));
        let [process, unit, wait] =
            [labels.get(key::PROCESS), unit, labels.get(key::WAIT)].map(|it| it.map(String::from));
        Self { process, unit, wait }
    }
}

#[derive(Default)]
pub struct Usage {
    /// For each second, or for a level its value at the end.
    pub rate: f64,
    /// What one sample adds to that.
    quantum: f64,
    /// Of the rates in the steps.
    variance: f64,
}

pub struct Rates {
    pub by_group: BTreeMap<Group, Usage>,
    steps: f64,
}

/// The least change that is worth a line: in all, and as a part of the larger side.
pub fn threshold(event: &str, wait: Option<&str>) -> (f64, f64) {
    match wait {
        Some(wait::SLEEP | wait::OTHER) => (1.5, 0.5),
        _ => Descriptor::of(event).notable,
    }
}

impl Rates {
    pub fn of(profile: &Profile, selection: &Selection) -> Self {
        let meta = &profile.meta;
        let is_own = |labels: &Labels| {
            selection.process.is_none()
                && labels.get(key::PROCESS).is_some_and(|it| OWN_PROCESSES.contains(&it))
        };
        let groups = Vec::from_iter(
            profile
                .label_sets()
                .iter()
                .map(|it| (selection.matches(it) && !is_own(it)).then(|| Group::of(it))),
        );
        let mut sums: BTreeMap<&Group, (u64, BTreeMap<u32, i64>)> = BTreeMap::new();
        for sample in &profile.part.samples {
            let Some((count, by_step)) =
                groups[sample.labels.index()].as_ref().map(|group| sums.entry(group).or_default())
            else {
                continue;
            };
            *count = count.saturating_add(sample.count);
            *by_step.entry(sample.step).or_default() += sample.value;
        }
        let seconds = meta.span.map_or(0.0, |span| meta.seconds_covered(span)).max(1e-3);
        let step_seconds = meta.first_step.map_or(seconds, |step| step.duration().as_secs_f64());
        let covered = |step: u32| {
            meta.first_step
                .and_then(|first| steps::nth(first, step))
                .map_or(seconds, |step| meta.seconds_covered(step))
        };
        let steps = (seconds / step_seconds).max(1.0);
        let last =
            profile.part.samples.iter().map(|it| it.step).filter(|step| covered(*step) > 0.0).max();
        // All that is selected may have ended before the range did. Its last second may lack a census.
        let of_range = meta.first_step.zip(meta.span).map(|(first, span)| {
            ((span.end.duration_since(first.start).as_secs_f64() - 1.0) / step_seconds) as u32
        });
        let last = last.max(of_range);
        let usage = |(count, by_step): (u64, BTreeMap<u32, i64>)| {
            let rate_in =
                |step: u32, value: i64| meta.unit.present(value) / covered(step).max(1e-3);
            let mean = meta.unit.present(by_step.values().sum()) / seconds;
            let squares: f64 = by_step
                .iter()
                .map(|(step, value)| rate_in(*step, *value).powi(2) * covered(*step))
                .sum();
            let variance = (squares / seconds - mean * mean).max(0.0);
            if meta.sum() != Sum::MeanLevel {
                return Usage { rate: mean, quantum: mean / count.max(1) as f64, variance };
            }
            // A size that only grows varies too, so only its falls count.
            let sizes =
                Vec::from_iter(by_step.iter().map(|(step, value)| (*step, rate_in(*step, *value))));
            let falls = sizes.windows(2).map(|pair| {
                if pair[1].0 == pair[0].0 + 1 { pair[0].1 - pair[1].1 } else { pair[0].1 }
            });
            let rate =
                sizes.last().filter(|(step, _)| Some(*step) >= last).map_or(0.0, |(_, size)| *size);
            Usage {
                rate,
                quantum: 0.0,
                variance: falls.fold(0.0, f64::max).powi(2) / SIGMAS.powi(2) * steps,
            }
        };
        Self {
            by_group: sums.into_iter().map(|(group, sums)| (group.clone(), usage(sums))).collect(),
            steps,
        }
    }

    /// For a group that has changed since `base`: its two rates, and how many times the threshold the change is.
    pub fn change(&self, base: &Self, event: &str, group: &Group) -> Option<([f64; 2], f64)> {
        let none = Usage::default();
        let [before, after] = [base, self].map(|side| side.by_group.get(group).unwrap_or(&none));
        let ((least, least_part), change) =
            (threshold(event, group.wait.as_deref()), (after.rate - before.rate).abs());
        let of_sampling = before.rate * before.quantum + after.rate * after.quantum;
        // The selection's own unevenness may be the incident.
        let of_habit = before.variance * (1.0 / base.steps + 1.0 / self.steps);
        let each_matters = Descriptor::of(event).sum == Sum::Occurrences;
        let is_real = if each_matters {
            after.rate > 0.0
        } else {
            change > SIGMAS * (of_sampling + of_habit).sqrt()
        };
        let is_large =
            each_matters || change >= least.max(least_part * before.rate.max(after.rate));
        (is_real && is_large).then_some(([before.rate, after.rate], change.max(least) / least))
    }
}
