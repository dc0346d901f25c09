//! How perf events are set up.

use anyhow::{Result, bail};
use profiler_profile::{Event, event::Trigger};
use profiler_sys::{
    NANOS_PER_SECOND,
    perf::{PerfEvent, Subject, bindings},
};

pub type Attributes = bindings::perf_event_attr;

/// Counts nothing, and times its records by the clock of samples.
pub fn dummy() -> Attributes {
    on_sample_clock(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_DUMMY)
}

fn on_sample_clock(kind: u32, config: u32) -> Attributes {
    let mut attributes = Attributes { type_: kind, config: config.into(), ..Default::default() };
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes
}

/// The nanoseconds between two samples of CPU time, which is also what each weighs.
///
/// Programs repeat their work at round intervals, and a clock with a whole frequency would meet them at
/// the same point each time. This one runs a little slower, and gains the golden ratio of a period each
/// second: of all drifts, that spreads its ticks most evenly over any work that repeats.
pub fn clock_period(frequency: u32) -> u64 {
    const GOLDEN_FRACTION: f64 = 0.381_966_011_250_105;
    // Work with the clock's own period is swept once for each hertz of difference.
    let whole_hertz = (frequency / 50).min(2);
    let hertz = f64::from(frequency.max(1) - whole_hertz) - GOLDEN_FRACTION;
    (NANOS_PER_SECOND as f64 / hertz) as u64
}

/// A disabled event that overflows about `frequency` times a second, if `event` is one of perf's.
pub fn sampling(event: Event, frequency: u32) -> Option<Attributes> {
    let mut attributes;
    match event.trigger() {
        Trigger::Traced => return None,
        Trigger::Clock => {
            attributes =
                on_sample_clock(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_CPU_CLOCK);
            attributes.sample_period = clock_period(frequency);
            attributes.set_exclude_idle(1);
        }
        Trigger::Counter { kind, config } => {
            attributes = on_sample_clock(kind, config);
            // With this flag, the period is a frequency.
            attributes.set_freq(1);
            attributes.sample_period = frequency.into();
        }
    }
    attributes.set_disabled(1);
    Some(attributes)
}

/// Asks for mappings, forks, `exec` and exits. `build_id` stays off: the kernel would put build IDs
/// in other tools' records too.
pub fn report_processes(attributes: &mut Attributes) {
    attributes.sample_type |= u64::from(bindings::PERF_SAMPLE_TIME);
    attributes.set_sample_id_all(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
}

/// Wakes the reader when a buffer of this size is an eighth full.
pub fn wake_early(attributes: &mut Attributes, buffer_bytes: usize) {
    attributes.set_watermark(1);
    attributes.wakeup_watermark = buffer_bytes as u32 / 8;
}

pub fn is_missing_counter(error: &std::io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL)
    )
}

/// Fails if this machine has no counter for the event.
pub fn check(event: Event) -> Result<()> {
    let Some(mut attributes) = sampling(event, 1) else { return Ok(()) };
    attributes.set_exclude_kernel(1);
    let error = PerfEvent::open(attributes, Subject::Thread(0), None).err();
    if error.as_ref().is_some_and(is_missing_counter) && event != Event::CPU {
        bail!(
            "this machine has no hardware counter for {event} (most virtual machines have none): \
             cpu, off-cpu, run-queue, memory and page-faults need no counter"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute's ticks that fall in `part` of each `cycle`, both in milliseconds.
    fn share(frequency: u32, cycle: u64, part: std::ops::Range<u64>) -> f64 {
        let period = clock_period(frequency);
        let ticks: Vec<u64> =
            (0..60_000_000_000 / period).map(|tick| tick * period / 1_000_000 % cycle).collect();
        ticks.iter().filter(|at| part.contains(at)).count() as f64 / ticks.len() as f64
    }

    #[test]
    fn no_frequency_falls_in_step_with_periodic_work() {
        for frequency in [49, 50, 97, 100, 199, 250, 1000] {
            for start in (0..12).map(|job| job * 83) {
                let found = share(frequency, 1000, start..start + 5);
                assert!(
                    (found / 0.005 - 1.0).abs() < 0.2,
                    "{frequency} Hz, at {start} ms: {found}"
                );
            }
            assert!((share(frequency, 10, 0..3) - 0.3).abs() < 0.01, "{frequency} Hz");
        }
    }
}
