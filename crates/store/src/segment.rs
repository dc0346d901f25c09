//! One database file.

use std::{
    collections::BTreeSet,
    fs,
    fs::File,
    ops::{ControlFlow, Range},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use profiler_profile::{code::Architecture, memory};
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, params,
};

use crate::{disk, disk::Version, error::SegmentError};

/// `prof` in ASCII.
pub const APPLICATION_ID: u32 = 0x7072_6f66;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// About how much larger a row is once it has been decoded, and copied into a query's dictionary.
const DECODED_GROWTH: usize = 4;
/// Blobs are a few kilobytes, and small pages waste less of their last one.
const LAYOUT: &str = "PRAGMA page_size = 1024; PRAGMA auto_vacuum = FULL;";
/// The tables of every version, besides its logs.
const SCHEMA: &str = "
    CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    CREATE TABLE code (
        module INTEGER NOT NULL, address INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (module, address));
    CREATE TABLE windows (
        id INTEGER PRIMARY KEY AUTOINCREMENT, tier INTEGER NOT NULL, start INTEGER NOT NULL,
        parent INTEGER, entries INTEGER NOT NULL, lost INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE INDEX windows_by_time ON windows (start, tier, parent, entries);
    CREATE TABLE coverage (id INTEGER PRIMARY KEY, start INTEGER NOT NULL, end INTEGER NOT NULL);";

/// The statements that make a segment.
fn schema(version: Version) -> Vec<String> {
    let logs = version
        .logs()
        .iter()
        .map(|name| format!("CREATE TABLE {name} (id INTEGER PRIMARY KEY, data BLOB NOT NULL)"));
    SCHEMA.split_terminator(';').map(String::from).chain(logs).collect()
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

fn connect(path: &Path, access: OpenFlags) -> Result<Connection, SegmentError> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // A rollback journal and not a write-ahead log, which cannot even be read on a full disk.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY;",
    )?;
    Ok(connection)
}

pub struct Segment {
    pub connection: Connection,
    pub version: Version,
}

/// A window's counts as they are stored.
pub struct StoredWindow {
    pub tier: i64,
    pub start: i64,
    pub parent: Option<i64>,
    pub blob: Vec<u8>,
    pub lost: u64,
}

impl Segment {
    pub fn open_to_read(path: &Path) -> Result<Self, SegmentError> {
        Self::checked(connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?)
    }

    /// This also rolls back a transaction that a kill interrupted.
    pub fn open_to_write(path: &Path) -> Result<Self, SegmentError> {
        Self::checked(connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?)
    }

    /// With the schema known to be ours, a later error that is not corruption is the machine's.
    fn checked(connection: Connection) -> Result<Self, SegmentError> {
        let pragma =
            |name: &str| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        let (application, number) =
            (pragma("application_id")? as u32, pragma("user_version")? as u32);
        if application != APPLICATION_ID || number == 0 {
            return Err(SegmentError::damaged("its header is not that of a segment"));
        }
        let newer =
            || SegmentError::unavailable(format!("it has format {number}: upgrade the profiler"));
        let version = Version::of(number).ok_or_else(newer)?;

        let squeeze = |sql: &str| sql.split_whitespace().collect::<String>();
        let stored: BTreeSet<String> = connection
            .prepare("SELECT CAST(sql AS BLOB) FROM sqlite_schema WHERE sql IS NOT NULL")?
            .query_map([], |row| Ok(squeeze(&String::from_utf8_lossy(&row.get::<_, Vec<u8>>(0)?))))?
            .collect::<Result<_, _>>()?;
        if !schema(version).iter().all(|statement| stored.contains(&squeeze(statement))) {
            return Err(SegmentError::damaged("its tables are not those of a segment"));
        }
        Ok(Self { connection, version })
    }

    /// The file appears whole or not at all.
    pub fn create(path: &Path) -> Result<Self, SegmentError> {
        let unfinished = path.with_file_name("unfinished-segment");
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished);
        drop(file.map_err(SegmentError::unavailable)?);
        let (schema, number) = (schema(Version::CURRENT).join(";"), Version::CURRENT as u32);
        let architecture = Architecture::of_host().0;
        connect(&unfinished, OpenFlags::SQLITE_OPEN_READ_WRITE)?.execute_batch(&format!(
            "{LAYOUT} PRAGMA journal_mode = MEMORY; BEGIN; {schema};
            INSERT INTO meta VALUES ('architecture', '{architecture}');
            PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT;"
        ))?;
        fs::rename(&unfinished, path).map_err(SegmentError::unavailable)?;
        Self::open_to_write(path)
    }

    /// Until it is committed, the segment's other methods work inside it.
    pub fn transaction(
        &self,
        behavior: TransactionBehavior,
    ) -> Result<Transaction<'_>, SegmentError> {
        Ok(Transaction::new_unchecked(&self.connection, behavior)?)
    }

    pub fn meta<T: rusqlite::types::FromSql>(&self, key: &str) -> Result<Option<T>, SegmentError> {
        Ok(self
            .connection
            .query_row("SELECT value FROM meta WHERE key = ?", [key], |row| row.get(0))
            .optional()?)
    }

    pub fn architecture(&self) -> Result<Architecture, SegmentError> {
        Ok(self.meta("architecture")?.map(Architecture).unwrap_or_default())
    }

    /// Decompresses the rows of a log in order, until `visit` has had enough.
    pub fn for_each_row(
        &self,
        log: &str,
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>, SegmentError>,
    ) -> Result<(), SegmentError> {
        let mut statement =
            self.connection.prepare(&format!("SELECT data FROM {log} ORDER BY id"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let blob = row.get_ref(0)?.as_blob().map_err(SegmentError::damaged)?;
            let plain = disk::decompress(blob)?;
            memory::reserve(DECODED_GROWTH * plain.len())?;
            if visit(&plain)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub fn append(&self, log: &str, blob: &[u8]) -> Result<(), SegmentError> {
        self.connection
            .prepare_cached(&format!("INSERT INTO {log} (data) VALUES (?)"))?
            .execute([blob])?;
        Ok(())
    }

    /// Joins the small rows at the end of a log into one, which compresses better and wastes less of its pages.
    pub fn compact(&self, log: &str) -> Result<(), SegmentError> {
        const SMALL_ROW: i64 = 12 << 10;
        const WORTH_JOINING: usize = 16;
        const MAX_JOINED: i64 = 64;
        let transaction = self.transaction(TransactionBehavior::Immediate)?;
        let newest = format!(
            "SELECT id, iif(length(data) < ?, data, NULL) FROM {log} ORDER BY id DESC LIMIT ?"
        );
        let rows: Vec<(i64, Option<Vec<u8>>)> = transaction
            .prepare(&newest)?
            .query_map([SMALL_ROW, MAX_JOINED], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;
        let small: Vec<_> = rows.into_iter().map_while(|(id, blob)| Some((id, blob?))).collect();
        let Some((first, _)) = small.last().filter(|_| small.len() >= WORTH_JOINING) else {
            return Ok(());
        };

        let joined = disk::join(log, small.iter().rev().map(|(_, blob)| blob.as_slice()))?;
        transaction.execute(&format!("DELETE FROM {log} WHERE id >= ?"), [first])?;
        transaction.execute(&format!("INSERT INTO {log} VALUES (?, ?)"), params![first, joined])?;
        Ok(transaction.commit()?)
    }

    pub fn window(&self, id: i64) -> Result<StoredWindow, SegmentError> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT data, lost, tier, start, parent FROM windows WHERE id = ?")?;
        let window = statement.query_row([id], |row| {
            Ok(StoredWindow {
                blob: row.get(0)?,
                tier: row.get(2)?,
                start: row.get(3)?,
                parent: row.get(4)?,
                lost: row.get::<_, i64>(1)?.max(0) as u64,
            })
        });
        if let Some(window) = window.optional()? {
            return Ok(window);
        }
        let verdict: String =
            self.connection.query_row("PRAGMA integrity_check(windows)", [], |row| row.get(0))?;
        Err(if verdict == "ok" {
            SegmentError::unavailable("it was rolled up meanwhile: ask again")
        } else {
            SegmentError::damaged(verdict)
        })
    }

    pub fn coverage(&self) -> Result<Vec<Range<i64>>, SegmentError> {
        let mut statement = self.connection.prepare("SELECT start, end FROM coverage")?;
        Ok(statement
            .query_map([], |row| Ok(row.get(0)?..row.get(1)?))?
            .collect::<Result<_, _>>()?)
    }
}
