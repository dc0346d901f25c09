//! An answer, with what a client should say about it.

use serde::Serialize;

use crate::{Body, QueryError, Row, Summary, View};

/// An answer, ready to be sent.
pub struct Reply {
    pub content_type: &'static str,
    pub summary: Summary,
    /// If it is worth a mention: the share of what is shown that lacks names, lines or callers.
    pub doubtful_percent: Option<f64>,
    pub body: Body,
}

impl Reply {
    pub(crate) const JSON: &str = "application/json";

    pub(crate) fn file(content_type: &'static str, summary: Summary, body: Body) -> Self {
        Self { content_type, doubtful_percent: summary.doubtful_percent(None), summary, body }
    }

    /// Fails if some of the samples could not be read, as the answer is then wrong.
    pub(crate) fn json(
        view: &View<'_>,
        answer: impl Serialize + 'static,
    ) -> Result<Self, QueryError> {
        view.check()?;
        Ok(Self::file(Self::JSON, view.summary.clone(), Body::json(answer)))
    }

    /// Counts only the flaws of these rows.
    pub(crate) fn showing<'a>(
        self,
        rows: impl IntoIterator<Item = &'a Row>,
        is_flawed: fn(&Row) -> bool,
    ) -> Self {
        let in_rows =
            rows.into_iter().filter(|row| is_flawed(row)).map(|row| row.self_percent).sum();
        Self { doubtful_percent: self.summary.doubtful_percent(Some(in_rows)), ..self }
    }

    /// For an answer that missing names and frames do not touch, or that tells of them itself.
    pub(crate) fn without_quality_warning(self) -> Self {
        Self { doubtful_percent: None, ..self }
    }
}
