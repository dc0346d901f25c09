//! How perf events are set up.

use anyhow::{Result, bail};

use crate::{
    event::{Event, Trigger},
    sys::{
        NANOS_PER_SECOND,
        perf::{PerfEvent, Subject, bindings},
    },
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

/// A disabled event that overflows about `frequency` times a second, if `event` is one of perf's.
pub fn sampling(event: Event, frequency: u32) -> Option<Attributes> {
    let mut attributes;
    match event.trigger() {
        Trigger::Block => return None,
        Trigger::Clock => {
            attributes =
                on_sample_clock(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_CPU_CLOCK);
            attributes.sample_period = NANOS_PER_SECOND as u64 / u64::from(frequency.max(1));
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

/// Fails if this machine has no counter for the event.
pub fn check(event: Event) -> Result<()> {
    let Some(mut attributes) = sampling(event, 1) else { return Ok(()) };
    attributes.set_exclude_kernel(1);
    let error = PerfEvent::open(attributes, Subject::Thread(0), None).err();
    if let Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL) =
        error.and_then(|error| error.raw_os_error())
        && event != Event::CPU
    {
        bail!(
            "this machine has no hardware counter for {event} (most virtual machines have none): \
             cpu, off-cpu and page-faults need no counter"
        );
    }
    Ok(())
}
