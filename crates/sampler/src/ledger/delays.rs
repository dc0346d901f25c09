//! Charges the time that threads wait for a CPU to their last sampled stacks.

use std::{cell::RefCell, rc::Rc};

use profiler_common::event::Delay;
use profiler_profile::{Event, Labels, key, wait};
use profiler_sample::{Sample, Task};
use rustc_hash::FxHashMap;

use super::weights::Periods;

const MAX_THREADS: usize = 1 << 15;

/// A stack, once it has been unwound.
pub type SharedStack = Rc<RefCell<Option<Sample>>>;

#[derive(Default)]
pub struct Delays {
    /// By thread and by whether it was preempted, each with its process.
    stacks: FxHashMap<(u32, bool), (u32, SharedStack)>,
    /// Each with the labels of who had the CPU.
    unsettled: Vec<(SharedStack, Delay, Labels)>,
}

impl Delays {
    /// A stack for the delays that follow. `None` if there is no room.
    pub fn expect(&mut self, (pid, tid): (u32, u32), is_preempted: bool) -> Option<SharedStack> {
        let has_room =
            self.stacks.len() < 2 * MAX_THREADS || self.stacks.contains_key(&(tid, is_preempted));
        let stack = has_room.then(SharedStack::default)?;
        self.stacks.insert((tid, is_preempted), (pid, stack.clone()));
        Some(stack)
    }

    /// The same for a thread that exits, whose sample serves only where it has no other.
    pub fn expect_last(&mut self, (pid, tid): (u32, u32)) -> SharedStack {
        let stack = SharedStack::default();
        for is_preempted in [false, true] {
            self.stacks.entry((tid, is_preempted)).or_insert_with(|| (pid, stack.clone()));
        }
        stack
    }

    /// Without a stack, the thread is one that is not profiled.
    pub fn add(&mut self, delay: Delay, behind: Labels) {
        if let Some((_, stack)) = self.stacks.get(&(delay.tid, delay.was_preempted != 0)) {
            self.unsettled.push((stack.clone(), delay, behind));
        }
    }

    pub fn forget(&mut self, tid: u32) {
        for is_preempted in [false, true] {
            self.stacks.remove(&(tid, is_preempted));
        }
    }

    pub fn keep(&mut self, is_kept: impl Fn(&Task) -> bool) {
        self.stacks
            .retain(|_, (_, stack)| stack.borrow().as_ref().is_none_or(|it| is_kept(&it.task)));
    }

    pub fn sweep(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.stacks.retain(|_, (pid, _)| is_alive(*pid));
    }

    pub fn pending_since(&self) -> Option<u64> {
        self.unsettled.iter().map(|(_, delay, _)| delay.time).min()
    }

    pub fn charge(&mut self, periods: &mut Periods, out: &mut Vec<Sample>) {
        self.unsettled.retain(|(stack, delay, behind)| {
            let Some(sample) = &*stack.borrow() else { return true };
            for (kind, nanos) in [(wait::BUSY, delay.busy), (wait::THROTTLED, delay.throttled)]
                .into_iter()
                .filter(|(_, nanos)| *nanos > 0)
            {
                let mut sample = Sample { event: Event::RUN_QUEUE, ..sample.clone() };
                sample.labels.set(key::WAIT, kind);
                sample.labels.extend(behind.iter().filter(|_| kind == wait::BUSY));
                periods.charge_at(&sample, delay.time as i64 + periods.to_wall, nanos, out);
            }
            false
        });
    }
}
