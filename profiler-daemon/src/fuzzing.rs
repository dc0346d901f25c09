//! One entry point for each parser of untrusted bytes. The fuzz targets and the property tests both
//! call these, and none may panic.

use std::rc::Rc;

use profiler_common::{Goroutine, UserRegisters};

use crate::{
    binary::{ElfAddress, elf::Elf, load::Layout},
    bytes::read,
    golang::{Located, Table},
    kernel::{btf::Btf, sideband, symbols::KernelSymbols},
    process::scan::Scanner,
    runtime::{
        jit::entries,
        python::{layout::recognize, lines::Lines},
    },
    unwind::{Capture, Code, CodeMap, StackCopy, UnwindInfo, Unwinder},
};

/// A process that has one binary mapped at its own addresses.
struct OneBinary(Rc<UnwindInfo>);

impl CodeMap for OneBinary {
    type Module = ();

    fn find(&mut self, address: u64) -> Code<()> {
        Code::Binary { module: (), info: self.0.clone(), address: ElfAddress(address) }
    }

    fn is_code(&self, _: u64) -> bool {
        true
    }
}

/// Reads a binary, then unwinds from places all over its code, with its own bytes as the stack.
/// Returns the number of frames found.
pub fn elf(bytes: &[u8]) -> usize {
    const STACK: u64 = 0x7000_0000;
    const PROBES: u64 = 64;
    let Ok(elf) = Elf::parse(&bytes) else { return 0 };
    _ = (elf.build_id(), elf.debug_link(), elf.alt_link(), elf.shape(), recognize(&elf));
    if let Some(table) = Located::find(&elf).as_ref().and_then(Located::table) {
        probe_go_table(table, bytes);
    }
    let (code, mut map) = (Layout::of(&elf).hull(), OneBinary(Rc::new(UnwindInfo::read(&elf))));
    let mut stack = StackCopy::default();
    stack.push(STACK, &bytes[..bytes.len().min(512)]);
    let mut unwinder = Unwinder::default();
    let walk = |probe: u64| {
        let ip =
            code.start.wrapping_add(code.end.wrapping_sub(code.start) / PROBES * probe + probe);
        let registers = UserRegisters { ip, sp: STACK, rbp: STACK + 64, ..Default::default() };
        let capture = Capture {
            registers: &registers,
            stack: &stack,
            stack_end: 0,
            goroutine: &Goroutine::default(),
        };
        unwinder.unwind(capture, &mut map).map_or(0, |unwound| unwound.places.len())
    };
    (0..PROBES).map(walk).sum()
}

fn probe_go_table(table: Table<'_>, function_data: &[u8]) -> usize {
    let probe = |function: crate::golang::Function<'_>| {
        let address = function.entry.midpoint(function.end);
        table.find(address).map_or(0, |it| it.positions(address, Some(function_data)).len())
    };
    table.functions().take(64).map(probe).sum()
}

/// Returns the number of source positions found.
pub fn go_table(bytes: &[u8]) -> usize {
    Table::parse(bytes, 0x1000).map_or(0, |table| probe_go_table(table, bytes))
}

pub fn btf(bytes: &[u8]) -> Option<u32> {
    let btf = Btf::parse(bytes)?;
    btf.enumerator("bpf_func_id", "BPF_FUNC_unspec");
    btf.offset("task_struct", "thread.fsbase")
}

/// Returns the number of events and samples found.
pub fn kernel_records(bytes: &[u8]) -> usize {
    sideband::parse(bytes).count() + crate::sampler::count_samples(bytes)
}

/// Reads the bytes as `/proc/PID/maps` and as `/proc/kallsyms`. Returns the number of regions.
pub fn proc_files(bytes: &[u8]) -> usize {
    let symbols = KernelSymbols::parse(bytes, &String::from_utf8_lossy(bytes));
    for address in [0, u64::MAX, 0xffff_ffff_8100_0100, read(bytes, 0).unwrap_or(0)] {
        symbols.frame(address);
    }
    Scanner::default().parse_maps(bytes).len()
}

/// Reads the bytes as a perf map, a jitdump file and Python's line tables. Returns the entries found.
pub fn runtime_files(bytes: &[u8]) -> usize {
    let mut found = Vec::new();
    entries::read_map(bytes, &mut found);
    entries::read_dump(bytes, true, &mut found);
    Lines::from_line_table(bytes, 1).at(2);
    Lines::from_location_table(bytes, 1).at(2);
    found.iter().for_each(|entry| drop(entries::function(&entry.name)));
    found.len()
}

/// Decodes the bytes as each kind of block in history. Returns how many kinds they are valid as.
pub fn history_block(bytes: &[u8]) -> usize {
    crate::store::decode_as_every_block(bytes)
}
