//! Reads the counts of windows. A damaged one costs only its own time.

use profiler_profile::{Event, EventSet};

use crate::{
    Key,
    disk::{Conditions, Counts},
    error::SegmentError,
    segment::Segment,
};

/// The seconds that a window of each tier spans. Each divides the next.
pub const TIERS: [i64; 5] = [10, 60, 600, 3600, 21_600];

/// A window, without its counts.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub id: i64,
    pub tier: usize,
    pub start: i64,
    pub parent: Option<i64>,
    /// See [`Counts::cost`].
    pub entries: i64,
}

#[derive(Clone)]
pub struct Contents {
    pub counts: Counts,
    pub lost: u64,
}

impl Row {
    pub fn end(&self) -> i64 {
        self.start.saturating_add(TIERS[self.tier])
    }
}

/// The windows that begin in a range of seconds.
pub fn rows(segment: &Segment, starts: std::ops::Range<i64>) -> Result<Vec<Row>, SegmentError> {
    let select = |source: &str| {
        let query = format!(
            "SELECT id, tier, start, parent, entries FROM {source} WHERE start >= ? AND start < ?"
        );
        let mut statement = segment.connection.prepare_cached(&query)?;
        let rows = statement.query_map([starts.start, starts.end], |row| {
            Ok(Row {
                id: row.get(0)?,
                tier: row.get::<_, u8>(1)?.into(),
                start: row.get(2)?,
                parent: row.get(3)?,
                entries: row.get(4)?,
            })
        })?;
        let rows: Vec<Row> = rows.collect::<Result<_, _>>()?;
        let is_valid = |row: &Row| {
            TIERS.get(row.tier).is_some_and(|span| row.start % span == 0)
                && starts.contains(&row.start)
        };
        if rows.iter().all(is_valid) {
            Ok(rows)
        } else {
            Err(SegmentError::damaged("a window has no valid time"))
        }
    };
    // The index and the table each have all of this.
    match select("windows") {
        Err(SegmentError::Damaged(_)) => select("windows NOT INDEXED"),
        other => other,
    }
}

pub fn decode(segment: &Segment, row: &Row) -> Result<Contents, SegmentError> {
    let stored = segment.window(row.id)?;
    // A roll-up may have given it a parent meanwhile.
    let has_same_parent = row.parent.is_none_or(|parent| stored.parent == Some(parent));
    if (stored.tier, stored.start) != (row.tier as i64, row.start) || !has_same_parent {
        return Err(SegmentError::damaged("a window differs from its index"));
    }
    Ok(Contents { counts: segment.version.decode_counts(&stored.blob)?, lost: stored.lost })
}

/// If it is damaged, the shorter windows that it was made of stand in, if they are still there.
pub fn read(segment: &Segment, row: &Row) -> Result<Contents, SegmentError> {
    match decode(segment, row) {
        Err(SegmentError::Damaged(_)) => {
            let mut children = rows(segment, row.start..row.end())?;
            children.retain(|child| child.parent == Some(row.id) && child.tier < row.tier);
            if !children.is_empty() {
                return add_up(segment, &children);
            }
            let mut counts = Counts::default()
                .under(Conditions { on: EventSet::of(&[Event::CPU]), ..Conditions::default() });
            counts.damaged = vec![row.start, row.end()];
            Ok(Contents { counts, lost: 0 })
        }
        other => other,
    }
}

/// The sum has no thread IDs, and no labels whose values never come again.
pub fn add_up(segment: &Segment, rows: &[Row]) -> Result<Contents, SegmentError> {
    let (mut sum, mut all_lost, mut conditions, mut damaged) =
        (Counts::default(), 0_u64, Conditions::default(), Vec::new());
    // A few at a time, which bounds the memory.
    for some in rows.chunks(4) {
        let mut entries: Vec<_> = sum.entries().collect();
        let mut label_sets = std::mem::take(&mut sum.label_sets);
        for row in some {
            let Contents { mut counts, lost } = read(segment, row)?;
            conditions += counts.conditions();
            let numbers = Vec::from_iter(
                counts.label_sets.iter().map(|it| label_sets.add(&it.without_unique())),
            );
            let in_sum = |key: Key| Key { tid: 0, labels: numbers[key.labels as usize], ..key };
            entries.extend(counts.entries().map(|(key, count)| (in_sum(key), count)));
            all_lost = all_lost.saturating_add(lost);
            damaged.append(&mut counts.damaged);
        }
        sum = Counts::new(entries, label_sets);
    }
    sum.damaged = damaged;
    Ok(Contents { counts: sum.under(conditions), lost: all_lost })
}
