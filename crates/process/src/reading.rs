//! What workers do for the catalog: they open a process's files, and read binaries. All of it can block.

use std::{io, sync::Arc};

use profiler_binary::{
    Coverage, DebugFiles, OpenFile, PrivateCopy,
    elf::{Elf, ElfError},
    load::{Identity, Layout},
    open::Root,
};
use profiler_sample::{ModuleInfo, Recognition};
use profiler_sys::proc::Region;
use profiler_unwind::UnwindInfo;

use crate::{Early, Loaders, mapped_file::has_bytes_of};

/// Files on a removable mount are copied ahead of need, as a stack may first pass through one just before its process
/// ends. These are the limits for one such file, and for those of one process.
const MAX_COPIED_AHEAD: u64 = 4 << 20;
const MAX_ALL_COPIED_AHEAD: u64 = 32 << 20;

/// Finds and copies those debug files of a binary that would be gone with its mount.
pub type KeepDebugFiles = fn(&ModuleInfo, Arc<OpenFile>) -> DebugFiles;

pub struct Wanted {
    pub region: Region,
    /// In nanoseconds since 1970.
    pub mapped_at: i64,
    /// See [`MappedFile::is_copy`](crate::MappedFile::is_copy).
    pub is_copy: bool,
    /// Whether a stack waits for it.
    pub is_needed: bool,
}

pub struct Opened {
    pub file: OpenFile,
    pub early: Option<Early>,
    /// See [`OpenFile::can_be_replicated`].
    pub can_be_replicated: bool,
}

pub struct Loaded {
    pub contents: Result<Contents, ElfError>,
    pub copy: Option<PrivateCopy>,
    pub debug_files: DebugFiles,
    pub is_partial: bool,
}

pub struct Contents {
    pub identity: Identity,
    pub unwind: UnwindInfo,
    pub recognitions: Vec<Recognition>,
}

/// Opens files that thread `tid` has mapped.
pub fn open(tid: u32, all: &[Wanted], loaders: &Loaders) -> Vec<io::Result<Opened>> {
    let (root, mut room) = (Root::of_thread(tid), MAX_ALL_COPIED_AHEAD);
    let open = |wanted: &Wanted| {
        let file = open_one(tid, root.as_ref(), wanted)?;
        let (can_be_replicated, size) = (file.can_be_replicated(), file.version.size);
        if can_be_replicated && size <= MAX_COPIED_AHEAD.min(room) {
            room -= size;
            _ = file.reader();
        }
        let early = recognize_early(&file, &wanted.region, loaders);
        Ok(Opened { file, early, can_be_replicated })
    };
    all.iter().map(open).collect()
}

/// One that root may not open is copied as its user, but only if it is needed.
fn open_one(tid: u32, root: Option<&Root>, wanted: &Wanted) -> io::Result<OpenFile> {
    let Wanted { region, mapped_at, is_copy, is_needed } = wanted;
    let file = OpenFile::of_region(tid, root, region, *mapped_at).or_else(|error| {
        match root.filter(|_| error.kind() == io::ErrorKind::PermissionDenied) {
            Some(root) if *is_needed => OpenFile::copy_of_region(tid, root.clone(), region),
            Some(_) => Err(io::ErrorKind::WouldBlock.into()),
            None => Err(error),
        }
    })?;
    if *is_copy && !has_bytes_of(tid, region, &file) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(file)
}

/// Reading all of an interpreter takes longer than it does to start.
fn recognize_early(file: &OpenFile, region: &Region, loaders: &Loaders) -> Option<Early> {
    let reader = loaders.is_likely(region.file_name()).then(|| file.reader().ok())??;
    let elf = Elf::parse(&reader).ok()?;
    Some(Early { bias: Layout::of(&elf).bias_in(region)?, recognitions: loaders.recognize(&elf) })
}

/// `path` is where the process has the file.
pub fn load(
    file: &Arc<OpenFile>,
    path: &str,
    loaders: &Loaders,
    keep: Option<KeepDebugFiles>,
) -> Loaded {
    let reader = file.reader();
    let is_partial = file.coverage() == Coverage::Unfinished;
    let mut debug_files = DebugFiles::default();
    let read = |reader: std::fs::File| {
        let elf = Elf::parse(&reader)?;
        let identity = Identity::of(file, &reader, &elf)?;
        // This comes first, as the process may be about to end.
        if let Some(keep) = keep.filter(|_| file.replica().is_some()) {
            debug_files = keep(&ModuleInfo::of_binary(path, file, &identity), file.clone());
        }
        let (unwind, recognitions) = (UnwindInfo::read(&elf), loaders.recognize(&elf));
        Ok(Contents { identity, unwind, recognitions })
    };
    let contents = reader.map_err(ElfError::from).and_then(read);
    let copy = || PrivateCopy::if_volatile(path, file.version.size, || file.reader());
    let copy = file.replica().is_none().then(copy).flatten();
    Loaded { contents, copy, debug_files, is_partial }
}
