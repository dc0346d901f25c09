//! `profctl record --counts`.

use std::{
    io,
    path::Path,
    process::{ExitCode, ExitStatus},
    time::Instant,
};

use anyhow::{Context, Result, bail};
use profiler_engine::counts::{FirstRun, SecondRun, labels_of, roofs};
use profiler_profile::{Meta, Profile, key, names::Spellings};
use profiler_query::{Query, Question};
use rustix::fs::{SeekFrom, seek};

use super::{
    pack::write_with_sources,
    record::{command, finish, launch, start},
};
use crate::{
    cli::Record,
    destination::{self, expanded},
    failure::is_empty_selection,
    output::Output,
    progress::while_doing,
    ranks::Barrier,
    relay::{Relay, exit_like},
    source::Source,
    waiting::Signals,
};

/// The most functions without counts that are named, of those with over a hundredth of the time.
const MAX_NAMED: usize = 5;

/// A profile with its code, and the run that it is of.
type Timed = (Profile, FirstRun);

#[derive(Debug, thiserror::Error)]
#[error("the {run} run was interrupted")]
struct Interrupted {
    run: &'static str,
    status: Option<ExitStatus>,
}

pub fn run(arguments: &Record) -> Result<ExitCode> {
    profiler_engine::machine::check_counting()?;
    run_twice(arguments, Relay::start()?).map(exit_like)
}

fn run_twice(arguments: &Record, relay: Relay) -> Result<ExitStatus> {
    let (path, output, _lock) = destination::open(&arguments.output)?;
    let takes_stdout = matches!(output, Output::Standard);
    let barrier = Barrier::join();
    let (mut profile, first) = match &arguments.first_run {
        Some(recording) => read_first_run(&expanded(recording)?)?,
        None => run_first(arguments, &relay, takes_stdout)?,
    };
    // A launcher may kill every rank at any time, as when one fails in the second run.
    if labels_of(std::process::id()).get(key::RANK).is_some()
        && matches!(output, Output::Replacing(..))
    {
        write_with_sources(profile.clone(), Some(&[]), Output::open(Some(&path), true)?, &path)?;
    }
    barrier.wait()?;
    let first_status = first.status;
    let second = match profile.meta.is_whole_run {
        true => count(arguments, &relay, takes_stdout, &mut profile, first),
        false => Err(Interrupted { run: "first", status: first_status }.into()),
    };
    report(&profile);
    if profile.part.samples.is_empty() {
        log::warn!("nothing was sampled, so nothing was counted: give the command more to do");
    }
    write_with_sources(profile, Some(&[]), output, &path)?;
    match second.with_context(|| format!("{} has the times but no counts", path.display())) {
        Ok(second_status) => Ok(first_status.unwrap_or(second_status)),
        Err(error) => match error.downcast_ref::<Interrupted>().and_then(|it| it.status) {
            Some(status) if !status.success() => {
                log::error!("{error:#}");
                Ok(status)
            }
            _ => Err(error),
        },
    }
}

fn run_first(arguments: &Record, relay: &Relay, takes_stdout: bool) -> Result<Timed> {
    let mut recorder = start(arguments)?;
    log::info!("the command runs twice: first for the time, and then for the counts");
    let input_start = seek(io::stdin(), SeekFrom::Current(0));

    let began = Instant::now();
    let command = command(arguments, takes_stdout).context("there is no command")?;
    let child = launch(relay, &recorder, command)?;
    recorder.signals.wait(None, || child.has_ended());
    let seconds = began.elapsed().as_secs_f64();
    recorder.stop();
    let status = Some(finish(relay, &recorder, child));
    input_start.iter().for_each(|start| _ = seek(io::stdin(), SeekFrom::Start(*start)));
    let mut profile = match recorder.answer(&Question::pack(Query::default()), None) {
        Err(error) if is_empty_selection(&error) => {
            recorder.profiles()?.pop().context("there is no event")?
        }
        reply => profiler_formats::read(&reply?.body.into_bytes()?, None)?,
    };
    profile.meta.is_whole_run = !relay.was_interrupted(status);
    Ok((profile, FirstRun { status, seconds }))
}

fn read_first_run(path: &Path) -> Result<Timed> {
    let answer =
        Source::new(Path::new(""), &[path.into()]).ask(Question::pack(Query::default()))?;
    let profile = profiler_formats::read(&answer.body, None)?;
    let Meta { span: Some(span), is_whole_run: true, .. } = profile.meta else {
        bail!("{} is not of a whole run: make it with `profctl record -- COMMAND`", path.display());
    };
    anyhow::ensure!(
        profile.meta.event == Meta::cpu().event,
        "{} is not of CPU time",
        path.display()
    );
    Ok((
        profile,
        FirstRun { status: None, seconds: span.end.duration_since(span.start).as_secs_f64() },
    ))
}

fn count(
    arguments: &Record,
    relay: &Relay,
    takes_stdout: bool,
    profile: &mut Profile,
    first: FirstRun,
) -> Result<ExitStatus> {
    let (command, signals) =
        (command(arguments, takes_stdout).context("there is no command")?, Signals::catch()?);
    log::info!("the first run took {:.2} s; the second begins", first.seconds);
    let began = Instant::now();
    let start = || SecondRun::start(command, profile, first, arguments.count_ranks.clone());
    let run = relay.launch(start, |run| run.command().pid())?;
    signals.wait(None, || run.command().has_ended());
    relay.forget_command();
    let (seconds, mut counted) = (began.elapsed().as_secs_f64(), profile.clone());
    let status = run.finish(&mut counted);
    if relay.was_interrupted(Some(status)) {
        bail!(Interrupted { run: "second", status: Some(status) });
    }
    *profile = counted;
    log::info!("the second run took {seconds:.2} s");
    let machine = while_doing("measuring the roofs", || roofs(false));
    let machine = machine.inspect_err(|error| log::warn!("cannot measure the roofs: {error}")).ok();
    profile
        .dictionary
        .counted
        .iter_mut()
        .zip(machine)
        .for_each(|(run, machine)| run.machine = Some(machine));
    Ok(status)
}

fn report(profile: &Profile) {
    profile.meta.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let is_notable = |sampled: i64| sampled > profile.part.total() / 100;
    let mut refused: Vec<_> = profile
        .counts
        .iter()
        .filter(|(_, it)| it.refusal.is_some() && is_notable(it.sampled))
        .collect();
    refused.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.sampled));
    for ((module, address), counts) in refused.iter().take(MAX_NAMED) {
        let source = profile
            .code_at(*module, *address)
            .map(|code| code.source(*address))
            .unwrap_or_default();
        let name = source.first().map(|(function, _)| Spellings::of(&function.name).short);
        let name = name.unwrap_or(format!("{}+{address:#x}", profile.module(*module).name()));
        log::warn!("{name} is not counted: {}", counts.refusal.as_deref().unwrap_or_default());
    }
    if refused.len() > MAX_NAMED {
        log::warn!(
            "nor are {} more functions, which `profctl loops` lists",
            refused.len() - MAX_NAMED
        );
    }
}
