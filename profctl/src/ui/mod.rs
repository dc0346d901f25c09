//! `profctl ui`: serves the web page on loopback. It asks as its user, so it sees what they may.

mod about;
mod answers;
mod assets;
pub mod standalone;
#[cfg(test)]
mod types;

use std::{
    convert::Infallible,
    io::Write,
    net::Ipv4Addr,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Context, Result};
use hyper::{Request, body::Incoming, header::HeaderValue, service::service_fn};
use profiler_api::{ApiError, Code, http, http::Answer};
use profiler_profile::time::parse_duration;
use profiler_query::{Query, Question};
use tempfile::NamedTempFile;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use self::{about::About, answers::Answers};
use crate::{cli::Ui, client, output::print, source::Source, sources::Sources};

const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(300);
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// A command, its parameters, and where the answer goes.
type Job = (String, Vec<(String, String)>, oneshot::Sender<Result<Answer, ApiError>>);

struct Site {
    /// Every path begins with it.
    token: String,
    jobs: mpsc::Sender<Job>,
}

pub fn run(socket: &Path, Ui { no_open, port, base, query, inputs, folders }: Ui) -> Result<()> {
    let source = Source::new(socket, &inputs.files)
        .with_binaries(&folders.binary_dirs)
        .with_base(&base, &query.selection)?;
    if source.is_live() {
        client::probe(socket)?;
    }
    let sources = Sources::new(&folders.source_dirs, source.packed_sources(&query.selection)?);
    let about = (!source.is_live()).then(|| About::of(&source, &query.selection)).transpose()?;
    let view = first_view(query, source.is_live())?;
    let mut answers = Answers { source, sources, about };
    let (jobs, received) = mpsc::channel::<Job>();
    std::thread::spawn(move || {
        // The page gives up on a question when its user asks another.
        for (command, params, reply) in received.into_iter().filter(|job| !job.2.is_closed()) {
            _ = reply.send(answers.answer(&command, &params));
        }
    });
    let mut secret = [0; 16];
    rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
    let site = Arc::new(Site { token: format!("{:032x}", u128::from_ne_bytes(secret)), jobs });

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {port}: choose another with --port"))?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let url = format!("http://{}/{}/?{view}", listener.local_addr()?, site.token);
        let url = url.trim_end_matches('?');
        print(&format!("{url}\n"))?;
        let _page = if no_open {
            None
        } else {
            open_browser(url).inspect_err(|it| log::info!("{it:#}")).ok()
        };
        log::info!("serving until Ctrl-C; whoever has this URL sees what you see");
        let respond = move |request| {
            let site = site.clone();
            async move { Ok::<_, Infallible>(site.respond(request).await) }
        };
        tokio::select! {
            () = http::serve_tcp(listener, MAX_CONNECTIONS, CONNECTION_TIMEOUT, service_fn(respond)) => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Ok(())
    })
}

/// The page's parameters. A length of history follows the clock, and any other time is fixed now.
fn first_view(mut query: Query, has_history: bool) -> Result<String> {
    let selection = &mut query.selection;
    let mut range = None;
    if has_history {
        let length = selection
            .since
            .as_deref()
            .filter(|_| selection.until.is_none())
            .and_then(|it| parse_duration(it).ok());
        let fixed = crate::source::range(selection)?.filter(|_| length.is_none());
        range = length.map(|length| {
            let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
            let (size, unit) =
                units.into_iter().find(|it| length.as_secs() % it.0 == 0).unwrap_or((1, 's'));
            ("range".into(), format!("{}{unit}", length.as_secs() / size))
        });
        (selection.since, selection.until) =
            fixed.map(|it| (it.start.to_string(), it.end.to_string())).unzip();
    }
    let params = Question::pack(query).to_params().into_iter().chain(range);
    Ok(serde_urlencoded::to_string(Vec::from_iter(params))?)
}

/// Every user can read a command's arguments, so the browser gets a private file that leads to the URL.
fn open_browser(url: &str) -> Result<NamedTempFile> {
    let mut page = tempfile::Builder::new().prefix("profctl-").suffix(".html").tempfile()?;
    write!(
        page,
        "<!doctype html><meta http-equiv=\"refresh\" content=\"0; url={}\">",
        url.replace('&', "&amp;")
    )?;
    let mut primary = Command::new("xdg-open");
    primary.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = primary.spawn().context("open the URL yourself, as xdg-open cannot be run")?;
    std::thread::spawn(move || child.wait());
    Ok(page)
}

impl Site {
    async fn respond(&self, request: Request<Incoming>) -> Answer {
        let mut response = self.route(request).await.unwrap_or_else(|error| error.response());
        for (name, value) in HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Answer, ApiError> {
        let (token, path) =
            request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
        if !http::is_loopback_host(&request) || !http::is_same_secret(token, &self.token) {
            return Err(ApiError::new(Code::Forbidden, "open the URL that `profctl ui` printed"));
        }
        let params = http::params(&request)?;
        let Some(command) = path.strip_prefix("v1/") else {
            return assets::find(path)
                .ok_or_else(|| ApiError::new(Code::NoSuchRoute, "there is no such file"));
        };
        let (reply, answer) = oneshot::channel();
        _ = self.jobs.send((command.into(), params, reply));
        answer
            .await
            .map_err(|_| ApiError::new(Code::Internal, "the query failed: see profctl's output"))?
    }
}
