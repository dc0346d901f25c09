//! Asks the daemon.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{HeaderMap, Request, body::Bytes, header};
use hyper_util::rt::TokioIo;
use profiler_api::{ErrorBody, Status};

/// A little more than the daemon lets a query wait and run.
const QUERY_TIMEOUT: Duration = Duration::from_secs(780);
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "no daemon is listening on {}: start it (sudo systemctl start profiler), name its socket \
     with --socket, or use `profctl record` and --input",
    .0.display()
)]
pub struct NoDaemon(pub PathBuf);

/// Fails unless a daemon listens.
pub fn probe(socket: &Path) -> Result<()> {
    std::os::unix::net::UnixStream::connect(socket)
        .map(drop)
        .map_err(|error| explain(socket, &error))
}

fn explain(socket: &Path, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            NoDaemon(socket.into()).into()
        }
        _ => anyhow!(
            "cannot connect to {}: {error}; check the path and its permissions",
            socket.display()
        ),
    }
}

pub fn status(socket: &Path) -> Result<Status> {
    let mut body = Vec::new();
    request(socket, "/v1/status", STATUS_TIMEOUT, &mut body)?;
    serde_json::from_slice(&body)
        .context("the daemon's answer is not understood: is it of another version?")
}

/// Writes the answer to `out` as it comes, and returns its headers.
pub fn query(
    socket: &Path,
    command: &str,
    params: &[(String, String)],
    out: &mut dyn Write,
) -> Result<HeaderMap> {
    let target = format!("/v1/{command}?{}", serde_urlencoded::to_string(params)?);
    request(socket, &target, QUERY_TIMEOUT, out)
}

fn request(
    socket: &Path,
    target: &str,
    timeout: Duration,
    out: &mut dyn Write,
) -> Result<HeaderMap> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let headers = runtime
        .block_on(async { tokio::time::timeout(timeout, exchange(socket, target, out)).await });
    headers.map_err(|_| {
        anyhow!(
            "the daemon at {} did not answer within {} s: see its log, or restart it",
            socket.display(),
            timeout.as_secs()
        )
    })?
}

async fn exchange(socket: &Path, target: &str, out: &mut dyn Write) -> Result<HeaderMap> {
    let stream =
        tokio::net::UnixStream::connect(socket).await.map_err(|error| explain(socket, &error))?;
    let broke = |error: &dyn std::fmt::Display| {
        anyhow!("the daemon closed the connection ({error}): it is busy or restarting; try again")
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request =
        Request::get(target).header(header::HOST, "localhost").body(Empty::<Bytes>::new())?;
    let (head, mut body) =
        sender.send_request(request).await.map_err(|error| broke(&error))?.into_parts();
    if !head.status.is_success() {
        let body =
            Limited::new(body, MAX_ERROR_BYTES).collect().await.map_err(|error| broke(&error))?;
        return Err(match serde_json::from_slice::<ErrorBody>(&body.to_bytes()) {
            Ok(body) => body.error.into(),
            Err(_) => anyhow!("the daemon answered {}", head.status),
        });
    }
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| {
            anyhow!(
                "the daemon cut its answer off: it is restarting, or the answer was read too slowly; try again, \
                 into a file"
            )
        })?;
        frame.data_ref().map_or(Ok(()), |bytes| out.write_all(bytes))?;
    }
    Ok(head.headers)
}
