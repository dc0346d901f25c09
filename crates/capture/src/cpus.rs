//! The perf events of each CPU: those that run the eBPF program, and one that reports what
//! processes do.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result, anyhow};
use profiler_profile::{Event, EventSet};
use profiler_sys::perf::{PerfEvent, PerfRing, Subject, bindings};

use crate::{attributes, attributes::Attributes, sideband, support::Unsupported};

/// About 250 process starts. With its control page, this is within `perf_event_mlock_kb`.
const SIDEBAND_BYTES: usize = 256 << 10;

struct Cpu {
    sideband: PerfRing,
    timers: Vec<Timer>,
    time_enabled: u64,
}

struct Timer {
    event: PerfEvent,
    /// In nanoseconds, if it is a clock and not a counter.
    period: Option<u64>,
    _link_to_program: OwnedFd,
}

#[derive(Default)]
pub struct Cpus {
    online: BTreeMap<u32, Cpu>,
    records: Vec<u8>,
    /// The counters that some CPU lacks, as one type of core may.
    pub missing: EventSet,
}

pub fn online() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))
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
        for cpu in online()? {
            if self.online.contains_key(&cpu) {
                continue;
            }
            let Some(event) = open(sideband_attributes(), cpu)? else { continue };
            let sideband = PerfRing::new(event, SIDEBAND_BYTES).context(
                "cannot map a perf buffer: raise kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK",
            )?;
            self.online.insert(cpu, Cpu { sideband, timers: Vec::new(), time_enabled: 0 });
        }
        Ok(self.online.len() > before)
    }

    /// Starts the timers and counters on every CPU that has none.
    pub fn start_timers(
        &mut self,
        program: BorrowedFd<'_>,
        events: EventSet,
        frequency: u32,
    ) -> Result<()> {
        let mut opened = Vec::new();
        for (number, _) in self.online.iter().filter(|(_, cpu)| cpu.timers.is_empty()) {
            for event in events.iter() {
                // Without samples of CPU time, a clock of its own shows the run queue who has the CPU.
                let timer = if event == Event::RUN_QUEUE && !events.has(Event::CPU) {
                    Event::CPU
                } else {
                    event
                };
                let Some(attributes) = attributes::sampling(timer, frequency) else { continue };
                let is_clock = timer == Event::CPU;
                let timer = match open(attributes, *number) {
                    Err(error)
                        if !is_clock
                            && error.downcast_ref().is_some_and(attributes::is_missing_counter) =>
                    {
                        self.missing = self.missing.iter().chain([event]).collect();
                        continue;
                    }
                    timer => timer?,
                };
                let Some(timer) = timer else { continue };
                let link = timer.link(program, event.index().into());
                let link = link.context("cannot attach the eBPF program")?;
                let period = is_clock.then_some(attributes.sample_period);
                opened.push((*number, Timer { event: timer, period, _link_to_program: link }));
            }
        }
        // Started together, the timers tick together, and a tick shows all threads at one moment.
        for (number, timer) in opened {
            timer.event.enable()?;
            self.online.entry(number).and_modify(|cpu| cpu.timers.push(timer));
        }
        Ok(())
    }

    /// Each clock next ticks a whole period from now.
    pub fn restart_clocks(&self) {
        for timer in self.online.values().flat_map(|cpu| &cpu.timers) {
            // This fails only on a CPU that has gone offline.
            _ = timer.period.map(|period| timer.event.set_period(period));
        }
    }

    pub fn stop_timers(&mut self) {
        self.missing = EventSet::default();
        self.online.values_mut().for_each(|cpu| cpu.timers.clear());
    }

    pub fn count(&self) -> usize {
        self.online.len()
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.online.values().map(|cpu| cpu.sideband.as_fd())
    }

    /// Appends the events of all CPUs, each CPU's in order.
    pub fn drain(&mut self, events: &mut Vec<sideband::ProcessEvent>) {
        for cpu in self.online.values_mut() {
            cpu.sideband.drain(&mut self.records);
            events.extend(sideband::parse(&self.records));
        }
    }
}

/// Returns `None` if the CPU has just gone offline.
fn open(attributes: Attributes, cpu: u32) -> Result<Option<PerfEvent>> {
    match PerfEvent::open(attributes, Subject::Everything, Some(cpu)) {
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

fn sideband_attributes() -> Attributes {
    let mut attributes = attributes::dummy();
    attributes::report_processes(&mut attributes);
    attributes::wake_early(&mut attributes, SIDEBAND_BYTES);
    attributes.read_format = bindings::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attributes.set_ksymbol(1);
    attributes
}
