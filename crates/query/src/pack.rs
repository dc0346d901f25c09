//! The selection with its code, as one file that opens on another machine.

use clap::Args;
use profiler_formats::{pack, pprof};
use profiler_profile::{Needs, SampleSource};
use serde::Serialize;

use crate::{
    Body, Query, QueryError, Reply, View,
    export::MAX_EXPORTED,
    kind::{Inputs, Kind},
};

#[derive(Clone, Debug, Default, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    pub query: Query,
}

impl Kind for Options {
    fn needs(&self) -> Needs {
        Needs::EVERYTHING
    }

    fn view<'a>(
        &self,
        source: &'a mut dyn SampleSource,
        query: &Query,
    ) -> Result<View<'a>, QueryError> {
        View::with_all_frames(source, query)
    }

    fn answer(
        &self,
        Inputs { mut view, code, .. }: Inputs<'_, '_, '_>,
    ) -> Result<Reply, QueryError> {
        view.fetch_code(|_, _| true, code);
        let (profile, summary) = view.into_profile(MAX_EXPORTED)?;
        pprof::check_size(&profile)?;
        let body = Body::new(move |out| pack::write_to(&profile, out));
        Ok(Reply::file("application/zip", summary, body))
    }
}
