//! Takes the kernel's place in front of the pipeline, for a process that is being recorded or replayed.

use std::{collections::BTreeMap, io, os::unix::fs::MetadataExt, path::PathBuf, rc::Rc, sync::Arc};

use bytemuck::Zeroable;
use profiler_capture::{
    KernelRequest, RawSample,
    sideband::{Change, ProcessEvent},
    still,
};
use profiler_common::{UserRegisters, interpreter::Binding, walk_program::WalkProgram};
use profiler_profile::Function;
use profiler_sample::{Frame, Sample};
use profiler_sampler::Stepper;
use profiler_sys::{
    proc::{FileId, Region},
    stand_in::{self, StandIn},
};

use super::{BLOCK, Mapping, Stop};

/// The catalog refuses a file that has changed since it was mapped, so all is mapped in the far future.
const EPOCH: u64 = 1 << 60;

/// Gives the block that starts at an address, unless it is unmapped.
pub type Blocks = Box<dyn Fn(u64) -> Option<Vec<u8>>>;

struct Moment {
    now: u64,
    /// `None` once the process has ended.
    blocks: Option<Blocks>,
}

impl StandIn for Moment {
    fn now(&self) -> u64 {
        self.now
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(blocks) = &self.blocks else { return Ok(0) };
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let Some(block) = blocks(at - at % BLOCK) else { break };
            done += io::Read::read(&mut &block[(at % BLOCK) as usize..], &mut buffer[done..])?;
        }
        if done == 0 { Err(io::ErrorKind::InvalidInput.into()) } else { Ok(done) }
    }
}

pub struct Player {
    stepper: Stepper,
    reader: still::Reader,
    /// As the pipeline has told the kernel of it.
    interpreter: Option<(Binding, Arc<WalkProgram>)>,
    first_stack_end: u64,
}

impl Player {
    pub fn new(first_stack_end: u64) -> Self {
        let stepper = Stepper::new(Default::default(), profiler_runtimes::all);
        Self { stepper, reader: Default::default(), interpreter: None, first_stack_end }
    }

    /// Returns the samples that are finished. `paths` are those of the recording's files.
    pub fn play(&mut self, stop: &Stop, paths: &[PathBuf], blocks: Blocks) -> Vec<Sample> {
        // With this process's number, what the pipeline looks up in `/proc` is there and may be read.
        let (pid, time) = (std::process::id(), EPOCH + stop.nanos);
        let regions = stop.mappings.iter().map(|mapping| region_of(mapping, paths));
        let events =
            regions.map(|region| ProcessEvent { time, change: Change::Map { pid, region } });
        self.stepper.inbox().events.extend(events);
        let (now, is_alive) = (time + 1, !stop.registers.is_empty());
        stand_in::with(Rc::new(Moment { now, blocks: is_alive.then_some(blocks) }), || {
            match stop.registers.split_last() {
                Some((thread_pointer, general)) => self.sample(time, general, *thread_pointer),
                None => {
                    let change = Change::Exit { pid, tid: pid };
                    self.stepper.inbox().events.push(ProcessEvent { time, change });
                }
            }
            if stop.drains { self.drain(now) } else { Vec::new() }
        })
    }

    fn sample(&mut self, time: u64, general: &[u64], thread_pointer: u64) {
        let registers: UserRegisters = profiler_common::from_words(general);
        let mut sample = RawSample::new(profiler_common::Sample {
            pid: std::process::id(),
            tid: std::process::id(),
            uid: rustix::process::geteuid().as_raw(),
            time,
            weight: 1,
            registers,
            ..Zeroable::zeroed()
        });
        let inbox = self.stepper.inbox();
        let ends = [thread_pointer, self.first_stack_end];
        self.reader.read(&mut sample, ends, self.interpreter.as_ref(), &mut inbox.for_runtimes);
        inbox.samples.push(sample);
    }

    fn drain(&mut self, now: u64) -> Vec<Sample> {
        let samples = self.stepper.advance_with_workers(now);
        for request in self.stepper.take_requests() {
            if let KernelRequest::Interpreter { binding, walk_program, .. } = request {
                self.interpreter = Some((binding, walk_program));
            }
        }
        samples
    }
}

fn region_of(&Mapping { start, end, offset, file }: &Mapping, paths: &[PathBuf]) -> Region {
    let Some(path) = file.map(|index| paths[index].as_path()) else {
        let path = std::path::Path::new("//anon").into();
        return Region { start, end, offset, file: FileId::default(), path };
    };
    let status = path.metadata().unwrap();
    let file = FileId { device: status.dev(), inode: status.ino(), generation: 0 };
    Region { start, end, offset, file, path: path.into() }
}

/// A line for each distinct stack, outermost frame first, with its number of samples. A runtime's function is
/// `NAME@LINE`, or `NAME@` if its line is unknown. Any other frame is its module's name, and `xN` counts repeats.
pub fn folded(samples: &[Sample]) -> String {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for sample in samples {
        let frames = Vec::from_iter(sample.frames.iter().flat_map(names_of));
        let runs = frames.chunk_by(|one, next| one == next).map(|run| match run.len() {
            1 => run[0].clone(),
            len => format!("{} x{len}", run[0]),
        });
        *counts.entry(Vec::from_iter(runs).join(";")).or_default() += 1;
    }
    counts.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect()
}

fn names_of(frame: &Frame) -> Vec<String> {
    let Some(named) = &frame.function else {
        let path = &frame.module.info.path;
        return vec![path.rsplit('/').next().unwrap().into()];
    };
    let name = |function: &Function, line: u32| {
        let name = function.name.replace(';', ",");
        match line {
            Frame::UNKNOWN_LINE => format!("{name}@"),
            0 => format!("{name}@{}", function.start_line),
            _ => format!("{name}@{line}"),
        }
    };
    let callers = named.inlined_into.iter().rev().map(|(function, line)| name(function, *line));
    callers.chain([name(&named.function, (frame.address - frame.entry) as u32)]).collect()
}
