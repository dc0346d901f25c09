//! Puts the ring buffers' records together into whole samples.

use std::sync::Arc;

use profiler_common::{CgroupName, Sample, StackChunk, WakeUp, python, record_kind};
use rustc_hash::FxHashMap;

use crate::{
    bytes::read,
    kernel::sideband::{Change, Event},
    process::cgroup,
    unwind::{Capture, StackCopy},
};

const MAX_CGROUPS: usize = 1 << 14;
/// Buffers are reused, as allocating one costs more than filling it.
const MAX_SPARE_BUFFERS: usize = 64;
const MAX_SPARE_BUFFER_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub struct RawSample {
    pub header: Sample,
    /// Innermost first.
    pub kernel_frames: Vec<u64>,
    pub stack: StackCopy,
    /// Innermost first.
    pub interpreted: Vec<python::Frame>,
}

/// What has come of a sample before its header.
#[derive(Default)]
struct Unfinished {
    time: u64,
    stack: StackCopy,
    interpreted: Vec<python::Frame>,
}

impl RawSample {
    pub fn new(header: Sample) -> Self {
        let (kernel_frames, stack, interpreted) = Default::default();
        Self { header, kernel_frames, stack, interpreted }
    }

    pub fn capture(&self) -> Capture<'_> {
        let Sample { registers, stack_end, goroutine, .. } = &self.header;
        Capture { registers, stack: &self.stack, stack_end: *stack_end, goroutine }
    }
}

#[derive(Default)]
pub struct Inbox {
    pub samples: Vec<RawSample>,
    pub events: Vec<Event>,
    /// The records that are for the runtimes.
    pub others: Vec<Vec<u8>>,
    /// By lane.
    unfinished: FxHashMap<u32, Unfinished>,
    spare: Vec<StackCopy>,
    cgroups: FxHashMap<u64, Arc<str>>,
    /// The names from before `cgroups` last filled up.
    older_cgroups: FxHashMap<u64, Arc<str>>,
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
            record_kind::PYTHON_FRAMES => {
                let header: python::Frames = read(record, 0)?;
                let frames = record
                    .get(size_of::<python::Frames>()..)?
                    .chunks_exact(size_of::<python::Frame>());
                let frames = frames.map(bytemuck::pod_read_unaligned::<python::Frame>);
                self.unfinished(header.lane, header.time).interpreted.extend(frames);
            }
            record_kind::WAKE_UP => {
                let WakeUp { tid, time, .. } = read(record, 0)?;
                self.events.push(Event { time, change: Change::WakeUp { tid } });
            }
            record_kind::SAMPLE => {
                let header: Sample = read(record, 0)?;
                let frames = record.get(size_of::<Sample>()..)?.chunks_exact(size_of::<u64>());
                let next = Unfinished {
                    stack: self.spare.pop().unwrap_or_default(),
                    ..Unfinished::default()
                };
                let Unfinished { stack, interpreted, .. } =
                    std::mem::replace(self.unfinished(header.lane, header.time), next);
                let kernel_frames = frames.map(bytemuck::pod_read_unaligned).collect();
                self.samples.push(RawSample { header, kernel_frames, stack, interpreted });
            }
            record_kind::CGROUP_NAME => {
                let name: CgroupName = read(record, 0)?;
                if self.cgroups.len() >= MAX_CGROUPS {
                    self.older_cgroups = std::mem::take(&mut self.cgroups);
                    self.needs_cgroups = true;
                }
                self.cgroups.insert(name.id, cgroup::path(&name).into());
            }
            _ => {
                // A code object's record is padded to the size that was reserved.
                let len = record.len();
                let used = read::<python::CodePart>(record, 0)
                    .map_or(len, |it| size_of_val(&it) + it.len as usize);
                self.others.push(record[..used.min(len)].into());
            }
        }
        Some(())
    }

    /// Chunks of another time are those of a sample that was lost.
    fn unfinished(&mut self, lane: u32, time: u64) -> &mut Unfinished {
        let unfinished = self.unfinished.entry(lane).or_default();
        if std::mem::replace(&mut unfinished.time, time) != time {
            unfinished.stack.clear();
            unfinished.interpreted.clear();
        }
        unfinished
    }

    pub fn recycle(&mut self, mut stack: StackCopy) {
        if self.spare.len() < MAX_SPARE_BUFFERS && stack.size() <= MAX_SPARE_BUFFER_SIZE {
            stack.clear();
            self.spare.push(stack);
        }
    }

    /// `None` for the root cgroup.
    pub fn cgroup(&self, id: u64) -> Option<Arc<str>> {
        self.cgroups.get(&id).or_else(|| self.older_cgroups.get(&id)).cloned()
    }
}
