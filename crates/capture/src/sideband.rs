//! perf's side-band records: what processes map, and when they begin and end.
//!
//! PIDs are as the daemon's namespace numbers them; tasks outside it have PID 0.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use profiler_common::event::Delay;
use profiler_perf_record::{Record, Sideband, Task, field, records};
use profiler_sys::{
    bytes::text,
    proc::{FileId, Region},
};

#[derive(Debug, PartialEq, Eq)]
pub struct ProcessEvent {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub change: Change,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    /// Only executable regions are reported, and unmapping never is.
    Map {
        pid: u32,
        region: Region,
    },
    Exec {
        pid: u32,
        name: [u8; 16],
    },
    Rename {
        tid: u32,
        name: [u8; 16],
    },
    /// A thread whose block was sampled runs again.
    WakeUp {
        tid: u32,
        /// When it became runnable, if that is known.
        woken: Option<u64>,
    },
    Delay(Delay),
    /// Of an allocation that was sampled.
    Freed {
        pid: u32,
        address: u64,
    },
    /// A new process if `pid` and `tid` are equal, else a new thread.
    Fork {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit {
        pid: u32,
        tid: u32,
    },
    KernelCodeAdded {
        address: u64,
        len: u32,
        name: String,
    },
    KernelCodeRemoved {
        address: u64,
    },
    Lost {
        count: u64,
    },
}

/// Reads consecutive records that end with their time, skipping those that are of no interest.
pub fn parse(bytes: &[u8]) -> impl Iterator<Item = ProcessEvent> {
    records(bytes).filter_map(|record| process_event(record, field::TIME))
}

/// `fields` are those of the event's samples.
pub fn process_event(record: Record<'_>, fields: u64) -> Option<ProcessEvent> {
    Some(ProcessEvent { time: record.time(fields)?, change: change(record.sideband()?)? })
}

/// A name as the kernel keeps it.
pub fn task_name(name: &[u8]) -> [u8; 16] {
    std::array::from_fn(|index| name.get(index).copied().unwrap_or(0))
}

fn change(sideband: Sideband<'_>) -> Option<Change> {
    let inside = |pid: u32| Some(pid).filter(|pid| *pid != 0);
    Some(match sideband {
        Sideband::Map(map) => {
            // Build IDs were not asked for. Some kernels leak the flag for one from other tools' events.
            let ([major, minor], [inode, generation]) = map.file()?;
            let file = FileId { device: rustix::fs::makedev(major, minor), inode, generation };
            let (end, path) = (map.start.checked_add(map.len)?, OsStr::from_bytes(map.path));
            let (start, offset, path) = (map.start, map.offset, Path::new(path).into());
            Change::Map { pid: inside(map.pid)?, region: Region { start, end, offset, file, path } }
        }
        Sideband::Name { pid, name, is_exec: true, .. } => {
            Change::Exec { pid: inside(pid)?, name: task_name(name) }
        }
        Sideband::Name { tid, name, .. } => Change::Rename { tid, name: task_name(name) },
        Sideband::Fork { task: Task { pid, parent_pid, tid, parent_tid }, .. } => {
            Change::Fork { pid: inside(pid)?, tid, parent_pid, parent_tid }
        }
        Sideband::Exit(Task { pid, tid, .. }) => Change::Exit { pid: inside(pid)?, tid },
        Sideband::KernelSymbol { address, is_removed: true, .. } => {
            Change::KernelCodeRemoved { address }
        }
        Sideband::KernelSymbol { address, len, name, .. } => {
            Change::KernelCodeAdded { address, len, name: text(name) }
        }
        Sideband::Lost { count } => Change::Lost { count },
    })
}
