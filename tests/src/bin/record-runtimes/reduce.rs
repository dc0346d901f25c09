//! Cuts the binaries of a recording down to what the replay needs: headers, a few symbols and unwind rules, and the
//! bytes that the loaders look at.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fs::{self, File},
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use profiler_binary::{
    elf::{Elf, Source},
    load::Layout,
};
use profiler_common::UserRegisters;
use profiler_runtimes::Runtimes;
use profiler_sys::{bytes, workers::Workers};
use profiler_tests::recorded::{self, Scene, SparseFile};
use profiler_unwind::UnwindInfo;

use crate::{eh_frame, live};

/// Of a longer read, only the pieces are kept without which the first scene would differ.
const MAX_KEPT_READ: usize = 8 << 10;
const PIECE: usize = 256;
/// What the unwinder may scan around an instruction that has no rule.
const SCANNED: Range<i64> = -64..1024;
const SYMBOL_BYTES: usize = 24;
const SYMBOL_TABLES: [[&str; 2]; 2] = [[".dynsym", ".dynstr"], [".symtab", ".strtab"]];

type Piece = (u64, Vec<u8>);

/// A file that keeps what is read of it.
struct Watched(File, RefCell<Vec<Piece>>);

impl Source for Watched {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.fill(buffer, offset)?;
        self.1.borrow_mut().push((offset, buffer.into()));
        Ok(())
    }
}

/// `expected` are the scenes' stacks with the whole files.
pub fn files(paths: &[PathBuf], scenes: &[Scene], expected: &[(&str, String)]) -> Vec<SparseFile> {
    let (names, mut doubtful) = (strings_in_source(), Vec::new());
    let reduce = |(index, path): (usize, &PathBuf)| {
        let (mut pieces, long_reads) = pieces_of(path, &offsets_in(index, scenes), &names);
        pieces.iter_mut().for_each(|(_, bytes)| live::blank_local_names(bytes));
        for (offset, mut bytes) in long_reads {
            live::blank_local_names(&mut bytes);
            doubtful.extend(split((offset, bytes)).map(|piece| (index, piece)));
        }
        let name = path.file_name().unwrap().to_str().unwrap().into();
        SparseFile { name, size: path.metadata().unwrap().len(), pieces }
    };
    let files = Vec::from_iter(paths.iter().enumerate().map(reduce));
    let with = |more: &[(usize, Piece)]| {
        let mut files = files.clone();
        more.iter().for_each(|(index, piece)| files[*index].pieces.push(piece.clone()));
        files
    };
    let suffice =
        |more: &[(usize, Piece)]| recorded::replay(&with(more), &scenes[..1]) == expected[..1];
    if suffice(&[]) { files } else { with(&fewest(doubtful, suffice)) }
}

/// Drops halves, then quarters and so on, for as long as the rest suffice.
fn fewest<T: Clone>(mut items: Vec<T>, suffice: impl Fn(&[T]) -> bool) -> Vec<T> {
    if !suffice(&items) {
        return items;
    }
    let mut len = items.len().next_power_of_two();
    while len > 1 {
        len /= 2;
        let mut start = 0;
        while start < items.len() {
            let rest = [&items[..start], &items[items.len().min(start + len)..]].concat();
            if suffice(&rest) { items = rest } else { start += len }
        }
    }
    items
}

/// Leaves out those that are all zeros.
fn split((offset, bytes): Piece) -> impl Iterator<Item = Piece> {
    let pieces = bytes.chunks(PIECE).zip((offset..).step_by(PIECE));
    let pieces = pieces.filter(|(bytes, _)| bytes.iter().any(|byte| *byte != 0));
    Vec::from_iter(pieces.map(|(bytes, offset)| (offset, bytes.into()))).into_iter()
}

/// The offsets in one file that the scenes' threads are at, and those that any word of their stacks points to.
#[derive(Default)]
struct Offsets {
    interrupted: Vec<u64>,
    all: Vec<u64>,
}

fn offsets_in(file: usize, scenes: &[Scene]) -> Offsets {
    const MAX_STACK: u64 = 1 << 20;
    let mut offsets = Offsets::default();
    for scene in scenes {
        let mappings = scene.stops.iter().flat_map(|(stop, _)| &stop.mappings);
        let mappings = Vec::from_iter(mappings.filter(|it| it.file == Some(file)));
        let offset_of = |word: u64| {
            // On arm64 a return address may be signed in its upper bits.
            let address = word % (1 << profiler_common::host::ADDRESS_BITS);
            let mapping = mappings.iter().find(|it| (it.start..it.end).contains(&address))?;
            Some(address - mapping.start + mapping.offset)
        };
        for (stop, changes) in &scene.stops {
            let Some((_, general)) = stop.registers.split_last() else { continue };
            let UserRegisters { ip, sp, .. } = profiler_common::from_words(general);
            let stack = changes.range(sp - recorded::BLOCK * 2..sp + MAX_STACK);
            let words = stack.flat_map(|(_, block)| block.iter().flat_map(|it| it.as_chunks().0));
            let words = words.map(|word| u64::from_le_bytes(*word)).chain(general.iter().copied());
            offsets.all.extend(words.filter_map(offset_of));
            offsets.interrupted.extend(offset_of(ip));
        }
    }
    offsets
}

/// Returns what is surely needed, and the long reads of the loaders.
fn pieces_of(path: &Path, offsets: &Offsets, names: &BTreeSet<String>) -> (Vec<Piece>, Vec<Piece>) {
    let file = Watched(File::open(path).unwrap(), RefCell::default());
    let Ok(elf) = Elf::parse(&file) else { return Default::default() };
    let mut pieces = file.1.take();
    let loaders = Runtimes::new(profiler_runtimes::all(&Workers::manual())).loaders();
    let is_runtime = !loaders.recognize(&elf).is_empty();
    let mut reads = if is_runtime { file.1.take() } else { Vec::new() };
    for sections in SYMBOL_TABLES.iter().filter(|_| is_runtime) {
        let [Some(symbols), Some(strings)] = sections.map(|name| elf.section(name)) else {
            continue;
        };
        let was_read = reads.iter().any(|(offset, _)| *offset == symbols.offset);
        reads.retain(|(offset, _)| ![symbols.offset, strings.offset].contains(offset));
        let tables = [symbols, strings].map(|it| (it.offset, elf.contents(it, u64::MAX).unwrap()));
        pieces.extend(named_symbols(&tables, names).filter(|_| was_read));
    }
    let (long_reads, short_reads) = reads.into_iter().partition(|it| it.1.len() > MAX_KEPT_READ);
    pieces.extend::<Vec<Piece>>(short_reads);
    pieces.extend(unwind_rules(&elf, offsets));
    (pieces, long_reads)
}

fn unwind_rules(elf: &Elf<'_>, offsets: &Offsets) -> Vec<Piece> {
    let layout = Layout::of(elf);
    let used =
        BTreeSet::from_iter(offsets.all.iter().filter_map(|it| Some(layout.address_of(*it)?.0)));
    let Some(section) = elf.section(".eh_frame").filter(|_| !used.is_empty()) else {
        return Vec::new();
    };
    let mut bytes = elf.contents(section, u64::MAX).unwrap();
    eh_frame::reduce(&mut bytes, section.address, &used);
    let info = UnwindInfo::read(elf);
    let scanned = |offset: &u64| {
        let address =
            layout.address_of(*offset).filter(|it| info.function_extent(*it).is_none())?;
        let len = (SCANNED.end - SCANNED.start) as u64;
        let code = elf.at_address(address.0.wrapping_add_signed(SCANNED.start), len)?;
        Some((offset.wrapping_add_signed(SCANNED.start), code))
    };
    let code = BTreeSet::from_iter(&offsets.interrupted).into_iter().filter_map(scanned);
    split((section.offset, bytes)).chain(code).collect()
}

/// The entries and names of the symbols that a loader may ask for, by name or by prefix.
fn named_symbols<'a>(
    [(symbols_at, symbols), (strings_at, strings)]: &'a [Piece; 2],
    names: &'a BTreeSet<String>,
) -> impl Iterator<Item = Piece> {
    const MIN_PREFIX: usize = 6;
    let entries = symbols.chunks(SYMBOL_BYTES).zip((*symbols_at..).step_by(SYMBOL_BYTES));
    let wanted = move |(entry, offset): (&[u8], u64)| {
        let name_at: u32 = bytes::read(entry, 0)?;
        let name = str::from_utf8(bytes::c_string(strings, name_at as usize)?).ok()?;
        let prefixes = (MIN_PREFIX..name.len()).filter_map(|len| name.get(..len));
        let mut prefixes = prefixes.filter(|it| it.ends_with('_'));
        (names.contains(name) || prefixes.any(|it| names.contains(it)))
            .then(|| [(offset, entry.into()), (strings_at + u64::from(name_at), name.into())])
    };
    entries.filter_map(wanted).flatten()
}

/// The string literals of the runtimes' source. The replay that follows shows if a loader needs any other symbol.
fn strings_in_source() -> BTreeSet<String> {
    let mut pending = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/runtimes/src")];
    let mut strings = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            strings.extend(fs::read_to_string(path).unwrap().split('"').map(String::from));
        }
    }
    strings
}
