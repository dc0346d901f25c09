//! Follows one process's perf map and jitdump file as they grow. This may block, so workers run it.

use std::{
    fs, io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use profiler_common::Sample;

use super::entries::{self, Entry};
use crate::{
    binary::{OpenFile, open::Root},
    process::AddressSpace,
    sys::{self, NANOS_PER_SECOND},
};

/// The most that is read at a time, and of one file in all.
const MAX_READ: u64 = 1 << 20;
const MAX_FILE: u64 = 4 << 30;
/// If the last bytes that were read have changed, the file has been written anew.
const WITNESS: usize = 64;

#[derive(Default)]
pub struct Update {
    /// Oldest first.
    pub entries: Vec<Entry>,
    pub has_files: bool,
    pub has_more: bool,
    pub refusal: Option<String>,
}

#[derive(Default)]
struct Progress {
    /// The file's inode, size and time when it was last read to its end.
    seen: Option<(u64, u64, i64)>,
    offset: u64,
    /// Some bytes that were read, and where.
    witness: (u64, Vec<u8>),
}

pub struct Reader {
    pid: u32,
    uid: u32,
    /// When the process started, in nanoseconds since 1970.
    started: i64,
    /// The process's root, and its PID there. They are kept, as a map may be written at its exit.
    home: Option<(Root, u32)>,
    dump_path: Option<PathBuf>,
    map: Progress,
    dump: Progress,
}

impl Reader {
    pub fn new(of: &Sample) -> Self {
        let started = sys::wall_nanos() - sys::boot_nanos().saturating_sub(of.start_time) as i64;
        let (map, dump) = Default::default();
        Self { pid: of.pid, uid: of.uid, started, home: None, dump_path: None, map, dump }
    }

    /// A runtime announces its jitdump file by mapping it.
    pub fn notice(&mut self, uid: u32, space: &AddressSpace) {
        let is_dump = |path: &&Path| {
            let name = path.file_name().and_then(|it| it.to_str()).unwrap_or_default();
            name.starts_with("jit-") && name.ends_with(".dump")
        };
        self.uid = uid;
        if self.dump_path.is_none() {
            self.dump_path =
                space.files().map(|it| &*it.region.path).find(is_dump).map(Path::to_path_buf);
        }
    }

    pub fn read(&mut self) -> Update {
        let mut update = Update::default();
        self.home = self
            .home
            .take()
            .or_else(|| Some((Root::of_thread(self.pid)?, innermost_pid(self.pid)?)));
        // A process that is gone already most likely shared our root.
        let (root, pid) = self.home.clone().unwrap_or((Root::default(), self.pid));
        let map_path = PathBuf::from(format!("/tmp/perf-{pid}.map"));
        for (path, is_dump) in [
            (Some(map_path), false),
            (self.dump_path.clone().filter(|_| self.home.is_some()), true),
        ] {
            // Of a file that a link leads to, not even an error is told: the user may have no right to know of it.
            let file = path.as_ref().and_then(|path| root.open_without_links(path).ok());
            let Some((path, file)) = path.as_ref().zip(file) else { continue };
            let result = self.check(&file).and_then(|()| {
                update.has_files = true;
                let progress = if is_dump { &mut self.dump } else { &mut self.map };
                progress.advance(&file, is_dump, &mut update)
            });
            if let Err(error) = result {
                update.refusal = Some(format!("{} is not used: {error}", path.display()));
            }
        }
        update
    }

    fn check(&self, file: &OpenFile) -> io::Result<()> {
        Err(io::Error::other(if file.owner != self.uid {
            format!("it belongs to user {}, and the process to {}", file.owner, self.uid)
        } else if file.version.modified < self.started - NANOS_PER_SECOND {
            "it is older than the process, so an earlier one with that PID wrote it".into()
        } else {
            return Ok(());
        }))
    }
}

fn innermost_pid(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pids = status.lines().find_map(|line| line.strip_prefix("NStgid:"))?;
    pids.split_whitespace().last()?.parse().ok()
}

impl Progress {
    fn advance(&mut self, file: &OpenFile, is_dump: bool, update: &mut Update) -> io::Result<()> {
        let version = Some((file.version.inode, file.version.size, file.version.modified));
        if self.seen == version {
            return Ok(());
        }
        let reader = file.reader_of_any_version()?;
        let read = |offset: u64, len: u64| {
            let mut bytes = vec![0; len.min(file.version.size.saturating_sub(offset)) as usize];
            reader.read_at(&mut bytes, offset).map(|len| bytes.truncate(len)).map(|()| bytes)
        };
        if read(self.witness.0, self.witness.1.len() as u64)? != self.witness.1 {
            *self = Self::default();
        } else if self.offset > MAX_FILE {
            return Err(io::Error::other("only its first 4 GiB are read"));
        }
        let bytes = read(self.offset, MAX_READ)?;
        let is_full = bytes.len() as u64 == MAX_READ;
        let used = if is_dump {
            entries::read_dump(&bytes, self.offset == 0, &mut update.entries)
                .ok_or_else(|| io::Error::other("it is damaged"))?
        } else {
            // A line that fills the buffer is skipped.
            let used = entries::read_map(&bytes, &mut update.entries);
            if used == 0 && is_full { bytes.len() } else { used }
        };
        if used > 0 {
            let known = &bytes[..used.min(bytes.len())];
            let start = known.len().saturating_sub(WITNESS);
            self.witness = (self.offset + start as u64, known[start..].into());
        }
        self.offset += used as u64;
        update.has_more |= is_full;
        self.seen = version.filter(|_| !is_full);
        Ok(())
    }
}
