//! The page's questions, which are the command line's.

use std::collections::BTreeMap;

use anyhow::Result;
use hyper::{header, header::HeaderValue};
use profiler_api::{
    ApiError, Code, http,
    http::{Answer, JSON},
};
use profiler_query::{QueryError, Question, annotate, annotate::Annotation, export};
use serde::Serialize;

use super::{about::About, standalone};
use crate::{source::Source, sources::Sources};

/// Lines of source that are shown on either side of a sampled one.
const CONTEXT: u32 = 4;

pub struct Answers {
    pub source: Source,
    pub sources: Sources,
    /// Of files, which do not change.
    pub about: Option<About>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct WithContext {
    #[serde(flatten)]
    annotation: Annotation,
    /// By line, the text around the function's own sampled lines.
    context: BTreeMap<u32, String>,
}

impl Answers {
    pub fn answer(
        &mut self,
        command: &str,
        params: &[(String, String)],
    ) -> Result<Answer, ApiError> {
        self.try_answer(command, params).map_err(|error| {
            (error
                .downcast::<ApiError>()
                .or_else(|error| error.downcast::<QueryError>().map(ApiError::from)))
            .unwrap_or_else(|error| ApiError::new(Code::Internal, format!("{error:#}")))
        })
    }

    fn try_answer(&mut self, command: &str, params: &[(String, String)]) -> Result<Answer> {
        if command == "source" {
            let about = self
                .about
                .clone()
                .map_or_else(|| About::of(&self.source, &Default::default()), Ok)?;
            return Ok(http::response(JSON, serde_json::to_vec(&about)?));
        }
        Ok(match Question::from_params(command, params)? {
            Question::Annotate(options) => {
                http::response(JSON, serde_json::to_vec(&self.annotate(options)?)?)
            }
            question @ (Question::Export(_) | Question::Pack(_)) => {
                let file = match question {
                    Question::Export(export::Options { format: export::Format::Html, query }) => {
                        standalone::export(&self.source, &query)?
                    }
                    question => self.source.ask(question)?,
                };
                let mut response = http::response("application/octet-stream", file.body);
                response
                    .headers_mut()
                    .insert(header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
                response
            }
            question => {
                let answer = self.source.ask(question)?;
                let mut response = http::response(JSON, answer.body);
                response.headers_mut().extend(answer.caveats.to_headers());
                response
            }
        })
    }

    fn annotate(&mut self, options: annotate::Options) -> Result<WithContext> {
        let (annotation, _) = crate::annotation::ask(&self.source, options, &mut self.sources)?;
        let mut context = BTreeMap::new();
        if let Some(first) = annotation.lines.first()
            && let Ok(file) = self.sources.get(&first.file, annotation.built)
        {
            let text: Vec<&str> = file.text.lines().collect();
            let own = annotation.lines.iter().filter(|it| it.depth == 0 && it.file == first.file);
            for line in own.map(|it| it.line).chain([first.start_line]).filter(|line| *line > 0) {
                let around = line.saturating_sub(CONTEXT).max(first.start_line.clamp(1, line))
                    ..=line.saturating_add(CONTEXT);
                context.extend(
                    around.filter_map(|at| Some((at, (*text.get(at as usize - 1)?).into()))),
                );
            }
        }
        Ok(WithContext { annotation, context })
    }
}
