//! HTTP requests to a backend.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::{Backend, backend::HeaderText, verdict::Verdict};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_FILE: u64 = 1 << 20;
const MAX_RESPONSE: u64 = 16 << 10;
const MAX_CAUSE: usize = 200;

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut bytes));
    read.map(|_| bytes).with_context(|| format!("cannot read {}", path.display()))
}

/// It is read for each use, so it can be replaced at any time. No error shows its contents.
pub fn read_token(path: &Path) -> Result<String> {
    let text =
        String::from_utf8_lossy(&read_file(path)?).trim_start_matches('\u{feff}').trim().to_owned();
    let token = HeaderText::try_from(text);
    token.map(|it| it.0).map_err(|cause| anyhow!("{} is no token: {cause}", path.display()))
}

fn agent(backend: &Backend, connections: usize) -> Result<ureq::Agent> {
    let mut tls = TlsConfig::builder();
    if let Some(path) = &backend.ca_file {
        let pem = read_file(path)?;
        let certificates = parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let certificates: Vec<_> = certificates.collect();
        ensure!(!certificates.is_empty(), "{} has no certificate in PEM form", path.display());
        tls = tls.root_certs(RootCerts::Specific(certificates.into()));
    }
    // A redirect or a proxy would get the token.
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(connections)
        .max_idle_connections_per_host(connections)
        .proxy(None)
        .user_agent(concat!("profiler/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}

/// Keeps its connections open for further requests.
pub struct Client<'a> {
    backend: &'a Backend,
    agent: Result<ureq::Agent>,
}

impl<'a> Client<'a> {
    pub fn new(backend: &'a Backend, connections: usize) -> Self {
        Self { backend, agent: agent(backend, connections) }
    }

    /// Also returns how long the backend asks us to wait.
    pub fn send(&self, body: &[u8]) -> (Verdict, Option<Duration>) {
        let (mut secrets, later) =
            (Vec::new(), |error: &anyhow::Error| (Verdict::Later(format!("{error:#}")), None));
        let (verdict, wait) = self.agent.as_ref().map_or_else(later, |agent| {
            exchange(self.backend, agent, body, &mut secrets).unwrap_or_else(|error| later(&error))
        });
        (presentable(verdict, &secrets), wait)
    }
}

fn presentable(mut verdict: Verdict, secrets: &[String]) -> Verdict {
    if let Verdict::Later(cause)
    | Verdict::Failed(cause)
    | Verdict::TooLarge(cause)
    | Verdict::Never(cause) = &mut verdict
    {
        // A backend may quote what it was sent.
        let hidden =
            secrets.iter().fold(cause.clone(), |cause, secret| cause.replace(secret, "[token]"));
        // Pyroscope quotes a series' labels before it gives the reason, and every user sees this.
        let hidden = hidden
            .split_once("'{")
            .zip(hidden.rsplit_once("}'"))
            .map_or(hidden.clone(), |((before, _), (_, after))| format!("{before}...{after}"));
        let words: Vec<&str> = hidden.split_whitespace().collect();
        *cause = words.join(" ").trim_end_matches(':').chars().take(MAX_CAUSE).collect();
    }
    verdict
}

fn exchange(
    backend: &Backend,
    agent: &ureq::Agent,
    body: &[u8],
    secrets: &mut Vec<String>,
) -> Result<(Verdict, Option<Duration>)> {
    let protocol = backend.backend;
    let base = backend.url.0.trim_end_matches('/').trim_end_matches(protocol.path());
    let (name, value) = protocol.header();
    let mut request = agent
        .post(format!("{base}{}", protocol.path()))
        .header("content-type", protocol.content_type())
        .header(name, value);
    if let Some(tenant) = &backend.tenant {
        request = request.header("x-scope-orgid", &tenant.0);
    }
    if let Some(token) = backend.token_file.as_deref().map(read_token).transpose()? {
        let (scheme, credentials) = match &backend.username {
            Some(user) => ("Basic", STANDARD.encode(format!("{user}:{token}"))),
            None => ("Bearer", token.clone()),
        };
        request = request.header("authorization", format!("{scheme} {credentials}"));
        secrets.extend([credentials, token]);
    }
    let (head, answer) = request.send(body).map_err(explain)?.into_parts();
    let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.to_owned());
    let mut bytes = Vec::new();
    let read = answer.into_reader().take(MAX_RESPONSE).read_to_end(&mut bytes);
    // The rest of a success could have been a refusal.
    ensure!(read.is_ok() || !head.status.is_success(), "the answer was cut off");
    let wait = header("retry-after").and_then(|text| parse_retry_after(&text, Timestamp::now()));
    Ok((Verdict::of(protocol, head.status.as_u16(), header, &bytes), wait))
}

fn explain(error: ureq::Error) -> anyhow::Error {
    let is_blocked = matches!(error, ureq::Error::Timeout(_) | ureq::Error::HostNotFound)
        || matches!(&error, ureq::Error::Io(error) if error.kind() != std::io::ErrorKind::InvalidData);
    if is_blocked && std::env::var_os("INVOCATION_ID").is_some() {
        anyhow!(
            "{error} (the service has no network until `systemctl edit profiler` adds IPAddressAllow=)"
        )
    } else {
        error.into()
    }
}

/// Seconds, or a date.
fn parse_retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let date =
        || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(now).try_into().ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(date)
}

#[cfg(test)]
mod tests {
    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |text| {
            super::parse_retry_after(text, "2026-12-24T03:00:00Z".parse().unwrap())
                .map(|it| it.as_secs())
        };
        assert_eq!([seconds("7"), seconds("Thu, 24 Dec 2026 03:01:00 GMT")], [Some(7), Some(60)]);
        assert_eq!([seconds("soon"), seconds("Wed, 23 Dec 2026 03:00:00 GMT")], [None, None]);
    }
}
