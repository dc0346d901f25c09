//! The selection, for other tools.

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::{Query, QueryError, Reply, View};
use crate::formats::{firefox, folded, llvm, pprof, svg};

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
    /// A flame graph that can be zoomed and searched in a browser
    Svg,
    /// For profiler.firefox.com
    Firefox,
    /// A sample profile for clang -fprofile-sample-use
    Llvm,
}

pub fn export(view: &View, format: Format) -> Result<Reply, QueryError> {
    let (content_type, body) = match format {
        Format::Pprof => ("application/octet-stream", pprof::write(view)),
        Format::Folded => ("text/plain; charset=utf-8", folded::write(view)),
        Format::Svg => ("image/svg+xml", svg::write(view)),
        Format::Firefox => ("application/json", firefox::write(view)),
        Format::Llvm => ("text/plain; charset=utf-8", llvm::write(view)),
    };
    if format == Format::Llvm && body.is_empty() {
        return Err(QueryError::Function(
            "no sampled function has the lines that LLVM needs: compile with -g".into(),
        ));
    }
    Ok(Reply { content_type, summary: view.summary.clone(), body })
}
