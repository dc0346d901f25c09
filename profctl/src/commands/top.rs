//! `profctl top`.

use std::path::Path;

use anyhow::{Context, Result};
use profiler_analysis::query::Question;
use profiler_daemon::{engine, sampler::Scope};

use super::show;
use crate::{
    cli::Top,
    client::{self, NoDaemon},
    recorder::{Recorder, check_process},
    render,
    source::Source,
};

/// A table is cut to this many rows unless --limit says otherwise. JSON has all.
const DEFAULT_ROWS: usize = 30;

pub fn run(socket: &Path, arguments: Top) -> Result<()> {
    let mut source = Source::new(socket, &arguments.ask.inputs.files);
    let selection = &arguments.ask.options.query.selection;
    let needs_history = selection.since.is_some() || selection.until.is_some();
    if matches!(source, Source::Daemon(_))
        && !needs_history
        && client::status(socket).is_err_and(|it| it.is::<NoDaemon>())
    {
        let mut recorder = start_sampling(socket, &arguments)?;
        log::info!(
            "no daemon is listening on {}: sampling by itself for {:?} (Ctrl-C ends it sooner)",
            socket.display(),
            arguments.duration
        );
        recorder.wait(Some(arguments.duration), || {
            selection.pid.is_some_and(|pid| check_process(pid).is_err())
        });
        recorder.stop();
        source = Source::Own(Box::new(recorder));
    }
    let (mut options, json) = (arguments.ask.options, arguments.ask.output.json);
    if !json {
        options.query.shaping.limit.get_or_insert(DEFAULT_ROWS);
    }
    show(&source, Question::Top(options), json, render::top)
}

fn start_sampling(socket: &Path, arguments: &Top) -> Result<Recorder> {
    let pid = arguments.ask.options.query.selection.pid;
    pid.map_or(Ok(()), check_process)?;
    engine::check_machine(arguments.sampling.assume_kernel_fixed).with_context(|| {
        format!("no daemon is listening on {}, and top cannot sample by itself", socket.display())
    })?;
    Recorder::start(&arguments.sampling, pid.map_or(Scope::All, Scope::Process))
}
