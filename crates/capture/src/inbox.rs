//! Puts the ring buffers' records together into whole samples.

use std::sync::Arc;

use profiler_common::{
    Attachment, CGROUP_LEVELS, CgroupName, Sample, StackChunk,
    event::{Awaited, Delay, Freed, WakeUp},
    record_kind,
};
use profiler_cpu::StackCopy;
use profiler_sys::bytes::{read, text};
use profiler_unwind::Capture;
use rustc_hash::FxHashMap;

use crate::sideband::{Change, ProcessEvent};

const MAX_CGROUPS: usize = 1 << 14;
/// Buffers are reused, as allocating one costs more than filling it.
const MAX_SPARE_BUFFERS: usize = 16;
const MAX_SPARE_BUFFER_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub struct RawSample {
    pub header: Sample,
    /// Innermost first.
    pub kernel_frames: Vec<u64>,
    pub stack: StackCopy,
    /// What a runtime's kernel half read with the sample.
    pub attachment: Vec<u8>,
    /// How many times over it has its weight.
    pub count: u64,
    /// Set if the kernel's frames, or all of them, are not known of its time.
    pub accounted: Option<Accounted>,
    /// Set if a runtime has recorded the allocations of a stack itself.
    pub recorded: Option<Recorded>,
    /// Set for a sleep of a recorded command that only `/proc` has shown.
    pub lacks_registers: bool,
    /// What such a sleep waits for, if `/proc` shows more of that than the registers do.
    pub awaited: Option<Awaited>,
}

#[derive(Clone)]
pub struct Recorded {
    /// Return addresses, innermost first.
    pub callers: Vec<u64>,
    /// The sample's weight is what has been allocated since the last one.
    pub bytes_in_use: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accounted {
    Kernel,
    /// Of children that ended before their own account was read.
    KernelOfChildren,
    /// A thread's own code, in which no timer caught it.
    Missed,
    MissedOfChildren,
}

pub(crate) const ROOT_CGROUP: u64 = 0;

#[derive(Clone, Debug)]
pub struct Cgroup {
    pub path: Arc<str>,
    /// False if it may have more levels than the kernel program reads, and so lack its outermost ones.
    pub is_whole: bool,
}

impl Default for Cgroup {
    fn default() -> Self {
        Self { path: "/".into(), is_whole: true }
    }
}

impl Cgroup {
    fn named(record: &CgroupName) -> Self {
        let levels = record.names.iter().take(record.levels as usize);
        let path: String = levels.rev().map(|name| format!("/{}", text(name))).collect();
        Self { path: path.into(), is_whole: record.levels as usize <= CGROUP_LEVELS }
    }
}

/// What has come of a sample before its header.
#[derive(Default)]
struct Unfinished {
    time: u64,
    stack: StackCopy,
    attachment: Vec<u8>,
}

impl RawSample {
    pub fn new(header: Sample) -> Self {
        let (kernel_frames, stack, attachment, lacks_registers) = Default::default();
        Self {
            header,
            kernel_frames,
            stack,
            attachment,
            count: 1,
            accounted: None,
            recorded: None,
            lacks_registers,
            awaited: None,
        }
    }

    fn parse(record: &[u8]) -> Option<Self> {
        let frames = record.get(size_of::<Sample>()..)?.chunks_exact(size_of::<u64>());
        Some(Self {
            kernel_frames: frames.map(bytemuck::pod_read_unaligned).collect(),
            ..Self::new(read(record, 0)?)
        })
    }

    /// `count` periods of CPU time.
    pub fn accounted(kind: Accounted, (pid, tid): (u32, u32), period: u64, count: u64) -> Self {
        let flags = profiler_common::sample_flag::NO_USER_STACK;
        let header = Sample { pid, tid, flags, weight: period, ..bytemuck::Zeroable::zeroed() };
        Self { count, accounted: Some(kind), ..Self::new(header) }
    }

    pub fn capture(&self) -> Capture<'_> {
        Capture {
            registers: profiler_common::words_of(&self.header.registers),
            stack: &self.stack,
            stack_end: self.header.stack_end,
        }
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.header.flags & flag != 0
    }
}

#[derive(Default)]
pub struct Inbox {
    pub samples: Vec<RawSample>,
    pub events: Vec<ProcessEvent>,

    pub for_runtimes: Vec<Vec<u8>>,
    /// By lane.
    unfinished: FxHashMap<u32, Unfinished>,
    spare: Vec<StackCopy>,
    cgroups: FxHashMap<u64, Cgroup>,
    /// The names from before `cgroups` last filled up.
    older_cgroups: FxHashMap<u64, Cgroup>,
    root_cgroup: Cgroup,
    /// Set when the kernel must send the names of the cgroups in use again.
    pub needs_cgroups: bool,
}

impl Inbox {
    pub fn receive(&mut self, record: &[u8]) -> Option<()> {
        match read(record, 0)? {
            record_kind::STACK_CHUNK => {
                let chunk: StackChunk = read(record, 0)?;
                let bytes = record.get(size_of::<StackChunk>()..)?.get(..chunk.len as usize)?;
                self.unfinished(chunk.lane, chunk.time).stack.push(chunk.address, bytes);
            }
            record_kind::ATTACHMENT => {
                let Attachment { lane, time, .. } = read(record, 0)?;
                self.unfinished(lane, time)
                    .attachment
                    .extend(record.get(size_of::<Attachment>()..)?);
            }
            record_kind::WAKE_UP => {
                let WakeUp { tid, time, woken, .. } = read(record, 0)?;
                let woken = Some(woken).filter(|it| *it != 0);
                self.events.push(ProcessEvent { time, change: Change::WakeUp { tid, woken } });
            }
            record_kind::DELAY => {
                let delay: Delay = read(record, 0)?;
                self.events.push(ProcessEvent { time: delay.time, change: Change::Delay(delay) });
            }
            record_kind::FREED => {
                let Freed { pid, time, address, .. } = read(record, 0)?;
                self.events.push(ProcessEvent { time, change: Change::Freed { pid, address } });
            }
            record_kind::SAMPLE => {
                let sample = RawSample::parse(record)?;
                let header = &sample.header;
                let next = Unfinished {
                    stack: self.spare.pop().unwrap_or_default(),
                    ..Unfinished::default()
                };
                let Unfinished { stack, attachment, .. } =
                    std::mem::replace(self.unfinished(header.lane, header.time), next);
                self.samples.push(RawSample { stack, attachment, ..sample });
            }
            record_kind::CGROUP_NAME => {
                let name: CgroupName = read(record, 0)?;
                self.add_cgroup(name.id, Cgroup::named(&name));
            }
            record_kind::RUNTIME => self.for_runtimes.push(record.into()),
            _ => {}
        }
        Some(())
    }

    pub(crate) fn add_cgroup(&mut self, id: u64, cgroup: Cgroup) {
        if self.cgroups.len() >= MAX_CGROUPS {
            self.older_cgroups = std::mem::take(&mut self.cgroups);
            self.needs_cgroups = true;
        }
        self.cgroups.insert(id, cgroup);
    }

    /// For the census, whose samples have no parts and come apart from those in the rings.
    pub fn receive_whole(&mut self, record: &[u8]) -> Option<()> {
        if read::<u32>(record, 0)? != record_kind::SAMPLE {
            return self.receive(record);
        }
        self.samples.push(RawSample::parse(record)?);
        Some(())
    }

    /// Chunks of another time are those of a sample that was lost.
    fn unfinished(&mut self, lane: u32, time: u64) -> &mut Unfinished {
        let unfinished = self.unfinished.entry(lane).or_default();
        if std::mem::replace(&mut unfinished.time, time) != time {
            unfinished.stack.clear();
            unfinished.attachment.clear();
        }
        unfinished
    }

    /// Removes what happened before `time`, each kind in order.
    pub fn take_before(&mut self, time: u64) -> (Vec<ProcessEvent>, Vec<RawSample>) {
        self.events.sort_by_key(|event| event.time);
        self.samples.sort_by_cached_key(|sample| sample.header.time);
        let events = self.events.partition_point(|event| event.time < time);
        let samples = self.samples.partition_point(|sample| sample.header.time < time);
        (self.events.drain(..events).collect(), self.samples.drain(..samples).collect())
    }

    pub fn recycle(&mut self, mut stack: StackCopy) {
        if self.spare.len() < MAX_SPARE_BUFFERS && stack.size() <= MAX_SPARE_BUFFER_SIZE {
            stack.clear();
            self.spare.push(stack);
        }
    }

    /// `None` if its name has not come.
    pub fn cgroup(&self, id: u64) -> Option<Cgroup> {
        let known = self.cgroups.get(&id).or_else(|| self.older_cgroups.get(&id)).cloned();
        known.or_else(|| (id == ROOT_CGROUP).then(|| self.root_cgroup.clone()))
    }
}
