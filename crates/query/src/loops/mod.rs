//! The loops of the source: their time, trip counts, rates and bounds.

pub(crate) mod reasons;

use std::cmp::Reverse;

use clap::Args;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

pub use self::reasons::Reason;
use crate::{
    Query, QueryError, Reply, Summary, View,
    attribute::Cost,
    kind::{Inputs, Kind},
    row::has_room,
    study::{Preparation, Studies, Study, prepare},
};
pub use crate::{
    placement::{Figures, FlopKind},
    study::Uncounted,
};

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn is_about_code(&self) -> bool {
        true
    }

    fn answer(
        &self,
        Inputs { mut view, code, .. }: Inputs<'_, '_, '_>,
    ) -> Result<Reply, QueryError> {
        let preparation = prepare(&mut view, code);
        let answer = loops(&view, &Studies::of(&view, &preparation), &preparation, &self.query);
        Reply::json(&view, answer).map(Reply::without_quality_warning)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
pub struct Loops {
    #[serde(flatten)]
    pub summary: Summary,
    pub has_counts: bool,
    /// By self time, largest first.
    pub rows: Vec<LoopRow>,
    pub more_rows: usize,
    pub uncounted: Vec<Uncounted>,
    /// Why the loops of some binaries are missing.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Times {
    #[serde(rename = "self")]
    pub own: f64,
    pub total: f64,
    pub self_percent: f64,
    pub total_percent: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[ts(rename = "Loop")]
pub struct LoopRow {
    pub name: String,
    /// The machine function.
    pub function: String,
    pub module: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub last_line: Option<u32>,
    /// 1 for a loop that no other in its machine function encloses.
    pub depth: usize,
    #[serde(flatten)]
    pub times: Times,
    /// These two are of its busiest part.
    pub arithmetic: String,
    pub vector_bits: Option<u32>,
    pub entries: Option<u64>,
    /// Of the source.
    pub iterations: Option<u64>,
    /// The mean of an entry.
    pub trip_count: Option<f64>,
    /// Of its own instructions, without its inner loops.
    #[serde(flatten)]
    pub figures: Figures,
    pub parts: Vec<Part>,
    pub reasons: Vec<Reason>,
}

/// One of the machine loops that the compiler has made of it.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
#[ts(rename = "MachineLoop")]
pub struct Part {
    pub address: String,
    pub arithmetic: String,
    pub vector_bits: Option<u32>,
    pub entries: Option<u64>,
    pub iterations: Option<u64>,
    /// The iterations of the source that one of its own does. This is inferred.
    pub step: Option<u64>,
}

impl Times {
    pub(crate) fn of(cost: Cost, view: &View<'_>) -> Self {
        let ((own, self_percent), (total, total_percent)) =
            (view.share(cost.own), view.share(cost.total));
        Self { own, total, self_percent, total_percent }
    }
}

pub(crate) fn loops(
    view: &View<'_>,
    studies: &Studies<'_>,
    preparation: &Preparation,
    query: &Query,
) -> Loops {
    let of_each = studies
        .all
        .values()
        .flat_map(|study| (0..study.costs.len()).map(move |index| (study, index)));
    let mut sampled: Vec<(&Study<'_>, usize)> =
        of_each.filter(|(study, index)| study.costs[*index].total != 0).collect();
    sampled.sort_by_key(|(study, index)| {
        Reverse((study.costs[*index].own.abs(), study.costs[*index].total.abs()))
    });
    let more_rows = query.shaping.cut(&mut sampled);
    Loops {
        summary: view.summary.clone(),
        has_counts: !view.dictionary.counts.is_empty(),
        rows: sampled
            .into_iter()
            .map(|(study, index)| describe(view, studies, study, index))
            .take_while(has_room)
            .collect(),
        more_rows,
        uncounted: studies.uncounted.clone(),
        notes: preparation.notes.clone(),
    }
}

fn describe(view: &View<'_>, studies: &Studies<'_>, study: &Study<'_>, index: usize) -> LoopRow {
    let (found, trips, times) =
        (&study.loops.all[index], study.trips(index), Times::of(study.costs[index], view));
    let figures =
        study.work(study.loops.own(index)).filter(|_| study.is_shape_known(index)).map(|work| {
            let is_exact = study.counts.is_some_and(|it| it.is_exact);
            studies.host.figures(
                &work,
                study.footprint(study.loops.whole(index)),
                times.own,
                is_exact,
            )
        });
    let part = |(number, part): (usize, &usize)| {
        let (arithmetic, vector_bits) = study.arithmetic(*part);
        let trips = trips.as_ref().map(|it| it.parts[number]);
        Part {
            address: study.function.address(*part),
            arithmetic: arithmetic.into(),
            vector_bits,
            entries: trips.map(|it| it.entries),
            iterations: trips.map(|it| it.rounds),
            step: trips.and_then(|it| it.step),
        }
    };
    let (arithmetic, vector_bits) = study.arithmetic(study.busiest_part(index));
    LoopRow {
        name: study.loop_name(index),
        function: study.name.into(),
        module: study.module.into(),
        file: found.source.map(|it| it.function.file.clone()),
        line: found.source.map(|it| it.first),
        last_line: found.source.map(|it| it.last),
        depth: study.loops.enclosing(Some(index)).count(),
        times,
        arithmetic: arithmetic.into(),
        vector_bits,
        entries: trips.as_ref().map(|it| it.entries),
        iterations: trips.as_ref().map(|it| it.iterations),
        trip_count: trips.as_ref().and_then(|it| it.mean()),
        figures: figures.unwrap_or_default(),
        parts: found.parts.iter().enumerate().map(part).collect(),
        reasons: reasons::of(
            study,
            index,
            trips.as_ref(),
            studies.host.machine.map(|it| it.vector_bits),
        ),
    }
}
