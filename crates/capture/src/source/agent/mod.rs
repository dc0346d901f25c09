//! Samples that the [agent](profiler_agent) takes inside a command, and the sleeps that `/proc` shows of its threads.

mod crowding;
mod mappings;
mod pace;
mod session;
mod sleeps;

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use profiler_agent::pool::{
    MAX_HINTS, MAX_IMAGES, MAX_WALK_PROGRAMS, Settings, Takeover, ThreadHint,
};
use profiler_common::{StackHint, interpreter::Binding, mix, walk_program::WalkProgram};
use profiler_inject::{Obstacle, Server};
use profiler_profile::Event;
use profiler_sys::{
    launch::Gate,
    proc,
    thread_files::{ThreadFiles, nanos_of_ticks},
};

use self::session::Session;
use super::{Options, perf::Perf, queue::Queue};
use crate::{attributes::clock_period, support::Release};

/// From here on, x86-64 raises a CPU timer's signal only when the thread is on its way out of the kernel. Before, it
/// may do so in the middle of a system call, which then returns early.
const FIRST_WITH_DEFERRED_TIMERS: [u32; 3] = [5, 10, 0];

pub struct Agents {
    server: Server<Session>,
    has_perf: bool,
    /// The IDs of the walk programs in the pool, and the next to be replaced.
    walk_programs: ([u64; MAX_WALK_PROGRAMS], usize),
}

impl Agents {
    pub fn start(options: &Options, perf: Option<&Perf>, queue: Arc<Queue>) -> io::Result<Self> {
        let period = clock_period(options.frequency);
        let settings = Settings {
            period: if options.events.has(Event::CPU) { period } else { 0 },
            times_kernel: (Release::running().version >= FIRST_WITH_DEFERRED_TIMERS).into(),
            takes_kernel: perf.is_none_or(|it| !it.sees_kernel).into(),
            has_perf: perf.is_some().into(),
            ..Settings::default()
        };
        let session = Session::new(options, &settings, queue);
        let server = Server::start(settings, session)?;
        Ok(Self { server, has_perf: perf.is_some(), walk_programs: Default::default() })
    }

    pub fn launch(&self, gate: Gate) {
        self.server.launch(gate, self.has_perf);
    }

    /// Puts all that has been sent in the queue. Returns the periods for which the pool has had no room.
    pub fn read(&self) -> u64 {
        self.server.with_client(|_| self.server.pool().lost.swap(0, Relaxed))
    }

    /// For each thread of a process, the CPU time since its last sample. A timer's signal waits for the end of a system
    /// call, however long that takes. What was sent before is in the queue when this returns.
    pub fn unreported_nanos(&self, pid: u32) -> Vec<u64> {
        let used_by = |tid: u32| {
            let stat = ThreadFiles::new(pid, tid, false).stat()?;
            Some((tid, nanos_of_ticks(stat.utime + stat.stime)))
        };
        let used = Vec::from_iter(proc::threads_of(pid).into_iter().filter_map(used_by));
        self.server.with_client(|session| {
            let since_sample =
                |(tid, used): (u32, u64)| Some(used.saturating_sub(session.reported_nanos(tid)?));
            used.into_iter().filter_map(since_sample).collect()
        })
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        self.server.obstacles()
    }

    pub fn set_hint(&self, tid: u32, hint: Option<StackHint>) {
        let entry = &self.server.pool().hints[tid as usize % MAX_HINTS];
        if hint.is_some() || entry.get().tid == tid.into() {
            entry.set(hint.map(|hint| ThreadHint { tid: tid.into(), hint }).unwrap_or_default());
        }
    }

    /// See [`crowding`].
    pub fn is_crowded(&self) -> bool {
        self.server.with_client(|session| session.crowding.is_notable)
    }

    /// Has the agent take all samples of a process and its forks: at once, or from when it finds frames of `interpreter`.
    /// `key` is a sample's `image`, which the queue makes its PID.
    pub fn take_over(&mut self, key: u64, interpreter: Option<(Binding, Arc<WalkProgram>)>) {
        let binding = interpreter.as_ref().map(|(binding, walk_program)| Binding {
            id: walk_program.id,
            slot: self.slot_of(walk_program),
            ..*binding
        });
        let pool = self.server.pool();
        self.server.with_client(|session| {
            let Some(image) = session.take_over(key as u32, interpreter) else { return };
            let entry = &pool.takeovers[image as usize % MAX_IMAGES];
            let before = Some(entry.get()).filter(|it| it.image == image).unwrap_or_default();
            entry.set(match binding {
                Some(binding) => Takeover { image, binding, ..before },
                None => Takeover { image, is_active: 1, ..before },
            });
        });
    }

    /// For one process of an image that has been told of an interpreter.
    pub fn bind_process(&mut self, pid: u32, binding: Binding, walk_program: Arc<WalkProgram>) {
        let placed = Binding { id: walk_program.id, slot: self.slot_of(&walk_program), ..binding };
        let image = self.server.with_client(|it| it.bind_process(pid, (binding, walk_program)));
        if let Some(image) = image.map(|it| mix(it, pid.into())) {
            let entry = &self.server.pool().own_bindings[pid as usize % MAX_IMAGES];
            entry.set(Takeover { image, binding: placed, ..Takeover::default() });
        }
    }

    fn slot_of(&mut self, walk_program: &WalkProgram) -> u32 {
        let (ids, next) = &mut self.walk_programs;
        let slot = ids.iter().position(|id| *id == walk_program.id).unwrap_or_else(|| {
            let slot = std::mem::replace(next, (*next + 1) % MAX_WALK_PROGRAMS);
            ids[slot] = walk_program.id;
            self.server.pool().walk_programs[slot].write_from(bytemuck::bytes_of(walk_program));
            slot
        });
        slot as u32
    }

    pub fn resend_code(&self) {
        self.server.pool().code_epoch.fetch_add(1, Relaxed);
        self.server.with_client(|session| session.sleeps.reader.forget_code());
    }
}
