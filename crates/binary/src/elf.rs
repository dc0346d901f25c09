//! Reads parts of an untrusted ELF file. It is read and never mapped, so that truncating it causes
//! an error and not a signal, and no read is larger than its caller's limit.

use std::{cell::OnceCell, fs::File, io, os::unix::fs::FileExt};

use object::{
    CompressedData, CompressionFormat, LittleEndian as Le, elf,
    elf::{CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64},
    read::elf::{FileHeader, NoteIterator},
};
use profiler_sys::bytes::{c_string, read, text};

const MAX_NAMES: u64 = 4 << 20;
const MAX_NOTE: u64 = 64 << 10;

const MAX_NOTES: usize = 16;
const MAX_BUILD_ID: usize = 64;
const MAX_SYMBOL_NAME: usize = 256;

/// A file, or bytes that stand in for one.
pub trait Source {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Source for File {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Source for &[u8] {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is not a 64-bit ELF file for this processor")]
    OtherMachine,
    #[error("its ELF headers are cut off or damaged")]
    Damaged,
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// A segment or a section.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    /// The bytes that it has in the file.
    pub size: u64,
    pub memory_size: u64,
    pub align: u64,
}

impl Extent {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

/// The contents of `.gnu_debuglink`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DebugLink {
    pub name: String,
    pub crc: u32,
}

pub struct SymbolTable {
    pub entries: Vec<Sym64<Le>>,
    pub strings: Vec<u8>,
}

impl SymbolTable {
    /// The defined symbols whose names begin so: the rest of the name, the address and the size.
    pub fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (String, u64, u64)> {
        self.entries.iter().filter_map(move |symbol| {
            let name = self.strings.get(symbol.st_name.get(Le) as usize..)?;
            let rest = name.strip_prefix(prefix.as_bytes())?;
            let is_defined = symbol.st_shndx.get(Le) != elf::SHN_UNDEF;
            let rest = text(&rest[..rest.len().min(MAX_SYMBOL_NAME)]);
            is_defined.then(|| (rest, symbol.st_value.get(Le), symbol.st_size.get(Le)))
        })
    }

    /// The addresses of some symbols.
    pub fn find<const N: usize>(&self, wanted: [&str; N]) -> [Option<u64>; N] {
        let mut found = [None; N];
        for symbol in self.entries.iter().filter(|symbol| symbol.st_shndx.get(Le) != elf::SHN_UNDEF)
        {
            let name = self.strings.get(symbol.st_name.get(Le) as usize..).unwrap_or_default();
            let is_it =
                |it: &&str| name.get(it.len()) == Some(&0) && name.starts_with(it.as_bytes());
            if let Some(index) = wanted.iter().position(is_it) {
                found[index] = Some(symbol.st_value.get(Le));
            }
        }
        found
    }
}

pub struct Elf<'a> {
    source: &'a dyn Source,
    pub segments: Vec<Extent>,
    /// Each with the offset of its name. Empty if the section headers are absent or damaged.
    sections: Vec<(u32, Extent)>,
    /// Where their headers are.
    pub(crate) section_table: u64,
    names: Vec<u8>,
    pub(crate) exports: OnceCell<Option<SymbolTable>>,
}

impl<'a> Elf<'a> {
    pub fn parse(source: &'a dyn Source) -> Result<Self, ElfError> {
        let mut file = Self {
            source,
            segments: Vec::new(),
            sections: Vec::new(),
            section_table: 0,
            names: Vec::new(),
            exports: OnceCell::new(),
        };
        let mut bytes = [0; size_of::<FileHeader64<Le>>()];
        match source.fill(&mut bytes, 0) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
            _ if !bytes.starts_with(&elf::ELFMAG) => return Err(ElfError::NotElf),
            _ => {}
        }
        let header = FileHeader64::<Le>::parse(&bytes[..]).map_err(|_| ElfError::OtherMachine)?;
        if header.e_machine.get(Le) != profiler_cpu::HOST.elf_machine() {
            return Err(ElfError::OtherMachine);
        }

        let segments =
            file.table::<ProgramHeader64<Le>>(header.e_phoff.get(Le), header.e_phnum.get(Le));
        file.segments =
            Vec::from_iter(segments.ok_or(ElfError::Damaged)?.iter().map(|it| Extent {
                kind: it.p_type.get(Le),
                flags: it.p_flags.get(Le).into(),
                address: it.p_vaddr.get(Le),
                offset: it.p_offset.get(Le),
                size: it.p_filesz.get(Le),
                memory_size: it.p_memsz.get(Le),
                align: it.p_align.get(Le),
            }));
        file.section_table = header.e_shoff.get(Le);
        let sections =
            file.table::<SectionHeader64<Le>>(file.section_table, header.e_shnum.get(Le));
        file.sections = Vec::from_iter(sections.unwrap_or_default().iter().map(|it| {
            let (kind, size) = (it.sh_type.get(Le), it.sh_size.get(Le));
            let section = Extent {
                kind,
                flags: it.sh_flags.get(Le),
                address: it.sh_addr.get(Le),
                offset: it.sh_offset.get(Le),
                size: if kind == elf::SHT_NOBITS { 0 } else { size },
                memory_size: size,
                align: it.sh_addralign.get(Le),
            };
            (it.sh_name.get(Le), section)
        }));
        let names = file.sections.get(usize::from(header.e_shstrndx.get(Le)));
        file.names =
            names.and_then(|(_, names)| file.contents(names, MAX_NAMES)).unwrap_or_default();
        Ok(file)
    }

    fn table<T: object::Pod>(&self, offset: u64, count: u16) -> Option<Vec<T>> {
        let bytes = self.read(offset, u64::from(count) * size_of::<T>() as u64, u64::MAX)?;
        object::slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec)
    }

    fn read(&self, offset: u64, len: u64, limit: u64) -> Option<Vec<u8>> {
        if len > limit {
            return None;
        }
        // Probing the last byte keeps a small file from claiming a large allocation.
        if len > MAX_NOTE {
            self.source.fill(&mut [0], offset.checked_add(len - 1)?).ok()?;
        }
        let mut bytes = vec![0; len as usize];
        (len == 0 || self.source.fill(&mut bytes, offset).is_ok()).then_some(bytes)
    }

    pub fn contents(&self, extent: &Extent, limit: u64) -> Option<Vec<u8>> {
        self.read(extent.offset, extent.size, limit)
    }

    pub fn loadable(&self) -> impl Iterator<Item = &Extent> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// At most `len` bytes from an address, up to the end of its segment.
    pub fn at_address(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let segment = self.loadable().find(|segment| segment.contains(address))?;
        let skipped = address.wrapping_sub(segment.address);
        self.read(segment.offset.checked_add(skipped)?, len.min(segment.size - skipped), len)
    }

    pub fn sections(&self) -> impl Iterator<Item = (&[u8], &Extent)> {
        // Names are cut short, as a damaged table could make each of them megabytes long.
        let name = |at: u32| {
            self.names.get(at as usize..).and_then(|rest| c_string(&rest[..rest.len().min(64)], 0))
        };
        self.sections.iter().map(move |(at, section)| (name(*at).unwrap_or_default(), section))
    }

    pub fn code_sections(&self) -> impl Iterator<Item = &Extent> {
        let flags = u64::from(elf::SHF_ALLOC | elf::SHF_EXECINSTR);
        self.sections()
            .map(|(_, section)| section)
            .filter(move |section| section.flags & flags == flags)
    }

    fn section_named(&self, name: &str) -> Option<&Extent> {
        let found =
            self.sections().find(|(it, section)| *it == name.as_bytes() && section.size > 0);
        found.map(|(_, section)| section)
    }

    /// Older toolchains compress `.debug_info` into `.zdebug_info`.
    fn gnu_compressed_section(&self, name: &str) -> Option<&Extent> {
        self.section_named(&format!(".zdebug_{}", name.strip_prefix(".debug_")?))
    }

    /// A section that has contents.
    pub fn section(&self, name: &str) -> Option<&Extent> {
        self.section_named(name).or_else(|| self.gnu_compressed_section(name))
    }

    pub fn is_compressed(&self, name: &str) -> bool {
        match self.section_named(name) {
            Some(section) => section.flags & u64::from(elf::SHF_COMPRESSED) != 0,
            None => self.gnu_compressed_section(name).is_some(),
        }
    }

    /// A section's contents, decompressed if need be.
    pub fn section_contents(&self, name: &str, limit: u64) -> Option<Vec<u8>> {
        let bytes = self.contents(self.section(name)?, limit)?;
        if !self.is_compressed(name) {
            return Some(bytes);
        }
        let (algorithm, size, data) =
            match bytes.strip_prefix(b"ZLIB").and_then(<[u8]>::split_first_chunk) {
                Some((size, data)) => (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*size), data),
                None => {
                    let (header, data) =
                        object::from_bytes::<CompressionHeader64<Le>>(&bytes).ok()?;
                    (header.ch_type.get(Le), header.ch_size.get(Le), data)
                }
            };
        if size > limit {
            return None;
        } else if algorithm == elf::ELFCOMPRESS_ZSTD {
            return zstd::bulk::decompress(data, size as usize).ok();
        }
        let compressed =
            CompressedData { format: CompressionFormat::Zlib, data, uncompressed_size: size };
        compressed.decompress().ok().map(Vec::from)
    }

    pub(crate) fn table_in_sections(
        &self,
        symbols: &str,
        strings: &str,
        limit: u64,
    ) -> Option<SymbolTable> {
        let entries =
            object::slice_from_all_bytes(&self.section_contents(symbols, limit)?).ok()?.to_vec();
        Some(SymbolTable { entries, strings: self.section_contents(strings, limit)? })
    }

    /// `.symtab`. Neither the symbols nor their names may take more than `limit` bytes.
    pub fn symbol_table(&self, limit: u64) -> Option<SymbolTable> {
        self.table_in_sections(".symtab", ".strtab", limit)
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    pub fn has_compressed_dwarf(&self) -> bool {
        self.sections().any(|(name, section)| {
            name.starts_with(b".zdebug_") || section.flags & u64::from(elf::SHF_COMPRESSED) != 0
        })
    }

    /// Empty if there is none.
    pub fn build_id(&self) -> Vec<u8> {
        let sections = self.sections().map(|(_, it)| it).filter(|it| it.kind == elf::SHT_NOTE);
        let segments = self.segments.iter().filter(|it| it.kind == elf::PT_NOTE);
        let find = |extent: &Extent| {
            let bytes = self.contents(extent, MAX_NOTE)?;
            let notes = NoteIterator::<FileHeader64<Le>>::new(Le, extent.align, &bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let note = notes.find(|it| {
                it.name() == elf::ELF_NOTE_GNU && it.n_type(Le) == elf::NT_GNU_BUILD_ID
            })?;
            (note.desc().len() <= MAX_BUILD_ID).then(|| note.desc().to_vec())
        };
        sections.chain(segments).take(MAX_NOTES).find_map(find).unwrap_or_default()
    }

    /// A checksum of where the main sections lie. A binary and its debug file agree on it, and two
    /// programs that were given one build ID seldom do.
    pub fn shape(&self) -> Option<u32> {
        let place = |wanted: &str| {
            let (_, section) = self.sections().find(|(name, _)| *name == wanted.as_bytes())?;
            Some([section.address, section.memory_size])
        };
        let places = [place(".text")?, place(".rodata").unwrap_or_default()];
        Some(crc32fast::hash(bytemuck::bytes_of(&places)))
    }

    pub fn debug_link(&self) -> Option<DebugLink> {
        let bytes = self.section_contents(".gnu_debuglink", 512)?;
        let crc = read(&bytes, bytes.len().checked_sub(size_of::<u32>())?)?;
        Some(DebugLink { name: text(&bytes), crc })
            .filter(|link| !link.name.is_empty() && !link.name.contains('/'))
    }

    /// The path and build ID of the file into which dwz moved shared debug information.
    pub fn alt_link(&self) -> Option<(String, Vec<u8>)> {
        let bytes = self.section_contents(".gnu_debugaltlink", 4096)?;
        let build_id = bytes.get(c_string(&bytes, 0)?.len() + 1..)?;
        Some((text(&bytes), build_id.to_vec()))
    }
}
