//! The selection, for other tools.

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::{Query, Reply, View};
use crate::formats::{folded, pprof};

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    /// The format to write
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Gzipped protocol buffers, for `go tool pprof` and most backends
    #[default]
    Pprof,
    /// One line a stack, for flame graph tools
    Folded,
}

pub fn export(view: &View, format: Format) -> Reply {
    let (content_type, body) = match format {
        Format::Pprof => ("application/octet-stream", pprof::write(view)),
        Format::Folded => ("text/plain; charset=utf-8", folded::write(view)),
    };
    Reply { content_type, summary: view.summary.clone(), body }
}
