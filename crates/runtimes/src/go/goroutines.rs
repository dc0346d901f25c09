//! The goroutines that wait.
//!
//! `allgs` is a slice of pointers to every `g`. A `g` begins with its stack's bounds, and has the registers with which
//! it stopped. Its status and its ID follow each other, at a place that differs between releases. The first has the ID 1.

use profiler_common::UserRegisters;

use super::variables::Subject;
use crate::tasks::{Tasks, WaitingTask};

const MAX_GOROUTINES: u64 = 1 << 26;
/// Words of a `g`.
const SAVED_SP: usize = 7;
const SAVED_PC: usize = 8;
const STATUS: [usize; 2] = [19, 18];
type G = [u64; 21];

const WAITING: u32 = 4;
/// Is added to a status while the collector scans the stack.
const SCAN: u32 = 0x1000;

pub struct Goroutines<'a> {
    subject: &'a Subject<'a>,
    /// The slice's pointer and length.
    list: u64,
    len: u64,
    /// Where a `g` has its status.
    status: usize,
}

impl<'a> Goroutines<'a> {
    pub fn find(subject: &'a Subject<'a>) -> Option<Self> {
        subject.variables.goroutines.iter().find_map(|address| {
            let [list, len, capacity]: [u64; 3] = subject.variable(*address)?;
            let first: G = ((1..=capacity.min(MAX_GOROUTINES)).contains(&len))
                .then(|| subject.read(subject.read(list)?))??;
            let status = STATUS.into_iter().find(|status| first[status + 1] == 1)?;
            Some(Self { subject, list, len, status })
        })
    }
}

impl Tasks for Goroutines<'_> {
    const NAME: &'static str = "[goroutines]";

    fn count(&self) -> u64 {
        self.len
    }

    fn waiting(&self, index: u64, max_bytes: u64) -> Option<WaitingTask> {
        let address = self.subject.read(self.list + 8 * index)?;
        let read_if_waiting =
            || self.subject.read(address).filter(|g: &G| g[self.status] as u32 & !SCAN == WAITING);
        let g = read_if_waiting()?;
        let (stack_bounds, sp) = (g[0]..g[1], g[SAVED_SP]);
        let stack = self.subject.words(sp, stack_bounds.end.checked_sub(sp)?.min(max_bytes) / 8)?;
        read_if_waiting().filter(|now| now[..=SAVED_PC] == g[..=SAVED_PC])?;
        Some(WaitingTask {
            registers: UserRegisters::in_call(g[SAVED_PC], sp),
            stack_bounds,
            stack,
        })
    }
}
