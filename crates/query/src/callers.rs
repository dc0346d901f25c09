//! One function's callers and callees.
//!
//! In a recursive stack, the caller is that of the outermost call and the callee that of the
//! innermost. So the callers add up to the function's total, as do its self time and its callees.

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use clap::Args;
use profiler_profile::{LocationId, Needs, memory};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::{
    FunctionName, Query, QueryError, Reply, Row, Summary, View,
    attribute::Cost,
    kind::{Inputs, Kind, with_lines},
    summary::percent,
};

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    pub name: FunctionName,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn needs(&self) -> Needs {
        with_lines([])
    }

    fn answer(&self, Inputs { view, .. }: Inputs<'_, '_, '_>) -> Result<Reply, QueryError> {
        memory::reserve(view.symbols.bytes_as_rows())?;
        let answer = Rc::new(callers(&view, self)?);
        let rows = answer.callers.iter().chain(&answer.callees).map(|call| &call.row);
        Ok(Reply::json(&view, answer.clone())?.showing(rows, Row::lacks_name))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Callers {
    #[serde(flatten)]
    pub summary: Summary,
    pub function: Row,
    pub recursive: bool,
    pub callers: Vec<Call>,
    pub more_callers: usize,
    pub callees: Vec<Call>,
    pub more_callees: usize,
}

/// `self` and `total` are those of the called function, in this call alone.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Call {
    #[serde(flatten)]
    pub row: Row,
    /// Of the total of the function that was asked about.
    pub share_percent: f64,
}

/// A function, and whether the call in question was inlined.
type Neighbour = Option<(u32, bool)>;

/// What a stack has shown so far, from its root down.
#[derive(Clone, Copy, Default)]
struct Walk {
    last: Option<u32>,
    calls: u32,
    caller: Neighbour,
    callee: Neighbour,
    /// The frames since the function's last.
    below: u32,
}

pub fn callers(view: &View<'_>, options: &Options) -> Result<Callers, QueryError> {
    let function = options.name.find(view)?;
    let step = |mut walk: Walk, at: LocationId| {
        for frame in view.calls_at(at) {
            if frame.symbol == function {
                walk.caller = if walk.calls == 0 {
                    walk.last.map(|caller| (caller, frame.inlined))
                } else {
                    walk.caller
                };
                (walk.calls, walk.callee, walk.below) = (walk.calls + 1, None, 0);
            } else if walk.calls > 0 {
                walk.callee = walk.callee.or(Some((frame.symbol, frame.inlined)));
                walk.below += 1;
            }
            walk.last = Some(frame.symbol);
        }
        walk
    };
    let (mut whole, mut recursive) = (Cost::default(), false);
    let mut sides: [BTreeMap<Neighbour, Cost>; 2] = Default::default();
    view.for_each_part(|part| {
        let walks = part.fold_stacks(Walk::default(), step);
        for sample in &part.samples {
            let walk = walks[sample.stack.index()];
            let add = |cost: &mut Cost, is_own: bool| {
                *cost = Cost {
                    own: cost.own + if is_own { sample.value } else { 0 },
                    total: cost.total + sample.value,
                }
            };
            if walk.calls > 0 {
                recursive |= walk.calls > 1;
                add(&mut whole, walk.below == 0);
                add(sides[0].entry(walk.caller).or_default(), walk.below == 0);
            }
            if walk.callee.is_some() {
                add(sides[1].entry(walk.callee).or_default(), walk.below == 1);
            }
        }
    });
    let [(callers, more_callers), (callees, more_callees)] = sides.map(|side| {
        let mut side: Vec<_> = side.into_iter().collect();
        side.sort_by_key(|(_, cost)| Reverse(cost.total.abs()));
        let more = options.query.shaping.cut(&mut side);
        let call = |(neighbour, cost): (Neighbour, Cost)| {
            let root = || Row { name: "[root]".into(), ..Row::default() };
            let row = neighbour.map_or_else(root, |(symbol, inlined)| Row {
                inlined,
                ..Row::of_symbol(view, symbol)
            });
            Call {
                row: row.costing(cost, view),
                share_percent: percent(cost.total as f64, whole.total as f64),
            }
        };
        (side.into_iter().map(call).collect(), more)
    });
    let function = Row::of_symbol(view, function).costing(whole, view);
    Ok(Callers {
        summary: view.summary.clone(),
        function,
        recursive,
        callers,
        more_callers,
        callees,
        more_callees,
    })
}
