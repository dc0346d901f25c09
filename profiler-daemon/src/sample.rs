//! Unwound samples, as the sampler hands them to the store.

use std::{ops::Range, sync::Arc};

use profiler_analysis::profile::{CodeRange, FrameKind, Problem};
use serde::{Deserialize, Serialize};

use crate::{
    binary::{OpenFile, load::Identity},
    kernel::symbols::SymbolTable,
};

/// What history keeps of a module. Two modules are the same only if all of this is: a copy of a
/// binary that belongs to another user never shares its names with the original.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleInfo {
    pub path: String,
    pub kind: FrameKind,
    pub content_hash: Option<[u8; 32]>,
    /// The user who owns the file.
    pub owner: u32,
    /// Nanoseconds since 1970.
    pub modified: Option<i64>,
    pub build_id: Vec<u8>,
    pub debug_link: Option<DebugLink>,
    /// See [`Elf::shape`](crate::binary::elf::Elf::shape).
    pub shape: Option<u32>,
    pub code: CodeRange,
    pub problem: Option<Problem>,
}

impl ModuleInfo {
    pub fn of_binary(path: &str, file: &OpenFile, identity: &Identity) -> Self {
        Self {
            content_hash: Some(identity.content_hash),
            owner: file.owner,
            modified: path.starts_with('/').then_some(file.version.modified),
            build_id: identity.build_id.clone(),
            debug_link: identity.debug_link.clone(),
            shape: identity.shape,
            code: identity.layout.hull(),
            ..Self::named(path, FrameKind::Native)
        }
    }

    pub fn named(path: &str, kind: FrameKind) -> Self {
        Self { path: path.into(), kind, ..Self::default() }
    }
}

/// The contents of `.gnu_debuglink`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DebugLink {
    pub name: String,
    pub crc: u32,
}

#[derive(Debug)]
pub struct Module {
    pub info: ModuleInfo,
    pub naming: Naming,
}

/// Where a module's function names come from.
#[derive(Debug)]
pub enum Naming {
    File(Arc<OpenFile>),
    Table(Arc<SymbolTable>),
    /// The whole module goes by one name.
    Fixed(String),
    None,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub module: Arc<Module>,
    /// As the module numbers it. For a caller, it lies within the call instruction.
    pub address: u64,
    /// Where the function begins; `address` if that is unknown.
    pub entry: u64,
}

impl Frame {
    /// The one frame of a module that has no addresses.
    pub fn whole(module: &Arc<Module>) -> Self {
        Self { module: module.clone(), address: 0, entry: 0 }
    }
}

/// Who was running.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    pub pid: u32,
    /// When the process started, in nanoseconds since boot.
    pub start_time: u64,
    pub uid: u32,
    /// Whether the process is hidden from its own user: setuid or not dumpable.
    pub private: bool,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
    pub cgroup: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// Nanoseconds since 1970.
    pub time: i64,
    /// The nanoseconds of CPU time that it stands for.
    pub weight: u64,
    pub task: Task,
    pub tid: u32,
    /// Outermost first.
    pub frames: Vec<Frame>,
}

#[derive(Debug, Default)]
pub struct Batch {
    /// When the timers were running, in nanoseconds since 1970.
    pub covered: Range<i64>,
    pub samples: Vec<Sample>,
    pub lost: u64,
}
