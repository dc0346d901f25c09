//! What the daemon's listeners and `profctl ui` share.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    header,
    header::HeaderValue,
    http::uri::Authority,
    server::conn::http1,
    service::Service,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{ApiError, Code};
pub use crate::{
    body::Body,
    error::{JSON, refuse},
};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

pub type Answer = Response<Body>;

/// For one request a connection.
pub fn connection() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true);
    builder
}

/// Connections beyond the limit wait in the kernel.
pub async fn serve_tcp<S>(
    listener: TcpListener,
    max_connections: usize,
    timeout: Duration,
    service: S,
) where
    S: Service<Request<Incoming>, Response = Answer, Error = Infallible> + Clone + Send + 'static,
    S::Future: Send,
{
    let slots = Arc::new(Semaphore::new(max_connections));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // There are no descriptors left, for now.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // A client that has gone must give up its slot, and its query.
        let connection =
            connection().half_close(false).serve_connection(TokioIo::new(stream), service.clone());
        tokio::spawn(async move {
            _ = tokio::time::timeout(timeout, connection).await;
            drop(slot);
        });
    }
}

pub fn response(content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    response_with(content_type, Body::Whole(Some(body.into())))
}

pub fn response_with(content_type: &'static str, body: Body) -> Answer {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The parameters of a request, which must be one that changes nothing.
pub fn params(request: &Request<Incoming>) -> Result<Vec<(String, String)>, ApiError> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return Err(ApiError::new(Code::MethodNotAllowed, "every route takes GET"));
    }
    serde_urlencoded::from_str(request.uri().query().unwrap_or_default())
        .map_err(|error| ApiError::new(Code::BadRequest, error))
}

/// A web page can make its own name lead to loopback, but cannot change the name that it sends.
pub fn is_loopback_host(request: &Request<Incoming>) -> bool {
    let host =
        request.headers().get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    host.is_some_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

/// Takes the same time wherever the two differ.
pub fn is_same_secret(given: &str, secret: &str) -> bool {
    blake3::hash(given.as_bytes()) == blake3::hash(secret.as_bytes())
}
