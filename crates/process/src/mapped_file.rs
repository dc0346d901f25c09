//! A mapping, and how far the catalog has got with its file.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    sync::{Arc, atomic::Ordering},
};

use profiler_binary::{DebugFiles, OpenFile, PrivateCopy, Replica, elf::ElfError, load::Identity};
use profiler_sample::{Module, Recognition};
use profiler_sys::proc::Region;
use profiler_unwind::UnwindInfo;

/// One act of mapping a file.
pub struct MappedFile {
    pub region: Region,
    pub mapped_at: u64,
    /// Set for anonymous memory in the place of a file's text, as when a program moves its text to huge
    /// pages. `region` is then the file's, which holds only if the two have the same bytes.
    pub(crate) is_copy: bool,
    /// See [`Loader::is_likely`](crate::Loader::is_likely).
    pub early: OnceCell<Early>,
    pub(crate) state: RefCell<State>,
    /// When a worker was last asked to open it.
    pub(crate) opened_at: Cell<u64>,
}

/// What the loaders found in a file as soon as it was opened.
pub struct Early {
    pub recognitions: Vec<Recognition>,
    /// What the process adds to the binary's addresses.
    pub bias: u64,
}

#[derive(Clone)]
pub(crate) enum State {
    Unopened,
    Opening,
    /// For more than this partial binary has.
    Reopening(Rc<File>),
    /// It was opened ahead of need, and only a copy can be had.
    Refused,
    Open(Rc<File>),
    /// It is no file's code.
    Generated,
    /// Another process that shares the mapping may have more luck later.
    Failed {
        module: Arc<Module>,
        at: u64,
    },
}

/// A file, as seen under one path and mount.
pub(crate) struct File {
    pub handle: Arc<OpenFile>,
    pub path: String,
    pub binary: Rc<Binary>,
    pub module: OnceCell<Arc<Module>>,
}

/// One version of a file's contents.
#[derive(Default)]
pub(crate) struct Binary {
    pub identity: OnceCell<Result<Rc<Identity>, ElfError>>,
    pub recognitions: OnceCell<Vec<Recognition>>,
    pub unwind: RefCell<Option<Rc<UnwindInfo>>>,
    /// Dropped together with `unwind`.
    pub copy: RefCell<Option<Arc<PrivateCopy>>>,
    /// These two are for one on a removable mount, and are dropped with `unwind` too.
    pub replica: RefCell<Option<Arc<Replica>>>,
    pub debug_files: RefCell<DebugFiles>,
    /// Whether its process ended before all of it was copied. It is then read anew for the next.
    pub is_partial: Cell<bool>,
    pub loading: Cell<bool>,
    pub last_used: Cell<u64>,
}

impl Binary {
    /// Leaves only what is small.
    pub fn unload(&self) {
        self.unwind.take();
        self.copy.take();
        self.replica.take();
        self.debug_files.take();
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.handle.is_mapped.store(false, Ordering::Relaxed);
    }
}

impl MappedFile {
    pub fn new(region: Region, mapped_at: u64) -> Self {
        Self {
            region,
            mapped_at,
            is_copy: false,
            early: OnceCell::new(),
            state: RefCell::new(State::Unopened),
            opened_at: Cell::new(0),
        }
    }

    /// This file as it would be mapped in the place of `anonymous`.
    pub(crate) fn copied_to(&self, anonymous: &Region, time: u64) -> Self {
        let region = Region {
            start: anonymous.start,
            end: anonymous.end,
            offset: self.file_offset(anonymous.start),
            ..self.region.clone()
        };
        Self { is_copy: true, ..Self::new(region, self.mapped_at.min(time)) }
    }

    /// Where an address of the process is in the file.
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.region.start).wrapping_add(self.region.offset)
    }

    /// A copy is not opened ahead of need, as it may not have been filled yet.
    pub(crate) fn is_unopened(&self) -> bool {
        self.region.file.inode != 0
            && !self.is_copy
            && matches!(*self.state.borrow(), State::Unopened)
    }
}

/// Whether a process's memory has the bytes of `file` that `region` says. A debugger's breakpoints and a
/// linker's relocations change a few, so most of some probes must match.
pub(crate) fn has_bytes_of(tid: u32, region: &Region, file: &OpenFile) -> bool {
    const PROBES: u64 = 32;
    let Ok(reader) = file.reader() else { return false };
    let (mut same, mut different) = (0, 0);
    for distance in (0..PROBES).map(|probe| (region.end - region.start) / PROBES * probe) {
        let (mut in_memory, mut in_file) = ([0; 64], [0; 64]);
        _ = profiler_sys::read_process_memory(tid, region.start + distance, &mut in_memory);
        _ = std::os::unix::fs::FileExt::read_at(
            &reader,
            &mut in_file,
            region.offset.wrapping_add(distance),
        );
        if in_memory != [0; 64] {
            *(if in_memory == in_file { &mut same } else { &mut different }) += 1;
        }
    }
    same > 2 * different
}
