//! Samples without a daemon.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use profiler_analysis::{
    Profile,
    query::{Detail, Selection},
    time::Span,
};
use profiler_daemon::{
    config::{Config, Symbols},
    engine::{self, Engine},
    event::Event,
    kernel::support,
    sampler::{Method, Scope},
    store::{Folder, Origins},
};

use tempfile::TempDir;

use crate::{cli::Sampling, progress, waiting::Signals};

pub struct Recorder {
    engine: Engine,
    began: Timestamp,
    pub signals: Signals,
    _folder: TempDir,
}

const WITHOUT_EBPF: &str = "recording with plain perf events, as eBPF needs root and Linux 5.15 with BTF. \
    They do not see time in the kernel, stacks past 64 KB, or Python's functions";

/// eBPF where it can be used, else plain perf events where those can do the job.
pub fn choose_method(sampling: &Sampling, scope: Scope, event: Event) -> Result<Method> {
    let ebpf = engine::check_machine(sampling.assume_kernel_fixed)
        .and_then(|()| Ok(support::read_offsets()?));
    match ebpf {
        Ok(_) => Ok(Method::Ebpf),
        Err(error) if scope == Scope::All || event == Event::OFF_CPU => Err(error),
        Err(error) => {
            log::debug!("eBPF cannot be used: {error}");
            support::pid_namespace()?;
            Ok(Method::Perf)
        }
    }
}

impl Recorder {
    pub fn start(sampling: &Sampling, scope: Scope, event: Event, method: Method) -> Result<Self> {
        let signals = Signals::catch()?;
        let folder = tempfile::Builder::new().prefix("profctl-").tempdir();
        let folder =
            folder.context("cannot create a temporary folder for the samples (set TMPDIR)")?;
        let config = Config {
            frequency: sampling.frequency,
            events: vec![event],
            data_dir: folder.path().join("history"),
            assume_kernel_fixed: sampling.assume_kernel_fixed,
            symbols: Symbols {
                debug_dirs: sampling.debug_dirs.clone(),
                debuginfod_urls: sampling.debuginfod_urls.clone(),
                ..Symbols::default()
            },
            ..Config::default()
        };
        let began = Timestamp::now();
        let engine = Engine::start(Folder::open(&config.data_dir)?, &config, scope, method, false)?;
        if method == Method::Perf {
            log::warn!("{WITHOUT_EBPF}");
        }
        Ok(Self { engine, began, signals, _folder: folder })
    }

    pub fn handle(&self) -> &engine::Handle {
        &self.engine.handle
    }

    pub fn stop(&mut self) {
        self.engine.stop_sampling();
    }

    /// What was sampled in `range`, or in all.
    pub fn read(
        &self,
        range: Option<Span>,
        selection: &Selection,
        detail: Detail,
    ) -> Result<(Profile, Origins)> {
        let handle = &self.engine.handle;
        progress::while_doing("naming functions", || handle.sync());
        if let Some(problem) = handle.status().problems.first() {
            log::warn!("the recording is incomplete: {problem}");
        }
        // Wide enough for a clock that was set meanwhile.
        let margin = SignedDuration::from_hours(24 * 365);
        let all = Span {
            start: self.began.saturating_sub(margin)?,
            end: Timestamp::now().saturating_add(margin)?,
        };
        Ok(handle.read(range.unwrap_or(all), selection, detail, None)?)
    }
}
