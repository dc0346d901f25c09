//! Whether one rank computes more than the others, and in what.

use profiler_profile::Event;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::Tally;
use crate::{Row, View, summary::percent};

/// As in `diff`, a difference is real at this many standard deviations.
const SIGMAS: f64 = 3.0;
const MAX_FUNCTIONS: usize = 10;

/// A function in which the slowest rank spends more than the others. It includes the C library and the kernel below it.
#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct Excess {
    pub name: String,
    pub module: String,
    /// In that rank, in the mean of the others, and the difference.
    pub total: f64,
    pub others: f64,
    pub excess: f64,
}

#[derive(Default)]
pub struct Balance {
    pub imbalance_percent: Option<f64>,
    pub gain: Option<f64>,
    pub slowest_rank: Option<u32>,
    pub excess: Vec<Excess>,
}

pub fn judge(view: &View<'_>, ranks: &[(u32, &Tally<'_>)]) -> Balance {
    let slowest = ranks.iter().rev().max_by_key(|(_, it)| it.compute);
    let Some((rank, slowest)) = slowest.filter(|_| view.meta.is(Event::CPU) && ranks.len() > 1)
    else {
        return Balance::default();
    };
    let (count, others) = (ranks.len() as f64, (ranks.len() - 1) as f64);
    let weight = view.summary.total.abs() / view.summary.samples.max(1) as f64;
    // The slowest rank's value and the others' mean, if chance cannot explain the difference. Counts are Poisson.
    let compare = |value: &dyn Fn(&Tally<'_>) -> i64| {
        let (own, all) = (value(slowest), ranks.iter().map(|(_, it)| value(it)).sum::<i64>());
        let (own, mean) = (view.meta.present(own), view.meta.present(all - own) / others);
        (own - mean > SIGMAS * (weight * (own + mean / others)).sqrt()).then_some((own, mean))
    };
    let excess_in = |symbol: &u32| {
        let (total, others) = compare(&|it| it.functions.get(symbol).copied().unwrap_or(0))?;
        let Row { name, module, .. } = Row::of_symbol(view, *symbol);
        Some(Excess { name, module, total, others, excess: total - others })
    };
    let slowest_rank = compare(&|it| it.compute).map(|_| *rank);
    let mut excess: Vec<_> =
        slowest.functions.keys().filter(|_| slowest_rank.is_some()).filter_map(excess_in).collect();
    excess.sort_by(|a, b| b.excess.total_cmp(&a.excess));
    excess.truncate(MAX_FUNCTIONS);

    let most = view.meta.present(slowest.compute);
    let gain = most - view.meta.present(ranks.iter().map(|(_, it)| it.compute).sum()) / count;
    Balance { imbalance_percent: Some(percent(gain, most)), gain: Some(gain), slowest_rank, excess }
}
