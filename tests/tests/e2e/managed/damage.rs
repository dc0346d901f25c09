//! Fuzzes the walkers where random bytes would never get to: on real samples of a real process, whose memory
//! is read with some words changed.

use std::{fs::File, sync::mpsc};

use profiler_binary::elf::Elf;
use profiler_capture::{RawSample, Scope};
use profiler_process::AddressSpace;
use profiler_runtimes::{
    dotnet, hotspot,
    managed::{CodeRanges, Memory, Name, Source, StackWalker, Thread},
    v8,
};
use profiler_sampler::{Options, Sampler};
use profiler_sys::memory::ProcessMemory;
use profiler_tests::{Run, Scratch};
use rustix::process::Signal;

const SAMPLES: usize = 30;
const SEEDS: u64 = 150;

type NewWalker = fn(&Elf<'_>, u64) -> Option<Box<dyn StackWalker>>;

pub fn hotspot(elf: &Elf<'_>, bias: u64) -> Option<Box<dyn StackWalker>> {
    Some(Box::new(hotspot::Jvm::new(hotspot::Exports::read(elf)?, bias)))
}

pub fn v8(elf: &Elf<'_>, _: u64) -> Option<Box<dyn StackWalker>> {
    static LAYOUT: std::sync::OnceLock<std::sync::Arc<v8::Layout>> = std::sync::OnceLock::new();
    Some(Box::new(v8::Engine::new(
        LAYOUT.get_or_init(|| v8::Layout::read(elf).unwrap().unwrap().into()).clone(),
    )))
}

pub fn dotnet(elf: &Elf<'_>, bias: u64) -> Option<Box<dyn StackWalker>> {
    Some(Box::new(dotnet::Clr::new(dotnet::Exports::read(elf)?.ok()?, bias)))
}

/// Changes one word in `rarity`, unless the seed is 0.
struct Damaged {
    memory: ProcessMemory,
    seed: u64,
    rarity: u64,
}

impl Source for Damaged {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let is_read = Source::read(&self.memory, address, buffer);
        let mut random = fastrand::Rng::with_seed(self.seed ^ address);
        let mut index = random.u64(..2 * self.rarity) as usize;
        while let Some(word) =
            buffer.as_chunks_mut::<8>().0.get_mut(index).filter(|_| self.seed != 0)
        {
            let old = u64::from_ne_bytes(*word);
            let choices = [
                0,
                u64::MAX,
                u64::MAX - 7,
                old | 0x7fff_ffff,
                old | 0xffff << 32,
                old ^ 1 << random.u32(..64),
                random.u64(..),
                address,
            ];
            *word = random.choice(choices).unwrap().to_ne_bytes();
            index += 1 + random.u64(..2 * self.rarity) as usize;
        }
        is_read
    }
}

pub fn walk(scratch: &Scratch, command: &str, new_walker: NewWalker) {
    let program = scratch.exec(&format!("env WORK_SECONDS=600 {command}")).start();
    program.wait_for_work(1.0);
    let (sender, captured) = mpsc::channel();
    let tap = move |raw: &RawSample, space: &AddressSpace| {
        let code = CodeRanges(
            space.ranges().map(|(range, file)| (range, !file.region.is_anonymous())).collect(),
        );
        let runtime = space.files().find_map(|file| {
            let early = file.early.get().filter(|early| !early.recognitions.is_empty())?;
            Some((file.region.path.clone(), early.bias))
        });
        if code.find(raw.header.registers.ip).is_some_and(|(_, is_file)| !is_file) {
            let (registers, stack) =
                (profiler_cpu::HOST.registers(raw.capture().registers), raw.stack.clone());
            let thread = Thread {
                registers,
                is_interrupted: true,
                finding: None,
                stack,
                attachment: raw.attachment.clone(),
            };
            _ = sender.send((thread, code, runtime.unwrap()));
        }
    };
    let options =
        Options { tap: Some(Box::new(tap)), ..Options::new(199, Scope::Process(program.pid())) };
    let sampler = Sampler::start(options, Box::new(|_, _| None), Default::default()).unwrap();
    let next = |_| captured.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
    let samples: Vec<_> = (0..SAMPLES).map(next).collect();
    program.signal(Signal::STOP);
    drop(sampler);

    let (path, bias) = &samples[0].2;
    let file = File::open(path).unwrap();
    let elf = Elf::parse(&file).unwrap();
    let named = |seed: u64| {
        let memory = ProcessMemory::open(program.pid(), None).unwrap();
        let damaged = Damaged { memory, seed, rarity: [8, 60, 500][seed as usize % 3] };
        let (mut walker, mut memory) =
            (new_walker(&elf, *bias).unwrap(), Memory::new(program.pid(), Box::new(damaged)));
        // Otherwise few would get past the tables of offsets.
        let intact = ProcessMemory::open(program.pid(), None).unwrap();
        if seed.is_multiple_of(5) {
            _ = walker.prepare(&mut memory);
        } else {
            walker.prepare(&mut Memory::new(program.pid(), Box::new(intact))).unwrap();
        }
        let frames =
            samples.iter().flat_map(|(thread, code, _)| walker.walk(thread, code, &mut memory));
        frames.filter(|frame| matches!(frame.name, Name::Site(_))).count()
    };
    let (intact, damaged): (usize, usize) = (named(0), (1..=SEEDS).map(named).sum());
    assert!(intact >= SAMPLES, "{intact} frames are named");
    assert!(
        (1..intact * SEEDS as usize).contains(&damaged),
        "the damage changed nothing, or everything"
    );
}
