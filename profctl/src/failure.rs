//! From an error to a message and an exit status.

use std::{io, process::ExitCode};

use profiler_api::{ApiError, Code};
use profiler_query::QueryError;

const WRONG_USAGE: u8 = 2;

pub fn usage(message: impl ToString) -> anyhow::Error {
    QueryError::Usage(message.to_string()).into()
}

pub fn is_empty_selection(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(QueryError::NoSamples(_) | QueryError::EmptyBase(_)))
        || error.downcast_ref::<ApiError>().is_some_and(|error| error.code == Code::NoSamples)
}

pub fn is_history_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.is_history_missing)
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever reads our output has seen enough, as `head` does.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    log::error!("{error:#}");
    let is_usage = matches!(error.downcast_ref(), Some(QueryError::Usage(_)))
        || error.downcast_ref::<ApiError>().is_some_and(|error| error.code == Code::BadRequest);
    if is_usage { WRONG_USAGE.into() } else { ExitCode::FAILURE }
}
