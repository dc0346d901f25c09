//! The bytes of an answer, which are made only as they are written.

use std::io::{self, Write};

use profiler_profile::ReadError;
use serde::Serialize;

use crate::QueryError;

type Writing = dyn FnOnce(&mut dyn Write) -> io::Result<()>;

pub struct Body(Box<Writing>);

impl Body {
    /// `write` may refuse with a [`ReadError`] or a [`QueryError`], but only before its first byte.
    pub fn new(write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'static) -> Self {
        Self(Box::new(write))
    }

    pub fn json(answer: impl Serialize + 'static) -> Self {
        Self::new(move |out| Ok(serde_json::to_writer(out, &answer)?))
    }

    /// The outer error is `out`'s. With the inner one, nothing has been written.
    pub fn write_to(self, out: &mut dyn Write) -> io::Result<Result<(), QueryError>> {
        let Err(error) = (self.0)(out) else { return Ok(Ok(())) };
        let refusal = error.downcast::<ReadError>().map(QueryError::from);
        refusal.or_else(io::Error::downcast::<QueryError>).map(Err)
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, QueryError> {
        let mut bytes = Vec::new();
        // Memory takes all.
        self.write_to(&mut bytes).unwrap_or(Ok(())).map(|()| bytes)
    }
}
