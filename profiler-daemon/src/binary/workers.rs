//! Threads for work that may block on a file system, which the sampler itself never does.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

/// A hung mount keeps a thread for good, so there is room for several of those.
const MAX_THREADS: usize = 16;
const MAX_QUEUED: usize = 4096;
const IDLE_EXIT: Duration = Duration::from_secs(30);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

#[derive(Clone, Default)]
pub struct Workers(Arc<(Mutex<State>, Condvar)>);

impl Workers {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns false if too much is queued already.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) -> bool {
        let mut state = self.state();
        if state.jobs.len() >= MAX_QUEUED {
            return false;
        }
        state.jobs.push_back(Box::new(job));
        if state.jobs.len() > state.idle && state.threads < MAX_THREADS {
            let workers = self.clone();
            let spawned = thread::Builder::new().name("files".into()).spawn(move || workers.work());
            state.threads += usize::from(spawned.is_ok());
        }
        drop(state);
        self.0.1.notify_one();
        true
    }

    fn work(&self) {
        let mut state = self.state();
        loop {
            state.idle += 1;
            let waited =
                self.0.1.wait_timeout_while(state, IDLE_EXIT, |state| state.jobs.is_empty());
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.idle -= 1;
            let Some(job) = state.jobs.pop_front() else { break };
            drop(state);
            // A bug in a parser costs that one file: its samples wait, then count as unreadable.
            _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job));
            state = self.state();
        }
        state.threads -= 1;
    }
}
