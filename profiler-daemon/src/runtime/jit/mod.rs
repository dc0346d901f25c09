//! Names generated code from the perf maps and jitdump files that its runtime writes.
//!
//! An address that no entry covers yet is stored as it is, and named when one appears: a JVM writes
//! its map only on demand or as it exits.

pub mod entries;
mod files;
mod table;

use std::sync::{Arc, mpsc};

use profiler_analysis::profile::{FrameKind, Problem, ProblemKind};
use rustc_hash::FxHashMap;

use self::{
    files::{Reader, Update},
    table::Table,
};
use super::{Output, Runtime, Stack};
use crate::{
    binary::Workers,
    process::AddressSpace,
    sample::{LateName, Module, ModuleInfo, Naming},
    sampler::RawSample,
};

/// How often the files of a process that runs are read, if it has any, and looked for if not.
const READ_NANOS: u64 = 100_000_000;
const SEARCH_NANOS: u64 = 2_000_000_000;
/// A reading that takes longer is on a hung mount, and no query waits for it.
const PATIENCE_NANOS: u64 = 1_000_000_000;
/// How long a process that has ended is kept for its last reading.
const LAST_READING_SWEEPS: u32 = 5;
const MAX_PROCESSES: usize = 4096;
const MAX_UNNAMED: usize = 1 << 15;
/// For the tables of all processes together.
const MAX_BYTES: usize = 64 << 20;

struct Process {
    start_time: u64,
    module: Arc<Module>,
    table: Table,
    /// `None` while a worker has it.
    reader: Option<Box<Reader>>,
    /// When the last reading began, and when the process was last sampled.
    read_at: u64,
    sampled_at: u64,
    has_files: bool,
    /// A query waits for a reading that begins after this.
    asked_at: Option<u64>,
    sweeps_since_end: u32,
    /// The addresses that were stored without a name. The module changes when it gets a problem.
    unnamed: FxHashMap<(usize, u64), Arc<Module>>,
}

pub struct Jit {
    processes: FxHashMap<u32, Process>,
    workers: Workers,
    wake: Arc<dyn Fn() + Send + Sync>,
    updates: (mpsc::Sender<Reading>, mpsc::Receiver<Reading>),
}

/// A process's PID and start time, and what a worker did for it.
type Reading = (u32, u64, Box<Reader>, Update);

impl Process {
    fn new(of: &RawSample, space: &AddressSpace) -> Self {
        let header = &of.header;
        let names = || space.files().filter_map(|it| it.region.path.file_name()?.to_str());
        let is_node =
            |name: &str| ["node", "nodejs"].contains(&name) || name.starts_with("libnode.");
        let path = match () {
            () if names().any(|name| name == "libjvm.so") => "[java]",
            () if names().any(is_node) => "[node]",
            () => "[jit]",
        };
        // Its addresses mean nothing in another process.
        let identity = [header.pid.into(), header.start_time, header.image];
        let content_hash = Some(blake3::hash(bytemuck::bytes_of(&identity)).into());
        let info = ModuleInfo {
            content_hash,
            owner: header.uid,
            ..ModuleInfo::named(path, FrameKind::Jit)
        };
        Self {
            start_time: header.start_time,
            module: Module::new(info, Naming::None),
            table: Table::default(),
            reader: Some(Box::new(Reader::new(header))),
            read_at: 0,
            sampled_at: 0,
            has_files: false,
            asked_at: None,
            sweeps_since_end: 0,
            unnamed: FxHashMap::default(),
        }
    }

    fn apply(&mut self, update: Update, room: usize, output: &mut Output) {
        self.has_files = update.has_files;
        let has_news = !update.entries.is_empty();
        update.entries.into_iter().for_each(|entry| self.table.insert(entry, room));
        let dropped = (self.table.dropped > 0).then(|| {
            format!(
                "{} entries of its map did not fit in memory",
                self.table.dropped.next_power_of_two()
            )
        });
        let problem = (update.refusal.or(dropped))
            .map(|detail| Problem { kind: ProblemKind::CodeMapRefused, detail });
        if problem != self.module.info.problem {
            self.module =
                Module::new(ModuleInfo { problem, ..self.module.info.clone() }, Naming::None);
        }
        if has_news {
            self.unnamed.retain(|(_, address), module| {
                let named = self.table.find(*address).map(|it| it.frame(module, 0));
                let name = named.and_then(|it| it.function);
                let late = name.map(|function| LateName {
                    module: module.clone(),
                    address: *address,
                    function,
                });
                late.map(|late| output.late_names.push(late)).is_none()
            });
        }
        if update.has_more {
            (self.read_at, self.sampled_at) = (0, self.sampled_at.max(1));
        }
        self.asked_at.take_if(|asked| *asked <= self.read_at);
    }

    fn is_due(&self, now: u64) -> bool {
        let is_active = self.sampled_at >= self.read_at;
        let interval = if self.has_files && is_active { READ_NANOS } else { SEARCH_NANOS };
        self.asked_at.is_some()
            || ((is_active || !self.unnamed.is_empty()) && now >= self.read_at + interval)
    }
}

impl Jit {
    pub fn new(workers: Workers, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self { processes: FxHashMap::default(), workers, wake, updates: mpsc::channel() }
    }
}

impl Runtime for Jit {
    fn weave(
        &mut self,
        of: &RawSample,
        space: &AddressSpace,
        stack: &mut Stack,
        output: &mut Output,
    ) {
        let generated =
            stack.frames.iter_mut().filter(|it| it.frame.module.info.kind == FrameKind::Jit);
        let (mut generated, header) = (generated.peekable(), &of.header);
        let is_full =
            self.processes.len() >= MAX_PROCESSES && !self.processes.contains_key(&header.pid);
        if generated.peek().is_none() || is_full {
            return;
        }
        let process = self.processes.entry(header.pid).or_insert_with(|| Process::new(of, space));
        if process.start_time != header.start_time {
            *process = Process::new(of, space);
        }
        if let Some(reader) =
            process.reader.as_mut().filter(|_| process.sampled_at < process.read_at.max(1))
        {
            reader.notice(header.uid, space);
        }
        // Its map may give these addresses to other code at any moment.
        output.is_stirred |= process.has_files;
        process.sampled_at = process.read_at.max(header.time);
        for frame in generated.map(|it| &mut it.frame) {
            match process.table.find(frame.address) {
                Some(function) => *frame = function.frame(&process.module, 0),
                None => {
                    frame.module = process.module.clone();
                    if process.unnamed.len() < MAX_UNNAMED {
                        process.unnamed.insert(
                            (Arc::as_ptr(&frame.module).addr(), frame.address),
                            frame.module.clone(),
                        );
                    }
                }
            }
        }
    }

    fn tend(&mut self, now: u64, is_urgent: bool, output: &mut Output) -> bool {
        for (pid, start_time, reader, update) in self.updates.1.try_iter() {
            let used: usize = self.processes.values().map(|it| it.table.bytes).sum();
            if let Some(process) =
                self.processes.get_mut(&pid).filter(|it| it.start_time == start_time)
            {
                process.reader = Some(reader);
                // One process may take half of what the others leave.
                let room = MAX_BYTES.saturating_sub(used - process.table.bytes) / 2;
                process.apply(update, room, output);
            }
        }
        for (pid, process) in &mut self.processes {
            if is_urgent && !process.unnamed.is_empty() {
                process.asked_at.get_or_insert(now);
            }
            let is_due = process.is_due(now);
            let Some(mut reader) = process.reader.take_if(|_| is_due) else { continue };
            process.read_at = now;
            let (pid, start_time, updates) = (*pid, process.start_time, self.updates.0.clone());
            let wake = self.wake.clone();
            let is_awaited = process.asked_at.is_some();
            let job = move || {
                let update = reader.read();
                let is_news = is_awaited || !update.entries.is_empty();
                _ = updates.send((pid, start_time, reader, update));
                if is_news {
                    wake();
                }
            };
            // Without its reader, the process is forgotten and then found anew.
            if !self.workers.run(Workers::CODE_MAPS, job) {
                (process.sweeps_since_end, process.asked_at) = (1, None);
            }
        }
        self.processes.values().any(|it| it.asked_at.is_some() && now < it.read_at + PATIENCE_NANOS)
    }

    /// A process that has ended gets one more reading.
    fn sweep(&mut self, is_alive: &dyn Fn(u32) -> bool) {
        self.processes.retain(|pid, process| {
            if process.sweeps_since_end > 0 || !is_alive(*pid) {
                process.sweeps_since_end += 1;
            }
            if process.sweeps_since_end == 1 {
                process.asked_at = Some(process.read_at + 1);
            }
            let patience = if process.asked_at.is_some() { LAST_READING_SWEEPS } else { 1 };
            process.sweeps_since_end <= patience
        });
    }
}
