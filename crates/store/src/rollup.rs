//! Merges windows into longer ones: early, so that long queries read few, and for good once old.

use std::collections::BTreeMap;

use profiler_sys::NANOS_PER_SECOND;
use rusqlite::{TransactionBehavior, params};

use crate::{
    disk,
    disk::Version,
    error::SegmentError,
    segment::Segment,
    window::{self, Contents, Row, TIERS, rows},
};

/// The age in seconds at which the first two tiers give way to the next.
const KEPT_FOR: [i64; 2] = [6 * 3600, 48 * 3600];
/// Reading fewer entries than this is fast anyway, and a second copy would only take space.
const WORTH_MERGING: i64 = 60_000;
/// The most entries that are added up into one window. That bounds the memory, and fits a column.
const MAX_MERGED: i64 = 1 << 22;

#[derive(Clone, Copy)]
pub struct Times {
    /// These two are in nanoseconds.
    pub now: i64,
    pub expiry: i64,
    /// The watermark, in seconds.
    pub complete_until: i64,
}

/// The start of the window that contains a time, both in seconds.
pub fn start_of(tier: usize, time: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(TIERS[tier]))
}

/// The finest tier that is still kept for a range of seconds, and gives it no more steps than a
/// picture can show.
pub fn tier_for_timeline(range: &std::ops::Range<i64>, now: i64) -> usize {
    const MAX_STEPS: i64 = 400;
    let fits = |tier: &usize| {
        (range.end - range.start) / TIERS[*tier] <= MAX_STEPS
            && KEPT_FOR.get(*tier).is_none_or(|kept| now - range.start <= kept + TIERS[*tier + 1])
    };
    (0..TIERS.len()).find(fits).unwrap_or(TIERS.len() - 1)
}

/// The time before which an expiry leaves nothing, both in nanoseconds.
pub fn expired_until(expiry: i64) -> i64 {
    start_of(0, expiry.div_euclid(NANOS_PER_SECOND)).saturating_mul(NANOS_PER_SECOND)
}

/// Each step is a transaction that keeps totals exact.
pub fn maintain(segment: &Segment, times: Times) -> Result<(), SegmentError> {
    let Times { now, expiry, complete_until } = times;
    let now = now.div_euclid(NANOS_PER_SECOND);
    expire(segment, expired_until(expiry))?;
    if segment.version != Version::CURRENT {
        return Ok(());
    }
    for (tier, span) in TIERS.into_iter().enumerate().skip(1) {
        let all = rows(segment, i64::MIN..now)?;
        let tier_of: BTreeMap<i64, usize> = all.iter().map(|row| (row.id, row.tier)).collect();
        let mut groups: BTreeMap<(i64, Option<i64>), Vec<Row>> = BTreeMap::new();
        for row in all.into_iter().filter(|row| row.tier < tier) {
            // A parent that expired before its children is as good as none.
            let parent = row.parent.filter(|parent| tier_of.contains_key(parent));
            groups.entry((start_of(tier, row.start), parent)).or_default().push(row);
        }
        let is_merged = |parent: Option<i64>| parent.is_some_and(|it| tier_of[&it] <= tier);
        let batches = groups.iter().flat_map(|(&(start, parent), rows)| {
            // The parts of a sum go together, or those that are left would pass for all.
            let most = if is_merged(parent) { i64::MAX } else { MAX_MERGED };
            batches(rows, most).map(move |it| ((start, parent), it))
        });
        for ((start, parent), children) in batches {
            let age = now - start.saturating_add(span);
            let is_old = KEPT_FOR.get(tier - 1).is_some_and(|kept| age >= *kept);
            let entries = children.iter().fold(0_i64, |sum, row| sum.saturating_add(row.entries));
            // A window that has begun to expire would be deleted again at once.
            let is_expiring = start < expiry.div_euclid(NANOS_PER_SECOND);
            let is_large = parent.is_none()
                && start.saturating_add(span) <= complete_until.min(now)
                && children.len() > 1
                && entries >= WORTH_MERGING
                && !is_expiring;
            if !is_old && !is_large {
                continue;
            }
            let transaction = segment.transaction(TransactionBehavior::Immediate)?;
            // A damaged sum is made again before its parts go.
            if let Some(sum) = parent.filter(|parent| is_old && tier_of[parent] == tier) {
                mend(segment, &Row { id: sum, tier, start, parent: None, entries })?;
            }
            let merged = if is_merged(parent) {
                parent
            } else {
                Some(merge(segment, children, tier, start, parent)?)
            };
            for child in children {
                if is_old {
                    transaction
                        .prepare_cached("DELETE FROM windows WHERE id = ?")?
                        .execute([child.id])?;
                } else {
                    transaction
                        .prepare_cached("UPDATE windows SET parent = ? WHERE id = ?")?
                        .execute(params![merged, child.id])?;
                }
            }
            transaction.commit()?;
        }
    }
    Ok(())
}

/// Splits windows into those that become one. A span of time may have any number of windows.
fn batches(mut rows: &[Row], most_entries: i64) -> impl Iterator<Item = &[Row]> {
    std::iter::from_fn(move || {
        let mut entries = rows.first()?.entries;
        let fits = |row: &&Row| {
            entries = entries.saturating_add(row.entries);
            entries <= most_entries
        };
        rows.split_off(..=rows[1..].iter().take_while(fits).count())
    })
}

fn mend(segment: &Segment, row: &Row) -> Result<(), SegmentError> {
    if let Err(SegmentError::Damaged(_)) = window::decode(segment, row) {
        let blob = disk::encode_counts(&window::read(segment, row)?.counts)?;
        let values = params![blob, row.tier as i64, row.start, row.id];
        segment
            .connection
            .execute("UPDATE windows SET data = ?, tier = ?, start = ? WHERE id = ?", values)?;
    }
    Ok(())
}

/// Returns the ID of a new window that counts all that `children` do.
fn merge(
    segment: &Segment,
    children: &[Row],
    tier: usize,
    start: i64,
    parent: Option<i64>,
) -> Result<i64, SegmentError> {
    let Contents { counts, lost } = window::add_up(segment, children)?;
    let (entries, blob) = (counts.cost(), disk::encode_counts(&counts)?);
    let mut insert =
        segment.connection.prepare_cached("INSERT INTO windows VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
    Ok(insert.insert(params![tier as i64, start, parent, entries, lost as i64, blob])?)
}

/// Deletes what lies before `until`. A window that straddles it stays, unless its children do.
fn expire(segment: &Segment, until: i64) -> Result<(), SegmentError> {
    let seconds = until.div_euclid(NANOS_PER_SECOND);
    let begun = rows(segment, i64::MIN..seconds)?;
    if begun.is_empty() && segment.coverage()?.iter().all(|span| span.start >= until) {
        return Ok(());
    }
    let near = rows(segment, i64::MIN..seconds.saturating_add(TIERS[TIERS.len() - 1]))?;
    let has_children = |row: &Row| near.iter().any(|child| child.parent == Some(row.id));
    let (gone, staying): (Vec<Row>, Vec<Row>) =
        begun.into_iter().partition(|row| row.end() <= seconds || has_children(row));
    let transaction = segment.transaction(TransactionBehavior::Immediate)?;
    for row in gone {
        transaction.prepare_cached("DELETE FROM windows WHERE id = ?")?.execute([row.id])?;
    }
    let oldest =
        staying.iter().map(|row| row.start.saturating_mul(NANOS_PER_SECOND)).min().unwrap_or(until);
    transaction.execute("DELETE FROM coverage WHERE end <= ?", [oldest])?;
    transaction.execute("UPDATE coverage SET start = ?1 WHERE start < ?1", [oldest])?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_that_are_too_large_together_are_merged_in_batches() {
        let rows = [1, 9, 1, 20, 5, 5].map(|entries| Row {
            id: 0,
            tier: 0,
            start: 0,
            parent: None,
            entries,
        });
        assert_eq!(Vec::from_iter(batches(&rows, 10).map(<[Row]>::len)), [2, 1, 1, 2]);
    }
}
