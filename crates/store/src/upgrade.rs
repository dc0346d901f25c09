//! Writes a segment of format 1 anew in the current format.
//!
//! The new file takes the old one's place when it is whole, so a kill leaves one or the other. Every stack, location
//! and window keeps its ID, so a query that is under way may read from both.

use std::{fs, ops::ControlFlow, path::Path};

use rusqlite::{TransactionBehavior, types::Value};
use rustc_hash::FxHashMap;

use crate::{
    disk,
    disk::{
        Version,
        messages::{Function, NameList, function_list},
        v1,
    },
    error::SegmentError,
    interner::Interner,
    segment::Segment,
    stacks::Tables,
};

/// A row of stacks is written when it has so many frames.
const FRAMES_IN_ROW: usize = 1 << 18;

pub fn upgrade(path: &Path) -> Result<(), SegmentError> {
    let (old, draft) = (Segment::open_to_write(path)?, path.with_file_name("upgraded-segment"));
    let written = Segment::create(&draft).and_then(|new| copy(&old, &new));
    let replaced =
        written.and_then(|()| fs::rename(&draft, path).map_err(SegmentError::unavailable));
    replaced.inspect_err(|_| _ = fs::remove_file(&draft))
}

fn copy(old: &Segment, new: &Segment) -> Result<(), SegmentError> {
    // The draft is of no use unless it is whole, so it needs no journal.
    new.connection.execute_batch("PRAGMA journal_mode = MEMORY")?;
    let transaction = new.transaction(TransactionBehavior::Immediate)?;
    transaction.execute("REPLACE INTO meta VALUES ('architecture', ?)", [old.architecture()?.0])?;
    copy_rows(old, new, "meta", |row| Ok(Some(row)))?;
    copy_rows(old, new, "coverage", |row| Ok(Some(row)))?;
    copy_rows(old, new, "windows", |row| {
        // A damaged window stays one, so that queries tell of it.
        let convert = |blob: &[u8]| match Version::One.decode_counts(blob) {
            Err(SegmentError::Damaged(_)) => Ok(Some(Vec::new())),
            counts => disk::encode_counts(&counts?).map(Some),
        };
        with_blob(row, convert)
    })?;
    copy_rows(old, new, "code", |row| {
        with_blob(row, |blob| {
            Version::One.decode_code(blob).ok().map(|it| disk::encode(&it)).transpose()
        })
    })?;
    old.for_each_row("dictionary", |plain| {
        let contexts = Vec::from_iter(v1::decode_contexts(plain)?);
        new.append("contexts", &disk::encode_records(&contexts, disk::QUICK)?)
            .map(ControlFlow::Continue)
    })?;
    copy_stacks(&Tables::read(old, usize::MAX)?, new)?;
    let mut running = Vec::new();
    old.for_each_row("names", |plain| {
        let mut lists = v1::decode_names(plain)?;
        lists.iter_mut().try_for_each(|(_, list)| make_private(list, &mut running))?;
        new.append("names", &disk::encode_names(&lists)?).map(ControlFlow::Continue)
    })?;
    Ok(transaction.commit()?)
}

type Row = Vec<Value>;

/// A row for which `convert` gives nothing is left out.
fn copy_rows(
    old: &Segment,
    new: &Segment,
    table: &str,
    convert: impl Fn(Row) -> Result<Option<Row>, SegmentError>,
) -> Result<(), SegmentError> {
    let mut select = old.connection.prepare(&format!("SELECT * FROM {table}"))?;
    let columns = select.column_count();
    let places = vec!["?"; columns].join(", ");
    let mut insert = new.connection.prepare(&format!("REPLACE INTO {table} VALUES ({places})"))?;
    for row in select.query_map([], |row| (0..columns).map(|at| row.get(at)).collect())? {
        if let Some(row) = convert(row?)? {
            insert.execute(rusqlite::params_from_iter(row))?;
        }
    }
    Ok(())
}

/// Converts the blob in a row's last column.
fn with_blob(
    mut row: Row,
    convert: impl Fn(&[u8]) -> Result<Option<Vec<u8>>, SegmentError>,
) -> Result<Option<Row>, SegmentError> {
    let blob = match row.pop() {
        Some(Value::Blob(blob)) => convert(&blob)?,
        _ => convert(&[])?,
    };
    Ok(blob.map(|blob| [row, vec![blob.into()]].concat()))
}

fn copy_stacks(tables: &Tables, new: &Segment) -> Result<(), SegmentError> {
    let mut interner = Interner::default();
    interner.unwritten.modules = tables.modules.iter().cloned().map(Into::into).collect();
    let write = |interner: &mut Interner| {
        let plain = std::mem::take(&mut interner.unwritten).encode()?;
        new.append("stacks", &disk::compress(&plain, disk::QUICK)?)
    };
    for id in 1..tables.stacks.len() as u32 {
        let code_start = tables.module_at(tables.stacks[id as usize].1).code.start;
        let is_last = (interner.add_stored(tables, id, code_start))
            .ok_or_else(|| SegmentError::unavailable("its stacks would get other IDs"))?;
        if is_last && interner.unwritten.callees.len() >= FRAMES_IN_ROW {
            write(&mut interner)?;
        }
    }
    write(&mut interner)
}

/// Format 1 has one running list of functions for all modules, so each list of names gets the functions that it uses.
fn make_private(list: &mut NameList, running: &mut Vec<Function>) -> Result<(), SegmentError> {
    match std::mem::replace(&mut list.function_list, function_list::PRIVATE) {
        function_list::PRIVATE => return Ok(()),
        function_list::RESTART => running.clear(),
        _ => {}
    }
    running.append(&mut list.functions);
    let mut places = FxHashMap::default();
    for index in &mut list.line_functions {
        let function = running.get(*index as usize).ok_or_else(SegmentError::missing_reference)?;
        *index = *places.entry(*index).or_insert_with(|| {
            list.functions.push(function.clone());
            list.functions.len() as u32 - 1
        });
    }
    Ok(())
}
