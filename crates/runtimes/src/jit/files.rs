//! Follows one process's perf map and jitdump file as they grow. This may block, so workers run it.

use std::{
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use profiler_binary::{OpenFile, open::Root};
use profiler_common::Sample;
use profiler_process::AddressSpace;
use profiler_sys as sys;
use profiler_sys::NANOS_PER_SECOND;

use super::{entries, entries::Entry};
use crate::jit::unnamed::Fingerprint;

/// The most that is read at a time, and of one file in all.
const MAX_READ: u64 = 1 << 20;
const MAX_FILE: u64 = 4 << 30;
/// If the last bytes that were read have changed, the file has been written anew.
const CANARY_BYTES: usize = 64;

#[derive(Default)]
pub struct Update {
    /// Oldest first.
    pub entries: Vec<Entry>,
    pub has_files: bool,
    /// Whether its entries say when they were loaded.
    pub has_times: bool,
    pub has_more: bool,
    /// What is now at some of the addresses that have no name.
    pub fingerprints: Vec<(u64, Fingerprint)>,
    pub refusal: Option<String>,
}

#[derive(Default)]
struct Progress {
    /// The file's inode, size and time when it was last read to its end.
    seen: Option<(u64, u64, i64)>,
    offset: u64,
    /// Some bytes that were read, and where.
    canary: (u64, Vec<u8>),
}

pub struct Reader {
    pid: u32,
    uid: u32,
    /// When the process started, in nanoseconds since 1970.
    started: i64,
    /// The process's root, and its PID there. They are kept, as a map may be written at its exit. A root
    /// on a removable mount can then be reached only if it is still mounted.
    home: Option<(Root, u32)>,
    dump_path: Option<PathBuf>,
    /// [`AddressSpace::files_mapped`] when that was last looked for.
    searched: u64,
    map: Progress,
    dump: Progress,
    /// When the process started, on the monotonic clock or before.
    earliest: u64,
    has_times: bool,
}

impl Reader {
    pub fn new(of: &Sample) -> Self {
        let started = sys::wall_nanos() - sys::boot_nanos().saturating_sub(of.start_time) as i64;
        let (map, dump) = Default::default();
        let earliest = (started - sys::monotonic_to_wall() - NANOS_PER_SECOND).max(1) as u64;
        Self {
            pid: of.pid,
            uid: of.uid,
            started,
            home: None,
            dump_path: None,
            searched: 0,
            map,
            dump,
            earliest,
            has_times: false,
        }
    }

    /// A runtime announces its jitdump file by mapping it.
    pub fn notice(&mut self, uid: u32, space: &AddressSpace) {
        let is_dump = |path: &&Path| {
            let name = path.file_name().and_then(|it| it.to_str()).unwrap_or_default();
            name.starts_with("jit-") && name.ends_with(".dump")
        };
        self.uid = uid;
        let searched = std::mem::replace(&mut self.searched, space.files_mapped());
        if self.dump_path.is_none() && searched != self.searched {
            self.dump_path =
                space.files().map(|it| &*it.region.path).find(is_dump).map(Path::to_path_buf);
        }
    }

    /// `probes` are as [`Unnamed::probes`](super::unnamed::Unnamed::probes) gives them.
    pub fn read(&mut self, probes: &[(u64, u64, bool)]) -> Update {
        let mut update = self.read_files();
        // Some runtimes write another clock's time, or none.
        let plausible = self.earliest..=sys::monotonic_nanos();
        for entry in &mut update.entries {
            entry.loaded.take_if(|loaded| !plausible.contains(loaded));
            self.has_times |= entry.loaded.is_some();
        }
        update.has_times = self.has_times;

        let wanted = probes.iter().filter(|(_, _, is_due)| *is_due || !update.entries.is_empty());
        let fingerprint = |(address, probe, _): &(u64, u64, bool)| {
            let mut bytes = Fingerprint::default();
            (sys::read_process_memory(self.pid, *probe, &mut bytes).ok()? > 0)
                .then_some((*address, bytes))
        };
        update.fingerprints = wanted.filter_map(fingerprint).collect();
        update
    }

    fn read_files(&mut self) -> Update {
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
    Some(sys::proc::status(pid)?.nstgid?.last()?.cast_unsigned())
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
        if read(self.canary.0, self.canary.1.len() as u64)? != self.canary.1 {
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
            let start = known.len().saturating_sub(CANARY_BYTES);
            self.canary = (self.offset + start as u64, known[start..].into());
        }
        self.offset += used as u64;
        update.has_more |= is_full;
        self.seen = version.filter(|_| !is_full);
        Ok(())
    }
}
