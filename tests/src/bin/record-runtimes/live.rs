//! Stops a running program again and again, and keeps what the pipeline reads of it.

use std::{
    cell::RefCell,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use memchr::memmem;
use nix::{
    sys::{
        ptrace,
        signal::Signal,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use profiler_common::UserRegisters;
use profiler_sample::Sample;
use profiler_sys::proc::{self, Scanner};
use profiler_tests::{
    Run, Running, Scratch, eventually,
    recorded::{
        BLOCK, Changes, Mapping, Player, Scene, Stop,
        cases::{Case, Pace, SAMPLES_AT_END},
        folded,
    },
};
use serde::{Deserialize, Serialize};

use crate::registers;

/// What must not get into a recording, in the encodings in which runtimes keep text.
static LOCAL_NAMES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let tools = std::env::var("PROFILER_TOOLS_DIR").unwrap();
    let folders =
        [&tools, env!("CARGO_MANIFEST_DIR")].into_iter().flat_map(|it| Path::new(it).ancestors());
    let names = Vec::from_iter(
        folders.filter(|it| it.iter().count() > 2).map(|it| it.display().to_string()),
    );
    let encode = |name: &String, width: usize| {
        name.bytes().flat_map(|byte| [byte, 0, 0, 0].into_iter().take(width)).collect()
    };
    names.iter().flat_map(|name| [1, 2, 4].map(|width| encode(name, width))).collect()
});

pub fn is_free_of_local_names(bytes: &[u8]) -> bool {
    LOCAL_NAMES.iter().all(|name| memmem::find(bytes, name).is_none())
}

pub fn blank_local_names(bytes: &mut [u8]) {
    for name in LOCAL_NAMES.iter() {
        while let Some(at) = memmem::find(bytes, name) {
            let letters =
                bytes[at..at + name.len()].iter_mut().filter(|it| ![0, b'/'].contains(it));
            letters.for_each(|letter| *letter = b'x');
        }
    }
}

fn read_block(memory: &File, start: u64) -> Option<Vec<u8>> {
    // A name may lie across a block's border.
    let mut three = [0; 3 * BLOCK as usize];
    let places = [start.wrapping_sub(BLOCK), start, start.wrapping_add(BLOCK)];
    let blocks = three.chunks_mut(BLOCK as usize).zip(places);
    let are_read =
        Vec::from_iter(blocks.map(|(block, at)| memory.read_exact_at(block, at).is_ok()));
    blank_local_names(&mut three);
    are_read[1].then(|| three[BLOCK as usize..][..BLOCK as usize].into())
}

struct Recorder<'a> {
    program: Running,
    memory: Rc<File>,
    /// The files of all scenes.
    paths: &'a mut Vec<PathBuf>,
    began: Instant,
    player: Player,
    mappings: Vec<Mapping>,
    known: Changes,
    stops: Vec<(Stop, Changes)>,
    samples: Vec<Sample>,
}

/// The scenes of one version of a runtime, before its binaries are cut down.
#[derive(Default, Serialize, Deserialize)]
pub struct Capture {
    pub paths: Vec<PathBuf>,
    pub scenes: Vec<Scene>,
    /// For each scene, what the pipeline made of the live process.
    pub stacks: Vec<String>,
}

impl Capture {
    /// After `warm_up` of CPU time, the program has started and its hot code is compiled.
    pub fn add(&mut self, scratch: &Scratch, command: &str, case: &Case, warm_up: Duration) {
        let (scene, stacks) = record(scratch, command, case, warm_up, &mut self.paths);
        self.scenes.push(scene);
        self.stacks.push(stacks);
    }
}

fn record(
    scratch: &Scratch,
    command: &str,
    case: &Case,
    warm_up: Duration,
    paths: &mut Vec<PathBuf>,
) -> (Scene, String) {
    let variables = "PATH=/usr/bin:/bin HOME=/ LANG=C.UTF-8 WORK_SECONDS=600.0";
    let program = scratch.exec(&format!("env -i {variables} {command} {}", case.argument)).start();
    let pid = program.pid();
    eventually("it is warm", || busiest_thread(pid).0 > warm_up.as_nanos() as u64);
    let (thread, first_stack_end) = (busiest_thread(pid).1, proc::stat(pid).unwrap().startstack);
    let mut recorder = Recorder {
        program,
        memory: File::open(format!("/proc/{pid}/mem")).unwrap().into(),
        paths,
        began: Instant::now(),
        player: Player::new(first_stack_end),
        mappings: Vec::new(),
        known: Changes::new(),
        stops: Vec::new(),
        samples: Vec::new(),
    };
    recorder.follow(thread, case.pace);
    let scene = Scene { name: case.name.into(), first_stack_end, stops: recorder.stops };
    (scene, folded(&recorder.samples))
}

/// With its CPU time. In an emulator, a JVM's compiler can be busier than the program.
fn busiest_thread(pid: u32) -> (u64, Pid) {
    let time_of = |tid: u32| {
        let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        let times = read("comm").filter(|it| !it.contains("Compiler")).and(read("schedstat"))?;
        Some((times.split(' ').next()?.parse().ok()?, Pid::from_raw(tid.cast_signed())))
    };
    proc::threads_of(pid).into_iter().filter_map(time_of).max().unwrap()
}

/// Returns the program's own signal, if that is what the thread has stopped for.
fn await_stop(thread: Pid) -> Option<Signal> {
    match waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap() {
        WaitStatus::Stopped(_, signal) if signal != Signal::SIGTRAP => Some(signal),
        _ => None,
    }
}

impl Recorder<'_> {
    fn follow(&mut self, thread: Pid, pace: Pace) {
        // The first sample shows which runtime it is.
        self.interrupt(thread, 0..1, |it| it.sample(thread, true));
        match pace {
            Pace::Often => {
                (0..16).for_each(|_| self.interrupt(thread, 1..9, |it| it.sample(thread, true)))
            }
            Pace::Stepped(instructions) => (0..4).for_each(|_| {
                self.interrupt(thread, 1..9, |it| it.step(thread, instructions));
            }),
            Pace::Late => {
                // An emulated program frees code in every batch, so the last are read at once and have names.
                for number in 1..=110 {
                    let drains = number % 3 == 0 || number > 90;
                    self.interrupt(thread, 1..7, |it| it.sample(thread, drains));
                }
            }
            Pace::Ended => {
                for drains in [true; 8].into_iter().chain([false; SAMPLES_AT_END]) {
                    self.interrupt(thread, 1..9, |it| it.sample(thread, drains));
                }
                self.program.0.kill().unwrap();
                self.program.wait();
                self.add(Stop { drains: true, ..Stop::default() });
            }
        }
    }

    /// Lets the thread run for some milliseconds first.
    fn interrupt(
        &mut self,
        thread: Pid,
        millis: std::ops::Range<u64>,
        while_stopped: impl FnOnce(&mut Self),
    ) {
        sleep(Duration::from_micros(fastrand::u64(millis.start * 1000..millis.end * 1000)));
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
        while let Some(signal) = await_stop(thread) {
            ptrace::interrupt(thread).unwrap();
            ptrace::cont(thread, signal).unwrap();
        }
        while_stopped(self);
        ptrace::detach(thread, None).unwrap();
    }

    fn step(&mut self, thread: Pid, instructions: u32) {
        let mut signal = None;
        for _ in 0..40 {
            self.sample(thread, true);
            for _ in 0..instructions {
                ptrace::step(thread, signal).unwrap();
                signal = await_stop(thread);
            }
        }
    }

    fn sample(&mut self, thread: Pid, drains: bool) {
        let registers = registers::read(thread);
        let ip = profiler_common::from_words::<UserRegisters>(&registers[..registers.len() - 1]).ip;
        let mappings = self.new_mappings();
        let stop = Stop { nanos: 0, mappings, registers, drains };
        // The vDSO belongs to the kernel, which will be another one in a replay.
        let is_in_code = |it: &Mapping| (it.start..it.end).contains(&ip);
        if self.mappings.iter().chain(&stop.mappings).any(is_in_code) {
            self.mappings.extend(stop.mappings.iter().cloned());
            self.add(stop);
        }
    }

    fn new_mappings(&mut self) -> Vec<Mapping> {
        let regions = Scanner::default().regions(self.program.pid());
        let own = regions.into_iter().filter(|it| it.is_anonymous() || it.file.inode != 0);
        let mappings = own.map(|region| {
            let file = (!region.is_anonymous()).then(|| {
                self.paths.iter().position(|it| **it == *region.path).unwrap_or_else(|| {
                    self.paths.push(region.path.to_path_buf());
                    self.paths.len() - 1
                })
            });
            Mapping { start: region.start, end: region.end, offset: region.offset, file }
        });
        mappings.filter(|it| !self.mappings.contains(it)).collect()
    }

    fn add(&mut self, mut stop: Stop) {
        stop.nanos = self.began.elapsed().as_nanos() as u64;
        // Other threads run on, so a block is read only once at each stop.
        let read = Rc::new(RefCell::new(Changes::new()));
        let (memory, cache) = (self.memory.clone(), read.clone());
        let blocks = Box::new(move |start: u64| {
            cache.borrow_mut().entry(start).or_insert_with(|| read_block(&memory, start)).clone()
        });
        self.samples.extend(self.player.play(&stop, self.paths, blocks));
        let mut changes = read.take();
        changes.retain(|start, block| self.known.get(start).unwrap_or(&None) != block);
        self.known.extend(changes.clone());
        self.stops.push((stop, changes));
    }
}
