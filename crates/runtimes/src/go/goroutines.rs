//! The goroutines that wait. No thread blocks for them, so only the runtime's list shows them.
//!
//! `allgs` is a slice of pointers to every `g`. A `g` begins with its stack's bounds, and has the registers with which
//! it stopped. Its status and its ID follow each other, at a place that differs between releases. The first has the ID 1.

use profiler_capture::{RawSample, sideband::task_name};
use profiler_common::{Goroutine, SMALL_STACK, Sample, UserRegisters};
use profiler_profile::Event;

use super::variables::Subject;

/// Of more, a random one in `n` is read and weighs `n`.
const MAX_READ: u64 = 512;
const MAX_GOROUTINES: u64 = 1 << 26;
const MAX_BYTES: u64 = 8 << 20;
/// Words of a `g`.
const SAVED_SP: usize = 7;
const SAVED_PC: usize = 8;
const STATUS: [usize; 2] = [19, 18];
type G = [u64; 21];

const WAITING: u32 = 4;
/// Is added to a status while the collector scans the stack.
const SCAN: u32 = 0x1000;

/// The slice's pointer and length, and where a `g` has its status.
fn find_list(subject: &Subject<'_>) -> Option<(u64, u64, usize)> {
    subject.variables.goroutines.iter().find_map(|address| {
        let [list, len, capacity]: [u64; 3] = subject.variable(*address)?;
        let first: G = ((1..=capacity.min(MAX_GOROUTINES)).contains(&len))
            .then(|| subject.read(subject.read(list)?))??;
        Some((list, len, STATUS.into_iter().find(|status| first[status + 1] == 1)?))
    })
}

pub fn read(subject: &Subject<'_>, interval: u64) -> Option<Vec<RawSample>> {
    let ((list, len, status), mut room) = (find_list(subject)?, MAX_BYTES);
    let stride = len.div_ceil(MAX_READ);
    let read = |first: u64| {
        // Each run of the list has its own choice, as programs start their goroutines in patterns.
        let index = Some(first + fastrand::u64(..stride)).filter(|index| *index < len)?;
        let address = subject.read(list + 8 * index)?;
        let g: G = subject.read(address).filter(|g: &G| g[status] as u32 & !SCAN == WAITING)?;
        let ([stack_low, stack_high], sp) = ([g[0], g[1]], g[SAVED_SP]);
        let len = stack_high.checked_sub(sp)?.min(SMALL_STACK).min(room);
        let words = subject.words(sp, len / 8)?;
        room -= len;
        // One that has run meanwhile is left out.
        subject.read(address).filter(|now: &G| {
            now[..=SAVED_PC] == g[..=SAVED_PC] && now[status] as u32 & !SCAN == WAITING
        })?;
        let mut sample = RawSample::new(Sample {
            event: Event::GOROUTINES.index().into(),
            weight: interval * stride,
            thread_name: task_name(b"[goroutines]"),
            stack_end: stack_high,
            goroutine: Goroutine { stack_low, stack_high, ..Goroutine::default() },
            registers: UserRegisters::in_call(g[SAVED_PC], sp),
            ..subject.sample
        });
        sample.stack.push(sp, bytemuck::cast_slice(&words));
        Some(sample)
    };
    Some((0..len).step_by(stride as usize).filter_map(read).collect())
}
