//! Goes through all tasks when the daemon asks, for each process's resident size and for the long blocks that no
//! sample stands for. Its records go to the daemon's `read`, each after its length, so a ring never fills with them.

use core::ffi::c_void;

use aya_ebpf::{
    helpers::generated::{bpf_get_task_stack, bpf_seq_write},
    macros::map,
    maps::Array,
};
use profiler_common::{
    CgroupName,
    detail::{Detail, Resident, Sleeper},
    event::{LONG_BLOCK, OFF_CPU, RESIDENT},
    sample_flag::{ASLEEP, NO_USER_STACK, UNCOUNTED},
};

use super::{
    blocks, control,
    sample::{self, Cause, Lane},
    task::Task,
    threads,
};

/// Only one census runs at a time.
#[map]
static CENSUS: Array<State> = Array::with_max_entries(1, 0);

#[repr(C)]
struct State {
    /// Through here the task's address becomes a plain number to the verifier.
    address: u64,
    session: u64,
    /// The last that was sent in that session.
    cgroup: CgroupName,
}

/// The kernel's `bpf_iter__task` and `bpf_iter_meta`.
#[repr(C)]
pub struct Context {
    meta: *const Meta,
    task: *mut c_void,
}

#[repr(C)]
struct Meta {
    file: *mut c_void,
    session: u64,
}

/// # Safety
/// `data` must point to `len` bytes.
#[inline(always)]
unsafe fn write(file: *mut c_void, data: *const c_void, len: usize) -> Option<()> {
    let prefix = len as u64;
    // SAFETY: by the caller. If the file's buffer is full, the kernel drops all of this task and runs us again.
    unsafe {
        bpf_seq_write(file.cast(), (&raw const prefix).cast(), size_of_val(&prefix) as u32);
        (bpf_seq_write(file.cast(), data, len as u32) == 0).then_some(())
    }
}

#[inline(always)]
pub fn visit(ctx: &Context) -> Option<()> {
    let (pointer, control) = (Some(ctx.task).filter(|it| !it.is_null())?, control()?);
    // SAFETY: the context is the kernel's, and the state is in a map.
    let (file, session, state, address) = unsafe {
        let state = &mut *CENSUS.get_ptr_mut(0)?;
        (&raw mut state.address).write_volatile(pointer as u64);
        let address = (&raw const state.address).read_volatile();
        ((*ctx.meta).file, (*ctx.meta).session, state, address)
    };
    let task = Task::of(address, pointer);
    let has_size = control.has(RESIDENT) && task.is_leader();
    // An exact sample stands for all of its block.
    let since = match threads::find(address, control) {
        _ if !control.watches_blocks() || !task.is_asleep() => None,
        Some(thread) if thread.block.weight == 1 => None,
        Some(thread) if thread.seen != 0 => {
            Some(thread.seen + LONG_BLOCK).filter(|it| *it < super::now())
        }
        _ => Some(0),
    };
    if (!has_size && since.is_none()) || task.is_kernel_thread() || task.is_exiting() {
        return None;
    }
    sample::with_task(Lane::Task, &task, |task, scratch| {
        let bytes = task.resident_pages() * super::setting!(page_bytes);
        let cause = Cause::with(Resident { bytes }, 1, UNCOUNTED);
        scratch.describe(task, &cause);
        let cgroup = task.cgroup();
        (scratch.sample.cgroup, scratch.kernel_bytes) = (cgroup.id, 0);
        if cgroup.id != 0 && (state.session, state.cgroup.id) != (session, cgroup.id) {
            // SAFETY: both are given the whole record.
            unsafe {
                cgroup.fill(&raw mut state.cgroup);
                write(file, (&raw const state.cgroup).cast(), size_of::<CgroupName>())?;
            }
            state.session = session;
        }
        let flags = scratch.sample.flags;
        if has_size {
            scratch.sample.flags = flags | NO_USER_STACK;
            let (record, len) = scratch.record();
            // SAFETY: that is the record's length.
            unsafe { write(file, record, len)? };
        }
        let sample = &mut scratch.sample;
        (sample.sent, sample.event, sample.flags) = (since?, OFF_CPU, flags | ASLEEP);
        sample.packed = Sleeper { thread_pointer: task.thread_pointer() }.pack();
        sample.stack_end = task.main_stack_end();
        let thread =
            threads::find(address, control).or_else(|| threads::add(task, sample.tid, control))?;
        // SAFETY: the helper is given the kernel's pointer, and a buffer with its size.
        scratch.read_kernel_stack(|frames, room| unsafe {
            bpf_get_task_stack(pointer.cast(), frames, room, 0)
        });
        let (record, len) = scratch.record();
        // SAFETY: that is the record's length.
        unsafe { write(file, record, len)? };
        blocks::watch(address, thread, 1, &scratch.sample.registers);
        (!task.is_asleep()).then(|| blocks::end(thread))
    })
}
