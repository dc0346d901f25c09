//! One try at each of a window's requests.

use std::{
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use super::{Backend, request::Request, transport, verdict::Verdict};

/// What has become of some requests.
#[derive(Default)]
pub struct Round {
    /// Those that are to be tried again, or were not tried.
    pub left: Vec<Request>,
    /// Each with the backend's words.
    pub too_large: Vec<(Request, String)>,
    pub accepted: u64,
    pub failed: u64,
    /// The cause of a [`Verdict::Later`], of a [`Verdict::Failed`] and of a [`Verdict::Never`].
    pub outage: Option<String>,
    pub error: Option<String>,
    pub refusal: Option<String>,
    /// How long the backend asks us to wait.
    pub wait: Duration,
}

impl Round {
    fn note(&mut self, request: Request, (verdict, wait): (Verdict, Option<Duration>)) {
        match verdict {
            Verdict::Accepted => return self.accepted += 1,
            Verdict::Never(cause) => return self.refusal = Some(cause),
            Verdict::TooLarge(cause) => return self.too_large.push((request, cause)),
            Verdict::Later(cause) => self.outage = Some(cause),
            Verdict::Failed(cause) => self.error = Some(cause),
        }
        (self.failed, self.wait) = (self.failed + 1, self.wait.max(wait.unwrap_or_default()));
        self.left.push(request);
    }

    /// Sends them until the backend is found to be away or `is_stopped`.
    pub fn send(backend: &Backend, requests: Vec<Request>, is_stopped: impl Fn() -> bool) -> Self {
        let at_once = backend.requests_at_once();
        let (client, threads) =
            (transport::Client::new(backend, at_once), at_once.min(requests.len()));
        let (state, is_halted) =
            (Mutex::new((requests.into_iter(), Self::default())), AtomicBool::new(false));
        let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
        let send_next = || {
            let request = (!is_halted.load(Ordering::Relaxed)).then(|| lock().0.next())??;
            let answer = client.send(&request.body);
            is_halted.fetch_or(matches!(answer.0, Verdict::Later(_)), Ordering::Relaxed);
            lock().1.note(request, answer);
            Some(())
        };
        let send_own = || {
            is_halted.fetch_or(is_stopped(), Ordering::Relaxed);
            send_next()
        };
        // The first goes alone, so that a backend which is away costs one connection.
        send_own();
        thread::scope(|scope| {
            for _ in 2..threads {
                // With fewer threads it only takes longer.
                _ = thread::Builder::new()
                    .name("push".into())
                    .spawn_scoped(scope, || while send_next().is_some() {});
            }
            while send_own().is_some() {}
        });
        let (untried, mut round) = state.into_inner().unwrap_or_else(PoisonError::into_inner);
        round.left.extend(untried);
        round
    }
}
