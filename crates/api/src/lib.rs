//! What the daemon and its clients agree on, besides questions and answers.

#![forbid(unsafe_code)]

mod body;
pub mod cli;
mod error;
pub mod headers;
pub mod http;
mod status;

pub use profiler_health::Usage;

pub use self::{
    error::{ApiError, Code, ErrorBody},
    status::{PushStatus, Status, StoreStatus},
};

pub const DEFAULT_SOCKET: &str = "/run/profiler/profiler.sock";
