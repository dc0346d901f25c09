//! Gives addresses their functions, files and lines.
//!
//! One thread finds each binary's debug files and hands them to a helper process, which parses them.

#![forbid(unsafe_code)]

mod client;
mod debug_files;
mod debuginfod;
pub mod helper;
mod protocol;
mod worker;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, mpsc},
    time::Instant,
};

use profiler_binary::OpenFile;
use profiler_health::Health;
use profiler_profile::code::FunctionCode;
use profiler_sample::{Module, ModuleInfo};
use profiler_settings::Symbols as Settings;
use profiler_sys::threads::spawn_essential;

pub use self::{
    debug_files::keep_debug_files,
    protocol::{Found, Names, Target},
};

/// Stands for the debug files that names came from. It changes when others are installed.
pub type SourceId = u64;

pub struct Named {
    pub names: Names,
    pub source: SourceId,
}

enum Command {
    Name {
        module: Arc<Module>,
        targets: Vec<Target>,
        done: Box<dyn FnOnce(Named) + Send>,
    },
    Improve {
        info: ModuleInfo,
        known: Option<SourceId>,
        targets: Vec<Target>,
        done: mpsc::Sender<Named>,
    },
    Code {
        info: ModuleInfo,
        binary: Option<Arc<OpenFile>>,
        addresses: Vec<u64>,
        done: Box<dyn FnOnce(Vec<FunctionCode>) + Send>,
    },
    Find {
        module: Arc<Module>,
        name: String,
        reads_dwarf: bool,
        done: mpsc::Sender<Found>,
    },
    StayWarm,
    BeginRound,
    Rest,
    Configure(Settings),
}

/// The thread and its helper end when the last clone is dropped.
#[derive(Clone)]
pub struct Symbolizer(mpsc::Sender<Command>);

impl Symbolizer {
    /// `cache` is the folder for what is downloaded from debuginfod servers.
    pub fn start(settings: Settings, cache: PathBuf, health: Arc<Health>) -> io::Result<Self> {
        let (commands, received) = mpsc::channel();
        spawn_essential("symbols", move || {
            worker::Worker::new(settings, cache, health).run(&received)
        })?;
        Ok(Self(commands))
    }

    /// Always calls `done`, with an entry for each target.
    pub fn name(
        &self,
        module: Arc<Module>,
        targets: Vec<Target>,
        done: impl FnOnce(Named) + Send + 'static,
    ) {
        _ = self.0.send(Command::Name { module, targets, done: Box::new(done) });
    }

    /// Names addresses of a module in history anew, if there are other files to do it with than
    /// the `known` ones. If there are not, the receiver is closed without a message.
    pub fn improve(
        &self,
        info: ModuleInfo,
        known: Option<SourceId>,
        targets: Vec<Target>,
    ) -> mpsc::Receiver<Named> {
        let (done, result) = mpsc::channel();
        _ = self.0.send(Command::Improve { info, known, targets, done });
        result
    }

    /// Reads the functions that contain the addresses, and always calls `done`. Without a `binary`,
    /// it is looked for among those that run, and at its path.
    pub fn code(
        &self,
        info: ModuleInfo,
        binary: Option<Arc<OpenFile>>,
        addresses: Vec<u64>,
        done: impl FnOnce(Vec<FunctionCode>) + Send + 'static,
    ) {
        _ = self.0.send(Command::Code { info, binary, addresses, done: Box::new(done) });
    }

    pub fn wait_for_code(
        &self,
        info: ModuleInfo,
        binary: Option<Arc<OpenFile>>,
        addresses: Vec<u64>,
        deadline: Instant,
    ) -> Vec<FunctionCode> {
        let Some(timeout) = deadline.checked_duration_since(Instant::now()) else {
            return Vec::new();
        };
        let (done, result) = mpsc::channel();
        self.code(info, binary, addresses, move |functions| _ = done.send(functions));
        result.recv_timeout(timeout).unwrap_or_default()
    }

    /// Looks for a function by its name. Only with `reads_dwarf` is it found where it was inlined.
    pub fn find(&self, module: &Arc<Module>, name: &str, reads_dwarf: bool) -> Found {
        let (done, result) = mpsc::channel();
        _ = self.0.send(Command::Find {
            module: module.clone(),
            name: name.into(),
            reads_dwarf,
            done,
        });
        result.recv().unwrap_or_default()
    }

    /// Someone has asked a question, so what has been parsed is kept for longer.
    pub fn stay_warm(&self) {
        _ = self.0.send(Command::StayWarm);
    }

    /// Until [`Self::rest`], each binary is named once. So only one is kept parsed, unless questions are being asked.
    pub fn begin_round(&self) {
        _ = self.0.send(Command::BeginRound);
    }

    /// No work is expected for a while, so the helper exits now, unless questions are being asked.
    pub fn rest(&self) {
        _ = self.0.send(Command::Rest);
    }

    pub fn configure(&self, settings: Settings) {
        _ = self.0.send(Command::Configure(settings));
    }
}
