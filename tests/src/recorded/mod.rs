//! Runs of the language runtimes, kept in `tests/recorded` so that the whole pipeline can be tested on them with no
//! kernel and no runtime. `cargo xtask record-runtimes` makes them.
//!
//! A *scene* is one process, seen at a series of *stops*. Each has a thread's registers and the memory that was read
//! then. The interpreters' walk programs run on that memory as they do for a sleeping thread, so their offsets are
//! tested too.

pub mod cases;
mod player;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

pub use self::player::{Blocks, Player, folded};

/// Memory is kept in pieces of this size.
pub const BLOCK: u64 = 1024;

#[derive(Default, Serialize, Deserialize)]
pub struct Recording {
    pub files: Vec<SparseFile>,
    pub scenes: Vec<Scene>,
}

/// What the loaders and the unwinder need of a binary. The rest of it reads as zeros.
#[derive(Clone, Serialize, Deserialize)]
pub struct SparseFile {
    pub name: String,
    pub size: u64,
    /// By their offsets.
    pub pieces: Vec<(u64, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Scene {
    pub name: String,
    /// Where the stack of the process's first thread ends.
    pub first_stack_end: u64,
    pub stops: Vec<(Stop, Changes)>,
}

/// By their addresses, the blocks that were read and had changed since they last were. `None` is unmapped.
pub type Changes = BTreeMap<u64, Option<Vec<u8>>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stop {
    /// Since the scene began.
    pub nanos: u64,
    /// Those that are new.
    pub mappings: Vec<Mapping>,
    /// The sampled thread's general registers, and then its thread pointer. Empty once the process has ended.
    pub registers: Vec<u64>,
    /// Whether the sampler wakes now. Until it does, the samples wait in the kernel's buffer.
    pub drains: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// An index into [`Recording::files`]; `None` for anonymous memory.
    pub file: Option<usize>,
}

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recorded")
}

impl Recording {
    pub const FILE: &str = "recording.zst";
    /// Beside it: what [`Recording::replay`] must give.
    pub const FRAMES: &str = "frames.txt";

    pub fn read(folder: &Path) -> Self {
        let file = fs::File::open(folder.join(Self::FILE)).unwrap();
        postcard::from_bytes(&zstd::decode_all(file).unwrap()).unwrap()
    }

    /// Each scene's name, with its stacks as [`folded`] gives them.
    pub fn replay(&self) -> Vec<(&str, String)> {
        replay(&self.files, &self.scenes)
    }
}

pub fn replay<'a>(files: &[SparseFile], scenes: &'a [Scene]) -> Vec<(&'a str, String)> {
    let folder = tempfile::tempdir().unwrap();
    let write = |(index, file): (usize, &SparseFile)| {
        file.write_into(&folder.path().join(index.to_string()))
    };
    let paths = Vec::from_iter(files.iter().enumerate().map(write));
    let play = |scene: &'a Scene| {
        let (mut player, mut samples) = (Player::new(scene.first_stack_end), Vec::new());
        let memory = std::rc::Rc::new(std::cell::RefCell::new(Changes::new()));
        for (stop, changes) in &scene.stops {
            memory.borrow_mut().extend(changes.clone());
            let memory = memory.clone();
            let blocks = Box::new(move |start: u64| memory.borrow().get(&start)?.clone());
            samples.extend(player.play(stop, &paths, blocks));
        }
        (scene.name.as_str(), folded(&samples))
    };
    scenes.iter().map(play).collect()
}

/// The text of [`Recording::FRAMES`].
pub fn listing(scenes: &[(&str, String)]) -> String {
    Vec::from_iter(scenes.iter().map(|(name, stacks)| format!("# {name}\n{stacks}"))).join("\n")
}

impl SparseFile {
    fn write_into(&self, folder: &Path) -> PathBuf {
        let path = folder.join(&self.name);
        fs::create_dir(folder).unwrap();
        let file = fs::File::create(&path).unwrap();
        file.set_len(self.size).unwrap();
        self.pieces.iter().for_each(|(offset, bytes)| file.write_all_at(bytes, *offset).unwrap());
        path
    }
}
