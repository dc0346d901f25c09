//! Names generated code from the perf maps and jitdump files that its runtime writes.
//!
//! An address that no entry covers yet is stored as it is, and named when one appears: a JVM writes
//! its map only on demand or as it exits. A jitdump file also says when each function was loaded, so
//! there a sample waits for the next reading and gets the function of its own time.

pub mod entries;
mod files;
pub mod launchers;
mod table;
mod unnamed;

use std::{
    cell::Cell,
    collections::VecDeque,
    rc::Rc,
    sync::{Arc, mpsc},
};

use profiler_cpu::StepError;
use profiler_process::ScriptReader;
use profiler_profile::{FrameKind, Problem, ProblemKind};
use profiler_sample::{Frame, Module, ModuleInfo, Naming};
use profiler_sys::{SECOND, workers::Workers};
use profiler_unwind::{Cursor, Step};

use self::{
    entries::Entry,
    files::{Reader, Update},
    table::Table,
    unnamed::Unnamed,
};
use crate::{
    Context, Detection, Instance, Loader, Now, Output, Pace, Runtime, StackFrame, Urgency,
};

/// How often the files of a process that runs are read.
const READ_NANOS: u64 = SECOND / 10;
/// If it has none, its code is still checked for changes this often: a map may come when it has ended.
const CHECK_NANOS: u64 = SECOND / 5;
/// How often the files of an idle process are looked for.
const SEARCH_NANOS: u64 = 2 * SECOND;
/// A reading that takes longer is on a hung mount, and nothing waits for it.
const READ_TIMEOUT_NANOS: u64 = SECOND;
/// How long a process that has ended is kept for its last reading.
const LAST_READING_SWEEPS: u32 = 5;
/// For the tables of all processes together.
const MAX_BYTES: usize = 64 << 20;
/// The most entries that wait for their time.
const MAX_UPCOMING: usize = 1 << 14;

pub(crate) struct Jit {
    workers: Workers,
    /// What all tables take.
    bytes: Rc<Cell<usize>>,
}

impl Jit {
    pub fn new(workers: Workers) -> Self {
        Self { workers, bytes: Rc::default() }
    }
}

struct Launchers;

impl Loader for Launchers {
    fn script_reader(&self, file_name: &str) -> Option<ScriptReader> {
        launchers::script_reader(file_name)
    }
}

impl Runtime for Jit {
    fn loader(&self) -> Option<Box<dyn Loader>> {
        Some(Box::new(Launchers))
    }

    fn attach(
        &mut self,
        detection: &Detection<'_>,
        context: &mut Context<'_>,
    ) -> Option<Box<dyn Instance>> {
        detection.module.filter(|module| module.info.kind == FrameKind::Jit)?;
        let header = &context.sample.header;
        let (path, language) = launchers::identify(context.space);
        // Its addresses mean nothing in another process.
        let identity = [header.pid.into(), header.start_time, header.image];
        let content_hash = Some(blake3::hash(bytemuck::bytes_of(&identity)).into());
        let info = ModuleInfo {
            content_hash,
            language,
            owner: header.uid,
            ..ModuleInfo::named(path, FrameKind::Jit)
        };
        let mut reader = Box::new(Reader::new(header));
        reader.notice(header.uid, context.space);
        Some(Box::new(CodeMaps {
            workers: self.workers.clone(),
            all_bytes: self.bytes.clone(),
            module: Module::new(info, Naming::None),
            table: Table::default(),
            upcoming: VecDeque::new(),
            unnamed: Unnamed::default(),
            reader: Some(reader),
            readings: mpsc::channel(),
            schedule: Schedule::default(),
            sweeps_since_end: 0,
        }))
    }
}

/// When to read. Times are the monotonic clock's.
#[derive(Default)]
struct Schedule {
    has_files: bool,
    has_times: bool,
    /// When the last reading began.
    read_at: u64,
    /// What was written before this is in the table, or upcoming.
    known_until: u64,
    sampled_at: u64,
    /// A query or a sample waits for a reading that begins after this.
    asked_at: Option<u64>,
}

impl Schedule {
    fn is_due(&self, now: u64, has_unnamed: bool) -> bool {
        let is_active = self.sampled_at >= self.read_at;
        let interval = match (is_active, self.has_files) {
            (true, true) => READ_NANOS,
            (true, false) => CHECK_NANOS,
            (false, _) => SEARCH_NANOS,
        };
        self.asked_at.is_some() || ((is_active || has_unnamed) && now >= self.read_at + interval)
    }

    fn ask(&mut self, time: u64) {
        self.asked_at = self.asked_at.max(Some(time));
    }
}

/// The generated code of one process.
struct CodeMaps {
    workers: Workers,
    all_bytes: Rc<Cell<usize>>,
    module: Arc<Module>,
    table: Table,
    /// Entries that are newer than the last sample, oldest first.
    upcoming: VecDeque<Entry>,
    unnamed: Unnamed,
    /// `None` while a worker has it.
    reader: Option<Box<Reader>>,
    readings: (mpsc::Sender<Reading>, mpsc::Receiver<Reading>),
    schedule: Schedule,
    sweeps_since_end: u32,
}

type Reading = (Box<Reader>, Update);

impl Drop for CodeMaps {
    fn drop(&mut self) {
        self.all_bytes.set(self.all_bytes.get() - self.table.bytes());
    }
}

impl CodeMaps {
    /// Puts the entries up to `time` in the table, and names what they cover.
    fn advance(&mut self, time: u64, output: &mut Output) {
        let is_due = |entry: &Entry| entry.loaded.is_none_or(|loaded| loaded <= time);
        let due = self.upcoming.iter().take_while(|entry| is_due(entry)).count();
        let due = due.max(self.upcoming.len().saturating_sub(MAX_UPCOMING));
        if due == 0 {
            return;
        }
        // One process may take half of what the others leave.
        let others = self.all_bytes.get() - self.table.bytes();
        let room = MAX_BYTES.saturating_sub(others) / 2;
        self.upcoming.drain(..due).for_each(|entry| self.table.insert(entry, room));
        self.all_bytes.set(others + self.table.bytes());
        self.unnamed.name(|address| self.table.find(address), &mut output.late_names);
    }

    fn apply(&mut self, update: Update, output: &mut Output) {
        update
            .fingerprints
            .into_iter()
            .for_each(|(address, found)| self.unnamed.compare(address, found));
        self.upcoming.extend(update.entries);
        self.advance(self.schedule.sampled_at, output);

        let dropped = self.table.dropped;
        let overflow = (dropped > 0).then(|| {
            format!("{} entries of its map did not fit in memory", dropped.next_power_of_two())
        });
        let problem = update
            .refusal
            .or(overflow)
            .map(|detail| Problem::new(ProblemKind::CodeMapRefused, detail));
        let known = self.module.info.problem.as_ref();
        if problem.is_some() || known.is_some_and(|it| it.kind == ProblemKind::CodeMapRefused) {
            self.set_problem(problem);
        }

        let schedule = &mut self.schedule;
        (schedule.has_files, schedule.has_times) = (update.has_files, update.has_times);
        if update.has_more {
            schedule.ask(schedule.read_at);
        } else {
            schedule.known_until = schedule.read_at;
            schedule.asked_at.take_if(|asked| *asked <= schedule.known_until);
        }
    }

    fn set_problem(&mut self, problem: Option<Problem>) {
        if problem != self.module.info.problem {
            self.module =
                Module::new(ModuleInfo { problem, ..self.module.info.clone() }, Naming::None);
        }
    }

    fn start_reading(&mut self, now: u64) {
        let Some(mut reader) = self.reader.take() else { return };
        self.schedule.read_at = now;
        let (readings, workers, probes) =
            (self.readings.0.clone(), self.workers.clone(), self.unnamed.probes());
        let is_awaited = self.schedule.asked_at.is_some();
        let job = move || {
            let update = reader.read(&probes);
            let has_news = is_awaited || !update.entries.is_empty();
            _ = readings.send((reader, update));
            if has_news {
                workers.wake();
            }
        };
        // If the queue is full, the reader is gone. Its table would go stale, so the code stays unnamed.
        if !self.workers.run(Workers::CODE_MAPS, job) {
            self.all_bytes.set(self.all_bytes.get() - self.table.bytes());
            (self.schedule, self.table) = Default::default();
        }
    }
}

impl Instance for CodeMaps {
    fn is_ready(&mut self, context: &mut Context<'_>) -> bool {
        let (header, schedule) = (&context.sample.header, &mut self.schedule);
        if let Some(reader) =
            self.reader.as_mut().filter(|_| schedule.sampled_at < schedule.read_at)
        {
            reader.notice(header.uid, context.space);
        }
        let is_hung = self.reader.is_none() && header.time > schedule.read_at + READ_TIMEOUT_NANOS;
        let must_wait = schedule.has_times && header.time > schedule.known_until && !is_hung;
        if must_wait {
            schedule.ask(header.time);
        }
        !must_wait
    }

    fn step(
        &mut self,
        frame: &mut StackFrame,
        _: &Cursor<'_>,
        context: &mut Context<'_>,
    ) -> Option<Result<Step, StepError>> {
        let (StackFrame { frame, ip, is_vague, .. }, header) = (frame, &context.sample.header);
        if frame.module.info.kind != FrameKind::Jit || (frame.function.is_some() && !*is_vague) {
            return None;
        }
        // The runtime that should have named it says why it has not.
        if self.module.info.problem.is_none() && frame.module.info.problem.is_some() {
            self.set_problem(frame.module.info.problem.clone());
        }
        // It may put other code at these addresses at any moment.
        context.output.pace.drain_within(Pace::SOON);
        self.schedule.sampled_at = self.schedule.read_at.max(header.time);
        self.advance(header.time, context.output);

        let known =
            self.table.find(*ip).filter(|(_, loaded)| loaded.is_none_or(|it| it <= header.time));
        match known {
            Some((function, _)) => *frame = Frame::named(&self.module, function, 0),
            None if *is_vague => {}
            None => {
                frame.module = self.module.clone();
                self.unnamed.add(
                    &self.module,
                    frame.address,
                    *ip != header.registers.ip,
                    header.time,
                );
            }
        }
        None
    }

    fn poll(&mut self, now: Now, urgency: Urgency, output: &mut Output) -> Option<u64> {
        if let Ok((reader, update)) = self.readings.1.try_recv() {
            self.reader = Some(reader);
            self.apply(update, output);
            output.is_newly_ready = true;
        }
        if urgency == Urgency::Asked && !self.unnamed.is_empty() {
            self.schedule.ask(now.monotonic);
        }
        if self.schedule.is_due(now.monotonic, !self.unnamed.is_empty()) {
            self.start_reading(now.monotonic);
        }
        self.schedule.asked_at.map(|_| self.schedule.read_at + READ_TIMEOUT_NANOS)
    }

    /// A process that has ended gets one more reading.
    fn finish(&mut self) -> bool {
        self.sweeps_since_end += 1;
        if self.sweeps_since_end == 1 {
            self.schedule.ask(self.schedule.read_at + 1);
        }
        self.schedule.asked_at.is_none() || self.sweeps_since_end > LAST_READING_SWEEPS
    }
}
