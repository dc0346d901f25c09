//! What the file system says of a regular file, and whether the file is still that.

use std::{fs::File, io, os::fd::AsFd};

use profiler_sys::NANOS_PER_SECOND;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};

use crate::mounts;

/// Changes whenever a file's contents may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub changed: i64,
    pub modified: i64,
}

impl Version {
    pub fn to_bytes(self) -> Vec<u8> {
        let Self { device, inode, size, changed, modified } = self;
        [device, inode, size, changed as u64, modified as u64].map(u64::to_le_bytes).concat()
    }

    /// Stands in for the hash of contents that cannot all be read. No contents have it.
    pub fn hash(self) -> [u8; 32] {
        blake3::derive_key("profiler file version", &self.to_bytes())
    }

    /// Fails if the contents of the open file are no longer this version's.
    pub(crate) fn check(self, file: &File) -> io::Result<()> {
        let now = Status::of(file)?.version;
        if (now.size, now.modified) != (self.size, self.modified) {
            return Err(io::Error::other("it has been overwritten"));
        }
        Ok(())
    }
}

pub struct Status {
    pub version: Version,
    pub mount: u64,
    pub owner: u32,
    pub world_readable: bool,
}

impl Status {
    pub fn of(handle: impl AsFd) -> io::Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
        let stat = rustix::fs::statx(handle, "", AtFlags::EMPTY_PATH, wanted)?;
        if FileType::from_raw_mode(stat.stx_mode.into()) != FileType::RegularFile {
            return Err(io::Error::other("it is not a regular file"));
        }
        let nanos = |time: rustix::fs::StatxTimestamp| {
            time.tv_sec.wrapping_mul(NANOS_PER_SECOND).wrapping_add(time.tv_nsec.into())
        };
        let version = Version {
            device: mounts::device_of(&stat),
            inode: stat.stx_ino,
            size: stat.stx_size,
            changed: nanos(stat.stx_ctime),
            modified: nanos(stat.stx_mtime),
        };
        let world_readable = stat.stx_mode & 0o004 != 0;
        Ok(Self { version, mount: stat.stx_mnt_id, owner: stat.stx_uid, world_readable })
    }
}

/// Opens the regular file of a path descriptor.
pub fn open_to_read(handle: &std::os::fd::OwnedFd) -> io::Result<File> {
    // Without NONBLOCK, the owner of a lease could hold the call up.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(rustix::fs::open(profiler_sys::fd_path(handle), flags, Mode::empty())?.into())
}
