//! The Firefox Profiler's format.
//!
//! A sample's time is known only to its step, so each thread's samples of one step are spread evenly over
//! it, in no particular order. Those of a file without times are laid end to end.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile,
    ReferenceTimestamp, SamplingInterval, StackHandle, StringHandle, ThreadHandle, Timestamp,
    WeightType,
};
use profiler_profile::{
    FrameKind, Labels, LocationId, Meta, ReadError, Sample, Unit, key, memory, steps,
    symbols::NamedProfile,
};
use rustc_hash::FxHashMap;

const MAX_PIECES: usize = 4096;
/// About what the library keeps for a thread, a sample and a frame. Each thread has its own frames and names.
const THREAD_BYTES: usize = 2048;
const SAMPLE_BYTES: usize = 64;
const FRAME_BYTES: usize = 256;
/// A thread's hash tables double at once, which takes about this much for each of its frames. It is reserved now and then.
const DOUBLING_BYTES: usize = 128;
const DOUBLING_STEP: usize = 4096;
const DEFAULT_INTERVAL_NANOS: u64 = 1_000_000;

/// What tells a process from the others, of any host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Process<'a> {
    rank: Option<u32>,
    host: Option<&'a str>,
    pid: u32,
    start: Option<&'a str>,
    name: &'a str,
}

impl<'a> Process<'a> {
    fn of(labels: &'a Labels) -> Self {
        Self {
            rank: labels.parse(key::RANK),
            host: labels.get(key::HOST),
            pid: labels.parse(key::PID).unwrap_or(0),
            start: labels.get(key::PROCESS_START),
            name: labels.get(key::PROCESS).unwrap_or("profile"),
        }
    }

    fn title(&self) -> String {
        self.rank.map_or(self.name.into(), |rank| format!("{} (rank {rank})", self.name))
    }
}

struct Writer<'a> {
    named: &'a NamedProfile,
    out: Profile,
    /// The user's code, inlined code and the kernel.
    categories: [CategoryHandle; 3],
    /// By symbol.
    names: Vec<StringHandle>,
    interval: u64,
}

pub fn write_to(named: &NamedProfile, out: &mut dyn Write) -> io::Result<()> {
    memory::reserve(named.symbols.bytes_as_rows() + named.profile.part.bytes())?;
    let (profile, mut writer) = (&named.profile, Writer::new(named));
    let mut processes: BTreeMap<Process<'_>, BTreeMap<Option<u32>, Vec<&Sample>>> = BTreeMap::new();
    for sample in &profile.part.samples {
        let labels = profile.labels(sample.labels);
        processes
            .entry(Process::of(labels))
            .or_default()
            .entry(labels.parse(key::TID))
            .or_default()
            .push(sample);
    }
    let zero = Timestamp::from_nanos_since_reference(0);
    for (process, threads) in processes {
        let handle = writer.out.add_process(&process.title(), process.pid, zero);
        for (tid, mut samples) in threads {
            memory::reserve(THREAD_BYTES + SAMPLE_BYTES * samples.len())?;
            let tid = tid.unwrap_or(process.pid);
            let thread = writer.out.add_thread(handle, tid, zero, tid == process.pid);
            let name = profile.labels(samples[0].labels).get(key::THREAD);
            writer.out.set_thread_name(thread, name.unwrap_or(process.name));
            if profile.meta.unit == Unit::Bytes {
                writer.out.set_thread_samples_weight_type(thread, WeightType::Bytes);
            }
            samples.sort_by_key(|it| it.step);
            writer.add_samples(thread, &samples)?;
        }
    }
    Ok(serde_json::to_writer(out, &writer.out)?)
}

/// When a step begins and ends, in nanoseconds from the profile's start.
fn time_of(meta: &Meta, step: u32) -> Option<[u64; 2]> {
    let (span, step) = (meta.span?, steps::nth(meta.first_step?, step)?);
    let step = step.overlap(span).unwrap_or(step);
    Some(
        [step.start, step.end]
            .map(|time| time.duration_since(span.start).as_nanos().try_into().unwrap_or(0)),
    )
}

impl<'a> Writer<'a> {
    fn new(named: &'a NamedProfile) -> Self {
        let meta = &named.profile.meta;
        let interval = Some(meta.period.max(0) as u64)
            .filter(|period| meta.unit == Unit::Nanoseconds && *period > 0)
            .unwrap_or(DEFAULT_INTERVAL_NANOS);
        let start = ReferenceTimestamp::from_millis_since_unix_epoch(
            meta.span.map_or(0.0, |span| span.start.as_millisecond() as f64),
        );
        let mut out = Profile::new("profiler", start, SamplingInterval::from_nanos(interval));
        out.set_symbolicated(true);
        let categories = [
            ("User", CategoryColor::Yellow),
            ("Inlined", CategoryColor::Green),
            ("Kernel", CategoryColor::Orange),
        ]
        .map(|(name, color)| out.add_category(name, color));
        let names =
            named.symbols.all.iter().map(|symbol| out.intern_string(&symbol.name)).collect();
        Self { named, out, categories, names, interval }
    }

    /// `samples` are one thread's, in the order of their steps.
    fn add_samples(&mut self, thread: ThreadHandle, samples: &[&Sample]) -> Result<(), ReadError> {
        let (profile, interval) = (&self.named.profile, self.interval);
        let meta = &profile.meta;
        let nanos_of = |it: &Sample| {
            if meta.unit == Unit::Nanoseconds { it.value.unsigned_abs() } else { interval }
        };
        let (mut stacks, mut clock) = (FxHashMap::default(), 0_u64);
        let mut frames = 0;
        for of_step in samples.chunk_by(|a, b| a.step == b.step) {
            let total = of_step.iter().fold(0_u64, |sum, it| sum.saturating_add(nanos_of(it)));
            let [start, end] =
                time_of(meta, of_step[0].step).unwrap_or([clock, clock.saturating_add(total)]);
            // The viewer draws a sample's CPU time over the time since the sample before.
            if start > clock {
                self.out.add_sample(
                    thread,
                    Timestamp::from_nanos_since_reference(start),
                    None,
                    CpuDelta::ZERO,
                    0,
                );
            }
            let mut elapsed = 0_u64;
            for sample in of_step {
                elapsed = elapsed.saturating_add(nanos_of(sample));
                let offset =
                    u128::from(end - start) * u128::from(elapsed) / u128::from(total.max(1));
                // The step's last moment is the next one's first.
                let time = Timestamp::from_nanos_since_reference(
                    (start + offset as u64).saturating_sub(1).max(start),
                );
                let call = |parent, at| self.call(thread, parent, at, &mut frames);
                let stack = profile.part.fold_stack(sample.stack, None, &mut stacks, call);
                memory::check()?;
                self.add_weight(thread, time, stack, nanos_of(sample), meta.width(sample));
            }
            clock = end;
        }
        Ok(())
    }

    /// The format's weights have 32 bits, so gigabytes take several samples.
    fn add_weight(
        &mut self,
        thread: ThreadHandle,
        time: Timestamp,
        stack: Option<StackHandle>,
        mut cpu: u64,
        mut left: i64,
    ) {
        for _ in 0..MAX_PIECES {
            let weight = left.clamp(i32::MIN.into(), i32::MAX.into());
            self.out.add_sample(
                thread,
                time,
                stack,
                CpuDelta::from_nanos(std::mem::take(&mut cpu)),
                weight as i32,
            );
            left -= weight;
            if left == 0 {
                break;
            }
        }
    }

    /// The stack in which `parent` calls the functions of a location. They are added to the thread's `frames`.
    fn call(
        &mut self,
        thread: ThreadHandle,
        parent: Option<StackHandle>,
        at: LocationId,
        frames: &mut usize,
    ) -> Option<StackHandle> {
        let (symbols, [user, inlined, kernel]) = (&self.named.symbols, self.categories);
        symbols.frames(at).iter().fold(parent, |parent, frame| {
            *frames += 1;
            let doubling =
                if frames.is_multiple_of(DOUBLING_STEP) { *frames * DOUBLING_BYTES } else { 0 };
            memory::reserve(FRAME_BYTES + 2 * symbols.of(frame).name.len() + doubling).ok()?;
            let category = match symbols.of(frame).kind {
                FrameKind::Kernel => kernel,
                _ if frame.inlined => inlined,
                _ => user,
            };
            let info = FrameInfo {
                frame: Frame::Label(self.names[frame.symbol as usize]),
                category_pair: category.into(),
                flags: FrameFlags::empty(),
            };
            let frame = self.out.intern_frame(thread, info);
            Some(self.out.intern_stack(thread, parent, frame))
        })
    }
}
