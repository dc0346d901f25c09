//! Flame graphs that can be zoomed and searched in a browser.

use std::collections::BTreeMap;

use inferno::flamegraph::{self, Options};

use super::folded;
use crate::{profile::Unit, query::View};

/// inferno takes a number at the end of a name for a count, and `_[k]` for a colour.
fn inert(stack: &str) -> String {
    let stack = stack.replace("_[", "_\u{200b}[").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let stack = stack.strip_prefix('#').map_or(stack.clone(), |rest| format!("\u{200b}#{rest}"));
    match stack.rsplit_once(' ') {
        Some((before, last)) if last.parse::<f64>().is_ok() => format!("{before}\u{a0}{last}"),
        _ => stack,
    }
}

fn render(view: &View, title: &str, lines: &[String]) -> Vec<u8> {
    let summary = &view.summary;
    let mut options = Options::default();
    options.title = title.into();
    options.subtitle =
        summary.start.zip(summary.end).map(|(start, end)| format!("{start:.0} to {end:.0}"));
    options.count_name = match summary.value_unit {
        Unit::Bytes => "bytes",
        Unit::Nanoseconds if !view.profile.meta.counts_samples => "µs",
        _ => "samples",
    }
    .into();
    options.deterministic = true;
    let mut svg = Vec::new();
    // With nothing to draw, it writes a picture that says so.
    _ = flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg);
    svg
}

pub fn write(view: &View) -> Vec<u8> {
    let stacks = folded::stacks(view).into_iter().filter(|(_, count)| *count > 0);
    render(
        view,
        "Flame graph",
        &Vec::from_iter(stacks.map(|(stack, count)| format!("{} {count}", inert(&stack)))),
    )
}

/// The selection's stacks, coloured by their change from the base, which is multiplied by `scale`.
pub fn write_difference(view: &View, base: &View, scale: f64) -> Vec<u8> {
    // The two may have been sampled at different frequencies.
    let weight = |view: &View| match view.summary.value_unit {
        Unit::Nanoseconds if !view.profile.meta.counts_samples => 1e-6,
        Unit::Nanoseconds => view.summary.total / view.summary.samples.max(1) as f64,
        _ => 1.0,
    };
    let mut stacks: BTreeMap<String, [f64; 2]> = BTreeMap::new();
    for (side, (view, scale)) in
        [(base, scale * weight(base) / weight(view)), (view, 1.0)].into_iter().enumerate()
    {
        for (stack, count) in folded::stacks(view) {
            stacks.entry(stack).or_default()[side] = count.max(0) as f64 * scale;
        }
    }
    let lines = stacks
        .into_iter()
        .map(|(stack, [before, after])| format!("{} {before:.0} {after:.0}", inert(&stack)));
    render(view, "Flame graph: red grew, blue shrank", &Vec::from_iter(lines))
}
