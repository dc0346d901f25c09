//! The buffer of each CPU, and the thread that empties them.
//!
//! Each sample takes 64 KiB of a buffer, whatever its stack's size, and a user may lock little memory. So a buffer
//! lasts for a few dozen samples, and is emptied by a thread that does nothing else.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use anyhow::{Result, bail};
use profiler_perf_record::{HEADER_LEN, Record, kind, records};
use profiler_profile::Event;
use profiler_sys::{
    bytes::read,
    perf::{PerfEvent, PerfRing, Subject, bindings},
    threads,
};
use rustc_hash::FxHashMap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    thread::sched_getaffinity,
};

use super::{super::queue::Queue, explain, record};
use crate::{
    attributes::{self, Attributes},
    cpus, sideband,
};

/// The largest size is halved until the buffers fit.
const MAX_RING_BYTES: usize = 8 << 20;
const MIN_RING_BYTES: usize = 128 << 10;
const MAX_ALL_RINGS: usize = 128 << 20;
/// A process's first samples are wanted soon, as they tell whether its agent must take it over.
const INTERVAL: Duration = Duration::from_millis(20);

pub struct Rings {
    by_cpu: Vec<(u32, PerfRing)>,
    /// By the ID in their samples.
    events: FxHashMap<u64, Event>,
}

impl Rings {
    /// The buffers belong to events on `holder`, which must outlive every sampled thread.
    pub fn map(holder: Subject) -> Result<Self> {
        // A rank that is bound to its own CPUs seldom runs on others, and each rank has a recorder.
        let (cpus, allowed) = (
            cpus::online()?,
            sched_getaffinity(None).ok().filter(|_| matches!(holder, Subject::Thread(_))),
        );
        let is_allowed = |cpu: u32| allowed.as_ref().is_none_or(|set| set.is_set(cpu as usize));
        let allowed_count = cpus.iter().filter(|cpu| is_allowed(**cpu)).count();
        let mut bytes =
            MAX_RING_BYTES.min((MAX_ALL_RINGS / allowed_count.max(1)).next_power_of_two());
        loop {
            let mut by_cpu = Vec::new();
            let mut refusal = None;
            for cpu in &cpus {
                let bytes = if is_allowed(*cpu) { bytes } else { MIN_RING_BYTES };
                let mut attributes = attributes::dummy();
                attributes.set_exclude_kernel(1);
                attributes::wake_early(&mut attributes, bytes);
                attributes.read_format = bindings::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
                let event = PerfEvent::open(attributes, holder, Some(*cpu));
                match PerfRing::new(event.map_err(|error| explain(error, false))?, bytes) {
                    Ok(ring) => by_cpu.push((*cpu, ring)),
                    Err(error) => refusal = Some(error),
                }
            }
            match refusal {
                None => return Ok(Self { by_cpu, events: FxHashMap::default() }),
                Some(_) if bytes > MIN_RING_BYTES => bytes /= 2,
                Some(error) => bail!(
                    "cannot map the perf buffers ({error}): end other profilers, or raise the sysctl \
                     kernel.perf_event_mlock_kb or `ulimit -l`"
                ),
            }
        }
    }

    pub fn count(&self) -> usize {
        self.by_cpu.len()
    }

    /// Opens an event on each CPU.
    pub fn open(
        &mut self,
        attributes: Attributes,
        event: Event,
        subject: Subject,
    ) -> io::Result<Vec<PerfEvent>> {
        let open = |(cpu, ring): &(u32, PerfRing)| {
            let opened = PerfEvent::open(attributes, subject, Some(*cpu))?.writing_to(ring)?;
            self.events.insert(opened.id()?, event);
            Ok(opened)
        };
        self.by_cpu.iter().map(open).collect()
    }

    fn read_into(&mut self, queue: &Queue) {
        let (mut events, mut samples) = (Vec::new(), Vec::new());
        let mut take = |found: Record<'_>| {
            if found.kind == kind::SAMPLE {
                samples
                    .extend(record::parse_sample(found.body, |id| self.events.get(&id).copied()));
            } else {
                events.extend(sideband::process_event(found, record::FIELDS));
            }
        };
        for (_, ring) in &mut self.by_cpu {
            ring.drain_in_place(|first, second| for_each_record(first, second, &mut take));
        }
        queue.add_timed(events, samples);
    }
}

/// Only a record that is split between the two pieces is copied.
fn for_each_record(first: &[u8], second: &[u8], mut visit: impl FnMut(Record<'_>)) {
    let mut whole = 0;
    for record in records(first) {
        whole += HEADER_LEN + record.body.0.len();
        visit(record);
    }
    // Records are aligned, so a header is never split.
    let begun = &first[whole..];
    let lacking =
        read::<u16>(begun, 6).map_or(0, |size| usize::from(size).saturating_sub(begun.len()));
    let (end, rest) = second.split_at(lacking.min(second.len()));
    records(&[begun, end].concat()).for_each(&mut visit);
    records(rest).for_each(visit);
}

struct Shared {
    rings: Mutex<Rings>,
    queue: Arc<Queue>,
}

impl Shared {
    fn read(&self) {
        self.rings.lock().unwrap_or_else(PoisonError::into_inner).read_into(&self.queue);
    }
}

/// Its thread ends when it is dropped.
pub struct Reader(Arc<Shared>);

impl Reader {
    pub fn start(rings: Rings, queue: Arc<Queue>) -> io::Result<Self> {
        let fds: io::Result<Vec<_>> =
            rings.by_cpu.iter().map(|(_, ring)| ring.as_fd().try_clone_to_owned()).collect();
        let (fds, shared) = (fds?, Arc::new(Shared { rings: Mutex::new(rings), queue }));
        let weak = Arc::downgrade(&shared);
        threads::spawn_essential("perf-reader", move || keep_reading(&fds, &weak))?;
        Ok(Self(shared))
    }

    pub fn read(&self) {
        self.0.read();
    }

    pub fn has_every_cpu(&self) -> bool {
        let rings = self.0.rings.lock().unwrap_or_else(PoisonError::into_inner);
        let times = || {
            Vec::from_iter(
                rings.by_cpu.iter().map(|(_, ring)| ring.event.time_enabled().unwrap_or(0)),
            )
        };
        let before = times();
        // Some clocks are no finer than this.
        std::thread::sleep(Duration::from_micros(50));
        before.iter().zip(times()).all(|(before, now)| *before < now)
            && cpus::online().is_ok_and(|online| online.len() == rings.count())
    }
}

fn keep_reading(fds: &[OwnedFd], shared: &Weak<Shared>) {
    threads::hurry();
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    while shared.upgrade().map(|it| it.read()).is_some() {
        _ = poll(&mut fds, Timespec::try_from(INTERVAL).ok().as_ref());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_whole_wherever_the_buffer_ends() {
        let record = |(kind, words): (u64, u64)| {
            [kind | (8 * (words + 1)) << 48].into_iter().chain(0..words)
        };
        let words: Vec<u64> = [(1, 3), (2, 0), (3, 5)].into_iter().flat_map(record).collect();
        for end in 0..=words.len() {
            let (mut found, (first, second)) = (Vec::new(), words.split_at(end));
            for_each_record(bytemuck::cast_slice(first), bytemuck::cast_slice(second), |it| {
                found.push((it.kind, it.body.0.len() / 8));
            });
            assert_eq!(found, [(1, 3), (2, 0), (3, 5)], "{end}");
        }
    }
}
