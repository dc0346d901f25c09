//! Finds every place at which control may enter a function. One too many does no harm.

use std::{collections::BTreeSet, ops::Range};

use profiler_binary::{ElfAddress, elf::Elf, load::Layout};
use profiler_cpu::{Flow, assembler::Assembler};
use profiler_unwind::UnwindInfo;

use super::function::Function;

const MAX_CODE: u64 = 1 << 30;
const MAX_FUNCTION: u64 = 1 << 20;
const MAX_TABLE: u64 = 64 << 10;

pub struct Binary<'a> {
    pub elf: &'a Elf<'a>,
    pub layout: &'a Layout,
    pub unwind: &'a UnwindInfo,
    pub assembler: &'a dyn Assembler,
}

/// A function's entries by instruction, or why it must be left alone.
pub type Entries = Result<BTreeSet<usize>, &'static str>;

struct Search<'a> {
    binary: &'a Binary<'a>,
    /// Sorted, and none overlaps another.
    functions: &'a [Function],
    found: Vec<Entries>,
}

pub fn find(binary: &Binary<'_>, functions: &[Function]) -> Vec<Entries> {
    let of_its_own = |function: &Function| {
        function.obstacle().map_or(Ok(()), Err)?;
        let pads = binary.unwind.landing_pads(binary.elf, ElfAddress(function.extent.start));
        let pads = pads.ok_or("its table for exceptions has an unusual form")?;
        let pads = pads.into_iter().filter_map(|it| function.index_of(it));
        Ok(pads.chain(function.orphans()).chain([0]).collect())
    };
    let mut search =
        Search { binary, functions, found: functions.iter().map(of_its_own).collect() };
    for (start, end) in search.suspects() {
        let bytes = binary.elf.at_address(start, (end - start).min(MAX_FUNCTION));
        search.follow(&Function::decode(binary.assembler, start, bytes.unwrap_or_default()));
    }
    functions.iter().for_each(|function| search.follow(function));
    search.found
}

impl Search<'_> {
    /// The function that has the address, if it is not its start.
    fn around(&self, address: u64) -> Option<usize> {
        let index =
            self.functions.partition_point(|it| it.extent.start < address).checked_sub(1)?;
        self.functions[index].has_inside(address).then_some(index)
    }

    /// Returns false if that is in the middle of an instruction.
    fn enter(&mut self, address: u64) -> bool {
        let Some(function) = self.around(address) else { return true };
        let index = self.functions[function].index_of(address);
        self.found[function].iter_mut().for_each(|entries| entries.extend(index));
        index.is_some()
    }

    fn refuse(&mut self, address: u64, reason: &'static str) {
        self.around(address).inspect(|function| self.found[*function] = Err(reason));
    }

    /// The other functions that may refer to the inside of ours.
    fn suspects(&mut self) -> BTreeSet<(u64, u64)> {
        let Binary { elf, layout, unwind, assembler } = *self.binary;
        let mut places = Vec::new();
        for code in layout.ranges() {
            let bytes = elf.at_address(code.start, (code.end - code.start).min(MAX_CODE));
            assembler.scan(code.start, &bytes.unwrap_or_default(), &mut |place, target| {
                let is_foreign = |it: usize| !self.functions[it].extent.contains(&place);
                places.extend(
                    self.around(target).is_some_and(is_foreign).then_some((place, Some(target))),
                );
            });
        }
        let reach = assembler.jumps().short_reach as u64 + 2;
        for Function { extent: Range { start, end }, .. } in self.functions {
            places.extend(
                (start.saturating_sub(reach)..*start).chain(*end..end + reach).map(|it| (it, None)),
            );
        }
        let mut suspects = BTreeSet::new();
        for (place, target) in places {
            match (unwind.function_extent(ElfAddress(place)), target) {
                (Some(extent), _) => _ = suspects.insert((extent.start, extent.end)),
                (None, Some(target)) => _ = self.enter(target),
                // Nothing says where instructions begin here, so any two bytes may be a short jump.
                (None, None) => {
                    let bytes = elf.at_address(place, assembler.jumps().short_len as u64);
                    let code = Function::decode(assembler, place, bytes.unwrap_or_default());
                    let is_own = |it: &Function| it.extent.contains(&place);
                    if !self.functions.iter().any(is_own) {
                        code.targets().for_each(|target| _ = self.enter(target));
                    }
                }
            }
        }
        suspects.into_iter().flat_map(|(start, end)| self.outside_ours(start..end)).collect()
    }

    /// The parts of an extent that none of our functions has. Hand-written functions may share their unwind information.
    fn outside_ours(&self, Range { mut start, end }: Range<u64>) -> Vec<(u64, u64)> {
        let mut parts = Vec::new();
        for Function { extent, .. } in self.functions {
            if extent.start < end && extent.end > start {
                parts.push((start, extent.start));
                start = extent.end;
            }
        }
        parts.push((start, end));
        parts.retain(|(start, end)| start < end);
        parts
    }

    fn follow(&mut self, source: &Function) {
        let calls = source.instructions.iter().filter_map(|it| it.call_target);
        for target in source.targets().chain(calls).filter(|it| !source.extent.contains(it)) {
            if !self.enter(target) {
                self.refuse(target, "other code jumps into the middle of one of its instructions");
            }
        }
        // A binary that can be loaded anywhere begins at 0, and has no absolute addresses in its code.
        let is_fixed = self.binary.elf.loadable().all(|segment| segment.address != 0);
        let references = source.traits.iter().filter_map(|it| it.reference);
        let addresses: BTreeSet<u64> =
            references.filter(|it| it.is_relative || is_fixed).map(|it| it.address).collect();
        let restartable = self.binary.elf.section("__rseq_cs");
        let has_tables = source.instructions.iter().any(|it| it.flow == Flow::Computed);
        for address in &addresses {
            self.refuse(*address, "an address within it is used as data");
            if restartable.is_some_and(|section| section.contains(*address)) {
                self.refuse(
                    source.extent.start + 1,
                    "it has a restartable sequence, which the kernel knows by its address",
                );
            }
            if has_tables {
                let next = addresses.range(address.saturating_add(1)..).next();
                self.follow_table(
                    source,
                    *address,
                    next.map_or(MAX_TABLE, |it| (it - address).min(MAX_TABLE)),
                );
            }
        }
    }

    /// A table has distances from itself, or addresses.
    fn follow_table(&mut self, source: &Function, table: u64, len: u64) {
        let Some(mut bytes) = self.binary.elf.at_address(table, len) else { return };
        if bytes.starts_with(&[0; 8]) {
            self.binary.elf.relocate(table, &mut bytes);
        }
        let is_code = |address: &u64| match source.extent.contains(address) {
            true => source.index_of(*address).is_some(),
            false => self.binary.layout.file_offset_of(ElfAddress(*address)).is_some(),
        };
        let distances = bytes
            .as_chunks()
            .0
            .iter()
            .map(|it| table.wrapping_add_signed(i32::from_ne_bytes(*it).into()));
        let addresses =
            bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).filter(|it| *it != 0);
        let targets: Vec<u64> =
            distances.take_while(is_code).chain(addresses.take_while(is_code)).collect();
        targets.into_iter().for_each(|target| _ = self.enter(target));
    }
}
