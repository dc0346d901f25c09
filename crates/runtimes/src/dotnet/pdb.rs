//! A method's file and lines, from a portable PDB.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use procfs::process::{MMapPath, Process};
use profiler_binary::{OpenFile, open::Root};

use super::metadata::{DOCUMENT, METHOD_DEBUG_INFORMATION, Metadata, signed, unsigned};
use crate::managed::{Memory, Source};

/// The largest PDB inside an assembly that is unpacked.
const MAX_EMBEDDED: u64 = 2 << 20;
const MAX_PATH: usize = 4096;

impl Source for File {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.read_at(buffer, address).is_ok_and(|len| len > 0)
    }
}

/// It is open only while it is read, so that its mount stays free.
impl Source for OpenFile {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.reader_of_any_version().is_ok_and(|file| Source::read(&file, address, buffer))
    }
}

pub struct Pdb {
    file: Memory,
    metadata: Metadata,
    /// What it takes if it is no file on disk.
    pub bytes: usize,
}

/// A method's lines.
#[derive(Default)]
pub struct Lines {
    pub file: String,
    /// Each IL offset at which a line begins, in order.
    pub starts: Box<[(u32, u32)]>,
}

impl Pdb {
    pub fn new(file: impl Source + 'static, bytes: usize) -> Option<Self> {
        let mut file = Memory::new(0, Box::new(file));
        Some(Self { metadata: Metadata::read(0, &mut file)?, file, bytes })
    }

    /// From an entry of an assembly's debug directory.
    pub fn embedded(entry: &[u8]) -> Option<Self> {
        let (size, packed) = entry.strip_prefix(b"MPDB")?.split_first_chunk()?;
        let size = Some(u32::from_le_bytes(*size).into()).filter(|size| *size <= MAX_EMBEDDED)?;
        let unpacked = flate2::read::DeflateDecoder::new(packed).take(size);
        Self::new(profiler_sys::copy_to_memory(unpacked).ok()?, size as usize)
    }

    /// Looks beside the assembly that is mapped at `image`, for the PDB that an entry identifies.
    pub fn beside(pid: u32, image: u64, entry: &[u8]) -> Option<Self> {
        let (identity, rest) = entry.strip_prefix(b"RSDS")?.split_first_chunk::<16>()?;
        let built_as = profiler_sys::bytes::text(rest.get(4..)?);
        let maps = Process::new(pid.cast_signed()).ok()?.maps().ok()?;
        let mapping = maps.into_iter().find(|it| (it.address.0..it.address.1).contains(&image))?;
        let MMapPath::Path(assembly) = mapping.pathname else { return None };
        let path = assembly.with_file_name(Path::new(built_as.rsplit(['/', '\\']).next()?));
        let found = Root::of_thread(pid)?.open(&path).ok()?;
        let user = std::fs::metadata(format!("/proc/{pid}")).ok()?.uid();
        let may_read = found.world_readable || [found.owner, 0].contains(&user);
        let mut pdb = Self::new(may_read.then_some(found)?, 0)?;
        (pdb.file.get(pdb.metadata.pdb?, 0) == Some(*identity)).then_some(pdb)
    }

    pub fn lines(&mut self, method: u64) -> Option<Lines> {
        let lines = self.read_lines(method);
        self.file.forget();
        lines
    }

    /// Each record is a step in the IL, the extent of a statement, and a step in lines and columns.
    fn read_lines(&mut self, method: u64) -> Option<Lines> {
        let (Self { file, metadata, .. }, row) = (&mut *self, (METHOD_DEBUG_INFORMATION, method));
        let (stated, records) = (metadata.cell(row, 0, file)?, metadata.cell(row, 1, file)?);
        let records = &mut &metadata.blob(records, file)?[..];
        unsigned(records)?;
        let own = if stated == 0 { unsigned(records)? } else { stated };
        let (mut starts, mut document, mut offset, mut line) =
            (Vec::new(), own, None::<u64>, None::<i64>);
        while let Some(step) = unsigned(records) {
            if step == 0 && offset.is_some() {
                document = unsigned(records)?;
                continue;
            }
            let offset = *offset.insert(offset.unwrap_or(0) + step);
            // One of no extent is hidden from debuggers, and counts as the line before.
            if (unsigned(records)?, unsigned(records)?) == (0, 0) {
                continue;
            }
            let first = match line {
                Some(previous) => previous + signed(records)?,
                None => unsigned(records)?.cast_signed(),
            };
            unsigned(records)?;
            line = Some(first);
            starts.push((offset as u32, if document == own { first as u32 } else { 0 }));
        }
        Some(Lines { file: self.path_of(own)?, starts: starts.into() })
    }

    /// A path is a separator, and the blobs that it joins.
    fn path_of(&mut self, document: u64) -> Option<String> {
        let Self { file, metadata, .. } = self;
        let name = metadata.blob(metadata.cell((DOCUMENT, document), 0, file)?, file)?;
        let (separator, mut indices) = name.split_first()?;
        let mut parts: Vec<Vec<u8>> = Vec::new();
        while let Some(index) = unsigned(&mut indices) {
            parts.push(metadata.blob(index, file)?);
            if parts.iter().map(|it| it.len() + 1).sum::<usize>() > MAX_PATH {
                return None;
            }
        }
        Some(String::from_utf8_lossy(&parts.join(separator)).into_owned())
    }
}
