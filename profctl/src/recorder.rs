//! Samples without a daemon.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use profiler_analysis::{
    Profile,
    query::{Detail, Selection},
    time::Span,
};
use profiler_daemon::{
    config::{Config, Symbols},
    engine::{self, Engine},
    sampler::Scope,
    store::Origins,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::{cli::Sampling, progress};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Recorder {
    engine: Engine,
    began: Timestamp,
    /// The last signal that asked us to stop, or 0.
    signal: Arc<AtomicUsize>,
    _folder: TempDir,
}

/// Fails unless `pid` is a running process.
pub fn check_process(pid: u32) -> Result<()> {
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else {
        bail!("no process has PID {pid}: find the right one with ps or pgrep");
    };
    let status = String::from_utf8_lossy(&status);
    match status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse::<u32>().ok()) {
        Some(process) if process != pid => {
            bail!("{pid} is a thread of process {process}: use --pid {process}")
        }
        _ => Ok(()),
    }
}

impl Recorder {
    pub fn start(sampling: &Sampling, scope: Scope) -> Result<Self> {
        engine::check_machine(sampling.assume_kernel_fixed)?;
        let signal = Arc::<AtomicUsize>::default();
        for number in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
        }
        let folder = tempfile::Builder::new().prefix("profctl-").tempdir();
        let folder =
            folder.context("cannot create a temporary folder for the samples (set TMPDIR)")?;
        let config = Config {
            frequency: sampling.frequency,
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
        let engine = Engine::start(engine::prepare(&config)?, &config, scope)?;
        Ok(Self { engine, began, signal, _folder: folder })
    }

    /// Returns, and forgets, the signal that asked us to stop.
    pub fn take_signal(&self) -> Option<i32> {
        Some(self.signal.swap(0, Ordering::Relaxed) as i32).filter(|signal| *signal != 0)
    }

    /// Waits for the duration, a signal, or `is_over`. Returns the signal, if it was one.
    pub fn wait(
        &self,
        duration: Option<Duration>,
        mut is_over: impl FnMut() -> bool,
    ) -> Option<i32> {
        let began = Instant::now();
        loop {
            let left =
                duration.map_or(POLL_INTERVAL, |duration| duration.saturating_sub(began.elapsed()));
            let signal = self.take_signal();
            if signal.is_some() || left.is_zero() || is_over() {
                return signal;
            }
            std::thread::sleep(left.min(POLL_INTERVAL));
        }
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
