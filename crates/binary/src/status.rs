//! What the file system says of a regular file, and whether the file is still that.

use std::{fs::File, io, os::fd::AsFd};

use profiler_sys::NANOS_PER_SECOND;
use rustix::fs::{FileType, Mode, OFlags};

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
        let stat = rustix::fs::fstat(&handle)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(io::Error::other("it is not a regular file"));
        }
        let nanos = |seconds: i64, nanos: u64| {
            seconds.wrapping_mul(NANOS_PER_SECOND).wrapping_add_unsigned(nanos)
        };
        let version = Version {
            device: stat.st_dev,
            inode: stat.st_ino,
            size: stat.st_size.cast_unsigned(),
            changed: nanos(stat.st_ctime, stat.st_ctime_nsec),
            modified: nanos(stat.st_mtime, stat.st_mtime_nsec),
        };
        // Old kernels, on which only a user's recording runs, do not tell.
        let mount = mounts::stat(&handle, "").map_or(0, |it| it.stx_mnt_id);
        Ok(Self { version, mount, owner: stat.st_uid, world_readable: stat.st_mode & 0o004 != 0 })
    }
}

/// Opens the regular file of a path descriptor.
pub fn open_to_read(handle: &std::os::fd::OwnedFd) -> io::Result<File> {
    // Without NONBLOCK, the owner of a lease could hold the call up.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(rustix::fs::open(profiler_sys::fd_path(handle), flags, Mode::empty())?.into())
}
