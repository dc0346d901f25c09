//! One request's body, and the samples that it was made of.

use super::{
    Backend,
    series::{Piece, Slice},
};

pub struct Request {
    pub body: Vec<u8>,
    slices: Vec<Slice>,
}

impl Request {
    pub fn new(backend: &Backend, pieces: Vec<Piece>) -> Self {
        let body = backend.backend.body(backend, &profiler_sys::host_name(), &pieces);
        Self { body, slices: pieces.into_iter().map(|it| it.slice).collect() }
    }

    /// Two that have its samples between them. `None` if it has only one stack.
    pub fn halves(&self, backend: &Backend) -> Option<[Self; 2]> {
        let halves = match self.slices.as_slice() {
            [only] => only.halves()?.map(|half| vec![half]),
            all => <[_; 2]>::from(all.split_at(all.len() / 2)).map(Vec::from),
        };
        Some(
            halves
                .map(|slices| Self::new(backend, slices.into_iter().map(Slice::encode).collect())),
        )
    }
}
