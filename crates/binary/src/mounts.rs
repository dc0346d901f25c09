//! Tells the mounts that stay for as long as the daemon runs from those that someone may want to unmount.

use std::{
    os::fd::AsFd,
    sync::{LazyLock, OnceLock},
};

use rustix::fs::{AtFlags, CWD, Statx, StatxFlags};

/// Under systemd and in a container the daemon has mounts of its own, so the host's are those of the first process.
static SYSTEM: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let folders = ["/", "/usr", "/proc/1/root", "/proc/1/root/usr"];
    let of_memfds = profiler_sys::copy_to_memory(std::io::empty()).ok().and_then(|it| stat(it, ""));
    let all = folders.into_iter().filter_map(|path| stat(CWD, path)).chain(of_memfds);
    all.map(|it| it.stx_mnt_id).collect()
});

/// The mount of the daemon's data, once it has said that it holds no others.
static OF_DATA: OnceLock<Option<u64>> = OnceLock::new();

/// It asks no file server, and so never blocks on one.
pub fn stat(folder: impl AsFd, path: impl rustix::path::Arg) -> Option<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    rustix::fs::statx(folder, path, flags, StatxFlags::INO | StatxFlags::MNT_ID).ok()
}

pub fn device_of(stat: &Statx) -> u64 {
    rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor)
}

pub fn is_removable(mount: u64) -> bool {
    !SYSTEM.contains(&mount) && OF_DATA.get() != Some(&Some(mount))
}

/// From now on, [`may_hold`] is false for removable mounts.
pub fn hold_none_but(data: &std::path::Path) {
    _ = OF_DATA.set(stat(CWD, data).map(|it| it.stx_mnt_id));
}

/// Whether a descriptor of something on this mount may stay open.
pub fn may_hold(mount: u64) -> bool {
    OF_DATA.get().is_none() || !is_removable(mount)
}
