//! Samples without a daemon.

use std::process::Command;

use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use profiler_engine::{Archive, Bookmark, Engine, Folder, Handle, Launched, Method, Ranges, Scope};
use profiler_profile::{Event, Needs, Profile, time::Span};
use profiler_query::{Question, Reply, Selection};
use profiler_settings::{Retention, Rules, Symbols, Variables};

use crate::{cli::Sampling, progress, temporary, waiting::Signals};

/// The most stack frames and samples in a recording. Beyond them, times get coarser and the smallest stacks are merged.
const MAX_RECORDED: usize = 16_000_000;
/// Wide enough for a clock that was set meanwhile.
const MARGIN: SignedDuration = SignedDuration::from_hours(24 * 365);
/// Starting takes less than this, so a recording that begins later has lost its first part.
const MAX_START: SignedDuration = SignedDuration::from_secs(120);

const WITH_PERF: &str =
    "recording with plain perf events, as eBPF needs root and Linux 5.15 with BTF";
const LIMITS_OF_PERF: &str = "they see neither stacks past 64 KB nor an interpreter's functions, unless the command is started here";

/// What to sample.
pub struct Plan<'a> {
    pub sampling: &'a Sampling,
    pub scope: Scope,
    pub events: Vec<Event>,
    pub method: Option<Method>,
    /// Whether the samples go to a file, and so keep their times.
    pub is_recording: bool,
}

pub struct Recorder {
    engine: Engine,
    pub samples: Samples,
    pub signals: Signals,
    _folders: temporary::Folders,
}

/// What has been sampled so far.
#[derive(Clone)]
pub struct Samples {
    pub handle: Handle,
    began: Timestamp,
}

impl Recorder {
    /// Uses the first method that works.
    pub fn start(plan: &Plan<'_>) -> Result<Self> {
        let Plan { sampling, scope, ref events, method, .. } = *plan;
        let methods =
            profiler_engine::machine::methods(scope, events, method, sampling.assume_kernel_fixed)?;
        let signals = Signals::catch()?;
        let (folders, folder) = temporary::Folders::new()?;
        let (began, mut refusal) = (Timestamp::now(), None);
        for (method, attempt) in methods.into_iter().zip(0..) {
            let history = Folder::open(&folder.join(format!("history-{attempt}")))?
                .with_spares(folders.spares());
            let history = if plan.is_recording { history.for_recording() } else { history };
            match Engine::start(history, &settings(plan), scope, method) {
                Ok(engine) => {
                    plan.method.is_none().then(|| explain(method, scope, refusal));
                    let samples = Samples { handle: engine.handle.clone(), began };
                    return Ok(Self { engine, samples, signals, _folders: folders });
                }
                Err(error) => refusal = Some(error),
            }
        }
        Err(refusal.unwrap_or_else(|| anyhow!("there is no way to sample here")))
    }

    pub fn launch(&self, command: Command) -> Result<Launched> {
        let program = command.get_program().to_owned();
        self.engine
            .launch(command)
            .map_err(|error| anyhow!("cannot run {}: {error}", program.display()))
    }

    pub fn stop(&mut self) {
        self.engine.stop_sampling();
    }

    /// Waits until all that was sampled can be read.
    fn archive(&self) -> Archive<'_> {
        progress::while_doing("naming functions", || self.samples.handle.sync());
        self.samples.archive()
    }

    /// About `range`, or about all that was sampled.
    pub fn answer(&self, question: &Question, range: Option<Span>) -> Result<Reply> {
        let ranges =
            Ranges { selected: range.map_or_else(|| self.samples.all_time(), Ok)?, base: None };
        let archive = self.archive();
        Ok(progress::while_doing("working", || archive.answer(question, ranges).0)?)
    }

    /// One for each event.
    pub fn profiles(&self) -> Result<Vec<Profile>> {
        // Each has its own time limit.
        self.archive();
        self.samples
            .handle
            .sample_types()
            .into_iter()
            .map(|event| self.samples.collect(&self.samples.archive(), event))
            .collect()
    }
}

fn settings(Plan { sampling, events, .. }: &Plan<'_>) -> profiler_engine::Settings {
    profiler_engine::Settings {
        frequency: sampling.frequency,
        events: events.clone(),
        rules: Rules::default(),
        variables: Variables::default(),
        cpu_budget: None,
        max_allocator_rate: sampling.max_rate,
        retention: Retention::default(),
        symbols: Symbols {
            debug_dirs: sampling.debug_dirs.clone(),
            debuginfod_urls: sampling.debuginfod_urls.clone(),
            ..Symbols::default()
        },
    }
}

/// `refusal` is why the method before it failed.
fn explain(method: Method, scope: Scope, refusal: Option<anyhow::Error>) {
    let refusal = refusal.map(|error| format!("{error:#}"));
    match (method, refusal) {
        (Method::Ebpf, _) => {}
        (Method::Perf, Some(cause)) => {
            log::warn!("recording with plain perf events, as eBPF failed: {cause}")
        }
        (Method::Perf, None) if scope == Scope::Descendants => log::info!("{WITH_PERF}"),
        (Method::Perf, None) => log::warn!("{WITH_PERF}: {LIMITS_OF_PERF}"),
        (Method::Trace, Some(cause)) => {
            log::info!(
                "recording from within the command (--source trace), as {}",
                cause.split(": ").next().unwrap_or_default()
            )
        }
        (Method::Trace, None) => {
            log::info!(
                "recording from within the command (--source trace), as off-cpu otherwise needs root"
            )
        }
    }
}

impl Samples {
    fn archive(&self) -> Archive<'_> {
        let mut archive = self.handle.archive();
        let incomplete = self.loss().into_iter().chain(self.handle.health.problems()).take(1);
        archive.warnings =
            incomplete.map(|problem| format!("the recording is incomplete: {problem}")).collect();
        archive
    }

    /// Why samples that were taken cannot be read, if some cannot.
    pub fn loss(&self) -> Option<String> {
        let lost = self.handle.health.lost_in_store.get();
        let what = match (self.handle.cannot_write(), lost) {
            (false, 0) => return None,
            (false, _) => format!("{lost} samples"),
            (true, _) => "the latest samples".into(),
        };
        Some(format!(
            "{what} are lost, as no temporary folder could take them: set TMPDIR to one with room"
        ))
    }

    fn all_time(&self) -> Result<Span> {
        Ok(Span {
            start: self.began.saturating_sub(MARGIN)?,
            end: Timestamp::now().saturating_add(MARGIN)?,
        })
    }

    fn collect(&self, archive: &Archive<'_>, event: Event) -> Result<Profile> {
        let selection = Selection { event: Some(event.to_string()), ..Selection::default() };
        let (mut profile, _) =
            archive.collect(&selection, &Needs::EVERYTHING, self.all_time()?, MAX_RECORDED)?;
        if profile.meta.span.is_some_and(|span| span.start.duration_since(self.began) > MAX_START) {
            profile.meta.warnings.push(
                "the recording grew too large, and lacks its beginning: lower --frequency".into(),
            );
        }
        Ok(profile)
    }

    /// What has been written since `bookmark` was last used.
    pub fn after(&self, bookmark: &Bookmark, event: Event) -> Result<Profile> {
        self.collect(&self.archive().after(bookmark), event)
    }
}
