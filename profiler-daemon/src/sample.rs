//! Unwound samples, as the sampler hands them to the store.

use std::{ops::Range, sync::Arc};

use profiler_analysis::{
    parallel::Part,
    profile::{CodeRange, FrameKind, Function, Problem, ProblemKind, Team},
};
use serde::{Deserialize, Serialize};

use crate::{
    binary::{OpenFile, load::Identity},
    event::Event,
    kernel::symbols::SymbolTable,
    runtime::Interpreter,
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
    /// Whether it is an interpreter whose own frames can be read.
    pub is_interpreter: bool,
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
            is_interpreter: matches!(identity.interpreter, Some(Ok(_))),
            problem: identity
                .interpreter
                .clone()
                .and_then(Result::err)
                .map(|detail| Problem { kind: ProblemKind::UnknownInterpreter, detail }),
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
    pub part: Part,
    pub interpreter: Option<Interpreter>,
}

impl Module {
    pub fn new(info: ModuleInfo, naming: Naming) -> Arc<Self> {
        Arc::new(Self { part: Part::of(&info.path, info.kind), info, naming, interpreter: None })
    }

    pub fn of_binary(path: &str, file: &Arc<OpenFile>, identity: &Identity) -> Arc<Self> {
        let info = ModuleInfo::of_binary(path, file, identity);
        let (part, interpreter) =
            (Part::of(path, info.kind), identity.interpreter.clone().and_then(Result::ok));
        Arc::new(Self { info, naming: Naming::File(file.clone()), part, interpreter })
    }

    pub fn file(&self) -> Option<&Arc<OpenFile>> {
        match &self.naming {
            Naming::File(file) => Some(file),
            _ => None,
        }
    }

    /// For a frame that is a note and not code.
    pub fn marker(name: &str) -> Arc<Self> {
        Self::new(ModuleInfo::named(name, FrameKind::Marker), Naming::None)
    }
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
    /// Set by a runtime. The line is then the distance from `entry` to `address`.
    pub function: Option<Arc<Function>>,
}

impl Frame {
    pub fn new(module: Arc<Module>, address: u64, entry: u64) -> Self {
        Self { module, address, entry, function: None }
    }

    /// The one frame of a module that has no addresses.
    pub fn whole(module: &Arc<Module>) -> Self {
        Self::new(module.clone(), 0, 0)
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
    pub event: Event,
    /// The nanoseconds or events that it stands for, `count` times over.
    pub weight: u64,
    pub count: u64,
    /// Whether it is more of a block that was handed on before.
    pub is_repeat: bool,
    pub team: Option<Team>,
    pub task: Task,
    pub tid: u32,
    /// Outermost first.
    pub frames: Vec<Frame>,
}

/// A name for an address that was sampled before its runtime told of it.
#[derive(Debug)]
pub struct LateName {
    pub module: Arc<Module>,
    pub address: u64,
    pub function: Arc<Function>,
}

#[derive(Debug, Default)]
pub struct Batch {
    /// When the timers were running, in nanoseconds since 1970.
    pub covered: Range<i64>,
    pub samples: Vec<Sample>,
    pub late_names: Vec<LateName>,
    pub lost: u64,
}
