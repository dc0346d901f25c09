//! Chooses the windows that answer a query, and works out what time they cover.

use std::ops::Range;

use profiler_analysis::time::Span;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{rollup::Row, timestamp};

/// A shorter pause, as between two segments, is no gap.
const MIN_GAP_NANOS: i64 = 200_000_000;

/// The fewest windows that count each sample of a range of seconds once. With `finest`, those that
/// still have thread IDs are preferred. `rows` has every window that overlaps the range, and all
/// their children.
pub fn choose(rows: &[Row], range: &Range<i64>, finest: bool) -> Vec<Row> {
    let ids: FxHashSet<i64> = rows.iter().map(|row| row.id).collect();
    let mut children: FxHashMap<Option<i64>, Vec<Row>> = FxHashMap::default();
    for row in rows {
        children.entry(row.parent.filter(|parent| ids.contains(parent))).or_default().push(*row);
    }
    let mut pending = children.remove(&None).unwrap_or_default();
    let mut chosen = Vec::new();
    while let Some(row) = pending.pop() {
        let is_inside = range.start <= row.start && row.end() <= range.end;
        match children.remove(&Some(row.id)) {
            _ if row.end() <= range.start || range.end <= row.start => {}
            Some(parts) if finest || !is_inside => pending.extend(parts),
            _ => chosen.push(row),
        }
    }
    chosen
}

/// From the first to the last covered moment within `range`, and the gaps between.
pub fn covered(mut coverage: Vec<Range<i64>>, range: &Range<i64>) -> (Option<Span>, Vec<Span>) {
    coverage
        .iter_mut()
        .for_each(|span| *span = span.start.max(range.start)..span.end.min(range.end));
    coverage.retain(|span| !span.is_empty());
    coverage.sort_by_key(|span| span.start);
    let span = |start: i64, end: i64| Span { start: timestamp(start), end: timestamp(end) };
    let Some(first) = coverage.first() else { return (None, Vec::new()) };
    let (mut reached, mut gaps) = (first.end, Vec::new());
    for next in &coverage {
        if next.start.saturating_sub(reached) >= MIN_GAP_NANOS {
            gaps.push(span(reached, next.start));
        }
        reached = reached.max(next.end);
    }
    (Some(span(first.start, reached)), gaps)
}
