//! A file on a removable mount. It is open only for the moment of each read.

use std::{
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::PathBuf,
};

use rustix::fs::ResolveFlags;

use crate::{
    elf::Source,
    root::{Root, open_path},
    status::{Status, Version, open_to_read},
};

#[derive(Debug)]
pub struct Original {
    pub version: Version,
    pub root: Root,
    /// As it was asked for in that root.
    pub path: PathBuf,
    /// Within its mount namespace, with links resolved.
    pub resolved_path: Option<PathBuf>,
}

impl Original {
    /// Whether nobody could be about to unmount it. One that no process led to has no such moment.
    pub fn is_in_use(&self) -> bool {
        self.root.holders.as_ref().is_none_or(|it| it.all().into_iter().any(|it| it.is_there()))
    }

    /// Its contents may have changed.
    pub fn open(&self) -> io::Result<File> {
        let is_it = |handle: &OwnedFd| {
            let id = |version: Version| (version.device, version.inode);
            Status::of(handle).is_ok_and(|it| id(it.version) == id(self.version))
        };
        // These also work for a deleted file.
        let holders = self.root.holders.iter().flat_map(|it| it.all());
        let links = holders.filter(|it| it.range.is_some()).map(|it| open_path(it.link()));
        let in_root = std::iter::once_with(|| self.root.resolve(&self.path, ResolveFlags::empty()));
        let in_own_root = self.resolved_path.iter().map(open_path);
        let handle = links.chain(in_root).chain(in_own_root).flatten().find(is_it);
        open_to_read(&handle.ok_or_else(|| io::Error::other("it was deleted or unmounted"))?)
    }
}

impl Source for Original {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let file = self.open()?;
        let result = file.read_exact_at(buffer, offset);
        self.version.check(&file).and(result)
    }
}
