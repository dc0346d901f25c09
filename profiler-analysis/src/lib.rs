//! The [`Profile`] model, the queries on it and its file formats.
//!
//! Nothing here touches the kernel, a socket or a database, so a query gives the same answer on
//! the daemon's history as on a file.
#![forbid(unsafe_code)]

pub mod code;
pub mod formats;
pub mod fuzzing;
pub mod names;
pub mod parallel;
pub mod profile;
pub mod query;
pub mod text;
pub mod time;

pub use profile::Profile;
