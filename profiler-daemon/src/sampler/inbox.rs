//! Puts the ring buffers' records together into whole samples.

use std::sync::Arc;

use profiler_common::{CgroupName, Sample, StackChunk, record_kind};
use rustc_hash::FxHashMap;

use crate::{
    bytes::read,
    process::cgroup,
    unwind::{Capture, StackCopy},
};

const MAX_CGROUPS: usize = 1 << 14;
/// Buffers are reused, as allocating one costs more than filling it.
const MAX_SPARE_BUFFERS: usize = 64;
const MAX_SPARE_BUFFER_SIZE: usize = 64 << 10;

pub struct RawSample {
    pub header: Sample,
    /// Innermost first.
    pub kernel_frames: Vec<u64>,
    pub stack: StackCopy,
}

impl RawSample {
    pub fn capture(&self) -> Capture<'_> {
        let Sample { registers, stack_end, goroutine, .. } = &self.header;
        Capture { registers, stack: &self.stack, stack_end: *stack_end, goroutine }
    }
}

#[derive(Default)]
pub struct Inbox {
    pub samples: Vec<RawSample>,
    /// By CPU: the time of the sample that is being received, and its stack so far.
    unfinished: FxHashMap<u32, (u64, StackCopy)>,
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
                self.stack_of(chunk.cpu, chunk.time).push(chunk.address, bytes);
            }
            record_kind::SAMPLE => {
                let header: Sample = read(record, 0)?;
                let frames = record.get(size_of::<Sample>()..)?.chunks_exact(size_of::<u64>());
                let next = self.spare.pop().unwrap_or_default();
                let stack = std::mem::replace(self.stack_of(header.cpu, header.time), next);
                let kernel_frames = frames.map(bytemuck::pod_read_unaligned).collect();
                self.samples.push(RawSample { header, kernel_frames, stack });
            }
            record_kind::CGROUP_NAME => {
                let name: CgroupName = read(record, 0)?;
                if self.cgroups.len() >= MAX_CGROUPS {
                    self.older_cgroups = std::mem::take(&mut self.cgroups);
                    self.needs_cgroups = true;
                }
                self.cgroups.insert(name.id, cgroup::path(&name).into());
            }
            _ => {}
        }
        Some(())
    }

    /// Chunks of another time are those of a sample that was lost.
    fn stack_of(&mut self, cpu: u32, time: u64) -> &mut StackCopy {
        let (of, stack) = self.unfinished.entry(cpu).or_default();
        if std::mem::replace(of, time) != time {
            stack.clear();
        }
        stack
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
