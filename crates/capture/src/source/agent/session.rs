//! Makes samples and process events of what the agents send.

use std::{sync::Arc, time::Duration};

use bytemuck::Zeroable;
use profiler_agent::{
    message::{Message, Part, flag},
    pool::{Pool, Settings},
};
use profiler_common::{
    Sample, interpreter::Binding, record_kind, sample_flag, walk_program::WalkProgram,
};
use profiler_inject::Client;
use profiler_profile::Event;
use profiler_sys::{self as sys, SECOND, bytes::read};
use rustc_hash::FxHashMap;

use super::{
    super::{
        Options,
        queue::{Agent, Queue},
    },
    crowding::{Crowding, Spinning},
    mappings::Mappings,
    pace::Pace,
    sleeps::{Sleeps, State, Thread},
};
use crate::{
    Accounted, RawSample,
    attributes::clock_period,
    sideband::{Change, ProcessEvent},
};

const MAX_THREADS_WITH_OPEN_FILES: usize = 128;
const MAX_THREADS: usize = 1 << 16;
/// How often the threads are looked at, unless their sleeps are sampled.
const LOOK_NANOS: u64 = SECOND / 4;
/// How often the pool is read. An interpreter that starts late has no frames until then.
const READ_INTERVAL: Duration = Duration::from_millis(50);
/// A new program's first samples are wanted soon, as they tell whether it is an interpreter. For so long after one has
/// started, the pool is read this often.
const EAGER_NANOS: u64 = SECOND / 4;
const EAGER_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
struct Process {
    image: u64,
    threads: usize,
    mappings: Mappings,
    interpreter: Option<(Binding, Arc<WalkProgram>)>,
    is_taken_over: bool,
    spinning: Spinning,
}

pub struct Session {
    queue: Arc<Queue>,
    /// If set, perf events report processes and their mappings.
    has_perf: bool,
    /// Whether the agents sample time in the kernel.
    takes_kernel: bool,
    period: u64,
    youth: u64,
    samples_sleeps: bool,
    threads: FxHashMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    pub sleeps: Sleeps,
    pub crowding: Crowding,
    pace: Pace,
    eager_until: u64,
}

/// See [`Part`].
fn parts_of(mut bytes: &[u8]) -> impl Iterator<Item = (Part, &[u8])> {
    std::iter::from_fn(move || {
        let part: Part = read(bytes, 0)?;
        let (padded, rest) =
            bytes[size_of::<Part>()..].split_at_checked((part.len as usize).next_multiple_of(8))?;
        bytes = rest;
        Some((part, &padded[..part.len as usize]))
    })
}

impl Session {
    pub fn new(options: &Options, settings: &Settings, queue: Arc<Queue>) -> Self {
        let (period, samples_sleeps) =
            (clock_period(options.frequency), options.events.has(Event::OFF_CPU));
        let pace =
            Pace::new(if samples_sleeps { period } else { LOOK_NANOS }, sys::monotonic_nanos());
        let (threads, processes, sleeps, crowding, eager_until) = Default::default();
        Self {
            queue,
            has_perf: settings.has_perf != 0,
            takes_kernel: settings.times_kernel != 0 && settings.takes_kernel != 0,
            period,
            youth: settings.youth(),
            samples_sleeps,
            threads,
            processes,
            sleeps,
            crowding,
            pace,
            eager_until,
        }
    }

    fn report(&self, time: u64, change: Change) {
        if !self.has_perf {
            self.queue.report(ProcessEvent { time: time.min(sys::monotonic_nanos()), change });
        }
    }

    fn set_youth(&self, message: &Message, youth: u64) {
        if self.has_perf {
            self.queue.set_youth(message.pid, message.time, youth);
        }
    }

    fn add_thread(
        &mut self,
        Message { pid, tid, time, cpu_nanos, thread_pointer, first_stack_end, own_code, .. }: &Message,
    ) {
        self.end_thread(*tid, *time);
        if self.threads.len() < MAX_THREADS {
            let keeps_files =
                self.samples_sleeps && self.threads.len() < MAX_THREADS_WITH_OPEN_FILES;
            self.queue.note_sampled(*pid, |it| it.has_agent = self.takes_kernel);
            let thread =
                self.threads.entry(*tid).insert_entry(Thread::new(*pid, *tid, keeps_files));
            let thread = thread.into_mut();
            (thread.stack_ends, thread.own_code) = ([*thread_pointer, *first_stack_end], *own_code);
            thread.reported_nanos = *cpu_nanos;
            self.processes.entry(*pid).or_default().threads += 1;
        }
    }

    fn forget_thread(&mut self, tid: u32) -> Option<u32> {
        let Thread { pid, .. } = self.threads.remove(&tid)?;
        let process = self.processes.get_mut(&pid)?;
        process.threads -= 1;
        if process.threads == 0 {
            self.processes.remove(&pid);
        }
        Some(pid)
    }

    fn end_thread(&mut self, tid: u32, time: u64) {
        if let Some(pid) = self.forget_thread(tid) {
            self.report(time, Change::Exit { pid, tid });
        }
    }

    /// Returns the process's image. `None` if it has no agent.
    pub fn take_over(
        &mut self,
        pid: u32,
        interpreter: Option<(Binding, Arc<WalkProgram>)>,
    ) -> Option<u64> {
        let image = self.processes.get(&pid).map(|it| it.image).filter(|it| *it != 0)?;
        for (pid, process) in self.processes.iter_mut().filter(|(_, it)| it.image == image) {
            if interpreter.is_some() {
                process.interpreter = interpreter.clone();
            } else {
                process.is_taken_over = true;
                self.queue.set_taken_over(*pid, true);
            }
        }
        // Their sleeps were sampled without its frames.
        for (tid, thread) in self.threads.iter_mut().filter(|_| interpreter.is_some()) {
            if self.processes.get(&thread.pid).is_some_and(|it| it.image == image) {
                thread.end_sleep(*tid, sys::monotonic_nanos(), &self.queue);
            }
        }
        Some(image)
    }

    /// Returns the process's image.
    pub fn bind_process(
        &mut self,
        pid: u32,
        interpreter: (Binding, Arc<WalkProgram>),
    ) -> Option<u64> {
        let process = self.processes.get_mut(&pid)?;
        process.interpreter = Some(interpreter);
        Some(process.image)
    }

    /// The CPU time that a thread had at its last sample.
    pub fn reported_nanos(&self, tid: u32) -> Option<u64> {
        self.threads.get(&tid).map(|it| it.reported_nanos)
    }

    fn refresh_mappings(&mut self, (pid, tid): (u32, u32), ip: u64, time: u64, must: bool) {
        let Some(process) = self.processes.get_mut(&pid).filter(|_| !self.has_perf) else { return };
        for region in process.mappings.refresh((pid, tid), ip, must) {
            self.report(time, Change::Map { pid, region });
        }
    }

    fn check_crowding(&mut self, Message { pid, tid, time, .. }: &Message) {
        let process = self.processes.get_mut(pid).filter(|it| it.is_taken_over || !self.has_perf);
        if let Some(process) = process
            && let Some((before, after)) = self.threads.get_mut(tid).and_then(Thread::end_stretch)
        {
            self.crowding.add(before, after, || process.spinning.check(*pid, *time));
        }
    }

    fn look_at_threads(&mut self) {
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            let time = sys::monotonic_nanos();
            let state = match self.samples_sleeps {
                true => thread.look(tid, time, &self.queue),
                false if thread.has_ended(tid) => State::Ended,
                false => State::Other,
            };
            match state {
                State::Ended => self.end_thread(tid, u64::MAX),
                State::Asleep(place, runs) => {
                    let pid = thread.pid;
                    let interpreter =
                        self.processes.get(&pid).and_then(|it| it.interpreter.as_ref());
                    let sample = self.sleeps.sample(
                        (tid, thread),
                        (place, runs, time),
                        interpreter,
                        &self.queue,
                    );
                    place.inspect(|it| self.refresh_mappings((pid, tid), it.ip, time, false));
                    self.queue.add(sample);
                }
                State::Other => {}
            }
        }
    }
}

impl Client for Session {
    fn started(&mut self, message: &Message) {
        let Message { pid, time, name, image, .. } = *message;
        if self.processes.contains_key(&pid) {
            // All its threads have ended, and this one has taken the first's number.
            let former = self.threads.iter().filter(|(_, it)| it.pid == pid).map(|(tid, _)| *tid);
            for tid in Vec::from_iter(former) {
                if tid == pid { _ = self.forget_thread(tid) } else { self.end_thread(tid, time) }
            }
        } else if let Some(parent) = sys::proc::stat(pid).map(|it| it.ppid.cast_unsigned()) {
            self.report(
                time,
                Change::Fork { pid, tid: pid, parent_pid: parent, parent_tid: parent },
            );
        }
        self.report(time, Change::Exec { pid, name });
        self.set_youth(message, self.youth);
        self.add_thread(message);
        self.processes.entry(pid).and_modify(|it| it.image = image);
        self.eager_until = sys::monotonic_nanos() + EAGER_NANOS;
    }

    fn loaded(&mut self, message: &Message, _: &mut profiler_inject::Remote<'_>) -> u64 {
        self.threads.entry(message.tid).and_modify(|it| it.stack_ends[0] = message.thread_pointer);
        // A program that only sleeps gives no sample that would have them read.
        if self.samples_sleeps {
            self.refresh_mappings((message.pid, message.tid), 0, message.time, true);
        }
        0
    }

    fn began(&mut self, message: &Message) -> u64 {
        let Message { pid, tid, time, image, arguments: [parent, _], .. } = *message;
        let parent = parent as u32;
        self.add_thread(message);
        self.report(time, Change::Fork { pid, tid, parent_pid: parent, parent_tid: parent });
        if pid == tid {
            // Its threads' first samples can come before perf's record of the fork.
            self.queue.rename(pid, message.name);
            let inherited = self.processes.get(&parent).filter(|it| it.image == image).cloned();
            let process = Process { image, threads: 1, ..inherited.unwrap_or_default() };
            self.processes.entry(pid).and_modify(|it| *it = process);
        }
        0
    }

    fn sampled(&mut self, message: &Message, parts: &[u8]) {
        let Message { pid, tid, time, flags, arguments: [count, stack_end], .. } = *message;
        let is_in_kernel = flags & flag::IN_KERNEL != 0;
        self.threads.entry(tid).and_modify(|it| {
            (it.stack_ends[0], it.reported_nanos) = (message.thread_pointer, message.cpu_nanos);
        });
        if self.has_perf {
            let [start, end] = message.own_code;
            self.queue
                .set_agent(pid, Some(Agent { code: start..end, takes_calls: self.takes_kernel }));
        }
        if flags & flag::TAKES_OVER != 0 {
            self.take_over(pid, None);
        }
        // The agent sends each function once, with whichever sample first has it.
        for (_, bytes) in parts_of(parts).filter(|(it, _)| it.kind == record_kind::RUNTIME) {
            self.queue.add_for_runtime(bytes.into());
        }
        if flags & flag::IS_LEFT_TO_PERF != 0 {
            return;
        }
        self.check_crowding(message);
        self.queue.note_sampled(pid, |it| {
            let periods = if is_in_kernel { &mut it.kernel } else { &mut it.own_code };
            *periods = periods.saturating_add(count);
        });
        let mut sample = RawSample::new(Sample {
            pid,
            tid,
            time: time.min(sys::monotonic_nanos()),
            flags: flags & !flag::ALL,
            weight: self.period,
            stack_end,
            registers: profiler_common::from_words(profiler_common::words_of(&message.registers)),
            ..Zeroable::zeroed()
        });
        sample.count = count;
        sample.accounted = match flags & sample_flag::NO_USER_STACK {
            _ if is_in_kernel => Some(Accounted::Kernel),
            0 => None,
            _ => Some(Accounted::Missed),
        };
        for (part, bytes) in parts_of(parts) {
            match part.kind {
                record_kind::STACK_CHUNK => sample.stack.push(part.address, bytes),
                record_kind::ATTACHMENT => sample.attachment.extend(bytes),
                _ => {}
            }
        }
        self.refresh_mappings(
            (pid, tid),
            message.registers.ip,
            time,
            flags & flag::NEW_MAPPINGS != 0,
        );
        self.queue.rename(tid, message.name);
        self.queue.add(sample);
    }

    fn left(&mut self, message: &Message) {
        self.queue.set_taken_over(message.pid, false);
        self.queue.set_agent(message.pid, None);
        self.set_youth(message, 0);
        self.processes.entry(message.pid).and_modify(|it| it.image = 0);
    }

    fn tick(&mut self, _: &Pool) -> Duration {
        let now = sys::monotonic_nanos();
        if now >= self.pace.next_tick {
            self.look_at_threads();
            // Beside many busy processes, this thread gets little of a CPU, and needs that for the samples.
            self.pace.advance(now, sys::monotonic_nanos() - now);
        }
        let until_look =
            Duration::from_nanos(self.pace.next_tick.saturating_sub(sys::monotonic_nanos()));
        until_look.min(if now < self.eager_until { EAGER_INTERVAL } else { READ_INTERVAL })
    }
}
