//! Between the threads that take samples without eBPF and the sampler, which may fall behind for a while: beside a
//! hundred busy processes, it gets a hundredth of the time.

use std::{
    collections::{BTreeMap, VecDeque},
    fs, io,
    ops::Range,
    os::fd::OwnedFd,
    sync::{Mutex, MutexGuard, PoisonError},
};

use profiler_agent::message::is_after_call;
use profiler_common::UserRegisters;
use profiler_profile::Event;
use profiler_sys::{self as sys, SECOND};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};

use super::{Counts, Drained, Inbox, owners::Owners};
use crate::{
    Cgroup, RawSample,
    sideband::{Change, ProcessEvent, task_name},
};

const MAX_BYTES: usize = 256 << 20;
const MAX_EVENTS: usize = 1 << 18;
const MAX_THREADS: usize = 1 << 16;
/// The most samples that are handed on at once.
const MAX_DRAIN: usize = 64;
/// The sampler is woken at most this often.
const BELL_NANOS: u64 = SECOND / 50;
/// What has ended is remembered for this long, as its last samples may still come.
const LINGER_NANOS: u64 = 10 * SECOND;

/// What the eBPF program would read from the task.
#[derive(Clone, Copy, Default)]
struct Thread {
    name: [u8; 16],
    /// When it was forked; 0 if that was before the recording.
    born: u64,
    /// Until then its agent samples its own code in place of perf events.
    young_until: u64,
    /// Set for the first thread of a process that has an agent: see [`Settings::youth`](profiler_agent::pool::Settings::youth).
    youth: u64,
}

/// Which of a process's perf samples its agent makes unnecessary.
pub struct Agent {
    /// Its own code, whose time is not the program's.
    pub code: Range<u64>,
    /// An interrupt that waited for a system call to end finds the thread just after that. The agent counts such time as
    /// the kernel's.
    pub takes_calls: bool,
}

impl Agent {
    fn covers(&self, registers: &UserRegisters) -> bool {
        let registers = profiler_common::from_words(profiler_common::words_of(registers));
        (self.takes_calls && is_after_call(&registers)) || self.code.contains(&registers.ip)
    }
}

/// The periods of a process's CPU time that samples stand for.
#[derive(Default)]
pub struct Sampled {
    pub own_code: u64,
    pub kernel: u64,
    /// Set if an agent has begun to sample its time in the kernel.
    pub has_agent: bool,
}

#[derive(Default)]
struct State {
    samples: VecDeque<RawSample>,
    bytes: usize,
    events: Vec<ProcessEvent>,
    for_runtimes: Vec<Vec<u8>>,
    threads: FxHashMap<u32, Thread>,
    /// Each with when it exited, the earliest first.
    exited: VecDeque<(u64, u32)>,
    /// Each with its parent, if it has just been forked.
    new_processes: Vec<(u32, Option<u32>)>,
    /// By process: when its agent samples it in place of perf events.
    taken_over: FxHashMap<u32, Range<u64>>,
    /// By process: the samples of CPU time that the accounts have not heard of.
    sampled: FxHashMap<u32, Sampled>,
    agents: FxHashMap<u32, Agent>,
    /// By time and process: the agents that have started or left since the last perf record, each with its youth.
    youths: BTreeMap<(u64, u32), u64>,
    /// Set if the samples are of any user's processes.
    owners: Option<Owners>,
    rung: u64,
    taken: u64,
    lost: u64,
}

/// Times are on the monotonic clock.
pub struct Queue {
    state: Mutex<State>,
    pub bell: OwnedFd,
    uid: u32,
}

fn read_name(tid: u32) -> [u8; 16] {
    let name = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
    task_name(name.trim_ascii_end().get(..15).unwrap_or(name.trim_ascii_end()))
}

impl State {
    /// Of a whole machine's threads, the names are read when they are first needed.
    fn thread(&mut self, tid: u32) -> Option<Thread> {
        if self.owners.is_some() && self.threads.len() < 2 * MAX_THREADS {
            self.threads
                .entry(tid)
                .or_insert_with(|| Thread { name: read_name(tid), ..Thread::default() });
        }
        self.threads.get(&tid).copied()
    }

    /// An agent's messages come sooner than the perf records from before them.
    fn follow_agents_until(&mut self, time: u64) {
        while let Some(next) = self.youths.first_entry().filter(|it| it.key().0 <= time) {
            let ((since, pid), youth) = next.remove_entry();
            let thread = self.threads.entry(pid).or_default();
            (thread.youth, thread.young_until) = (youth, since + youth);
        }
    }

    fn follow(&mut self, event: ProcessEvent) {
        self.follow_agents_until(event.time);
        match (&mut self.owners, &event.change) {
            (Some(owners), Change::Fork { pid, tid, parent_pid, .. }) if pid == tid => {
                owners.fork(*pid, *parent_pid)
            }
            (Some(owners), Change::Exec { pid, .. }) => owners.exec(*pid),
            (Some(owners), Change::Lost { .. }) => owners.doubt_all(),
            _ => {}
        }
        if let Change::Exit { pid, tid } = event.change
            && pid == tid
        {
            self.agents.remove(&pid);
        }
        let has_room = self.new_processes.len() < MAX_THREADS && self.owners.is_none();
        match event.change {
            Change::Fork { pid, tid, parent_pid, parent_tid } => {
                let name = self.thread(parent_tid).map(|it| it.name).unwrap_or_default();
                let youth = self.threads.get(&parent_pid).map_or(0, |it| it.youth);
                let (born, young_until) = (event.time, event.time + youth);
                self.threads.insert(tid, Thread { name, born, young_until, youth });
                self.new_processes
                    .extend((pid == tid && has_room).then_some((pid, Some(parent_pid))));
                if pid == tid {
                    self.set_taken_over(
                        pid,
                        self.is_taken_over(parent_pid, event.time),
                        event.time,
                    );
                }
            }
            Change::Exec { pid, name } => {
                let thread = self.threads.entry(pid).or_default();
                *thread = Thread { name, born: thread.born, ..Thread::default() };
                self.new_processes.extend(has_room.then_some((pid, None)));
                self.set_taken_over(pid, false, event.time);
                self.agents.remove(&pid);
            }
            Change::Rename { tid, name } => self.threads.entry(tid).or_default().name = name,
            // A process goes by its first thread, which may exit before the others.
            Change::Exit { pid, tid } if pid != tid || self.threads.len() > MAX_THREADS => {
                self.exited.push_back((event.time, tid))
            }
            Change::Lost { count } => {
                (self.taken, self.lost) = (self.taken + count, self.lost + count)
            }
            _ => {}
        }
        match self.events.get_mut(MAX_EVENTS) {
            Some(last) => last.change = Change::Lost { count: 1 },
            None => self.events.push(event),
        }
    }

    fn add(&mut self, mut sample: RawSample, uid: u32) {
        let header = &mut sample.header;
        // It is of another PID namespace, or has been reaped.
        if self.owners.is_some() && header.pid.cast_signed() <= 0 {
            return;
        }
        let [process, thread] = [header.pid, header.tid].map(|id| self.thread(id));
        let process = process.unwrap_or_default();
        (header.process_name, header.start_time) = (process.name, process.born);
        header.thread_name = thread.map_or(header.thread_name, |it| it.name);
        (header.uid, header.image) = (uid, header.pid.into());
        self.owners.iter_mut().for_each(|owners| owners.describe(header));
        self.taken += 1;
        if self.bytes < MAX_BYTES {
            self.bytes += size_of::<RawSample>() + sample.stack.size();
            self.samples.push_back(sample);
        } else {
            self.lost += 1;
        }
    }

    fn note_sampled(&mut self, pid: u32, change: impl FnOnce(&mut Sampled)) {
        if self.owners.is_none() && self.sampled.len() < MAX_THREADS {
            change(self.sampled.entry(pid).or_default());
        }
    }

    fn is_taken_over(&self, pid: u32, time: u64) -> bool {
        self.taken_over.get(&pid).is_some_and(|when| when.contains(&time))
    }

    fn set_taken_over(&mut self, pid: u32, is_taken_over: bool, time: u64) {
        match self.taken_over.get_mut(&pid).filter(|when| when.end == u64::MAX) {
            Some(when) if !is_taken_over && when.start <= time => when.end = time,
            None if is_taken_over => _ = self.taken_over.insert(pid, time..u64::MAX),
            _ => {}
        }
    }

    fn forget_before(&mut self, time: u64) {
        while let Some((exited, tid)) = self.exited.pop_front_if(|(exited, _)| *exited < time) {
            if self.threads.get(&tid).is_some_and(|it| it.born <= exited) {
                self.threads.remove(&tid);
            }
        }
        let is_crowded = self.taken_over.len() > MAX_THREADS;
        self.taken_over.retain(|pid, when| {
            when.end >= time && (!is_crowded || self.threads.contains_key(pid))
        });
    }
}

impl Queue {
    pub fn new() -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { state: Mutex::default(), bell, uid: rustix::process::getuid().as_raw() })
    }

    pub fn of_all_users() -> io::Result<Self> {
        let queue = Self::new()?;
        queue.lock().owners = Some(Owners::default());
        Ok(queue)
    }

    /// Process events are about to be missed.
    pub fn doubt_owners(&self) {
        self.lock().owners.iter_mut().for_each(Owners::doubt_all);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self, state: &mut State, now: u64) {
        if now >= state.rung + BELL_NANOS {
            state.rung = now;
            _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        }
    }

    /// For a thread that ran before the recording.
    pub fn learn_name(&self, tid: u32) {
        self.rename(tid, read_name(tid));
    }

    pub fn rename(&self, tid: u32, name: [u8; 16]) {
        self.lock().threads.entry(tid).or_default().name = name;
    }

    /// What perf events have reported. Of a process that its agent has taken over, the CPU time in its own code is left out.
    pub fn add_timed(&self, mut events: Vec<ProcessEvent>, mut samples: Vec<RawSample>) {
        if events.is_empty() && samples.is_empty() {
            return;
        }
        events.sort_by_key(|event| event.time);
        samples.sort_by_key(|sample| sample.header.time);
        let (mut state, mut events) = (self.lock(), events.into_iter().peekable());
        for sample in samples {
            let header = &sample.header;
            while let Some(event) = events.next_if(|event| event.time <= header.time) {
                state.follow(event);
            }
            state.follow_agents_until(header.time);
            let is_covered = state.is_taken_over(header.pid, header.time)
                || state.threads.get(&header.tid).is_some_and(|it| header.time < it.young_until)
                || state.agents.get(&header.pid).is_some_and(|it| it.covers(&header.registers));
            let is_time = header.event == Event::CPU.index().into();
            if is_time && !sample.kernel_frames.is_empty() {
                state.note_sampled(header.pid, |it| it.kernel += 1);
            } else if is_time && is_covered {
                continue;
            } else if is_time {
                state.note_sampled(header.pid, |it| it.own_code += 1);
            }
            state.add(sample, self.uid);
        }
        events.for_each(|event| state.follow(event));
        self.ring(&mut state, sys::monotonic_nanos());
    }

    pub fn report(&self, event: ProcessEvent) {
        self.lock().follow(event);
    }

    pub fn add(&self, mut sample: RawSample) {
        let mut state = self.lock();
        sample.header.sent = sample.header.time;
        state.add(sample, self.uid);
        self.ring(&mut state, sys::monotonic_nanos());
    }

    pub fn count_lost(&self, count: u64) {
        let state = &mut *self.lock();
        (state.taken, state.lost) = (state.taken + count, state.lost + count);
    }

    /// Takes their time here, so that nothing comes late for a drain.
    pub fn add_now(&self, samples: impl IntoIterator<Item = RawSample>) {
        for mut sample in samples {
            let mut state = self.lock();
            let now = sys::monotonic_nanos();
            (sample.header.time, sample.header.sent) = (now, now);
            state.add(sample, self.uid);
            self.ring(&mut state, now);
        }
    }

    /// Returns false if there is no room.
    pub fn add_for_runtime(&self, record: Vec<u8>) -> bool {
        let mut state = self.lock();
        let has_room = state.for_runtimes.len() < MAX_THREADS;
        state.for_runtimes.extend(has_room.then_some(record));
        has_room
    }

    /// Its forks inherit that, and an `exec` ends it.
    pub fn set_taken_over(&self, pid: u32, is_taken_over: bool) {
        self.lock().set_taken_over(pid, is_taken_over, sys::monotonic_nanos());
    }

    /// From `time` on, the process's new threads are left to its agent for so many nanoseconds. Its forks inherit that.
    pub fn set_youth(&self, pid: u32, time: u64, youth: u64) {
        let youths = &mut self.lock().youths;
        if youths.len() < MAX_EVENTS {
            youths.insert((time.min(sys::monotonic_nanos()), pid), youth);
        }
    }

    pub fn set_agent(&self, pid: u32, agent: Option<Agent>) {
        let agents = &mut self.lock().agents;
        if agents.len() >= MAX_THREADS {
            agents.clear();
        }
        match agent {
            Some(agent) => agents.insert(pid, agent),
            None => agents.remove(&pid),
        };
    }

    pub fn note_sampled(&self, pid: u32, change: impl FnOnce(&mut Sampled)) {
        self.lock().note_sampled(pid, change);
    }

    pub fn take_sampled(&self) -> FxHashMap<u32, Sampled> {
        std::mem::take(&mut self.lock().sampled)
    }

    /// Those that have begun, or run `exec`, since the last call.
    pub fn take_new_processes(&self) -> Vec<(u32, Option<u32>)> {
        std::mem::take(&mut self.lock().new_processes)
    }

    pub fn drain(&self, inbox: &mut Inbox) -> Drained {
        _ = rustix::io::read(&self.bell, &mut [0; 8]);
        let state = &mut *self.lock();
        state.forget_before(sys::monotonic_nanos().saturating_sub(LINGER_NANOS));
        inbox.events.append(&mut state.events);
        for (id, path) in state.owners.iter_mut().flat_map(|owners| owners.cgroups.drain()) {
            inbox.add_cgroup(id, Cgroup { path: path.into(), is_whole: true });
        }
        inbox.for_runtimes.append(&mut state.for_runtimes);
        for mut sample in state.samples.drain(..state.samples.len().min(MAX_DRAIN)) {
            state.bytes -= size_of::<RawSample>() + sample.stack.size();
            // An agent's sample may have come before perf's record of the fork.
            let header = &mut sample.header;
            if header.start_time == 0 {
                let born = state.threads.get(&header.pid).map(|it| it.born);
                header.start_time = born.filter(|it| *it <= header.time).unwrap_or(0);
            }
            inbox.samples.push(sample);
        }
        state.samples.front().map_or(Drained::Everything, |next| Drained::Until(next.header.time))
    }

    pub fn counts(&self) -> Counts {
        let State { taken, lost, .. } = *self.lock();
        Counts { taken, lost, cpus: std::thread::available_parallelism().map_or(1, usize::from) }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use profiler_common::Sample;

    use super::*;

    #[test]
    fn a_sample_that_comes_before_the_record_of_its_fork_is_of_the_same_process() {
        let (queue, mut inbox) = (Queue::new().unwrap(), Inbox::default());
        let at = |time| RawSample::new(Sample { pid: 7, tid: 8, time, ..Zeroable::zeroed() });
        queue.add(at(20));
        let change = Change::Fork { pid: 7, tid: 7, parent_pid: 1, parent_tid: 1 };
        queue.report(ProcessEvent { time: 10, change });
        queue.add(at(30));
        queue.drain(&mut inbox);
        assert_eq!(Vec::from_iter(inbox.samples.iter().map(|it| it.header.start_time)), [10, 10]);
    }
}
