//! A few places for queries, and the line for them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use profiler_api::ApiError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How long a query waits for those of its own user, and then for those of others.
pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Places {
    free: Arc<Semaphore>,
    waiting: Arc<AtomicUsize>,
}

/// Dropping it lets the next in.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    waiting: Arc<AtomicUsize>,
}

/// Leaves the line also when its request is dropped.
struct Waiter<'a>(&'a AtomicUsize);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), waiting: Arc::default() }
    }

    pub async fn take(&self) -> Result<Place, ApiError> {
        self.waiting.fetch_add(1, Relaxed);
        let _waiter = Waiter(&self.waiting);
        match tokio::time::timeout(QUEUE_TIMEOUT, self.free.clone().acquire_owned()).await {
            Ok(Ok(permit)) => Ok(Place { _permit: permit, waiting: self.waiting.clone() }),
            _ => Err(ApiError::busy("too many queries are waiting")),
        }
    }
}

impl Place {
    /// Whether another query waits for it.
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }
}
