//! The thread that answers the agents.

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use profiler_agent::{
    message::{Message, hooks, kind},
    pool::{MAX_SLOTS, Pool, Settings},
};
use profiler_sys::{launch::Gate, shared_memory::SharedPool, threads};

use crate::{
    Obstacle, Remote,
    exec::{self, AGENT},
    hooks::Hooks,
    obstacle::Obstacles,
    slots::{self, Request},
};

const SLOTS_A_CPU: usize = 128;
const MIN_SLOTS: usize = 768;
/// How often the slots of threads that have ended are freed.
const RECLAIM_INTERVAL: Duration = Duration::from_secs(1);

/// What the agents are there for. An address of counters is given as one more than its offset in the arena, or 0.
pub trait Client: Send + 'static {
    /// A process has run `exec`.
    fn started(&mut self, message: &Message);
    /// It has just started or loaded code, and waits. Returns the thread's counters, if it is to have new ones.
    fn loaded(&mut self, _message: &Message, _process: &mut Remote<'_>) -> u64 {
        0
    }

    /// A new thread or process. Returns its counters.
    fn began(&mut self, message: &Message) -> u64;
    /// See [`Part`](profiler_agent::message::Part).
    fn sampled(&mut self, _message: &Message, _parts: &[u8]) {}
    /// The agent does no more in this process.
    fn left(&mut self, _message: &Message) {}
    /// Called after each look at the messages. Returns the time until the next.
    fn tick(&mut self, pool: &Pool) -> Duration;
}

struct State<C> {
    client: C,
    hooks: Hooks,
    parts: Vec<u8>,
}

struct Shared<C> {
    pool: Arc<SharedPool>,
    obstacles: Arc<Obstacles>,
    state: Mutex<State<C>>,
}

/// The agents outlive it, and then leave their programs alone.
pub struct Server<C> {
    shared: Arc<Shared<C>>,
    thread: Option<JoinHandle<()>>,
}

impl<C: Client> Server<C> {
    pub fn start(settings: Settings, client: C) -> io::Result<Self> {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let slots = if settings.period == 0 { 0 } else { cpus * SLOTS_A_CPU };
        let slots = slots.clamp(MIN_SLOTS, MAX_SLOTS);
        // Older kernels allow a segment only 32 MiB.
        let pool = SharedPool::new(slots).or_else(|_| SharedPool::new(MIN_SLOTS));
        let pool = pool.map_err(|error| {
            io::Error::other(format!("System V shared memory cannot be had ({error})"))
        })?;
        pool.code.write_from(AGENT);
        pool.settings.set(Settings { slots: pool.slots().len() as u32, ..settings });
        let state =
            State { client, hooks: Hooks::new(settings.is_counting != 0), parts: Vec::new() };
        let shared =
            Arc::new(Shared { pool: pool.into(), obstacles: Arc::default(), state: state.into() });
        let own = shared.clone();
        Ok(Self { shared, thread: Some(threads::spawn_essential("agents", move || own.run())?) })
    }

    /// Puts the agent into the command. If that may not be traced, it starts only if the agent `is_optional`.
    pub fn launch(&self, gate: Gate, is_optional: bool) {
        let (pool_id, obstacles) = (self.shared.pool.id(), self.shared.obstacles.clone());
        in_tracer(move || {
            let program = gate.program.clone();
            gate.open(|pid| match exec::seize(pid, &program) {
                Err((_, Some(error))) if !is_optional => Err(format!(
                    "ptrace is not allowed here ({error}): have it allowed (kernel.yama.ptrace_scope=1)"
                )),
                Err((obstacle, _)) => {
                    obstacles.note(obstacle);
                    Ok(())
                }
                Ok(()) => Ok(()),
            });
            exec::follow(pool_id).unwrap_or_else(|it| obstacles.note(it));
        });
    }

    /// Hands the client all that has been sent, and then calls `visit` with it.
    pub fn with_client<T>(&self, visit: impl FnOnce(&mut C) -> T) -> T {
        visit(&mut self.shared.serve().client)
    }

    pub fn pool(&self) -> &Pool {
        &self.shared.pool
    }

    /// Those that some process has met.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        if self.pool().unheard.load(Relaxed) > 0 {
            self.shared.obstacles.note(Obstacle::Unheard);
        }
        self.shared.obstacles.list()
    }
}

impl<C> Drop for Server<C> {
    fn drop(&mut self) {
        let pool = &self.shared.pool;
        pool.is_closed.store(1, SeqCst);
        pool.bell.fetch_add(1, SeqCst);
        slots::wake(&pool.bell);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A tracer is a thread. If none can be started, dropping `work` tells the agent or the command so.
fn in_tracer(work: impl FnOnce() + Send + 'static) {
    _ = thread::Builder::new().name("exec".into()).stack_size(256 << 10).spawn(work);
}

impl<C: Client> Shared<C> {
    fn run(&self) {
        threads::hurry();
        let (pool, mut reclaimed) = (&self.pool, Instant::now());
        pool.server
            .set([std::process::id(), rustix::thread::gettid().as_raw_pid().cast_unsigned()]);
        loop {
            let (bell, is_closed) = (pool.bell.load(SeqCst), pool.is_closed.load(SeqCst) != 0);
            let mut ended = Vec::new();
            if reclaimed.elapsed() >= RECLAIM_INTERVAL {
                (ended, reclaimed) = (slots::of_ended_threads(pool), Instant::now());
            }
            let pause = self.serve().client.tick(pool);
            for (index, state) in ended {
                _ = pool.states[index].compare_exchange(state, 0, SeqCst, Relaxed);
            }
            if is_closed {
                return;
            }
            slots::wait(&pool.bell, bell, pause);
        }
    }

    fn serve(&self) -> MutexGuard<'_, State<C>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.pool.heartbeat.fetch_add(1, Relaxed);
        for request in slots::take_all(&self.pool) {
            self.answer(&mut state, request);
            self.pool.heartbeat.fetch_add(1, Relaxed);
        }
        state
    }

    fn answer(&self, State { client, hooks, parts }: &mut State<C>, mut request: Request) {
        let message = request.message;
        match message.kind {
            kind::STARTED | kind::LOADED => {
                (message.kind == kind::STARTED).then(|| client.started(&message));
                let process = request.is_awaited.then(|| Remote::new(&mut request));
                let Some(Ok(mut process)) = process else { return };
                let hooked = hooks.install(&mut process);
                let counters =
                    (hooked != hooks::IMPOSSIBLE).then(|| client.loaded(&message, &mut process));
                request.message.answer = [hooked, counters.unwrap_or(0)];
            }
            kind::BEGAN => request.message.answer[1] = client.began(&message),
            kind::EXEC if request.is_awaited => self.follow_exec(request),
            kind::LEFT => {
                let obstacle = Obstacle::of(message.arguments[0]);
                self.obstacles.note(obstacle);
                (obstacle != Obstacle::Foreign).then(|| client.left(&message));
            }
            kind::SAMPLE => {
                parts.clear();
                request.take_parts(parts);
                client.sampled(&message, parts);
            }
            _ => {}
        }
    }

    fn follow_exec(&self, mut request: Request) {
        let (pool_id, obstacles) = (self.pool.id(), self.obstacles.clone());
        in_tracer(move || {
            let seized = exec::seize(request.message.tid, &exec::program_of(&request.message));
            request.message.answer[0] = seized.is_ok().into();
            drop(request);
            let followed =
                seized.map_err(|(obstacle, _)| obstacle).and_then(|()| exec::follow(pool_id));
            followed.unwrap_or_else(|it| obstacles.note(it));
        });
    }
}
