//! `profctl record`.

use std::{
    io,
    path::Path,
    process::{Command, ExitCode, ExitStatus},
};

use anyhow::Result;
use profiler_api::headers::Caveats;
use profiler_engine::{Launched, Method, Scope, machine::check_process};
use profiler_formats::pprof;
use profiler_profile::{
    Event,
    event::{Descriptor, Sum},
    symbols::NamedProfile,
};
use profiler_query::{Selection, Summary};

use crate::{
    checkpoints::Checkpoints,
    cli::{Record, SampleSource},
    destination,
    output::Output,
    recorder::{Plan, Recorder},
    relay::{Relay, exit_like},
    source::{Answer, Source},
    waiting::exit_watch,
};

pub fn run(arguments: &Record) -> Result<ExitCode> {
    arguments.pid.map_or(Ok(()), check_process)?;
    let relay = (!arguments.command.is_empty()).then(Relay::start).transpose()?;
    let (status, has_stopped_early) = record(arguments, relay)?;
    Ok(if status.success() && has_stopped_early { ExitCode::FAILURE } else { exit_like(status) })
}

/// Returns the command's status, and whether sampling stopped before it was meant to.
fn record(arguments: &Record, relay: Option<Relay>) -> Result<(ExitStatus, bool)> {
    let (path, output, lock) = destination::open(&arguments.output)?;
    let mut recorder = start(arguments)?;
    let command = relay.as_ref().zip(command(arguments, matches!(output, Output::Standard)));
    let child = command.map(|(relay, command)| launch(relay, &recorder, command)).transpose()?;
    if child.is_none() {
        let end = arguments
            .duration
            .map_or("until Ctrl-C".into(), |duration| format!("for {duration:?}"));
        log::info!("recording at {} Hz {end}", arguments.sampling.frequency.0);
    }
    let (has_exited, checkpoints) =
        (exit_watch(arguments.pid), Checkpoints::start(recorder.samples.clone(), &path));
    let has_ended = || child.as_ref().is_some_and(Launched::has_ended);
    recorder.signals.wait(arguments.duration, || {
        has_exited() || has_ended() || recorder.samples.handle.has_stopped_early()
    });
    recorder.stop();
    let is_whole_run = has_ended() && !relay.as_ref().is_some_and(|it| it.was_interrupted(None));
    drop(checkpoints);
    let saved = save(&recorder, (output, &path), is_whole_run);
    drop(lock);
    let status = relay.zip(child).map(|(relay, child)| finish(&relay, &recorder, child));
    saved.map(|()| (status.unwrap_or_default(), recorder.samples.handle.has_stopped_early()))
}

pub fn launch(relay: &Relay, recorder: &Recorder, command: Command) -> Result<Launched> {
    relay.launch(|| recorder.launch(command), Launched::pid)
}

pub fn start(arguments: &Record) -> Result<Recorder> {
    let scope = match arguments.pid {
        Some(pid) => Scope::Process(pid),
        None if arguments.all => Scope::All,
        None => Scope::Descendants,
    };
    let method = arguments.source.map(|source| match source {
        SampleSource::Ebpf => Method::Ebpf,
        SampleSource::Perf => Method::Perf,
        SampleSource::Trace => Method::Trace,
    });
    Recorder::start(&Plan {
        sampling: &arguments.sampling,
        scope,
        events: arguments.event.clone(),
        method,
        is_recording: true,
    })
}

pub fn command(arguments: &Record, profile_takes_stdout: bool) -> Option<Command> {
    let (program, rest) = arguments.command.split_first()?;
    let mut command = Command::new(program);
    command.args(rest);
    if profile_takes_stdout {
        command.stdout(io::stderr());
    }
    Some(command)
}

fn save(recorder: &Recorder, (output, path): (Output, &Path), is_whole_run: bool) -> Result<()> {
    let mut profiles = recorder.profiles()?;
    profiles.iter_mut().for_each(|profile| profile.meta.is_whole_run = is_whole_run);
    let summaries: Vec<_> = profiles.iter().map(Summary::of_profile).collect();
    // These only sum up or describe the others.
    let is_counted = |it: &&Summary| {
        let is_sampled = Event::named(&it.event).is_none_or(|event| event.sampled().has(event));
        is_sampled && matches!(Descriptor::of(&it.event).sum, Sum::Total | Sum::Occurrences)
    };
    let samples: u64 = summaries.iter().filter(is_counted).map(|it| it.samples).sum();
    let loss = recorder.samples.loss();
    if let Some(loss) = loss.as_ref().filter(|_| samples == 0) {
        anyhow::bail!("{} was not written: {loss}", path.display());
    }
    let bytes = pprof::write_events(&Vec::from_iter(profiles.into_iter().map(NamedProfile::new)));
    let can_be_rescued = samples > 0 && (path.is_file() || matches!(output, Output::Replacing(..)));
    output.write(&bytes).map_err(|error| {
        match can_be_rescued.then(|| crate::temporary::rescue(&bytes)).flatten() {
            Some(copy) => anyhow::anyhow!("{error}. The recording is in {}", copy.display()),
            None => error,
        }
    })?;

    let totals = summaries
        .iter()
        .map(|it| format!("{}: {}", it.event, crate::render::value(it.total, it.value_unit)));
    log::info!(
        "wrote {samples} samples ({}) to {}",
        Vec::from_iter(totals).join(", "),
        path.display()
    );
    if let Some(loss) = loss {
        anyhow::bail!("{} is incomplete: {loss}", path.display());
    } else if samples == 0 && summaries.iter().any(|it| it.event == "alloc_space") {
        log::warn!(
            "no allocation was sampled: the program made few, has an allocator of its own, or is static and has no symbols"
        );
    } else if samples == 0 {
        log::warn!("nothing was sampled: record for longer, or raise --frequency");
    }
    let Some(first) = summaries.first() else { return Ok(()) };
    if first.lost_samples > 0 {
        log::warn!("{} samples were lost: lower --frequency", first.lost_samples);
    }
    let caveats = Caveats {
        doubtful_percent: first.doubtful_percent(None),
        warnings: first.warnings.clone(),
    };
    let answer = Answer { body: Vec::new(), caveats };
    Source::new(Path::new(""), &[path.into()]).mention_caveats(&answer, &Selection::default());
    Ok(())
}

/// Waits for the command.
pub fn finish(relay: &Relay, recorder: &Recorder, child: Launched) -> ExitStatus {
    if !child.has_ended() {
        log::info!("the recording has ended; waiting for the command to finish");
    }
    recorder.signals.wait(None, || child.has_ended());
    relay.forget_command();
    child.wait()
}
