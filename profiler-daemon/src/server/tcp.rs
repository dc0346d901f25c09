//! The optional listener for scrapers: `/metrics`, and profiles as Go's programs serve them.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::{Request, body::Incoming, header, header::HeaderValue, service::service_fn};
use jiff::Timestamp;
use profiler_api::{
    ApiError, Code, http,
    http::{Answer, is_loopback_host, is_same_secret},
};
use profiler_profile::{Profile, memory, time::Span};
use profiler_query::{QueryError, Question};
use serde::Deserialize;
use tokio::{net::TcpListener, sync::Semaphore, task::JoinHandle};

use super::{Server, routes};
use crate::push::read_token;

const MAX_CONNECTIONS: usize = 32;
/// Each holds a profile in memory while it waits.
const MAX_PROFILES: usize = 4;
const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 600;

/// The `[http]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Http {
    listen: SocketAddr,
    token_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    listen: SocketAddr,
    token_file: Option<PathBuf>,
    #[serde(default)]
    no_token: bool,
}

impl TryFrom<Written> for Http {
    type Error = &'static str;

    fn try_from(Written { listen, token_file, no_token }: Written) -> Result<Self, Self::Error> {
        match (token_file.is_some(), no_token) {
            (true, true) => Err("give either `token_file` or `no_token`"),
            (false, false) => {
                Err("the listener shows every process: give it a `token_file`, or on loopback say \
                 `no_token = true`")
            }
            (false, true) if !listen.ip().is_loopback() => {
                Err("`no_token` is only for a loopback address: give it a `token_file`")
            }
            _ => Ok(Self { listen, token_file }),
        }
    }
}

/// Dropping it stops the listening.
pub struct Scraped(JoinHandle<()>);

impl Drop for Scraped {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct State {
    settings: Http,
    server: Arc<Server>,
    profiles: Semaphore,
}

impl Http {
    pub async fn listen(&self, server: Arc<Server>) -> Result<Scraped> {
        self.token_file.as_deref().map(read_token).transpose()?;
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener.with_context(|| format!("cannot listen on {}", self.listen))?;
        let state = Arc::new(State {
            settings: self.clone(),
            server,
            profiles: Semaphore::new(MAX_PROFILES),
        });
        let respond = move |request| {
            let state = state.clone();
            async move { Ok::<_, Infallible>(state.route(request).await.unwrap_or_else(refusal)) }
        };
        let timeout = Duration::from_secs(MAX_SECONDS) + super::QUEUED_CONNECTION_TIMEOUT;
        Ok(Scraped(tokio::spawn(http::serve_tcp(
            listener,
            MAX_CONNECTIONS,
            timeout,
            service_fn(respond),
        ))))
    }

    /// `go tool pprof` can send a token only as the password in its URL.
    fn admit(&self, request: &Request<Incoming>) -> Result<(), ApiError> {
        let Some(path) = &self.token_file else {
            let refusal = || {
                ApiError::new(Code::Forbidden, "the Host header must name this machine's loopback")
            };
            return is_loopback_host(request).then_some(()).ok_or_else(refusal);
        };
        let token =
            read_token(path).map_err(|_| ApiError::internal("the token file cannot be read"))?;
        let given = || {
            let (scheme, text) =
                request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(text.trim().to_owned());
            }
            Some(
                String::from_utf8(STANDARD.decode(text.trim()).ok()?)
                    .ok()?
                    .split_once(':')?
                    .1
                    .into(),
            )
        };
        let refusal =
            || ApiError::new(Code::Unauthorized, "give the token, as a bearer's or as a password");
        given().filter(|given| is_same_secret(given, &token)).map(drop).ok_or_else(refusal)
    }
}

fn refusal(error: ApiError) -> Answer {
    let mut response = error.response();
    if error.code == Code::Unauthorized {
        let challenge = HeaderValue::from_static("Basic realm=\"profiler\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

impl State {
    async fn route(&self, request: Request<Incoming>) -> Result<Answer, ApiError> {
        self.settings.admit(&request)?;
        let mut params = http::params(&request)?;
        match request.uri().path() {
            "/metrics" => return routes::status(self.server.clone(), true).await,
            "/debug/pprof/profile" => {}
            _ => {
                return Err(ApiError::new(
                    Code::NoSuchRoute,
                    "try /metrics or /debug/pprof/profile",
                ));
            }
        }
        let bad_request = |cause: String| ApiError::new(Code::BadRequest, cause);
        let seconds =
            params.extract_if(.., |(name, _)| name == "seconds").last().map(|(_, text)| text);
        let seconds = seconds.map_or(Some(DEFAULT_SECONDS), |text| text.parse().ok());
        let seconds =
            (seconds.filter(|seconds| (1..=MAX_SECONDS).contains(seconds))).ok_or_else(|| {
                bad_request(format!("seconds is a whole number from 1 to {MAX_SECONDS}"))
            })?;
        let mut question = Question::from_params("export", &params)?;
        profiler_engine::machine::resolve_user(&mut question.query_mut().selection)?;
        let selection = &question.query().selection;
        let _place = self
            .profiles
            .try_acquire()
            .map_err(|_| ApiError::busy("other profiles are being taken"))?;
        let server = self.server.clone();
        if selection.since.is_some() || selection.until.is_some() {
            let asked = routes::Asked::now();
            return server
                .answer(None, move |server| {
                    routes::answer(server, question.clone(), None, asked.clone())
                })
                .await;
        }

        // History's windows are longer than many such profiles, so this is the difference of two.
        let (start, asked) = (Timestamp::now(), question.clone());
        let first = server.spawn_query(move |server, _| read_since(server, start, &asked)).await?;
        let (began, before) = first.await.map_err(ApiError::internal)??;
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let reply = server.answer(None, move |server| {
            let (end, after) = read_since(server, start, &question)?;
            // For their sum, and then for the difference.
            memory::reserve(4 * after.part.bytes() + 2 * after.text_bytes())
                .map_err(QueryError::from)?;
            Ok(question
                .answer_even_if_empty(after.since(before.clone(), Span { start: began, end }))?)
        });
        reply.await
    }
}

/// Everything from the window that holds `start`, and until when that is.
fn read_since(
    server: &Server,
    start: Timestamp,
    question: &Question,
) -> Result<(Timestamp, Profile), ApiError> {
    let now = Timestamp::now();
    server.sync(std::time::Instant::now());
    // Samples that are on their way belong to the windows before.
    let margin = Duration::from_secs(20);
    let range = Span { start: start - margin, end: now + margin };
    let (profile, _) = server.engine.archive().collect(
        &question.query().selection,
        &question.needs(),
        range,
        profiler_query::MAX_EXPORTED,
    )?;
    Ok((now, profile))
}
