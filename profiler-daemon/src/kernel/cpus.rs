//! The two perf events of each CPU: the timer, and the one that reports what processes do.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result, anyhow};

use super::{sideband, support::Unsupported};
use crate::sys::{
    NANOS_PER_SECOND,
    perf::{PerfEvent, PerfRing, bindings},
};

/// About 250 process starts. With its control page, this is within `perf_event_mlock_kb`.
const SIDEBAND_BYTES: usize = 256 << 10;

struct Cpu {
    sideband: PerfRing,
    timer: Option<PerfEvent>,
    time_enabled: u64,
}

#[derive(Default)]
pub struct Cpus {
    online: BTreeMap<u32, Cpu>,
    records: Vec<u8>,
}

impl Cpus {
    /// Listens on every online CPU that is not listened on yet, and returns whether there was one.
    /// Events stay dead after their CPU has been offline, however briefly, so those are replaced.
    pub fn listen(&mut self) -> Result<bool> {
        self.online.retain(|_, cpu| {
            let now = cpu.sideband.event.time_enabled().unwrap_or(0);
            std::mem::replace(&mut cpu.time_enabled, now) < now
        });
        let before = self.online.len();
        for cpu in aya::util::online_cpus()
            .map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?
        {
            if self.online.contains_key(&cpu) {
                continue;
            }
            let Some(event) = open(sideband_attributes(), cpu)? else { continue };
            let sideband = PerfRing::new(event, SIDEBAND_BYTES).context(
                "cannot map a perf buffer: raise kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
            )?;
            self.online.insert(cpu, Cpu { sideband, timer: None, time_enabled: 0 });
        }
        Ok(self.online.len() > before)
    }

    /// Starts the timer on every CPU that has none.
    pub fn start_timers(&mut self, program: BorrowedFd<'_>, frequency: u32) -> Result<()> {
        for (number, cpu) in self.online.iter_mut().filter(|(_, cpu)| cpu.timer.is_none()) {
            if let Some(timer) = open(timer_attributes(frequency), *number)? {
                timer.run(program).context("cannot attach the eBPF program to the timer")?;
                cpu.timer = Some(timer);
            }
        }
        Ok(())
    }

    pub fn stop_timers(&mut self) {
        self.online.values_mut().for_each(|cpu| cpu.timer = None);
    }

    pub fn count(&self) -> usize {
        self.online.len()
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.online.values().map(|cpu| cpu.sideband.as_fd())
    }

    /// Appends the events of all CPUs, each CPU's in order.
    pub fn drain(&mut self, events: &mut Vec<sideband::Event>) {
        for cpu in self.online.values_mut() {
            cpu.sideband.drain(&mut self.records);
            events.extend(sideband::parse(&self.records));
        }
    }
}

/// Returns `None` if the CPU has just gone offline.
fn open(attributes: bindings::perf_event_attr, cpu: u32) -> Result<Option<PerfEvent>> {
    match PerfEvent::open(attributes, cpu) {
        Ok(event) => Ok(Some(event)),
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(source)
            if matches!(
                source.kind(),
                io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported
            ) =>
        {
            Err(Unsupported::Refused { call: "perf_event_open", source }.into())
        }
        Err(error) => Err(error).context(format!("perf_event_open failed on CPU {cpu}")),
    }
}

fn software_event(config: u32) -> bindings::perf_event_attr {
    bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_SOFTWARE,
        config: config.into(),
        ..Default::default()
    }
}

fn timer_attributes(frequency: u32) -> bindings::perf_event_attr {
    let mut attributes = software_event(bindings::PERF_COUNT_SW_CPU_CLOCK);
    attributes.sample_period = NANOS_PER_SECOND as u64 / u64::from(frequency.max(1));
    attributes.set_disabled(1);
    attributes.set_exclude_idle(1);
    attributes
}

/// `build_id` stays off: the kernel would put build IDs in other tools' records too.
fn sideband_attributes() -> bindings::perf_event_attr {
    let mut attributes = software_event(bindings::PERF_COUNT_SW_DUMMY);
    attributes.sample_type = bindings::PERF_SAMPLE_TIME.into();
    attributes.read_format = bindings::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attributes.set_sample_id_all(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes.set_ksymbol(1);
    attributes.set_watermark(1);
    attributes.wakeup_watermark = SIDEBAND_BYTES as u32 / 8;
    attributes
}
