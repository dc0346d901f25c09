//! The HTTP API on the Unix socket.

mod listener;
mod metrics;
mod peers;
mod routes;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::UnixStream, sync::Semaphore};

use self::peers::Peers;
pub use self::{
    listener::Listener,
    routes::{AFFECTED_HEADER, ApiError, ErrorBody},
};
use crate::engine;

const MAX_REQUEST_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// For the wait, the query and the reading of its answer together.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const CONCURRENT_QUERIES: usize = 2;
/// The most kibibytes of answers that slow clients may leave unread, together.
const UNREAD_KIB: usize = 256 << 10;

pub struct Server {
    engine: engine::Handle,
    peers: Peers,
    queries: Arc<Semaphore>,
    unread: Arc<Semaphore>,
    last_sync: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(engine: engine::Handle, access_group: &str) -> Self {
        Self {
            engine,
            peers: Peers::new(access_group),
            queries: Arc::new(Semaphore::new(CONCURRENT_QUERIES)),
            unread: Arc::new(Semaphore::new(UNREAD_KIB)),
            last_sync: Mutex::default(),
        }
    }

    pub fn set_access_group(&self, name: &str) {
        self.peers.set_access_group(name);
    }

    /// Serves one request on a new connection, in the background.
    pub fn admit(self: Arc<Self>, stream: UnixStream) {
        let peer = match self.peers.admit(&stream) {
            Ok(peer) => Arc::new(peer),
            Err(error) => return routes::refuse(stream, &error),
        };
        let held = peer.clone();
        let service = service_fn(move |request| {
            let (server, peer) = (self.clone(), peer.clone());
            async move { Ok::<_, Infallible>(routes::respond(server, peer, request).await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_REQUEST_BYTES)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
            drop(held);
        });
    }

    /// Makes the latest samples readable. Each time is a write to disk, so however many clients
    /// ask, it happens only a few times a second.
    fn sync(&self) {
        const INTERVAL: Duration = Duration::from_millis(250);
        let asked = Instant::now();
        let mut last = self.last_sync.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|began| began < asked) {
            std::thread::sleep(
                last.map_or(Duration::ZERO, |began| INTERVAL.saturating_sub(began.elapsed())),
            );
            *last = Some(Instant::now());
            self.engine.sync();
        }
    }
}
