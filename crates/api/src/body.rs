//! The body of a response: all at once, or in chunks as they are made.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use hyper::body::{Bytes, Frame, SizeHint};
use tokio::sync::mpsc::UnboundedReceiver;

pub enum Body {
    /// `None` once it has been sent.
    Whole(Option<Bytes>),
    /// `None` follows the last chunk. Without that the connection is broken off, so no client takes a part for the whole.
    /// The sender bounds what waits here.
    Chunks(UnboundedReceiver<Option<Bytes>>),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let next = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(Some(bytes.take())),
            Self::Chunks(chunks) => chunks.poll_recv(context),
        };
        next.map(|next| match next {
            Some(bytes) => bytes.map(Frame::data).map(Ok),
            None => Some(Err(io::ErrorKind::UnexpectedEof.into())),
        })
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Chunks(_) => SizeHint::new(),
        }
    }
}
