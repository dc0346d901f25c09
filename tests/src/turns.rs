//! Shares the CPUs among tests. More tests run at once than there are CPUs, as many only wait for the clock.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    thread,
};

/// Tests are served in the order in which they ask, so one that needs every CPU is not starved.
struct Queue {
    taken: usize,
    tickets: usize,
    served: usize,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { taken: 0, tickets: 0, served: 0 });
static CHANGED: Condvar = Condvar::new();

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Some of the CPUs, until it is dropped.
pub struct Turn(usize);

impl Turn {
    /// Waits for that many, or for all if there are fewer.
    pub fn take(cpus: usize) -> Self {
        let all = thread::available_parallelism().unwrap().get();
        let (cpus, mut queue) = (cpus.min(all), queue());
        let ticket = queue.tickets;
        queue.tickets += 1;
        let must_wait = |it: &mut Queue| it.served != ticket || it.taken + cpus > all;
        queue = CHANGED.wait_while(queue, must_wait).unwrap();
        (queue.taken, queue.served) = (queue.taken + cpus, ticket + 1);
        CHANGED.notify_all();
        Self(cpus)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        queue().taken -= self.0;
        CHANGED.notify_all();
    }
}
