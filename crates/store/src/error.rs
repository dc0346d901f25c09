//! Why a segment cannot be used.

use rusqlite::{Error, ErrorCode};

#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    /// The contents are wrong, and will stay so. Only this has a file set aside.
    #[error("{0}")]
    Damaged(String),
    /// Anything else. It may work later, as when the disk is full.
    #[error("{0}")]
    Unavailable(String),
}

impl SegmentError {
    pub fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub fn missing_reference() -> Self {
        Self::damaged("a record refers to something that is missing")
    }
}

impl From<profiler_profile::ReadError> for SegmentError {
    fn from(error: profiler_profile::ReadError) -> Self {
        Self::unavailable(error)
    }
}

impl From<Error> for SegmentError {
    fn from(error: Error) -> Self {
        let is_corrupt = matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        );
        // A column holds what is never written to it.
        let is_garbled = matches!(
            error,
            Error::InvalidColumnType(..)
                | Error::IntegralValueOutOfRange(..)
                | Error::FromSqlConversionFailure(..)
        );
        // SQLite has no code of its own for this byte of the header.
        let has_bad_header = error.to_string().contains("unsupported file format");
        if is_corrupt || is_garbled || has_bad_header {
            Self::damaged(error)
        } else {
            Self::unavailable(error)
        }
    }
}
