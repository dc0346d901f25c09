//! What each command does.

mod annotate;
mod count;
mod counts;
mod diff;
mod doctor;
mod loops;
mod pack;
mod record;
mod top;

use std::{fs, path::Path, process::ExitCode};

use anyhow::Result;
use clap::CommandFactory;
use profiler_query::{Question, export::Format};
use serde::de::DeserializeOwned;

use crate::{
    cli::{Arguments, Ask, Command, Export},
    client,
    failure::usage,
    output::{Output, print},
    render,
    source::{Answer, Source},
};

/// The table of `mpi` is cut to this many rows unless --limit says otherwise.
const DEFAULT_CALLS: usize = 15;

pub fn run(Arguments { socket, command }: Arguments) -> Result<ExitCode> {
    match command {
        Command::Record(arguments) if arguments.counts => return counts::run(&arguments),
        Command::Record(arguments) => return record::run(&arguments),
        Command::Doctor(arguments) => return doctor::run(&socket, arguments),
        Command::Top(arguments) => top::run(&socket, arguments)?,
        Command::Diff(arguments) => return diff::run(&socket, arguments),
        Command::Count(arguments) => return count::run(&arguments),
        Command::Ui(arguments) => crate::ui::run(&socket, arguments)?,
        Command::Tree(ask) => simply(&socket, ask, Question::Tree, render::tree)?,
        Command::Callers(ask) => simply(&socket, ask, Question::Callers, render::callers)?,
        Command::Regions(ask) => simply(&socket, ask, Question::Regions, render::regions)?,
        Command::Mpi(mut ask) => {
            let limit = &mut ask.options.query.shaping.limit;
            *limit = limit.or((!ask.output.json).then_some(DEFAULT_CALLS));
            simply(&socket, ask, Question::Mpi, render::mpi)?
        }
        Command::Loops(arguments) => loops::loops(&socket, arguments)?,
        Command::Roofline(arguments) => loops::roofline(&socket, arguments)?,
        Command::Offload(ask) => loops::offload(&socket, ask)?,
        Command::Timeline(ask) => simply(&socket, ask, Question::Timeline, render::timeline)?,
        Command::Explain(Ask { options, inputs, output }) => {
            let render = |answer: &_| render::explanation(answer, &inputs.files);
            show(
                &Source::new(&socket, &inputs.files),
                Question::Explain(options),
                output.json,
                render,
            )?
        }
        Command::Annotate(arguments) => annotate::run(&socket, arguments)?,
        Command::Pack(arguments) => pack::run(&socket, arguments)?,
        Command::Export(arguments) => export(&socket, arguments)?,
        Command::Status(output) => {
            let status = client::status(&socket)?;
            print(&if output.json {
                serde_json::to_string(&status)? + "\n"
            } else {
                render::status(&status)
            })?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "profctl", &mut script);
            Output::Standard.write(&script)?;
        }
        Command::Manual { folder } => write_manual(&folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A command that is no more than its question.
fn simply<O: clap::Args, T: DeserializeOwned>(
    socket: &Path,
    Ask { options, inputs, output }: Ask<O>,
    question: fn(O) -> Question,
    render: fn(&T) -> String,
) -> Result<()> {
    show(&Source::new(socket, &inputs.files), question(options), output.json, render)
}

/// Prints the answer as JSON, or as the text that `render` makes of it.
fn show<T: DeserializeOwned>(
    source: &Source,
    question: Question,
    json: bool,
    render: impl FnOnce(&T) -> String,
) -> Result<()> {
    let selection = question.query().selection.clone();
    let answer = source.ask(question)?;
    if json {
        Output::Standard.write(&[answer.body.as_slice(), b"\n"].concat())?;
    } else {
        print(&render(&answer.parse()?))?;
    }
    source.mention_caveats(&answer, &selection);
    Ok(())
}

fn export(socket: &Path, Export { file, ask }: Export) -> Result<()> {
    if ask.output.json {
        return Err(usage("export writes what --format names: for JSON, use `profctl top --json`"));
    }
    let output = Output::open(file.as_deref(), ask.options.format == Format::Pprof)?;
    let (source, selection) =
        (Source::new(socket, &ask.inputs.files), ask.options.query.selection.clone());
    let caveats = if ask.options.format == Format::Html {
        let page = crate::ui::standalone::export(&source, &ask.options.query)?;
        output.write(&page.body).map(|()| page.caveats)?
    } else {
        output.write_with(|out| source.ask_into(Question::Export(ask.options), out))?
    };
    source.mention_caveats(&Answer { body: Vec::new(), caveats }, &selection);
    Ok(())
}

fn write_manual(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Arguments::command(), folder)?;
    clap_mangen::Man::new(profiler_api::cli::Arguments::command())
        .section("8")
        .generate_to(folder)?;
    Ok(())
}
