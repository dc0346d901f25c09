//! What each request gets.

use std::{sync::Arc, time::Instant};

use hyper::{Request, body::Incoming};
use jiff::{Timestamp, ZonedDateTime};
use profiler_api::{
    ApiError, Code, http,
    http::{Answer, JSON, response},
};
use profiler_engine::Ranges;
use profiler_profile::{Event, time::Span};
use profiler_query::{QueryError, Question, Reply};

use super::{CONNECTION_TIMEOUT, QUEUED_CONNECTION_TIMEOUT, Server, metrics, peers::Peer};

/// When a question came. However long it then waits, it is about that moment.
#[derive(Clone)]
pub(super) struct Asked(Instant, ZonedDateTime);

impl Asked {
    pub fn now() -> Self {
        Self(Instant::now(), ZonedDateTime::now())
    }
}

pub(super) async fn respond(
    server: Arc<Server>,
    peer: Arc<Peer>,
    request: Request<Incoming>,
) -> Answer {
    route(server, peer, request).await.unwrap_or_else(|error| error.response())
}

pub(super) async fn status(server: Arc<Server>, as_metrics: bool) -> Result<Answer, ApiError> {
    let place = server.statuses.take().await?;
    let gather = move || {
        let _place = place;
        server.status()
    };
    let status = tokio::task::spawn_blocking(gather).await.map_err(ApiError::internal)?;
    Ok(if as_metrics {
        response(metrics::CONTENT_TYPE, metrics::render(&status))
    } else {
        response(JSON, serde_json::to_vec(&status).map_err(ApiError::internal)?)
    })
}

async fn route(
    server: Arc<Server>,
    peer: Arc<Peer>,
    request: Request<Incoming>,
) -> Result<Answer, ApiError> {
    let (params, path) = (http::params(&request)?, request.uri().path());
    if let "/v1/status" | "/metrics" = path {
        return status(server, path == "/metrics").await;
    }
    let command = path.strip_prefix("/v1/").filter(|command| Question::COMMANDS.contains(command));
    let command = command.ok_or_else(|| {
        ApiError::new(
            Code::NoSuchRoute,
            format!("there is no route {path}: try /v1/top or /v1/status"),
        )
    })?;
    let asked = Asked::now();
    peer.allow(QUEUED_CONNECTION_TIMEOUT);
    let turn = peer.share.query.take().await?;
    let (command, asker) = (command.to_owned(), peer.clone());
    let query = move |server: &Server| {
        asker.allow(CONNECTION_TIMEOUT);
        if asker.has_gone() {
            return Err(ApiError::busy("nobody waits for the answer"));
        }
        answer(server, Question::from_params(&command, &params)?, asker.only_user, asked.clone())
    };
    server.answer(Some(turn), query).await
}

pub(super) fn answer(
    server: &Server,
    mut question: Question,
    only_user: Option<u32>,
    Asked(asked, now): Asked,
) -> Result<Reply, ApiError> {
    profiler_engine::machine::resolve_user(&mut question.query_mut().selection)?;

    let ranges = Ranges::of(&question, &now)?;
    let end = ranges.base.map_or(ranges.selected, |base| base.hull(ranges.selected)).end;
    if end > server.engine.synced_until() {
        server.sync(asked);
    }
    let mut archive = server.engine.archive();
    archive.only_user = only_user;
    let (reply, extent) = archive.answer(&question, ranges);
    let Err(QueryError::NoSamples(cause)) = reply else { return Ok(reply?) };
    let event = question
        .query()
        .selection
        .event
        .as_deref()
        .and_then(|it| it.parse().ok())
        .unwrap_or(Event::CPU);
    let mut is_history_missing = false;
    let message = if event == Event::HEAP {
        "the daemon does not sample the heap, as that slows a process down: use `profctl record --event heap` with --pid or a command".into()
    } else if server.engine.samples(event) || server.engine.events().contains(&event) {
        let explanation =
            explain_emptiness(server, &cause, ranges.selected, extent.covered, only_user);
        is_history_missing = !extent.missing.is_empty();
        let of_history = extent.missing.iter().filter(|_| extent.covered.is_some());
        of_history.fold(explanation, |text, warning| text + "; " + warning)
    } else {
        format!(
            "{cause}, as the daemon does not sample {event}: add it to `events` in its \
             configuration and reload it, or use `profctl record --event {event}`"
        )
    };
    Err(ApiError { is_history_missing, ..ApiError::new(Code::NoSamples, message) })
}

fn explain_emptiness(
    server: &Server,
    cause: &str,
    range: Span,
    covered: Option<Span>,
    only_user: Option<u32>,
) -> String {
    let local = |time: Timestamp| {
        time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T%:z").to_string()
    };
    let between =
        |start: Timestamp, end: Timestamp| format!("from {} to {}", local(start), local(end));
    let Some(Span { start, end }) = covered else {
        let status = server.status();
        let advice = match (status.problems.first(), status.store.start.zip(status.store.end)) {
            (Some(problem), _) => problem.clone(),
            (None, Some((start, end))) => format!(
                "history reaches {}; choose a range with --since and --until",
                between(start, end)
            ),
            (None, None) => "history is still empty".into(),
        };
        return format!("nothing was recorded {}: {advice}", between(range.start, range.end));
    };
    let visibility = if only_user.is_some() {
        " among your own processes (root and the access group see all)"
    } else {
        ""
    };
    format!("{cause} {}{visibility}", between(start, end))
}
