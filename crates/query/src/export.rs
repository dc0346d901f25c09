//! The selection, for other tools.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use profiler_formats::{firefox, folded, llvm, pprof, svg};
use profiler_profile::{Needs, symbols::NamedProfile};
use serde::Serialize;

use crate::{
    Body, Query, QueryError, Reply,
    kind::{Inputs, Kind, with_addresses},
};

/// The most stack frames and samples in an exported file.
pub const MAX_EXPORTED: usize = 4_000_000;

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    /// The format to write
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn needs(&self) -> Needs {
        match self.format {
            Format::Firefox => Needs::EVERYTHING,
            Format::Pprof => Needs::ALL_BUT_STEPS,
            _ => with_addresses([]),
        }
    }

    fn is_about_code(&self) -> bool {
        self.format == Format::Llvm
    }

    fn answer(&self, Inputs { view, .. }: Inputs<'_, '_, '_>) -> Result<Reply, QueryError> {
        let (profile, summary) = view.into_profile(MAX_EXPORTED)?;
        Ok(Reply::file(self.format.content_type(), summary, self.format.body(profile)?))
    }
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
    /// One page that opens with no server: a flame graph, hotspots and, with counts, the roofline
    Html,
    /// For profiler.firefox.com
    Firefox,
    /// A sample profile for clang -fprofile-sample-use
    Llvm,
}

impl Format {
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Pprof => "application/octet-stream",
            Self::Folded | Self::Llvm => "text/plain; charset=utf-8",
            Self::Svg => "image/svg+xml",
            Self::Html => "text/html; charset=utf-8",
            Self::Firefox => "application/json",
        }
    }

    pub(crate) fn body(self, named: NamedProfile) -> Result<Body, QueryError> {
        let write = match self {
            Self::Pprof => {
                pprof::check_size(&named)?;
                pprof::write_to
            }
            Self::Folded => folded::write_to,
            Self::Svg => svg::write_to,
            Self::Html => {
                return Err(QueryError::Usage(
                    "only profctl has the page: use `profctl export --format html`".into(),
                ));
            }
            Self::Firefox => firefox::write_to,
            Self::Llvm => write_for_llvm,
        };
        Ok(Body::new(move |out| write(&named, out)))
    }
}

fn write_for_llvm(named: &NamedProfile, out: &mut dyn Write) -> io::Result<()> {
    if llvm::write_to(named, out)? {
        return Ok(());
    }
    let has_binaries = named.profile.locations().iter().any(|it| named.profile.is_in_binary(it));
    let advice =
        if has_binaries { "compile with -g" } else { "these samples are of no compiled program" };
    Err(io::Error::other(QueryError::Function(format!(
        "no sampled function has the lines that LLVM needs: {advice}"
    ))))
}
