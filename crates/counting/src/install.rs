//! Puts the copies into a process, and overwrites its functions with the jumps to them.

use std::{collections::HashMap, io, ops::Range, sync::Arc};

use bytemuck::cast_slice;
use profiler_agent::counting::{Loaded, Original, Place};
use profiler_binary::{load::Identity, open::Root};
use profiler_inject::Remote;
use profiler_sys::proc::{FileId, Region};

use crate::plan::{Binary, Plan, Planned};

pub struct Installer {
    plan: Arc<Plan>,
    is_planned: HashMap<FileId, bool>,
}

impl Installer {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { plan, is_planned: HashMap::new() }
    }

    /// The command may have built its program anew.
    fn is_planned(&mut self, region: &Region, binary: &Binary) -> bool {
        *self.is_planned.entry(region.file).or_insert_with(|| {
            Root::default().open(&region.path).is_ok_and(|file| {
                file.version == binary.version
                    || Identity::read(&file).is_ok_and(|it| it.content_hash == binary.content_hash)
            })
        })
    }

    /// Patches the binaries that are new, and forgets those that have gone. Returns the functions that run without
    /// counters here, and why.
    pub fn update(&mut self, process: &mut Remote<'_>) -> io::Result<Vec<(Range<usize>, String)>> {
        let (plan, regions) = (self.plan.clone(), process.regions.clone());
        let mut present = Vec::new();
        for (binary, number) in plan.binaries.iter().zip(1_u64..) {
            let own = regions.iter().filter(|region| *region.path == binary.path);
            present.extend(
                own.filter_map(|it| Some(((number, binary.layout.bias_in(it)?), binary, it))),
            );
        }
        // A file that is deleted or renamed meanwhile is still there.
        let is_there = |it: &Loaded| {
            let binary = plan.binaries.get((it.binary as usize).wrapping_sub(1));
            binary.is_some_and(|binary| {
                regions.iter().any(|region| binary.layout.bias_in(region) == Some(it.bias))
            })
        };
        let gone = process.installed.counted.iter_mut().filter(|it| !is_there(it));
        let gone = Vec::from_iter(gone.map(std::mem::take).filter(|it| !it.is_empty()));
        process.save()?;
        for loaded in gone {
            process.call(libc::SYS_munmap, [loaded.copies, loaded.len(), 0, 0, 0, 0])?;
        }

        let mut failures = Vec::new();
        for ((number, bias), binary, region) in present {
            let counted = &process.installed.counted;
            if counted.iter().any(|it| (it.binary, it.bias) == (number, bias)) {
                continue;
            }
            let patched = match counted.iter().position(|it| it.binary == 0) {
                Some(entry) => {
                    process.installed.counted[entry] =
                        Loaded { binary: number, bias, ..Loaded::default() };
                    process.save()?;
                    match self.is_planned(region, binary) {
                        true => patch(process, &plan, binary, entry),
                        false => {
                            Err(io::Error::other("it is not the file that the first run used"))
                        }
                    }
                }
                None => Err(io::Error::other("too many other binaries are counted")),
            };
            let error = patched.err().filter(|error| error.raw_os_error() != Some(libc::ESRCH));
            failures.extend(error.map(|error| {
                (binary.functions.clone(), format!("its binary got no counters: {error}"))
            }));
        }
        Ok(failures)
    }
}

/// The instructions that no longer run where they are. The second jump of a door is passed through.
fn places_of(plan: &Plan, binary: &Binary) -> Vec<Place> {
    let (mut places, copies) = (Vec::new(), &binary.copies);
    for number in binary.functions.clone() {
        let counted = &plan.functions[number].counted;
        for (index, instruction) in counted.function.instructions.iter().enumerate() {
            let (address, landing) =
                (instruction.address, copies.landings.get(&instruction.address));
            let is_passed =
                counted.patch.in_place.contains(&index) || counted.door_before(address).is_some();
            let offset = landing.or(copies.first_copies.get(&address)).filter(|_| !is_passed);
            places.extend(offset.map(|offset| Place {
                address,
                offset: *offset as u32,
                function: number as u16,
                is_trap: counted.is_trap(plan.assembler, address).into(),
                is_door: landing.is_some().into(),
            }));
        }
    }
    places
}

/// `entry` is the binary's among those that the agent knows.
fn patch(process: &mut Remote<'_>, plan: &Plan, binary: &Binary, entry: usize) -> io::Result<()> {
    let (functions, loaded) =
        (&plan.functions[binary.functions.clone()], process.installed.counted[entry]);
    let start_of =
        |planned: &Planned| loaded.bias.wrapping_add(planned.counted.function.extent.start);
    for planned in functions {
        if process.read(start_of(planned), planned.original.len())? != planned.original {
            return Err(io::Error::other("its code in memory differs from that in its file"));
        }
    }
    let originals = binary.copies.originals.iter();
    let originals = Vec::from_iter(
        originals.map(|&(offset, address)| Original { offset: offset as u64, address }),
    );
    let places = places_of(plan, binary);
    let loaded = Loaded {
        copies_len: binary.copies.len().next_multiple_of(8) as u64,
        originals: originals.len() as u64,
        places: places.len() as u64,
        ..loaded
    };
    let code_at = |address: u64| {
        let own_address = address.wrapping_sub(loaded.bias);
        let landing_of = |door: u64| own_address.wrapping_add(binary.copies.landings[&door] as u64);
        let patches: Option<Vec<_>> =
            functions.iter().map(|it| it.counted.patched(plan.assembler, landing_of)).collect();
        let mut code = binary.copies.placed_at(plan.assembler, own_address)?;
        code.resize(loaded.copies_len as usize, 0);
        Some(([&code[..], cast_slice(&originals), cast_slice(&places)].concat(), patches?))
    };
    let near = loaded.bias.wrapping_add(binary.layout.hull().start);
    let (copies, patches) = process.map_code_near(near, loaded.len(), code_at)?;
    // Other threads' signal handlers read the entry, and it counts from when it has its copies.
    for copies in [0, copies] {
        process.installed.counted[entry] = Loaded { copies, ..loaded };
        process.save()?;
    }
    functions.iter().zip(patches).try_for_each(|(it, bytes)| process.write(start_of(it), &bytes))
}
