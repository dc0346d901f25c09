//! A runtime's own tasks that wait, such as goroutines. No thread blocks for them, so only the runtime's list shows them.

use std::ops::Range;

use profiler_capture::{RawSample, sideband::task_name};
use profiler_common::{Goroutine, SMALL_STACK, Sample, UserRegisters};
use profiler_profile::Event;

/// Of more, a random one in `n` is read and weighs `n`.
const MAX_READ: u64 = 512;
/// Of all their stacks together.
const MAX_BYTES: u64 = 8 << 20;

/// A process's list of tasks, as a [survey](crate::Instance::survey) finds it.
pub trait Tasks {
    /// Stands in for the name of a thread.
    const NAME: &'static str;

    fn count(&self) -> u64;

    /// `None` unless it waited for all of the time in which it was read. Its stack is cut at `max_bytes`.
    fn waiting(&self, index: u64, max_bytes: u64) -> Option<WaitingTask>;
}

pub struct WaitingTask {
    /// With which it will go on.
    pub registers: UserRegisters,
    pub stack_bounds: Range<u64>,
    /// From the stack pointer on.
    pub stack: Vec<u64>,
}

/// Together the samples weigh `interval` for each task that waits. `owner` says whose they are.
pub fn sample<T: Tasks>(tasks: &T, owner: &Sample, interval: u64) -> Vec<RawSample> {
    let (count, mut room) = (tasks.count(), MAX_BYTES);
    let stride = count.div_ceil(MAX_READ).max(1);
    let read = |first: u64| {
        // Each run of the list has its own choice, as programs start their tasks in patterns.
        let index = Some(first + fastrand::u64(..stride)).filter(|index| *index < count)?;
        let WaitingTask { registers, stack_bounds, stack } =
            tasks.waiting(index, room.min(SMALL_STACK))?;
        room = room.saturating_sub(size_of_val(&*stack) as u64);
        let Range { start: stack_low, end: stack_high } = stack_bounds;
        let mut sample = RawSample::new(Sample {
            event: Event::GOROUTINES.index().into(),
            weight: interval * stride,
            thread_name: task_name(T::NAME.as_bytes()),
            stack_end: stack_high,
            goroutine: Goroutine { stack_low, stack_high, ..Goroutine::default() },
            registers,
            ..*owner
        });
        sample.stack.push(registers.sp, bytemuck::cast_slice(&stack));
        Some(sample)
    };
    (0..count).step_by(stride as usize).filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// Every other one waits, with as large a stack as it may have.
    struct Alternating(u64);

    impl Tasks for Alternating {
        const NAME: &'static str = "[toys]";

        fn count(&self) -> u64 {
            self.0
        }

        fn waiting(&self, index: u64, max_bytes: u64) -> Option<WaitingTask> {
            (index % 2 == 1).then(|| WaitingTask {
                registers: UserRegisters::in_call(index, 0x1000),
                stack_bounds: 0..u64::MAX,
                stack: vec![0; max_bytes as usize / 8],
            })
        }
    }

    #[test]
    fn few_tasks_are_all_read_and_many_are_sampled_without_bias_and_within_bounds() {
        fastrand::seed(1);
        let weight = |samples: &[RawSample]| samples.iter().map(|it| it.header.weight).sum::<u64>();
        let [none, few, many] =
            [0, 100, 1 << 20].map(|count| sample(&Alternating(count), &Sample::zeroed(), 3));
        assert_eq!([weight(&none), weight(&few)], [0, 3 * 50]);
        // Four standard deviations of 512 choices.
        let error = weight(&many) as f64 / (3 << 19) as f64 - 1.0;
        assert!(error.abs() < 4.0 / (MAX_READ as f64).sqrt(), "{error}");
        assert!(many.len() as u64 <= MAX_READ);
    }
}
