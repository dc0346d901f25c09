//! Asks the profiler where the time goes.

mod annotation;
mod checkpoints;
mod cli;
mod client;
mod commands;
mod destination;
mod failure;
mod files;
mod live;
mod loaded;
mod output;
mod progress;
mod ranks;
mod recorder;
mod relay;
mod render;
mod reports;
mod source;
mod sources;
mod temporary;
mod ui;
mod waiting;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    relay::run_if_asked();
    profiler_engine::init();
    let arguments = cli::Arguments::parse();
    profiler_engine::logging::init("profctl", log::LevelFilter::Info);
    commands::run(arguments).unwrap_or_else(|error| failure::report(&error))
}
