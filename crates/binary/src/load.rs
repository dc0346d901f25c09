//! What the sampler reads from a binary.

use std::{fs::File, io};

use object::elf::PF_X;
use profiler_common::PAGE_SIZE;
use profiler_profile::CodeRange;
use profiler_sys::proc::Region;
use serde::{Deserialize, Serialize};

use crate::{
    ElfAddress, OpenFile,
    elf::{DebugLink, Elf, ElfError},
};

/// Hashing this much takes about a second.
const MAX_HASHED: u64 = 2 << 30;

const MAX_CODE_SEGMENTS: usize = 64;

/// Where a binary's code is, in its file and in its own addresses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout(Vec<CodeRange>);

impl Layout {
    pub fn of(elf: &Elf<'_>) -> Self {
        let code = elf.loadable().filter(|segment| segment.flags & u64::from(PF_X) != 0);
        let ranges =
            code.map(|it| CodeRange { start: it.address, end: it.end(), file_offset: it.offset });
        Self(ranges.take(MAX_CODE_SEGMENTS).collect())
    }

    pub fn ranges(&self) -> &[CodeRange] {
        &self.0
    }

    pub fn address_of(&self, file_offset: u64) -> Option<ElfAddress> {
        self.0.iter().find_map(|range| {
            let inside = file_offset.checked_sub(range.file_offset)?;
            range.start.checked_add(inside).filter(|address| *address < range.end).map(ElfAddress)
        })
    }

    pub fn file_offset_of(&self, address: ElfAddress) -> Option<u64> {
        let range = self.0.iter().find(|range| (range.start..range.end).contains(&address.0))?;
        range.file_offset.checked_add(address.0 - range.start)
    }

    /// What a process that has `region` of the file mapped adds to the binary's addresses.
    pub fn bias_in(&self, region: &Region) -> Option<u64> {
        let mapped = region.offset..region.offset.saturating_add(region.end - region.start);
        let code = self.0.iter().find(|code| mapped.contains(&code.file_offset))?;
        Some((region.start + (code.file_offset - region.offset)).wrapping_sub(code.start))
    }

    /// All the code as one range of whole pages, as a process would map it.
    pub fn hull(&self) -> CodeRange {
        let Some(first) = self.0.first() else { return CodeRange::default() };
        let end = self.0.iter().map(|range| range.end).max().unwrap_or(first.end);
        let slack = first.start % PAGE_SIZE;
        CodeRange {
            start: first.start - slack,
            end: end.checked_next_multiple_of(PAGE_SIZE).unwrap_or(end),
            file_offset: first.file_offset.saturating_sub(slack),
        }
    }
}

#[derive(Debug)]
pub struct Identity {
    pub content_hash: [u8; 32],
    pub build_id: Vec<u8>,
    pub debug_link: Option<DebugLink>,
    pub shape: Option<u32>,
    pub layout: Layout,
}

impl Identity {
    pub fn read(file: &OpenFile) -> Result<Self, ElfError> {
        let reader = file.reader()?;
        Self::of(file, &reader, &Elf::parse(&reader)?)
    }

    pub fn of(file: &OpenFile, reader: &File, elf: &Elf<'_>) -> Result<Self, ElfError> {
        Ok(Self {
            content_hash: content_hash(file, reader)?,
            build_id: elf.build_id(),
            debug_link: elf.debug_link(),
            shape: elf.shape(),
            layout: Layout::of(elf),
        })
    }
}

/// A file too large to read, or of which only a part was copied, is identified by its inode and times.
pub fn content_hash(file: &OpenFile, reader: &File) -> io::Result<[u8; 32]> {
    if let Some(replica) = file.replica() {
        return Ok(replica.content_hash().unwrap_or_else(|| file.version.hash()));
    } else if file.version.size > MAX_HASHED {
        return Ok(file.version.hash());
    }
    let contents = io::Read::take(reader, file.version.size);
    Ok(blake3::Hasher::new().update_reader(contents)?.finalize().into())
}
