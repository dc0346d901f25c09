//! What is remembered of a process between its samples.

use aya_ebpf::{macros::map, maps::Array};
use profiler_common::{Sample, SeenProcess};

use super::{cgroup, memory::kernel, mix, ring::Ring, setting, task::Task};

const SLOTS: u32 = 4096;
/// A freed set of cgroups can give its address to another, so one is trusted for 8.6 s at most.
const TRUST_SHIFT: u32 = 33;

/// By the low bits of the PID.
#[map]
static SEEN: Array<SeenProcess> = Array::with_max_entries(SLOTS, 0);

/// Fills in the cgroup, and sends its name if this is the first sample since the process began,
/// mapped code or moved. Returns whether it is: such a sample wakes the daemon, which opens the
/// process's files while it lives.
#[inline(always)]
pub fn place(ring: &Ring, task: &Task, sample: &mut Sample) -> bool {
    let Some(slot) = SEEN.get_ptr_mut(sample.pid % SLOTS) else { return false };
    // SAFETY: the slot is in a map. A race between CPUs fails the check, or announces twice.
    let seen = unsafe { &mut *slot };
    let set: u64 = kernel(task.address, setting!(offsets.task_cgroups));
    let process = sample.start_time ^ task.memory_id();
    let state = mix(mix(process, set), sample.time >> TRUST_SHIFT);
    sample.cgroup = seen.cgroup;
    if seen.check == mix(state, sample.cgroup) {
        return false;
    }
    let cgroup = cgroup::Node::of(set);
    sample.cgroup = cgroup.id;
    let signature = mix(process, cgroup.id);
    let is_new = seen.announced != signature;
    if !is_new || cgroup.send_name(ring) {
        (seen.announced, seen.cgroup, seen.check) = (signature, cgroup.id, mix(state, cgroup.id));
    }
    is_new
}
