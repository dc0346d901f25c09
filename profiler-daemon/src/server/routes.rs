//! What each request gets.

use std::sync::{Arc, PoisonError};

use hyper::{Request, body::Incoming};
use jiff::{Timestamp, ZonedDateTime};
use profiler_analysis::{
    query::{QueryError, Question, Reply},
    time::{Span, resolve_range},
};

use super::{
    ApiError, QUEUE_TIMEOUT, Server,
    http::{self, Answer, JSON, response},
    metrics,
    peers::Peer,
};
use crate::{event::Event, users};

/// On every query's answer, if it is above 5: the percentage of samples that `doctor` has advice on.
pub const AFFECTED_HEADER: &str = "profiler-affected-percent";

/// A range that ends earlier than this has all its samples on disk already.
const SETTLED: jiff::SignedDuration = jiff::SignedDuration::from_secs(90);

pub(super) async fn respond(
    server: Arc<Server>,
    peer: Arc<Peer>,
    request: Request<Incoming>,
) -> Answer {
    route(server, peer, request).await.unwrap_or_else(|error| error.response())
}

pub(super) async fn status(server: Arc<Server>, as_metrics: bool) -> Result<Answer, ApiError> {
    let status = tokio::task::spawn_blocking(move || server.engine.status())
        .await
        .map_err(ApiError::internal)?;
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
    let command = path.strip_prefix("/v1/").filter(|command| Question::is_command(command));
    let command = command.ok_or_else(|| {
        ApiError::new(
            "no_such_route",
            format!("there is no route {path}: try /v1/top or /v1/status"),
        )
    })?;
    let turn = tokio::time::timeout(QUEUE_TIMEOUT, peer.share.query.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| ApiError::busy("too many queries are waiting"))?;
    let (command, only_user) = (command.to_owned(), peer.only_user);
    let query = move |server: &Server| {
        let _turn = turn;
        answer(server, Question::from_params(&command, &params)?, only_user)
    };
    let Reply { content_type, summary, body } = server.run_query(query).await?;

    // Small answers fit the socket's own buffer, so no client can keep another from getting those.
    let kibibytes = (body.len() >> 10).saturating_sub(128).min(super::UNREAD_KIB) as u32;
    let unread = server
        .unread
        .clone()
        .try_acquire_many_owned(kibibytes)
        .map_err(|_| ApiError::busy("other answers have not been read"))?;
    *peer.unread.lock().unwrap_or_else(PoisonError::into_inner) = Some(unread);
    let mut response = response(content_type, body);
    if let Some(percent) = summary.notable_affected_percent() {
        response.headers_mut().insert(AFFECTED_HEADER, (percent.round() as u64).into());
    }
    Ok(response)
}

pub(super) fn answer(
    server: &Server,
    mut question: Question,
    only_user: Option<u32>,
) -> Result<Reply, ApiError> {
    let bad_request = |cause: String| ApiError::new(ApiError::BAD_REQUEST, cause);
    users::resolve(&mut question.query_mut().selection).map_err(bad_request)?;
    let selection = &question.query().selection;
    let event: Event =
        selection.event.as_deref().map_or(Ok(Event::CPU), str::parse).map_err(bad_request)?;
    if let Some(other) = selection.sample_type.as_ref().filter(|it| *it != event.name()) {
        return Err(bad_request(format!("history has the sample type {event}, not {other:?}")));
    }
    let now = ZonedDateTime::now();
    let range = resolve_range(selection.since.as_deref(), selection.until.as_deref(), &now)
        .map_err(|error| bad_request(error.to_string()))?;
    if now.timestamp().duration_since(range.end) < SETTLED {
        server.sync();
    }
    let read = |range: Span| server.engine.read(range, selection, question.detail(), only_user);
    let base_range = match &question {
        Question::Diff(options) => {
            options.base_range(range, &now).map_err(|error| bad_request(error.to_string()))?
        }
        _ => None,
    };
    let (profile, origins) = read(range)?;
    // Both ranges grow to whole windows, and the one at their border belongs to the selection.
    let border = profile.meta.span.map_or(range.start, |span| span.start.min(range.start));
    let base_range = base_range.map(|base| {
        if base.end <= range.start { Span { end: base.end.min(border), ..base } } else { base }
    });
    if base_range.is_some_and(|base| base.start >= base.end) {
        return Err(bad_request(
            "the base lies within the selection's first window: begin it earlier".into(),
        ));
    }
    let base = base_range.map(read).transpose()?.map(|(base, _)| base);
    let covered = profile.meta.span;
    let reply = question.answer(profile, base, &mut server.engine.code_source(origins));
    let Err(QueryError::NoSamples(cause)) = reply else { return Ok(reply?) };
    let message = if server.engine.events.contains(&event) {
        explain_emptiness(server, &cause, range, covered, only_user)
    } else {
        format!(
            "{cause}, as the daemon does not sample {event}: add it to `events` in its \
             configuration, or use `profctl record --event {event}`"
        )
    };
    Err(ApiError::new(ApiError::NO_SAMPLES, message))
}

fn explain_emptiness(
    server: &Server,
    cause: &str,
    range: Span,
    covered: Option<Span>,
    only_user: Option<u32>,
) -> String {
    let local = |time: Timestamp| {
        time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
    };
    let between =
        |start: Timestamp, end: Timestamp| format!("from {} to {}", local(start), local(end));
    let Some(Span { start, end }) = covered else {
        let status = server.engine.status();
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
