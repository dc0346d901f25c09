//! How a request fails.

use std::io::Write;

use hyper::{Response, StatusCode, header};
use profiler_profile::ReadError;
use profiler_query::{QueryError, SCHEMA_VERSION};
use serde::{Deserialize, Serialize};

use crate::body::Body;

pub const JSON: &str = "application/json";

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: String,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub schema_version: u32,
    pub error: ApiError,
}

impl ApiError {
    pub const BAD_REQUEST: &str = "bad_request";
    pub const NO_SAMPLES: &str = "no_samples";

    pub fn new(code: &str, message: impl ToString) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }

    pub fn busy(cause: &str) -> Self {
        Self::new("busy", format!("the daemon is busy ({cause}): try again shortly"))
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new("internal", cause)
    }

    fn status(&self) -> StatusCode {
        match self.code.as_str() {
            Self::BAD_REQUEST => StatusCode::BAD_REQUEST,
            Self::NO_SAMPLES | "no_such_function" | "no_such_route" => StatusCode::NOT_FOUND,
            "unauthorized" => StatusCode::UNAUTHORIZED,
            "forbidden" => StatusCode::FORBIDDEN,
            "method_not_allowed" => StatusCode::METHOD_NOT_ALLOWED,
            "too_large" => StatusCode::UNPROCESSABLE_ENTITY,
            "busy" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub fn response(&self) -> Response<Body> {
        let mut response = Response::new(Body::Whole(Some(self.body().into())));
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(JSON));
        *response.status_mut() = self.status();
        response
    }

    fn body(&self) -> Vec<u8> {
        let error = Self::new(&self.code, &self.message);
        serde_json::to_vec(&ErrorBody { schema_version: SCHEMA_VERSION, error }).unwrap_or_default()
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Usage(message) => Self::new(Self::BAD_REQUEST, message),
            QueryError::NoSamples(message) | QueryError::EmptyBase(message) => {
                Self::new(Self::NO_SAMPLES, message)
            }
            QueryError::Function(message) => Self::new("no_such_function", message),
            QueryError::Read(error @ ReadError::Unavailable { .. }) => Self::internal(error),
            QueryError::Read(error) => Self::new("too_large", error),
        }
    }
}

/// Answers without reading the request, and without waiting for the client.
pub fn refuse(stream: tokio::net::UnixStream, error: &ApiError) {
    let body = error.body();
    let head = format!(
        "HTTP/1.1 {}\r\ncontent-type: {JSON}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        error.status(),
        body.len()
    );
    _ = stream
        .into_std()
        .and_then(|mut stream| stream.write_all(&[head.as_bytes(), &body].concat()));
}
