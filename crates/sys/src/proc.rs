//! What `/proc` says of processes and of the machine.

use std::{
    ffi::OsStr,
    fs,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use procfs::{
    CurrentSI, FromBufRead, KernelStats,
    process::{Process, Stat, Status},
};
use rustc_hash::FxHashSet;

const MAX_REGIONS: usize = 1 << 17;

const MAX_COMMAND_LINE: u64 = 128 << 10;
const MAX_ENVIRONMENT: u64 = 1 << 20;

/// A file as the kernel reports a mapping of it. All zero for anonymous memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Tells apart the files that had one inode number. `/proc` does not give it.
    pub generation: u64,
}

/// An executable range of a process's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    /// Where `start` is in the file.
    pub offset: u64,
    pub file: FileId,
    pub path: Arc<Path>,
}

impl Region {
    /// Whether it is only memory, though the kernel may have made a file to hold that.
    pub fn is_anonymous(&self) -> bool {
        const PREFIXES: [&str; 5] =
            ["/memfd:", "/anon_hugepage", "/dev/zero", "/SYSV", "/dev/hugepages/"];
        let path = self.path.as_os_str().as_bytes();
        let is_plain = self.file.inode == 0 && path != b"[vdso]" && path != b"[vsyscall]";
        is_plain || PREFIXES.iter().any(|prefix| path.starts_with(prefix.as_bytes()))
    }
    /// Empty if it has none, or one that is not UTF-8.
    pub fn file_name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
}

/// A process at one moment. It tells what happened before events were listened to, or while they were lost.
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

/// Those that its first thread has made or adopted.
pub fn children_of(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    list.split_whitespace().filter_map(|it| it.parse().ok()).collect()
}

/// `None` if there is none, or the process is gone.
pub fn address_space_limit(pid: u32) -> Option<u64> {
    match Process::new(pid.cast_signed()).ok()?.limits().ok()?.max_address_space.soft_limit {
        procfs::process::LimitValue::Value(bytes) => Some(bytes),
        procfs::process::LimitValue::Unlimited => None,
    }
}

/// False once a process has ended, even before it has been reaped.
pub fn has_memory(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.vsize > 0)
}

pub fn all_pids() -> Vec<u32> {
    numbered_entries("/proc")
}

/// `None` if the process is gone.
pub fn stat(pid: u32) -> Option<Stat> {
    Process::new(pid.cast_signed()).ok()?.stat().ok()
}

/// `None` if the process is gone.
pub fn status(pid: u32) -> Option<Status> {
    // The process's name is in there, and need not be UTF-8.
    let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
    Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// The path of its cgroup in v2 or, if that is the root, in v1's `pids` or `cpu` controller.
pub fn cgroup(pid: u32) -> Option<String> {
    let text = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let in_hierarchy = |controller: &str| {
        let mut lines = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        lines.find(|(controllers, path)| {
            controllers.split(',').any(|it| it == controller) && *path != "/"
        })
    };
    Some(
        ["", "pids", "cpu"].into_iter().find_map(in_hierarchy).map_or("/", |(_, path)| path).into(),
    )
}

/// A process in the middle of `exec` has its program mapped, and no arguments or environment yet. The kernel notes
/// where its code starts after it has laid those out.
pub fn wait_for_exec(pid: u32) {
    const LOOKS: u32 = 9;
    let is_unfinished = |stat: Stat| stat.startcode == 0 && stat.vsize > 0;
    for look in (0..LOOKS).take_while(|_| stat(pid).is_some_and(is_unfinished)) {
        std::thread::sleep(std::time::Duration::from_millis(1 << look));
    }
}

/// A process's arguments, its own name first. This can block as long as a file that it has mapped.
pub fn command_line(pid: u32) -> Option<Vec<String>> {
    strings_of(&format!("/proc/{pid}/cmdline"), MAX_COMMAND_LINE)
}

/// The variables that a process was started with, each as `NAME=VALUE`. This can block in the same way.
pub fn environment(pid: u32) -> Option<Vec<String>> {
    strings_of(&format!("/proc/{pid}/environ"), MAX_ENVIRONMENT)
}

fn strings_of(path: &str, limit: u64) -> Option<Vec<String>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    // One that was cut off has no terminator.
    let whole = bytes.split_inclusive(|byte| *byte == 0).filter(|it| it.ends_with(&[0]));
    Some(whole.map(crate::bytes::text).collect())
}

pub fn seconds_of_ticks(ticks: u64) -> f64 {
    ticks as f64 / procfs::ticks_per_second() as f64
}

/// Clock ticks of all CPUs since boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTicks {
    pub busy: u64,
    /// In which a virtual CPU had work, and its host ran something else.
    pub stolen: u64,
}

/// The ticks of each CPU since boot, with its idle ones.
pub struct CpuClocks(Vec<(CpuTicks, u64)>);

impl CpuClocks {
    pub fn now() -> Option<Self> {
        let read = |cpu: &procfs::CpuTime| {
            let busy =
                cpu.user + cpu.nice + cpu.system + cpu.irq.unwrap_or(0) + cpu.softirq.unwrap_or(0);
            Some((CpuTicks { busy, stolen: cpu.steal? }, cpu.idle + cpu.iowait.unwrap_or(0)))
        };
        KernelStats::current().ok()?.cpu_time.iter().map(read).collect::<Option<_>>().map(Self)
    }

    /// An idle CPU has time stolen whenever it wakes up, and no sample includes that. So a CPU's stolen time
    /// counts only as far as it was busy.
    pub fn since(&self, earlier: &Self) -> CpuTicks {
        let mut sum = CpuTicks::default();
        for ((now, idle), (before, idle_before)) in self.0.iter().zip(&earlier.0) {
            let (busy, idle) =
                (now.busy.saturating_sub(before.busy), idle.saturating_sub(*idle_before));
            sum += CpuTicks {
                busy,
                stolen: now.stolen.saturating_sub(before.stolen) * busy / (busy + idle).max(1),
            };
        }
        sum
    }
}

impl std::ops::AddAssign for CpuTicks {
    fn add_assign(&mut self, more: Self) {
        self.busy = self.busy.saturating_add(more.busy);
        self.stolen = self.stolen.saturating_add(more.stolen);
    }
}

impl Scanner {
    /// Returns `None` if the process is gone.
    pub fn snapshot(&mut self, pid: u32) -> Option<Snapshot> {
        let time = crate::monotonic_nanos();
        let Stat { state, ppid, .. } = stat(pid)?;
        let mut threads = threads_of(pid);
        // A main thread that has exited stays listed, with no mappings.
        threads.retain(|tid| *tid != pid || state != 'Z');
        let maps = File::open(format!("/proc/{pid}/task/{}/maps", threads.first()?)).ok();
        let regions = maps.map(|maps| self.parse_maps(BufReader::new(maps))).unwrap_or_default();
        Some(Snapshot { pid, parent: ppid.cast_unsigned(), time, threads, regions })
    }

    /// The executable regions as one thread sees them. They are none once it has exited.
    pub fn regions(&mut self, tid: u32) -> Vec<Region> {
        File::open(format!("/proc/{tid}/maps"))
            .map(|maps| self.parse_maps(BufReader::new(maps)))
            .unwrap_or_default()
    }

    /// All that a process has mapped, executable or not, in order.
    pub fn ranges(&mut self, pid: u32) -> Option<Vec<std::ops::Range<u64>>> {
        let lines = BufReader::new(File::open(format!("/proc/{pid}/maps")).ok()?).split(b'\n');
        let regions =
            lines.map_while(Result::ok).filter_map(|line| self.parse_line(&line, |_| true));
        Some(regions.map(|region| region.start..region.end).collect())
    }

    /// The executable regions in the text of `/proc/PID/maps`. procfs would refuse all of it for one
    /// path that is not UTF-8.
    pub fn parse_maps(&mut self, maps: impl BufRead) -> Vec<Region> {
        let lines = maps.split(b'\n').map_while(Result::ok);
        let (mut regions, mut previous) = (Vec::new(), Vec::new());
        for line in lines {
            if let Some(region) = self.parse_line(&line, |permissions| permissions.contains('x')) {
                regions.extend(self.replaced_text(&previous, &region));
                regions.push(region);
            }
            if regions.len() >= MAX_REGIONS {
                break;
            }
            previous = line;
        }
        regions
    }

    /// Anonymous code that directly follows a file's read-only part may be a copy of that file's text. This
    /// is the mapping that it would have replaced.
    fn replaced_text(&mut self, previous_line: &[u8], region: &Region) -> Option<Region> {
        let is_read_only = |permissions: &str| permissions.starts_with("r-");
        let before =
            region.is_anonymous().then(|| self.parse_line(previous_line, is_read_only))??;
        let offset = before.offset.wrapping_add(before.end.wrapping_sub(before.start));
        (before.end == region.start && !before.is_anonymous()).then_some(Region {
            start: region.start,
            end: region.end,
            offset,
            ..before
        })
    }

    fn parse_line(&mut self, line: &[u8], is_wanted: fn(&str) -> bool) -> Option<Region> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text: &str| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        field().filter(|permissions| is_wanted(permissions))?;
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
