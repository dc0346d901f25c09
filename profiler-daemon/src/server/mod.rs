//! The HTTP API on the Unix socket, and the part of it that may also be on a port.

mod listener;
mod metrics;
mod peers;
mod places;
mod routes;
mod stream;
mod tcp;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use profiler_api::{ApiError, http, http::Answer};
use profiler_query::Reply;
use tokio::{net::UnixStream, sync::oneshot, task::JoinHandle};

pub use self::{listener::Listener, tcp::Http};
use self::{
    peers::Peers,
    places::{Place, Places, QUEUE_TIMEOUT},
    stream::Unread,
};

/// For a query and the reading of its answer together.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(170);
/// For both waits as well.
const QUEUED_CONNECTION_TIMEOUT: Duration =
    QUEUE_TIMEOUT.saturating_mul(2).saturating_add(CONNECTION_TIMEOUT);
const CONCURRENT_QUERIES: usize = 2;
/// What a socket's buffer holds counts as the daemon's memory too. The kernel doubles this.
const SEND_BUFFER_BYTES: usize = 32 << 10;

pub struct Server {
    engine: profiler_engine::Handle,
    pushes: crate::push::Statuses,
    peers: Peers,
    queries: Places,
    /// The status has places of its own, so that it never waits for a query.
    statuses: Places,
    unread: Arc<Unread>,
    last_sync: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(
        engine: profiler_engine::Handle,
        pushes: crate::push::Statuses,
        access_group: &str,
    ) -> Self {
        Self {
            engine,
            pushes,
            peers: Peers::new(access_group),
            queries: Places::new(CONCURRENT_QUERIES),
            statuses: Places::new(CONCURRENT_QUERIES),
            unread: Arc::default(),
            last_sync: Mutex::default(),
        }
    }

    fn status(&self) -> profiler_api::Status {
        crate::status::gather(
            &self.engine,
            self.pushes.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            self.unread.cut_answers.get(),
        )
    }

    pub fn set_access_group(&self, name: &str) {
        self.peers.set_access_group(name);
    }

    /// Serves one request on a new connection, in the background.
    pub fn admit(self: Arc<Self>, stream: UnixStream) {
        let peer = match self.peers.admit(&stream) {
            Ok(peer) => peer,
            Err(refusal) => return http::refuse(stream, &refusal),
        };
        _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER_BYTES);
        let held = peer.clone();
        let service = service_fn(move |request| {
            peer.allow(CONNECTION_TIMEOUT);
            let (server, peer) = (self.clone(), peer.clone());
            async move { Ok::<_, Infallible>(routes::respond(server, peer, request).await) }
        });
        let connection = http::connection().serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // The deadline moves while a query waits for its turn.
            let overdue = async {
                while held.deadline().is_none_or(|deadline| Instant::now() < deadline) {
                    tokio::time::sleep(Duration::from_secs(5)).await;
                }
            };
            tokio::select! {
                _ = connection => {}
                () = overdue => {}
                () = held.displaced.notified() => {}
            }
        });
    }

    /// Runs `work` on a thread of its own, once there is a place for it.
    async fn spawn_query<T: Send + 'static>(
        self: &Arc<Self>,
        mut work: impl FnMut(&Self, &Place) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<JoinHandle<Result<T, ApiError>>, ApiError> {
        let (place, server) = (self.queries.take().await?, self.clone());
        Ok(tokio::task::spawn_blocking(move || {
            let before = profiler_sys::thread_cpu_nanos();
            let result =
                profiler_sys::reusing_memory(|| crate::memory::bounded(|| work(&server, &place)));
            server.engine.health.query_cpu_nanos.add(profiler_sys::thread_cpu_nanos() - before);
            result
        }))
    }

    /// Returns when the answer begins. The query keeps its place, and its user's `turn`, until all is written.
    async fn answer(
        self: &Arc<Self>,
        turn: Option<Place>,
        query: impl Fn(&Self) -> Result<Reply, ApiError> + Send + 'static,
    ) -> Result<Answer, ApiError> {
        let (head, response) = oneshot::channel();
        let mut head = Some(head);
        let work = move |server: &Self, place: &Place| {
            let must_yield = || {
                place.is_wanted()
                    || turn.as_ref().is_some_and(Place::is_wanted)
                    || crate::memory::is_wanted()
            };
            Ok(server.unread.send(query(server)?, &mut head, &must_yield)?)
        };
        let thread = self.spawn_query(work).await?;
        if let Ok(response) = response.await {
            return Ok(response);
        }
        thread.await.map_err(ApiError::internal)??;
        Err(ApiError::internal("the answer could not be written"))
    }

    /// Makes the latest samples readable. Each time is a write to disk, so however many clients
    /// ask, it happens only a few times a second.
    fn sync(&self, asked: Instant) {
        const INTERVAL: Duration = Duration::from_millis(250);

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
