//! Decides which files name a module, and what to do when the helper fails on them.

use std::{
    collections::HashMap,
    io,
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, Weak, mpsc},
    time::{Duration, Instant},
};

use lru::LruCache;
use profiler_binary::{Coverage, OpenFile};
use profiler_health::Health;
use profiler_profile::{Problem, ProblemKind};
use profiler_sample::ModuleInfo;
use rustc_hash::FxBuildHasher;

use crate::{
    Command, Named, Names, Settings, SourceId, Target,
    client::Helper,
    debug_files::{Files, Finder},
    protocol::FindUnit,
};

/// Parsed debug information is kept this long after its last use. With none left, the helper exits.
const IDLE: Duration = Duration::from_secs(6);
/// The same while someone asks questions, as more are likely to follow.
const IDLE_WHILE_ASKED: Duration = Duration::from_secs(90);
/// The source of names that the helper failed on. A later run, or a higher limit, tries again.
const FAILED: SourceId = SourceId::MAX;
const MAX_SESSIONS: usize = 16;
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// Addresses are sent in pieces, which bounds the size of a reply.
const TARGETS_A_REQUEST: usize = 2048;

/// A module that the helper has open.
struct Session {
    id: u64,
    source: SourceId,
    used: Instant,
    /// Set if its files, or the copies of them, are to be closed as soon as no process maps them.
    pinning: Option<Weak<OpenFile>>,
}

/// How much of a module's files the helper is asked to read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Everything,
    SymbolTable,
    Nothing,
}

pub struct Worker {
    finder: Finder,
    memory_limit: u64,
    helper: Option<Helper>,
    sessions: HashMap<ModuleInfo, Session>,
    next_session: u64,
    last_asked: Option<Instant>,
    is_in_round: bool,
    rests_until: Instant,
    /// The files of running processes, which history may ask about.
    live: HashMap<ModuleInfo, Weak<OpenFile>>,
    /// Files that the helper failed on, so that it is not made to fail on them again.
    failed: LruCache<(ModuleInfo, SourceId), (Effort, String), FxBuildHasher>,
    health: Arc<Health>,
}

impl Worker {
    pub fn new(settings: Settings, cache: PathBuf, health: Arc<Health>) -> Self {
        Self {
            memory_limit: settings.memory_limit.0,
            finder: Finder::new(settings, cache),
            helper: None,
            sessions: HashMap::new(),
            next_session: 0,
            last_asked: None,
            is_in_round: false,
            rests_until: Instant::now(),
            live: HashMap::new(),
            failed: LruCache::with_hasher(MAX_REMEMBERED, FxBuildHasher),
            health,
        }
    }

    pub fn run(mut self, commands: &mpsc::Receiver<Command>) {
        loop {
            match commands.recv_timeout(if self.helper.is_some() {
                Duration::from_secs(1)
            } else {
                Duration::MAX
            }) {
                Ok(command @ (Command::Name { .. } | Command::Code { binary: Some(_), .. })) => {
                    self.handle_within_budget(command)
                }
                Ok(command) => self.handle(command),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            self.close_unused();
        }
    }

    /// For the work that history asks for by itself.
    fn handle_within_budget(&mut self, command: Command) {
        if !self.health.budget.is_overdrawn() {
            return self.handle(command);
        }
        self.health.budget.rest_until(self.rests_until);
        let before = self.health.usage().1.cpu_seconds;
        let ((), own_nanos) = profiler_sys::cpu_nanos_of(|| self.handle(command));
        let cost = self.health.usage().1.cpu_seconds - before + own_nanos as f64 / 1e9;
        self.rests_until = Instant::now() + self.health.budget.rest_for(cost);
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Name { module, targets, done } => {
                let binary = module.file().cloned();
                self.live
                    .extend(binary.iter().map(|file| (module.info.clone(), Arc::downgrade(file))));
                let files = self.finder.find(&module.info, binary);
                done(self.name(&module.info, &files, &targets));
            }
            Command::Improve { info, known, targets, done } => {
                // One that has been named gains nothing from its own file, which is not worth a copy.
                let binary = self.binary_of(&info, known.is_none());
                let files = self.finder.find(&info, binary);
                let is_better = match known {
                    None => true,
                    Some(FAILED) => !self.failed.contains(&(info.clone(), files.source)),
                    Some(known) => known != files.source && files.is_extended(),
                };
                if is_better && (files.debug.is_some() || files.binary.is_some()) {
                    _ = done.send(self.name(&info, &files, &targets));
                }
            }
            Command::Code { info, binary, addresses, done } => {
                let binary = binary.or_else(|| self.binary_of(&info, true));
                let files = self.finder.find(&info, binary);
                let read = |helper: &mut Helper, session: u64, find_unit: FindUnit<'_>| {
                    helper.code(session, &addresses, find_unit)
                };
                done(
                    files
                        .binary
                        .as_ref()
                        .filter(|binary| binary.coverage() == Coverage::Whole)
                        .and_then(|_| self.with_helper(&info, &files, read))
                        .unwrap_or_default(),
                );
            }
            Command::Find { module, name, reads_dwarf, done } => {
                let files = self.finder.find(&module.info, module.file().cloned());
                let found = self.with_helper(&module.info, &files, |helper, session, _| {
                    helper.find(session, &name, reads_dwarf)
                });
                _ = done.send(found.unwrap_or_default());
            }
            Command::StayWarm => self.last_asked = Some(Instant::now()),
            Command::BeginRound => self.is_in_round = true,
            Command::Rest => {
                self.is_in_round = false;
                if !self.is_asked() {
                    self.stop_helper();
                }
            }
            Command::Configure(settings) => {
                self.memory_limit = settings.memory_limit.0;
                self.finder.configure(settings);
                self.failed.clear();
                self.stop_helper();
            }
        }
    }

    fn binary_of(&mut self, info: &ModuleInfo, may_copy: bool) -> Option<Arc<OpenFile>> {
        self.live.get(info).and_then(Weak::upgrade).or_else(|| self.finder.reopen(info, may_copy))
    }

    fn name(&mut self, info: &ModuleInfo, files: &Files, targets: &[Target]) -> Named {
        let names = self.with_helper(info, files, |helper, session, find_unit| {
            name_in_pieces(helper, session, targets, find_unit)
        });
        let has_failed = names.is_none() || self.failed.contains(&(info.clone(), files.source));
        let mut names = names.unwrap_or_else(|| Names {
            lines: vec![Vec::new(); targets.len()],
            ..Names::default()
        });
        let failure = self.failed.get(&(info.clone(), files.source)).map(|(effort, cause)| {
            let what = if *effort == Effort::Nothing {
                "its symbols cannot be read"
            } else {
                "only the symbol table is used"
            };
            Problem::new(ProblemKind::DebugInfoUnusable, format!("{what}: {cause}"))
        });
        names.problem = failure.or(files.problem.clone()).or(names.problem);
        names.complete &= names.problem.is_none();
        Named { names, source: if has_failed { FAILED } else { files.source } }
    }

    /// Runs `ask` with ever less of the files until the helper survives it.
    fn with_helper<T>(
        &mut self,
        info: &ModuleInfo,
        files: &Files,
        ask: impl Fn(&mut Helper, u64, FindUnit<'_>) -> io::Result<T>,
    ) -> Option<T> {
        let key = (info.clone(), files.source);
        loop {
            let effort =
                Some(self.failed.get(&key).map_or(Effort::Everything, |(effort, _)| *effort))
                    .filter(|it| *it != Effort::Nothing)?;
            let was_fresh = self.helper.is_none();
            let error = match self.in_session(info, files, effort, &ask) {
                Ok(answer) => return Some(answer),
                Err(error) => error,
            };
            let Some(cause) = self.helper.take().map(|helper| helper.explain_failure(&error))
            else {
                log::warn!("cannot start the symbol helper: {error}");
                return None;
            };
            self.stop_helper();
            self.health.helper_failures.add(1);
            // A helper that had other files open may have failed because of those.
            if was_fresh {
                log::warn!("cannot read the symbols of {}: {cause}", info.path);
                let next = if effort == Effort::Everything {
                    Effort::SymbolTable
                } else {
                    Effort::Nothing
                };
                self.failed.put(key.clone(), (next, cause));
            }
        }
    }

    fn in_session<T>(
        &mut self,
        info: &ModuleInfo,
        files: &Files,
        effort: Effort,
        ask: impl Fn(&mut Helper, u64, FindUnit<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let keeps_one = self.is_in_round && !self.is_asked();
        let helper = match &mut self.helper {
            Some(helper) => helper,
            None => self.helper.insert(Helper::spawn(self.memory_limit)?),
        };
        self.health.helper_pid.set(helper.pid().into());
        let (id, _layout) = match self.sessions.remove(info) {
            Some(session) if session.source == files.source => (session.id, None),
            outdated => {
                let others = self.sessions.extract_if(|_, _| keeps_one).map(|(_, session)| session);
                others.chain(outdated).try_for_each(|session| helper.close(session.id))?;
                self.next_session += 1;
                (
                    self.next_session,
                    helper.open(self.next_session, files, effort == Effort::Everything)?,
                )
            }
        };
        let pinning = files.binary.as_ref().filter(|file| file.pins_mount()).map(Arc::downgrade);
        self.sessions.insert(
            info.clone(),
            Session { id, source: files.source, used: Instant::now(), pinning },
        );
        let answer = ask(helper, id, &|path| self.finder.split_unit(info, files, path));
        self.sessions.entry(info.clone()).and_modify(|session| session.used = Instant::now());
        answer
    }

    fn is_asked(&self) -> bool {
        self.last_asked.is_some_and(|at| at.elapsed() < IDLE_WHILE_ASKED)
    }

    fn close_unused(&mut self) {
        self.live.retain(|_, file| file.strong_count() > 0);
        let oldest = self
            .sessions
            .values()
            .map(|it| it.used)
            .min()
            .filter(|_| self.sessions.len() > MAX_SESSIONS);
        let idle = if self.is_asked() { IDLE_WHILE_ASKED } else { IDLE };
        let is_unused = |_: &ModuleInfo, session: &mut Session| {
            let is_orphan = session.pinning.as_ref().is_some_and(|file| file.strong_count() == 0);
            is_orphan || session.used.elapsed() > idle || Some(session.used) == oldest
        };
        let closed: Vec<_> =
            self.sessions.extract_if(is_unused).map(|(_, session)| session.id).collect();
        let is_well = self
            .helper
            .as_mut()
            .is_some_and(|helper| closed.iter().all(|id| helper.close(*id).is_ok()));
        if !is_well || self.sessions.is_empty() {
            self.stop_helper();
        }
    }

    fn stop_helper(&mut self) {
        self.helper = None;
        self.sessions.clear();
        self.health.helper_pid.set(0);
    }
}

fn name_in_pieces(
    helper: &mut Helper,
    session: u64,
    targets: &[Target],
    find_unit: FindUnit<'_>,
) -> io::Result<Names> {
    let mut all = Names { complete: true, ..Names::default() };
    for piece in targets.chunks(TARGETS_A_REQUEST) {
        let mut names = helper.name(session, piece, find_unit)?;
        for line in names.lines.iter_mut().flatten() {
            line.function.0 += all.functions.len() as u32;
        }
        all.functions.append(&mut names.functions);
        all.lines.append(&mut names.lines);
        all.complete &= names.complete;
        all.problem = all.problem.or(names.problem);
    }
    Ok(all)
}
