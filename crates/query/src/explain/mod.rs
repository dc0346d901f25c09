//! What changed between a range and the one before it, over every event.

mod causes;
mod rates;

use std::collections::BTreeSet;

use clap::Args;
use jiff::Timestamp;
use profiler_profile::{
    Event, Keys, Needs, Profile, Unit,
    event::{Descriptor, Sum},
    key,
    time::Span,
    wait,
};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use self::{
    causes::{Causes, Side},
    rates::{Group, Rates},
};
use crate::{
    Body, Events, LabelValue, Query, QueryError, Reply, Selection, Summary,
    kind::{AcrossEvents, Inputs, Kind},
    timeline::MEMORY,
};

/// With two lines each, they and the rest of the answer fit twenty.
const MAX_ROWS: usize = 8;
const MAX_ROWS_ASKED: usize = 100;

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn is_answered_by_pack(&self) -> bool {
        false
    }

    fn answer(&self, _: Inputs<'_, '_, '_>) -> Result<Reply, QueryError> {
        Err(QueryError::Usage("explain needs history or a recording".into()))
    }

    fn across_events(&self) -> Option<&dyn AcrossEvents> {
        Some(self)
    }
}

impl AcrossEvents for Options {
    fn answer_across(
        &self,
        events: &dyn Events,
        _: &Needs,
        range: Span,
    ) -> Result<Reply, QueryError> {
        let answer = explain(events, self, range)?;
        Ok(Reply::file(Reply::JSON, answer.summary.clone(), Body::json(answer))
            .without_quality_warning())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Explanation {
    /// Of the first event that was compared.
    #[serde(flatten)]
    pub summary: Summary,
    pub base: Span,
    /// Those that were compared.
    pub events: Vec<String>,
    /// The largest change first.
    pub rows: Vec<Change>,
    pub more_rows: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[ts(rename = "Finding")]
pub struct Change {
    /// Of the processes.
    pub name: Option<String>,
    pub unit: Option<String>,
    pub event: String,
    pub wait: Option<String>,
    /// Both are for each second; but a resident size is that at the range's end, and kills are counted.
    pub before: f64,
    pub after: f64,
    pub value_unit: Unit,
    /// The program's own in which it changed most.
    pub functions: Vec<String>,
    pub released_by: Option<String>,
    pub behind: Option<String>,
    /// Whether the base has no sample of these processes in any event.
    pub is_new: bool,
    /// Those that the base ran in another build, or that were built since it began.
    pub new_binaries: Vec<String>,
    /// The arguments of the `profctl` command that shows more.
    pub command: Vec<String>,
}

/// A change whose causes are yet to be found.
struct Lead {
    group: Group,
    event: String,
    value_unit: Unit,
    rates: [f64; 2],
    size: f64,
}

struct Comparison<'a> {
    events: &'a dyn Events,
    selection: Selection,
    /// The base and the selection.
    ranges: [Span; 2],
}

impl Comparison<'_> {
    fn read(
        &self,
        event: &str,
        selection: &Selection,
        range: Span,
        stacks: bool,
    ) -> Result<Profile, QueryError> {
        let keys =
            selection.keys().into_iter().chain(Group::KEYS).chain(stacks.then_some(key::BEHIND));
        let needs = Needs {
            labels: Keys::Only(keys.map(String::from).collect()),
            stacks,
            addresses: false,
            steps: !stacks,
        };
        self.events.collect(
            &Selection { event: Some(event.into()), ..selection.clone() },
            &needs,
            range,
        )
    }

    fn narrowed(&self, Group { process, unit, wait }: &Group) -> Selection {
        let mut selection = self.selection.clone();
        (selection.process, selection.unit) =
            (process.clone().or(selection.process), unit.clone().or(selection.unit));
        selection.label.extend(
            wait.iter().map(|wait| LabelValue { key: key::WAIT.into(), value: wait.clone() }),
        );
        selection
    }

    fn causes(
        &self,
        Lead { group, event, rates: [before, after], .. }: &Lead,
    ) -> Result<Causes, QueryError> {
        let (selection, sign) = (self.narrowed(group), (after - before).signum());
        // A size has no stacks: what made it grow does.
        let (event, weights) = match Descriptor::of(event).sum {
            Sum::MeanLevel if after < before => (MEMORY, [0.0; 2]),
            Sum::MeanLevel | Sum::Occurrences => (MEMORY, [0.0, 1.0]),
            _ => (event.as_str(), [-sign, sign]),
        };
        let side = |range: Span| {
            Ok::<_, QueryError>(Side::new(self.read(event, &selection, range, true)?, |it| {
                selection.matches(it)
            }))
        };
        Ok(causes::find(
            &[side(self.ranges[0])?, side(self.ranges[1])?],
            weights,
            group,
            self.ranges[0].start,
        ))
    }

    fn command(
        &self,
        Lead { group, event, rates: [before, after], .. }: &Lead,
        has_stacks: bool,
    ) -> Vec<String> {
        let (time, [base, selected]) =
            (|time: Timestamp| format!("{time:.1}").replace(".0Z", "Z"), self.ranges);
        let event = event.as_str();
        let (command, event, since) = match Descriptor::of(event).sum {
            Sum::MeanLevel if after > before && has_stacks => ("top", MEMORY, selected.start),
            Sum::MeanLevel | Sum::Occurrences => ("timeline", MEMORY, base.start),
            _ if group.wait.as_deref() == Some(wait::LOCK) && after > before => {
                ("tree", event, selected.start)
            }
            _ if *before == 0.0 || (group.wait.is_some() && after > before) => {
                ("top", event, selected.start)
            }
            _ if *after == 0.0 => ("top", event, base.start),
            _ => ("diff", event, selected.start),
        };
        let times = [
            (command == "diff").then(|| ("base-since", time(base.start))),
            Some(("since", time(since))),
            Some(("until", time(selected.end))),
        ];
        let flags = (event != Event::CPU.name())
            .then(|| ("event", event.to_owned()))
            .into_iter()
            .chain(self.narrowed(group).flags())
            .chain(times.into_iter().flatten());
        let words = flags.flat_map(|(flag, value)| {
            if value.starts_with('-') {
                vec![format!("--{flag}={value}")]
            } else {
                vec![format!("--{flag}"), value]
            }
        });
        [command.into()]
            .into_iter()
            .chain(words)
            .chain((command == "tree").then(|| "--show-releaser".into()))
            .collect()
    }
}

pub(crate) fn explain(
    events: &dyn Events,
    options: &Options,
    range: Span,
) -> Result<Explanation, QueryError> {
    if options.query.shaping.filters_stacks() {
        return Err(QueryError::Usage(
            "explain compares whole processes: leave out --focus and --ignore, or use diff".into(),
        ));
    }
    let selection = Selection { hide_idle: true, ..options.query.selection.clone() };
    let names = selection.event.as_deref().map_or_else(
        || events.names(),
        |event| match event {
            MEMORY => Event::MEMORY.sampled().iter().map(|it| it.to_string()).collect(),
            event => vec![event.into()],
        },
    );
    let mut comparison = Comparison { events, selection, ranges: [range; 2] };
    let (mut summary, mut compared, mut skipped, mut leads, mut known) =
        (None, Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for event in names {
        let selected =
            comparison.read(&event, &comparison.selection, comparison.ranges[1], false)?;
        let covered = selected
            .meta
            .span
            .ok_or_else(|| QueryError::NoSamples("there are no samples".into()))?;
        // Ranges grow to whole windows, and the base ends where the selection then begins.
        let start = covered.start.checked_sub(covered.duration()).unwrap_or(Timestamp::MIN);
        let base = comparison.read(
            &event,
            &comparison.selection,
            Span { start, end: covered.start },
            false,
        )?;
        let no_base = || {
            QueryError::EmptyBase("nothing was recorded just before that time, so there is nothing to compare it with: begin it later".into())
        };
        let before = base.meta.span.filter(|span| span.end <= covered.start).ok_or_else(no_base)?;
        comparison.ranges = [before, covered];
        if base.meta.is_partial || selected.meta.is_partial {
            skipped.extend(
                (!base.part.samples.is_empty() || !selected.part.samples.is_empty())
                    .then_some(event),
            );
            continue;
        }
        let [old, new] =
            [&base, &selected].map(|profile| Rates::of(profile, &comparison.selection));
        known.extend(old.by_group.keys().map(|it| (it.process.clone(), it.unit.clone())));
        for group in BTreeSet::from_iter(old.by_group.keys().chain(new.by_group.keys())) {
            let Some((mut rates, size)) = new.change(&old, &event, group) else { continue };
            if selected.meta.sum() == Sum::Occurrences {
                rates = [
                    (rates[0] * base.meta.seconds_covered(before)).round(),
                    (rates[1] * selected.meta.seconds_covered(covered)).round(),
                ];
            }
            leads.push(Lead {
                group: group.clone(),
                event: event.clone(),
                value_unit: selected.meta.unit,
                rates,
                size,
            });
        }
        summary.get_or_insert_with(|| Summary::of_profile(&selected));
        compared.push(event);
    }
    let mut summary = summary.ok_or_else(|| {
        QueryError::NoSamples("no event was sampled all through both ranges".into())
    })?;
    if known.is_empty() && leads.is_empty() && !comparison.selection.describe().is_empty() {
        return Err(QueryError::NoSamples(format!(
            "no sample matches {}",
            comparison.selection.describe()
        )));
    }
    summary.warnings.extend((!skipped.is_empty()).then(|| {
        format!(
            "{} was not sampled all through both ranges, and is not compared",
            skipped.join(", ")
        )
    }));
    // What grew comes before what shrank, which is mostly its effect.
    let rank = |lead: &Lead| {
        (Descriptor::of(&lead.event).sum == Sum::Occurrences, lead.rates[1] > lead.rates[0])
    };
    leads.sort_by(|a, b| rank(b).cmp(&rank(a)).then(b.size.total_cmp(&a.size)));
    let limit = options.query.shaping.limit.map_or(MAX_ROWS, |limit| {
        if limit == 0 { MAX_ROWS_ASKED } else { limit.min(MAX_ROWS_ASKED) }
    });
    let row = |lead: &Lead| {
        let (
            Causes { functions, released_by, behind, new_binaries },
            Group { process, unit, wait },
        ) = (comparison.causes(lead)?, lead.group.clone());
        let (is_new, [before, after], command) = (
            !known.contains(&(process.clone(), unit.clone())),
            lead.rates,
            comparison.command(lead, !functions.is_empty()),
        );
        let (event, value_unit) = (lead.event.clone(), lead.value_unit);
        Ok(Change {
            name: process,
            unit,
            event,
            wait,
            before,
            after,
            value_unit,
            functions,
            released_by,
            behind,
            is_new,
            new_binaries,
            command,
        })
    };
    let rows = leads.iter().take(limit).map(row).collect::<Result<_, QueryError>>()?;
    Ok(Explanation {
        summary,
        base: comparison.ranges[0],
        events: compared,
        rows,
        more_rows: leads.len().saturating_sub(limit),
    })
}
