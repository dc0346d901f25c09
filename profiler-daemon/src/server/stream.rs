//! Sends an answer as its query's thread writes it.
//!
//! A query may run ahead of its client while all unread answers together are small. Past that it waits, and so keeps
//! its place. If the client then reads nothing while that place or its memory is wanted, the answer is cut off.

use std::{
    io::{self, Write},
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use hyper::{HeaderMap, body::Bytes};
use profiler_api::http::{self, Answer, Body};
use profiler_health::Counter;
use profiler_query::{QueryError, Reply};
use tokio::sync::{mpsc, oneshot};

const CHUNK_BYTES: usize = 32 << 10;
/// Of all answers together. Each may have one more, so that no client keeps another from reading.
const MAX_UNREAD_CHUNKS: usize = (32 << 20) / CHUNK_BYTES;
const MAX_STALL: Duration = Duration::from_secs(5);

/// Takes the response. It is left in place if the answer is refused.
type Head = Option<oneshot::Sender<Answer>>;

/// What all answers share.
#[derive(Default)]
pub struct Unread {
    chunks: Mutex<usize>,
    was_read: Condvar,
    pub cut_answers: Counter,
}

/// It counts as unread until the connection drops it.
struct Chunk {
    bytes: Vec<u8>,
    all: Arc<Unread>,
    of_answer: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let mut chunks = self.all.chunks();
        *chunks -= 1;
        self.of_answer.fetch_sub(1, Relaxed);
        self.all.was_read.notify_all();
    }
}

impl Unread {
    fn chunks(&self) -> MutexGuard<'_, usize> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives `head` the response, and returns once the last chunk is on its way. `must_yield` says
    /// whether a client that has stalled is to be given up.
    pub fn send(
        self: &Arc<Self>,
        reply: Reply,
        head: &mut Head,
        must_yield: &dyn Fn() -> bool,
    ) -> Result<(), QueryError> {
        let (chunks, receiver) = mpsc::unbounded_channel();
        let headers = profiler_api::headers::of(&reply);
        let mut stream = Stream {
            unsent: Some(Unsent { head, content_type: reply.content_type, headers, receiver }),
            chunks,
            buffer: Vec::with_capacity(CHUNK_BYTES),
            all: self,
            own: Arc::default(),
            began: Instant::now(),
            must_yield,
        };
        // Once the client has gone or was given up, there is no one to tell.
        let Ok(result) = reply.body.write_to(&mut stream) else { return Ok(()) };
        result.map(|()| _ = stream.finish())
    }
}

/// A response that has not begun.
struct Unsent<'a> {
    head: &'a mut Head,
    content_type: &'static str,
    headers: HeaderMap,
    receiver: mpsc::UnboundedReceiver<Option<Bytes>>,
}

impl Unsent<'_> {
    /// With its length, if it is `whole`.
    fn send(self, whole: Option<Bytes>) {
        let body = if whole.is_some() { Body::Whole(whole) } else { Body::Chunks(self.receiver) };
        let mut response = http::response_with(self.content_type, body);
        response.headers_mut().extend(self.headers);
        _ = self.head.take().map(|head| head.send(response));
    }
}

struct Stream<'a> {
    unsent: Option<Unsent<'a>>,
    chunks: mpsc::UnboundedSender<Option<Bytes>>,
    buffer: Vec<u8>,
    all: &'a Arc<Unread>,
    /// Its unread chunks.
    own: Arc<AtomicUsize>,
    began: Instant,
    must_yield: &'a dyn Fn() -> bool,
}

impl Stream<'_> {
    fn send_buffer(&mut self) -> io::Result<()> {
        self.unsent.take().into_iter().for_each(|it| it.send(None));
        self.wait_for_room()?;
        let bytes = std::mem::replace(&mut self.buffer, Vec::with_capacity(CHUNK_BYTES));
        let chunk = Chunk { bytes, all: self.all.clone(), of_answer: self.own.clone() };
        self.chunks
            .send(Some(Bytes::from_owner(chunk)))
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Counts one more chunk as unread. A connection that ends drops its chunks, which makes room.
    fn wait_for_room(&self) -> io::Result<()> {
        let mut chunks = self.all.chunks();
        let (mut own, mut last_read) = (self.own.load(Relaxed), Instant::now());
        while *chunks >= MAX_UNREAD_CHUNKS && own > 0 {
            let is_slow =
                last_read.elapsed() > MAX_STALL || self.began.elapsed() > super::CONNECTION_TIMEOUT;
            if is_slow && (self.must_yield)() {
                self.all.cut_answers.add(1);
                return Err(io::ErrorKind::TimedOut.into());
            }
            let waited = self.all.was_read.wait_timeout(chunks, MAX_STALL / 10);
            chunks = waited.unwrap_or_else(PoisonError::into_inner).0;
            if self.own.load(Relaxed) < own {
                (own, last_read) = (self.own.load(Relaxed), Instant::now());
            }
        }
        *chunks += 1;
        self.own.fetch_add(1, Relaxed);
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        match self.unsent.take() {
            Some(unsent) => unsent.send(Some(self.buffer.into())),
            None => {
                self.send_buffer()?;
                _ = self.chunks.send(None);
            }
        }
        Ok(())
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == CHUNK_BYTES && !bytes.is_empty() {
            self.send_buffer()?;
        }
        let taken = bytes.len().min(CHUNK_BYTES - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
