//! The order in which a binary is copied. Its program may end at any moment, so what gives stacks and names comes first.

use std::{collections::VecDeque, ops::Range};

use object::{
    LittleEndian as Le,
    elf::{FileHeader64, SHF_ALLOC, SectionHeader64},
};

use crate::elf::{Elf, Extent};

/// A larger section waits, unless it is one of [`ESSENTIAL`].
const MAX_SMALL: u64 = 1 << 20;
const ESSENTIAL: [&[u8]; 9] = [
    b".symtab",
    b".strtab",
    b".dynsym",
    b".dynstr",
    b".eh_frame",
    b".debug_frame",
    b".gopclntab",
    b".data.rel.ro.gopclntab",
    b".gnu_debugdata",
];

/// Ranges of a file, none of which overlap.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Without all of these, the copy is of no use.
    pub essential: VecDeque<Range<u64>>,
    /// Code and data, then debug information, then the rest.
    pub bulk: VecDeque<Range<u64>>,
    /// Where the headers of the debug sections have their names, if some of those are bulk. Without its name a
    /// section is not read, so these stay 0 until all is there.
    pub debug_names: Vec<u64>,
    /// Whether it covers the whole file.
    pub is_whole: bool,
}

fn is_debug_info(name: &[u8]) -> bool {
    (name.starts_with(b".debug_") || name.starts_with(b".zdebug_")) && !ESSENTIAL.contains(&name)
}

impl Plan {
    /// For a file that is no binary, and may be a user's data: only enough to see that it is none.
    pub fn of_header(size: u64) -> Self {
        let header = 0..size.min(size_of::<FileHeader64<Le>>() as u64);
        Self { essential: [header].into(), ..Self::default() }
    }

    /// Without `has_room`, the bulk is left out.
    pub fn of(elf: &Elf<'_>, size: u64, has_room: bool) -> Self {
        let is_bulk =
            |(name, it): &(&[u8], &Extent)| it.size > MAX_SMALL && !ESSENTIAL.contains(name);
        let mut large: Vec<_> = elf.sections().filter(is_bulk).collect();
        large.sort_by_key(|(_, section)| section.offset);
        let (mut essential, mut bulk, mut done) = (VecDeque::new(), Vec::new(), 0);
        for (name, section) in &large {
            let end = section.offset.saturating_add(section.size).min(size);
            if (done..end).contains(&section.offset) {
                essential.push_back(done..section.offset);
                let is_loaded = section.flags & u64::from(SHF_ALLOC) != 0;
                bulk.push(((!is_loaded, !is_debug_info(name)), section.offset..end));
                done = end;
            }
        }
        // Some programs have an archive appended to them.
        let end = Some(end_of(elf).clamp(done, size)).filter(|end| size - end > MAX_SMALL);
        essential.push_back(done..end.unwrap_or(size));
        bulk.extend(end.map(|end| ((true, true), end..size)));
        bulk.sort_by_key(|(rank, _)| *rank);

        let is_whole = has_room || bulk.is_empty();
        let waits = large.iter().any(|(name, _)| is_debug_info(name));
        let names = elf.sections().zip(0..).filter(|((name, _), _)| waits && is_debug_info(name));
        let header_of = |(_, index): (_, u64)| elf.section_table + index * SECTION_HEADER;
        Self {
            essential,
            bulk: bulk.into_iter().map(|(_, range)| range).filter(|_| is_whole).collect(),
            debug_names: names.map(header_of).collect(),
            is_whole,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.essential.iter().chain(&self.bulk).map(|range| range.end - range.start).sum()
    }
}

const SECTION_HEADER: u64 = size_of::<SectionHeader64<Le>>() as u64;

/// The end of all that the headers tell of.
fn end_of(elf: &Elf<'_>) -> u64 {
    let table = elf.section_table.saturating_add(elf.sections().count() as u64 * SECTION_HEADER);
    let extents = elf.sections().map(|(_, section)| section).chain(&elf.segments);
    extents.map(|it| it.offset.saturating_add(it.size)).fold(table, u64::max)
}
