//! `profctl top`.

use std::{io, io::IsTerminal, path::Path};

use anyhow::{Context, Result};
use profiler_engine::{Scope, machine::check_process};
use profiler_profile::Event;
use profiler_query::Question;

use super::show;
use crate::{
    cli::Top,
    client,
    client::NoDaemon,
    failure::usage,
    live,
    recorder::{Plan, Recorder},
    render,
    source::Source,
};

/// A table is cut to this many rows unless --limit says otherwise. JSON has all.
const DEFAULT_ROWS: usize = 30;

pub fn run(socket: &Path, arguments: Top) -> Result<()> {
    let mut source = Source::new(socket, &arguments.ask.inputs.files)
        .with_binaries(&arguments.folders.binary_dirs);
    let (selection, json) = (&arguments.ask.options.query.selection, arguments.ask.output.json);
    let has_screen = io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
    // The daemon never samples the heap, and what is in use is known only at the end.
    let is_of_heap = selection.event.as_deref() == Some(Event::HEAP.name())
        && arguments.ask.inputs.files.is_empty();
    let is_live = has_screen
        && !is_of_heap
        && !arguments.once
        && !json
        && arguments.ask.options.spread.is_none();
    let needs_history = selection.since.is_some() || selection.until.is_some();
    let absence = arguments
        .ask
        .inputs
        .files
        .is_empty()
        .then(|| client::probe(socket).err())
        .flatten()
        .filter(|error| error.is::<NoDaemon>());
    if absence.is_some() || (is_of_heap && !needs_history) {
        if let Some(error) = absence.filter(|_| needs_history) {
            return Err(error);
        }
        let cause = if is_of_heap {
            "the daemon does not sample the heap".into()
        } else {
            format!("no daemon is listening on {}", socket.display())
        };
        selection.pid.map_or(Ok(()), check_process)?;
        let event = selection.event.as_deref().map_or(Ok(Event::CPU), str::parse).map_err(usage)?;
        let mut recorder = start_sampling(&arguments, event)
            .with_context(|| format!("{cause}, and top cannot sample by itself"))?;
        let length = if is_live {
            String::new()
        } else {
            format!(" for {:?} (Ctrl-C ends it sooner)", arguments.duration)
        };
        log::info!("{cause}: sampling by itself{length}");
        if !is_live {
            recorder.signals.wait(Some(arguments.duration), || {
                selection.pid.is_some_and(|pid| check_process(pid).is_err())
                    || recorder.samples.handle.has_stopped_early()
            });
            recorder.stop();
        }
        source = Source::own(recorder);
    }
    let mut options = arguments.ask.options;
    if is_live {
        source.load(&options.query.selection)?;
        return live::run(source, options, arguments.folders.source_dirs);
    } else if !json {
        options.query.shaping.limit.get_or_insert(DEFAULT_ROWS);
    }
    show(&source, Question::Top(options), json, render::top)
}

fn start_sampling(arguments: &Top, event: Event) -> Result<Recorder> {
    let selection = &arguments.ask.options.query.selection;
    let scope = selection.pid.map_or(Scope::All, Scope::Process);
    let plan = Plan {
        sampling: &arguments.sampling,
        scope,
        events: vec![event],
        method: None,
        is_recording: false,
    };
    Recorder::start(&plan)
}
