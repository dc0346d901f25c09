//! Finds the sleeps of a command's threads in `/proc`. No thread is stopped or woken for that.

use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_common::{Sample, StackHint, interpreter::Binding, walker::Walker};
use profiler_settings::Event;
use profiler_sys::thread_files::{Blocked, Runs, ThreadFiles};

use super::super::queue::Queue;
use crate::{
    RawSample,
    sideband::{Change, task_name},
    still::{interpreter::Reader, stack},
};

/// The most that is copied of a large stack. A sleep is sampled once, so no hint could come in time.
const HEAD: StackHint = StackHint { head: 16 << 20, windows: [0; _] };

pub struct Thread {
    pub pid: u32,
    files: ThreadFiles,
    /// Where its stack may end: at its thread pointer, or with the process's first stack.
    pub stack_ends: [u64; 2],
    /// What an interpreter's walker remembers of it.
    memo: u64,
    /// As of the sleep that has been sampled.
    asleep_at: Option<Runs>,
}

/// What a look at a thread finds.
pub enum State {
    Ended,
    /// In a sleep that has not been sampled.
    Asleep(Blocked, Runs),
    Other,
}

impl Thread {
    pub fn new(pid: u32, tid: u32, keeps_files: bool) -> Self {
        let files = ThreadFiles::new(pid, tid, keeps_files);
        Self { pid, files, stack_ends: [0; 2], memo: 0, asleep_at: None }
    }

    /// Only a process's first thread stays as a zombie.
    pub fn has_ended(&self, tid: u32) -> bool {
        !profiler_sys::threads::exists(self.pid, tid)
            || (tid == self.pid && self.files.stat().is_none_or(|it| it.state == 'Z'))
    }

    /// Also reports the end of a sleep that has been sampled.
    pub fn look(&mut self, tid: u32, queue: &Queue) -> State {
        let Some(runs) = self.files.runs() else { return State::Ended };
        if self.asleep_at.is_some_and(|it| it.count == runs.count) {
            return State::Other;
        }
        self.end_sleep(tid, queue);
        match self.files.stat().map(|it| it.state) {
            None | Some('Z' | 'X') => State::Ended,
            Some('S' | 'D') => {
                self.files.blocked().map_or(State::Other, |it| State::Asleep(it, runs))
            }
            _ => State::Other,
        }
    }

    /// If it still sleeps, that is sampled anew.
    pub fn end_sleep(&mut self, tid: u32, queue: &Queue) {
        if self.asleep_at.take().is_some() {
            queue.report_now(Change::WakeUp { tid, woken: None });
        }
    }
}

#[derive(Default)]
pub struct Sleeps {
    pub reader: Reader,
    buffer: Vec<u8>,
}

impl Sleeps {
    /// The thread may wake at any moment, and then gives no sample.
    pub fn sample(
        &mut self,
        (tid, thread): (u32, &mut Thread),
        (place, runs): (Blocked, Runs),
        interpreter: Option<&(Binding, Arc<Walker>)>,
        queue: &Queue,
    ) -> Option<RawSample> {
        let mut sample = RawSample::new(Sample {
            pid: thread.pid,
            tid,
            event: Event::OFF_CPU.index().into(),
            weight: 1,
            registers: place.registers(),
            ..Zeroable::zeroed()
        });
        sample.lacks_registers = true;
        stack::copy(&mut sample, thread.stack_ends, &HEAD, &mut self.buffer);
        // It says nothing of what the agent's samples need.
        sample.header.flags &= !profiler_common::sample_flag::PARTIAL_STACK;
        if let Some((binding, walker)) = interpreter {
            let own = (thread.stack_ends, &mut thread.memo);
            let mut send = |record| queue.add_for_runtime(record);
            self.reader.attach_frames(&mut sample, own, binding, walker, &mut send);
        }
        queue.rename(tid, task_name(thread.files.stat()?.comm.as_bytes()));
        let is_still_there = thread.files.runs()?.count == runs.count;
        thread.asleep_at = is_still_there.then_some(runs);
        is_still_there.then_some(sample)
    }
}
