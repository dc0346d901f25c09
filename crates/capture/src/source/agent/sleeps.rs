//! Finds the sleeps of a command's threads in `/proc`. No thread is stopped or woken for that.

use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_common::{
    Sample, StackHint, event::Awaited, interpreter::Binding, sample_flag, walk_program::WalkProgram,
};
use profiler_profile::Event;
use profiler_sys::thread_files::{Blocked, Runs, ThreadFiles};

use super::{super::queue::Queue, crowding::STRETCH_NANOS};
use crate::{
    Accounted, RawSample,
    sideband::{Change, ProcessEvent, task_name},
    still::{interpreter::Reader, stack},
};

/// The most that is copied of a large stack. A sleep is sampled once, so no hint could come in time.
const HEAD: StackHint = StackHint { head: 16 << 20, windows: [0; _] };

pub struct Thread {
    pub pid: u32,
    files: ThreadFiles,
    /// Where its stack may end: at its thread pointer, or with the process's first stack.
    pub stack_ends: [u64; 2],
    /// The agent's. A wait there is not the program's.
    pub own_code: [u64; 2],
    /// Its CPU time when the agent last heard of it.
    pub reported_nanos: u64,
    /// As of the start of its current [stretch](super::crowding::STRETCH_NANOS).
    stretch: Runs,
    /// What an interpreter's walk program remembers of it.
    memo: u64,
    /// As of the sleep that has been sampled.
    asleep_at: Option<Runs>,
}

/// What a look at a thread finds.
pub enum State {
    Ended,
    /// In a sleep that has not been sampled. Its place is unknown if it has just ended.
    Asleep(Option<Blocked>, Runs),
    Other,
}

impl Thread {
    pub fn new(pid: u32, tid: u32, keeps_files: bool) -> Self {
        let files = ThreadFiles::new(pid, tid, keeps_files);
        let (stack_ends, own_code, reported_nanos, stretch, memo, asleep_at) = Default::default();
        Self { pid, files, stack_ends, own_code, reported_nanos, stretch, memo, asleep_at }
    }

    /// The readings at both ends of a stretch, if one has ended.
    pub fn end_stretch(&mut self) -> Option<(Runs, Runs)> {
        let is_over = self.reported_nanos >= self.stretch.cpu_nanos + STRETCH_NANOS;
        let runs = is_over.then(|| self.files.runs())??;
        Some((std::mem::replace(&mut self.stretch, runs), runs))
    }

    /// Only a process's first thread stays as a zombie.
    pub fn has_ended(&self, tid: u32) -> bool {
        !profiler_sys::threads::exists(self.pid, tid)
            || (tid == self.pid && self.files.stat().is_none_or(|it| it.state == 'Z'))
    }

    /// Also reports the end of a sleep that has been sampled.
    pub fn look(&mut self, tid: u32, time: u64, queue: &Queue) -> State {
        let Some(runs) = self.files.runs() else { return State::Ended };
        if self.asleep_at.is_some_and(|it| it.count == runs.count) {
            return State::Other;
        }
        self.end_sleep(tid, time, queue);
        let stat = self.files.stat();
        stat.iter().for_each(|it| queue.rename(tid, task_name(it.comm.as_bytes())));
        match stat.map(|it| it.state) {
            None | Some('Z' | 'X') => State::Ended,
            Some('S' | 'D') => match self.files.blocked() {
                Some(place) if (self.own_code[0]..self.own_code[1]).contains(&place.ip) => {
                    State::Other
                }
                place => State::Asleep(place, runs),
            },
            _ => State::Other,
        }
    }

    /// Of a read or a write, by its descriptor. The kernel's frames would tell, but only root may see those.
    fn awaited_by_transfer(&self, place: Blocked) -> Option<Awaited> {
        // read, write, pread64, pwrite64, readv, writev, sendfile, splice, preadv, pwritev, preadv2 and pwritev2.
        let is_transfer = matches!(place.call, 0 | 1 | 17..=20 | 40 | 275 | 295 | 296 | 327 | 328);
        let target = is_transfer.then(|| self.files.target_of(place.arguments[0]))??;
        let is_one_of = |starts: &[&str]| starts.iter().any(|it| target.starts_with(it));
        if is_one_of(&["socket:", "pipe:"]) {
            Some(Awaited::Network)
        } else if is_one_of(&["anon_inode:", "/dev/pts/", "/dev/tty"]) {
            Some(Awaited::Work)
        } else {
            // Asking for the file's type could hang as the thread does. A named pipe's sleep can be interrupted.
            (self.files.stat()?.state == 'D').then_some(Awaited::Disk)
        }
    }

    /// If it still sleeps, that is sampled anew.
    pub fn end_sleep(&mut self, tid: u32, time: u64, queue: &Queue) {
        if self.asleep_at.take().is_some() {
            queue.report(ProcessEvent { time, change: Change::WakeUp { tid, woken: None } });
        }
    }
}

#[derive(Default)]
pub struct Sleeps {
    pub reader: Reader,
    buffer: Vec<u8>,
}

impl Sleeps {
    /// A sleep counts from the look that finds it until the look that does not, which is right on average. If it ends
    /// before its stack has been copied, it has none.
    pub fn sample(
        &mut self,
        (tid, thread): (u32, &mut Thread),
        (place, runs, time): (Option<Blocked>, Runs, u64),
        interpreter: Option<&(Binding, Arc<WalkProgram>)>,
        queue: &Queue,
    ) -> RawSample {
        let registers = place.map(|it| it.registers()).unwrap_or_default();
        let event = Event::OFF_CPU.index().into();
        let header = Sample {
            pid: thread.pid,
            tid,
            time,
            event,
            weight: 1,
            registers,
            ..Zeroable::zeroed()
        };
        let awaited = place.and_then(|it| thread.awaited_by_transfer(it));
        let mut sample = RawSample { lacks_registers: true, awaited, ..RawSample::new(header) };
        thread.asleep_at = Some(runs);
        if place.is_some() {
            stack::copy(&mut sample, thread.stack_ends, &HEAD, &mut self.buffer);
            // It says nothing of what the agent's samples need.
            sample.header.flags &= !sample_flag::PARTIAL_STACK;
        }
        if let Some((binding, walk_program)) = interpreter.filter(|_| place.is_some()) {
            let own = (thread.stack_ends, &mut thread.memo);
            let mut send = |record| queue.add_for_runtime(record);
            self.reader.attach_frames(&mut sample, own, binding, walk_program, &mut send);
        }
        if place.is_some() && thread.files.runs().is_some_and(|it| it.count == runs.count) {
            return sample;
        }
        let bare = RawSample::new(Sample { flags: sample_flag::NO_USER_STACK, ..header });
        RawSample { accounted: Some(Accounted::Missed), awaited, ..bare }
    }
}
