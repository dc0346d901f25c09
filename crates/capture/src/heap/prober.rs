//! The thread that puts probes into allocators, and takes them out. Both can take long.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, ensure};
use aya::programs::ProgramFd;
use profiler_binary::{
    OpenFile,
    elf::Elf,
    open::{Root, Version},
};
use profiler_sys::{launch::Gate, proc};

use super::allocator;
use crate::{
    support::Release,
    uprobes::{Place, Uprobe, Uprobes},
};

const MAX_PROCESSES: usize = 64;
const MAX_FILES: usize = 4096;

pub enum Order {
    Launch(Gate),
    /// The process is new, or has mapped more code.
    Look(u32),
    Forget(u32),
}

pub struct Prober {
    pub uprobes: Uprobes,
    pub program: ProgramFd,
    /// Why some allocations are missed.
    pub failure: Arc<OnceLock<String>>,
    pub places: BTreeMap<Vec<u8>, Vec<Place>>,
    pub probed: BTreeMap<u32, (BTreeSet<Vec<u8>>, Vec<Uprobe>)>,
}

/// The program and the libraries that it will load. If it is a script or a launcher, these are at least the C library.
fn files_of_command(path: PathBuf) -> Vec<PathBuf> {
    let listing = Command::new("ldd")
        .arg("/bin/sh")
        .arg(&path)
        .output()
        .map(|it| it.stdout)
        .unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing
        .lines()
        .filter_map(|line| Some(line.rsplit_once(" (0x")?.0.rsplit("=> ").next()?.trim().into()));
    libraries.chain([path]).collect()
}

impl Prober {
    pub fn obey(&mut self, order: Order) {
        let mut result = Ok(());
        match order {
            Order::Launch(gate) => {
                let program = gate.program.clone();
                // Not before the command has been forked, or it would hold the pipes of `ldd` while it waits for us.
                gate.open(|pid| {
                    result = files_of_command(program)
                        .iter()
                        .flat_map(|path| Root::default().open(Path::new(path)))
                        .try_for_each(|file| self.probe(pid, &file));
                    Ok(())
                })
            }
            Order::Look(pid) => result = self.look(pid),
            Order::Forget(pid) => _ = self.probed.remove(&pid),
        }
        _ = result.map_err(|error| self.failure.set(format!("{error:#}")));
    }

    pub fn look(&mut self, pid: u32) -> Result<()> {
        let (regions, root) = (proc::Scanner::default().regions(pid), Root::of_thread(pid));
        let files = regions.iter().filter(|region| !region.is_anonymous());
        let mut files = files.flat_map(|region| {
            OpenFile::of_region(pid, root.as_ref(), region, profiler_sys::wall_nanos())
        });
        files
            .try_for_each(|file| self.probe(pid, &file))
            .or_else(|error| if proc::has_memory(pid) { Err(error) } else { Ok(()) })
    }

    fn probe(&mut self, pid: u32, file: &OpenFile) -> Result<()> {
        let (Ok(reader), version) = (file.reader(), Version::to_bytes(file.version)) else {
            return Ok(());
        };
        if self.places.len() >= MAX_FILES {
            self.places.clear();
        }
        let places = self.places.entry(version.clone()).or_insert_with(|| {
            Elf::parse(&reader).map(|elf| allocator::places(&elf)).unwrap_or_default()
        });
        if places.is_empty() {
            return Ok(());
        }
        ensure!(
            self.probed.len() < MAX_PROCESSES || self.probed.contains_key(&pid),
            "more than {MAX_PROCESSES} processes run at once: choose one with --pid"
        );
        let is_filtered =
            proc::status(pid).is_some_and(|status| status.seccomp.is_some_and(|mode| mode != 0));
        ensure!(
            !is_filtered || !Release::running().filters_return_probes(),
            "process {pid} has a seccomp filter, which on this kernel could kill it at a probe: use Linux 6.12.14 or later"
        );
        let (files, probes) = self.probed.entry(pid).or_default();
        for place in places.iter().filter(|_| !files.contains(&version)) {
            probes.push(
                self.uprobes
                    .attach(self.program.as_fd(), pid, &reader, *place)
                    .context("cannot probe the allocator")?,
            );
        }
        files.insert(version);
        Ok(())
    }
}
