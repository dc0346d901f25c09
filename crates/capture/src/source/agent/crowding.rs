//! Notices when the agent's samples cannot be trusted to fall evenly on a thread's work.
//!
//! Its timers run out only at the scheduler's ticks, and so do time slices. Take two threads that share a CPU and spin
//! while they wait for each other: each gets the CPU at a tick, works, and is spinning again by the next.

use profiler_profile::{FrameKind, parallel::Role};
use profiler_sys::{
    SECOND,
    proc::{Region, Scanner},
    thread_files::Runs,
};

/// A thread is judged each time that it has run for this long.
pub const STRETCH_NANOS: u64 = SECOND / 4;
/// A stretch is crowded if the thread also waited for a CPU for this part of it.
const DELAY_DIVISOR: u64 = 4;
/// It is worth a warning if this part of all stretches is, and more than one.
const NOTABLE_DIVISOR: u64 = 4;
/// A library may be loaded late, so the mappings are read again this often.
const SCAN_NANOS: u64 = 2 * SECOND;

/// Whether a process has a library that spins while it waits.
#[derive(Clone, Default)]
pub struct Spinning {
    is_known: bool,
    next_scan: u64,
}

impl Spinning {
    pub fn check(&mut self, pid: u32, now: u64) -> bool {
        if !self.is_known && now >= self.next_scan {
            self.is_known = Scanner::default().regions(pid).iter().any(spins);
            self.next_scan = now + SCAN_NANOS;
        }
        self.is_known
    }
}

fn spins(Region { path, .. }: &Region) -> bool {
    let is_mpi = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"libmpi"));
    is_mpi || Role::of(&path.to_string_lossy(), FrameKind::Native) == Role::Runtime
}

#[derive(Default)]
pub struct Crowding {
    stretches: u64,
    crowded: u64,
    pub is_notable: bool,
}

impl Crowding {
    /// Counts the stretch between two readings of a thread.
    pub fn add(&mut self, before: Runs, after: Runs, spins: impl FnOnce() -> bool) {
        let ran = after.cpu_nanos.saturating_sub(before.cpu_nanos);
        let waited = after.delay_nanos.saturating_sub(before.delay_nanos);
        self.stretches += 1;
        self.crowded += u64::from(waited > ran / DELAY_DIVISOR && spins());
        self.is_notable |= self.crowded > 1 && self.crowded >= self.stretches / NOTABLE_DIVISOR;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stretch has its wait, in percent of its length.
    fn is_notable(waits: &[u64], spins: bool) -> bool {
        let mut crowding = Crowding::default();
        for wait in waits {
            let after = Runs { cpu_nanos: 100, delay_nanos: *wait, count: 1 };
            crowding.add(Runs::default(), after, || spins);
        }
        crowding.is_notable
    }

    #[test]
    fn only_spinning_threads_that_often_wait_for_a_cpu_are_notable() {
        assert!(is_notable(&[100, 100], true));
        assert!(!is_notable(&[100, 100], false));
        assert!(!is_notable(&[100, 5, 10, 0], true));
        assert!(!is_notable(&[&[0; 20][..], &[100; 3]].concat(), true));
    }
}
