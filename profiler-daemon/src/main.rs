//! The daemon's entry point.

use std::process::ExitCode;

use clap::Parser;
use profiler_daemon::{cli::Arguments, logging, service};

fn main() -> ExitCode {
    profiler_daemon::init();
    let arguments = Arguments::parse();
    logging::init("profiler-daemon", log::LevelFilter::Info);
    let result = if arguments.check_config {
        arguments.load_config().map(|_| log::info!("the configuration is valid"))
    } else {
        service::run(&arguments)
    };
    result
        .inspect_err(|error| log::error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
