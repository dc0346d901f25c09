//! How a request fails.

use std::io::Write;

use hyper::{Response, StatusCode, header};
use profiler_profile::ReadError;
use profiler_query::{QueryError, SCHEMA_VERSION};
use serde::{Deserialize, Serialize};

use crate::body::Body;

pub const JSON: &str = "application/json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    Unauthorized,
    Forbidden,
    NoSamples,
    NoSuchFunction,
    NoSuchRoute,
    MethodNotAllowed,
    TooLarge,
    Busy,
    /// Also one that a later release has added.
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: Code,
    pub message: String,
    /// Whether samples are missing because history is damaged or cannot be written, so that no other selection would help.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_history_missing: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub schema_version: u32,
    pub error: ApiError,
}

impl ApiError {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), is_history_missing: false }
    }

    pub fn busy(cause: &str) -> Self {
        Self::new(Code::Busy, format!("the daemon is busy ({cause}): try again shortly"))
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new(Code::Internal, cause)
    }

    fn status(&self) -> StatusCode {
        match self.code {
            Code::BadRequest => StatusCode::BAD_REQUEST,
            Code::NoSamples | Code::NoSuchFunction | Code::NoSuchRoute => StatusCode::NOT_FOUND,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Code::TooLarge => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    pub fn response(&self) -> Response<Body> {
        let mut response = Response::new(Body::Whole(Some(self.body().into())));
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(JSON));
        *response.status_mut() = self.status();
        response
    }

    fn body(&self) -> Vec<u8> {
        let error = self.clone();
        serde_json::to_vec(&ErrorBody { schema_version: SCHEMA_VERSION, error }).unwrap_or_default()
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Usage(message) => Self::new(Code::BadRequest, message),
            QueryError::NoSamples(message) | QueryError::EmptyBase(message) => {
                Self::new(Code::NoSamples, message)
            }
            QueryError::Function(message) => Self::new(Code::NoSuchFunction, message),
            QueryError::Read(error @ ReadError::Unavailable { .. }) => Self::internal(error),
            QueryError::Read(error) => Self::new(Code::TooLarge, error),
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
