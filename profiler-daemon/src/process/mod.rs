//! Which processes exist, and what code each has mapped.

pub mod cgroup;
pub mod scan;
pub mod sleepers;
mod space;
mod table;

use std::{path::Path, sync::Arc};

pub use self::{
    space::{AddressSpace, Mapping},
    table::ProcessTable,
};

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
