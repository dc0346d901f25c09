//! One database file.

use std::{
    fs::{self, File},
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior, params};
use serde::de::DeserializeOwned;

use super::{FORMAT_VERSION, format};

/// `prof` in ASCII.
pub const APPLICATION_ID: u32 = 0x7072_6f66;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Blobs are a few kilobytes, and small pages waste less of their last one.
const LAYOUT: &str = "PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL;";
const SCHEMA: &str = "
    CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    CREATE TABLE dictionary (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE names (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE code (
        module INTEGER NOT NULL, address INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (module, address));
    CREATE TABLE windows (
        id INTEGER PRIMARY KEY AUTOINCREMENT, tier INTEGER NOT NULL, start INTEGER NOT NULL,
        parent INTEGER, entries INTEGER NOT NULL, lost INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE INDEX windows_by_time ON windows (start, tier, parent, entries);
    CREATE TABLE coverage (id INTEGER PRIMARY KEY, start INTEGER NOT NULL, end INTEGER NOT NULL);";

#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    /// The contents are wrong, and will stay so.
    #[error("{0}")]
    Damaged(String),
    /// It may work later, as when the disk is full.
    #[error("{0}")]
    Unavailable(String),
}

impl SegmentError {
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<rusqlite::Error> for SegmentError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let is_gone = error
            .sqlite_error()
            .is_some_and(|it| it.extended_code.get() == rusqlite::ffi::SQLITE_READONLY_DBMOVED);
        match error.sqlite_error_code() {
            Some(
                DiskFull
                | SystemIoFailure
                | DatabaseBusy
                | DatabaseLocked
                | CannotOpen
                | OutOfMemory
                | ReadOnly
                | PermissionDenied
                | FileLockingProtocolFailed,
            ) if !is_gone => Self::Unavailable(error.to_string()),
            _ => Self::damaged(error),
        }
    }
}

/// The format version in a segment's header, read without SQLite, which might write to the file.
/// Closing any descriptor of a file drops the process's locks on it, so nothing may have it open.
pub fn stated_version(path: &Path) -> Option<u32> {
    let mut header = [0; 72];
    File::open(path).ok()?.read_exact_at(&mut header, 0).ok()?;
    let word = |at: usize| header[at..].first_chunk().copied().map(u32::from_be_bytes);
    word(60)
        .filter(|_| header.starts_with(b"SQLite format 3\0") && word(68) == Some(APPLICATION_ID))
}

fn connect(path: &Path) -> Result<Connection, SegmentError> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // A rollback journal and not a write-ahead log, which cannot even be read on a full disk.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY;",
    )?;
    Ok(connection)
}

pub fn open(path: &Path) -> Result<Connection, SegmentError> {
    let connection = connect(path)?;
    let pragma = |name: &str| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    if (pragma("application_id")?, pragma("user_version")?) != (APPLICATION_ID, FORMAT_VERSION) {
        return Err(SegmentError::damaged("its header is not that of a segment"));
    }
    Ok(connection)
}

/// The file appears whole or not at all.
pub fn create(path: &Path) -> Result<Connection, SegmentError> {
    let unavailable = |error: std::io::Error| SegmentError::Unavailable(error.to_string());
    let unfinished = path.with_file_name("unfinished-segment");
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&unfinished)
        .map_err(unavailable)?;
    connect(&unfinished)?.execute_batch(&format!(
        "{LAYOUT} PRAGMA journal_mode = MEMORY; BEGIN; {SCHEMA}
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
    ))?;
    fs::rename(&unfinished, path).map_err(unavailable)?;
    open(path)
}

pub fn meta<T: rusqlite::types::FromSql>(
    connection: &Connection,
    key: &str,
) -> Result<Option<T>, SegmentError> {
    Ok(connection
        .query_row("SELECT value FROM meta WHERE key = ?", [key], |row| row.get(0))
        .optional()?)
}

/// Decodes each block of `dictionary` or `names`, in order.
pub fn for_each_block<T: DeserializeOwned>(
    connection: &Connection,
    table: &str,
    mut visit: impl FnMut(T) -> Result<(), SegmentError>,
) -> Result<(), SegmentError> {
    let mut statement = connection.prepare(&format!("SELECT data FROM {table} ORDER BY id"))?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let plain = format::decompress(row.get_ref(0)?.as_blob().map_err(SegmentError::damaged)?)?;
        let mut rest = plain.as_slice();
        while !rest.is_empty() {
            let block;
            (block, rest) = postcard::take_from_bytes(rest).map_err(SegmentError::damaged)?;
            visit(block)?;
        }
    }
    Ok(())
}

/// Joins the small rows at the end of `dictionary` or `names` into one, which compresses better and
/// wastes less of its pages.
pub fn compact(connection: &mut Connection, table: &str) -> Result<(), SegmentError> {
    const SMALL_ROW: i64 = 12 << 10;
    const WORTH_JOINING: usize = 16;
    const MAX_JOINED: i64 = 64;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let newest = format!(
        "SELECT id, iif(length(data) < ?, data, NULL) FROM {table} ORDER BY id DESC LIMIT ?"
    );
    let rows = (transaction.prepare(&newest)?)
        .query_map([SMALL_ROW, MAX_JOINED], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<Vec<(i64, Option<Vec<u8>>)>, _>>()?;
    let small: Vec<_> = rows.into_iter().map_while(|(id, blob)| Some((id, blob?))).collect();
    let Some((first, _)) = small.last().filter(|_| small.len() >= WORTH_JOINING) else {
        return Ok(());
    };
    let parts: Result<Vec<_>, _> =
        small.iter().rev().map(|(_, blob)| format::decompress(blob)).collect();
    let joined = format::compress(&parts?.concat(), format::THOROUGH)?;
    transaction.execute(&format!("DELETE FROM {table} WHERE id >= ?"), [first])?;
    transaction.execute(&format!("INSERT INTO {table} VALUES (?, ?)"), params![first, joined])?;
    Ok(transaction.commit()?)
}

pub fn append_block(
    connection: &Connection,
    table: &str,
    block: &impl serde::Serialize,
) -> Result<(), SegmentError> {
    connection
        .prepare_cached(&format!("INSERT INTO {table} (data) VALUES (?)"))?
        .execute([format::encode(block)?])?;
    Ok(())
}

/// A window's counts, and the samples lost in it.
pub fn window(connection: &Connection, id: i64) -> Result<(format::Counts, u64), SegmentError> {
    let mut statement = connection.prepare_cached("SELECT data, lost FROM windows WHERE id = ?")?;
    let (blob, lost): (Vec<u8>, i64) =
        statement.query_row([id], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok((format::decode(&blob)?, lost.max(0) as u64))
}

pub fn coverage(connection: &Connection) -> Result<Vec<Range<i64>>, SegmentError> {
    let mut statement = connection.prepare("SELECT start, end FROM coverage")?;
    Ok(statement.query_map([], |row| Ok(row.get(0)?..row.get(1)?))?.collect::<Result<_, _>>()?)
}
