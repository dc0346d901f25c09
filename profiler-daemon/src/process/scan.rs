//! Reads from `/proc` what happened before events were listened to, or while they were lost.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use rustc_hash::FxHashSet;

use super::{FileId, Region};
use crate::sys;

const MAX_REGIONS: usize = 1 << 17;

pub struct Snapshot {
    pub pid: u32,
    pub parent: u32,
    /// Just before the reading began.
    pub time: u64,
    /// Those that have not exited.
    pub threads: Vec<u32>,
    pub regions: Vec<Region>,
}

/// Lets snapshots share the paths of common libraries.
#[derive(Default)]
pub struct Scanner {
    paths: FxHashSet<Arc<Path>>,
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn threads_of(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn all_pids() -> Vec<u32> {
    numbered_entries("/proc")
}

impl Scanner {
    /// Returns `None` if the process is gone.
    pub fn snapshot(&mut self, pid: u32) -> Option<Snapshot> {
        let time = sys::monotonic_nanos();
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before these fields may contain anything, parentheses too.
        let mut fields =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
        let mut threads = threads_of(pid);
        // A main thread that has exited stays listed, with no mappings.
        threads.retain(|tid| *tid != pid || state != "Z");
        let maps = File::open(format!("/proc/{pid}/task/{}/maps", threads.first()?)).ok();
        let regions = maps.map(|maps| self.parse_maps(BufReader::new(maps))).unwrap_or_default();
        Some(Snapshot { pid, parent, time, threads, regions })
    }

    /// The executable regions in the text of `/proc/PID/maps`.
    pub fn parse_maps(&mut self, maps: impl BufRead) -> Vec<Region> {
        let lines = maps.split(b'\n').map_while(Result::ok);
        lines.filter_map(|line| self.parse_line(&line)).take(MAX_REGIONS).collect()
    }

    fn parse_line(&mut self, line: &[u8]) -> Option<Region> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        field().filter(|permissions| permissions.contains('x'))?;
        let (offset, (major, minor), inode) = (field()?, field()?.split_once(':')?, field()?);
        let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
        let file = FileId { device, inode: inode.parse().ok()?, generation: 0 };
        let path =
            Path::new(OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()));
        let path = self.paths.get(path).cloned().unwrap_or_else(|| path.into());
        self.paths.insert(path.clone());
        Some(Region { start: hex(start)?, end: hex(end)?, offset: hex(offset)?, file, path })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_executable_regions_and_spaces_in_paths() {
        let maps = "1000-2000 r--p 00000000 fe:01 7   /a\n2000-3000 r-xp 00001000 fe:01 7     /my app (deleted)\n4000-5000 rwxp 00000000 00:00 0 \n";
        let regions = Scanner::default().parse_maps(maps.as_bytes());
        let found: Vec<_> = regions
            .iter()
            .map(|it| (it.start, it.offset, it.file.inode, it.path.to_str().unwrap()))
            .collect();
        assert_eq!(found, [(0x2000, 0x1000, 7, "/my app (deleted)"), (0x4000, 0, 0, "")]);
    }

    #[test]
    fn finds_this_very_function() {
        let snapshot = Scanner::default().snapshot(std::process::id()).unwrap();
        let address = finds_this_very_function as *const () as u64;
        let region =
            snapshot.regions.iter().find(|it| (it.start..it.end).contains(&address)).unwrap();
        assert_eq!(*region.path, std::env::current_exe().unwrap());
    }
}
