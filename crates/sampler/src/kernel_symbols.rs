//! Names of kernel code: the kernel proper, its modules and BPF programs.
//!
//! These are looked up at the time of the sample and not in the helper, because modules and BPF
//! programs come and go, and a later one may get the same address. Addresses are kept relative to
//! their module, so that history does not reveal where the kernel was loaded.

use std::{
    collections::BTreeMap,
    fs,
    fs::File,
    io::{BufRead, BufReader},
    sync::Arc,
};

use profiler_common::PAGE_SIZE;
use profiler_profile::{CodeRange, FrameKind, Problem, ProblemKind};
use profiler_sample::{Frame, Module, ModuleInfo, NameTable, Naming};

/// Where x86-64 Linux is linked. On another processor it serves as well as any address.
const LINK_ADDRESS: u64 = 0xffff_ffff_8100_0000;
/// The last function of a BPF program or module is assumed to be no larger, if no size is known.
const MAX_UNSIZED: u64 = 16 << 10;
const MAX_AREAS: usize = 1 << 16;
const MAX_INDEXED: u64 = 64 << 20;

/// Function names by offset.
#[derive(Debug, Default)]
pub struct SymbolTable {
    /// Each function's offset and where its name begins, sorted.
    functions: Vec<(u32, u32)>,
    /// For each page of code, how many functions begin before it. A search then touches little memory.
    pages: Vec<u32>,
    /// Names, each followed by a newline.
    names: String,
}

impl SymbolTable {
    fn push(&mut self, offset: u32, name: &str) {
        self.functions.push((offset, self.names.len() as u32));
        self.names.extend([name, "\n"]);
    }

    fn find(&self, offset: u64) -> Option<(u32, u32)> {
        let before = |page: u64| self.pages.get(page as usize).map(|count| *count as usize);
        let first = before(offset / PAGE_SIZE).unwrap_or(0);
        let near =
            &self.functions[first..before(offset / PAGE_SIZE + 1).unwrap_or(self.functions.len())];
        let after = first + near.partition_point(|(start, _)| u64::from(*start) <= offset);
        self.functions.get(after.checked_sub(1)?).copied()
    }
}

impl NameTable for SymbolTable {
    fn name(&self, address: u64) -> Option<&str> {
        let (_, name) = self.find(address.checked_sub(LINK_ADDRESS)?)?;
        self.names.get(name as usize..)?.lines().next()
    }
}

struct Area {
    end: u64,
    table: Arc<SymbolTable>,
    module: Arc<Module>,
}

pub struct KernelSymbols {
    /// By start address.
    areas: BTreeMap<u64, Area>,
    unknown: Arc<Module>,
}

/// The names and places of the loaded modules. It changes when the symbols must be read again.
pub fn loaded_modules() -> String {
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    let essentials = modules.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split(' ').collect();
        Some(format!("{} {} {}\n", fields.first()?, fields.get(1)?, fields.get(5)?))
    });
    essentials.collect()
}

impl KernelSymbols {
    pub fn read() -> Self {
        match File::open("/proc/kallsyms") {
            Ok(file) => Self::parse(BufReader::with_capacity(1 << 16, file), &loaded_modules()),
            Err(_) => Self::parse(&[][..], ""),
        }
    }

    /// `modules` is as [`loaded_modules`] returns it.
    pub fn parse(mut kallsyms: impl BufRead, modules: &str) -> Self {
        let mut symbols = Self { areas: BTreeMap::new(), unknown: unknown_module(None) };
        let mut owners: BTreeMap<String, Vec<(u64, String)>> = BTreeMap::new();
        let (mut core, mut core_start, mut core_end) = (SymbolTable::default(), 0, None);
        let mut line = String::new();
        while {
            line.clear();
            kallsyms.read_line(&mut line).is_ok_and(|len| len > 0)
        } {
            let mut fields = line.split_ascii_whitespace();
            let address = fields.next().and_then(|it| u64::from_str_radix(it, 16).ok());
            let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
                (address, fields.next(), fields.next())
            else {
                continue;
            };
            if address == 0 {
                // They are all hidden, and the kernel would take 50 ms to list the rest.
                break;
            } else if name.starts_with("__pfx_") {
                // That marks the padding before a function.
                continue;
            } else if let Some(owner) = fields.next() {
                owners.entry(owner.into()).or_default().push((address, name.into()));
            } else if core_end.is_none() {
                core_start = if core_start == 0 { address } else { core_start };
                core_end = (name == "_etext").then_some(address);
                if let Ok(offset) = u32::try_from(address.wrapping_sub(core_start)) {
                    core.push(offset, name);
                }
            }
        }
        let Some(last) = core.functions.last() else {
            let detail = "kernel functions have no names: /proc/kallsyms hides their addresses";
            symbols.unknown =
                unknown_module(Some(Problem::new(ProblemKind::KernelAddressesHidden, detail)));
            return symbols;
        };
        let core_end = core_end.unwrap_or(core_start.saturating_add(last.0.into()));
        symbols.insert("[kernel]", core_start, core_end, core);
        for (owner, functions) in owners {
            symbols.insert_listed(&owner, functions, modules);
        }
        symbols
    }

    fn insert_listed(&mut self, owner: &str, mut functions: Vec<(u64, String)>, modules: &str) {
        functions.sort();
        let extent = modules.lines().find_map(|line| {
            let (size, start) = line
                .strip_prefix(owner.trim_matches(['[', ']']))?
                .strip_prefix(' ')?
                .split_once(" 0x")?;
            let start = u64::from_str_radix(start, 16).ok()?;
            Some(start..start.checked_add(size.parse().ok()?)?)
        });
        let Some(extent) = extent else {
            // BPF programs and trampolines lie scattered, each on its own.
            for (address, name) in functions {
                self.add_code(address, MAX_UNSIZED as u32, &name);
            }
            return;
        };
        let mut table = SymbolTable::default();
        for (address, name) in functions.iter().filter(|(address, _)| extent.contains(address)) {
            table.push((address - extent.start) as u32, name);
        }
        self.insert(owner, extent.start, extent.end, table);
    }

    fn insert(&mut self, name: &str, start: u64, end: u64, mut table: SymbolTable) {
        table.functions.sort_by_key(|(offset, _)| *offset);
        table.functions.shrink_to_fit();
        let pages = (0..end.saturating_sub(start).min(MAX_INDEXED)).step_by(PAGE_SIZE as usize);
        let before =
            |page: u64| table.functions.partition_point(|(offset, _)| u64::from(*offset) < page);
        table.pages = pages.map(|page| before(page) as u32).collect();
        table.names.shrink_to_fit();
        let mut hasher = blake3::Hasher::new();
        hasher.update(table.names.as_bytes());
        table.functions.iter().for_each(|(offset, _)| _ = hasher.update(&offset.to_ne_bytes()));
        let info = ModuleInfo {
            content_hash: Some(hasher.finalize().into()),
            code: CodeRange {
                start: LINK_ADDRESS,
                end: LINK_ADDRESS.saturating_add(end.saturating_sub(start)),
                file_offset: 0,
            },
            ..ModuleInfo::named(name, FrameKind::Kernel)
        };
        let table = Arc::new(table);
        let module = Module::new(info, Naming::Table(table.clone()));
        if self.areas.len() < MAX_AREAS {
            self.areas.insert(start, Area { end, table, module });
        }
    }

    /// Adds one function that the kernel generated.
    pub fn add_code(&mut self, address: u64, len: u32, name: &str) {
        let mut table = SymbolTable::default();
        table.push(0, name);
        self.insert("[bpf]", address, address.saturating_add(len.into()), table);
    }

    pub fn remove_code(&mut self, address: u64) {
        self.areas.remove(&address);
    }

    pub fn are_hidden(&self) -> bool {
        self.unknown.info.problem.is_some()
    }

    /// Whether the address may belong to a module, loaded or not yet known.
    pub fn is_beyond_core(&self, address: u64) -> bool {
        !self.are_hidden()
            && self.area(address).is_none_or(|(_, area)| area.module.info.path != "[kernel]")
    }

    fn area(&self, address: u64) -> Option<(u64, &Area)> {
        let (start, area) = self.areas.range(..=address).next_back()?;
        (address < area.end).then_some((address - start, area))
    }

    pub fn frame(&self, address: u64) -> Frame {
        let known = self.area(address).and_then(|(offset, area)| {
            let (entry, _) = area.table.find(offset)?;
            let (address, entry) =
                (LINK_ADDRESS.checked_add(offset)?, LINK_ADDRESS.checked_add(entry.into())?);
            Some(Frame::new(area.module.clone(), address, entry))
        });
        known.unwrap_or_else(|| Frame::whole(&self.unknown))
    }
}

fn unknown_module(problem: Option<Problem>) -> Arc<Module> {
    let naming = if problem.is_some() { Naming::Fixed("[kernel]".into()) } else { Naming::None };
    let info = ModuleInfo { problem, ..ModuleInfo::named("[kernel]", FrameKind::Kernel) };
    Module::new(info, naming)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\
        ffffffff9a000000 T _stext\n\
        ffffffff9a000100 t first\n\
        ffffffff9a0001f0 t __pfx_second\n\
        ffffffff9a000200 T second\n\
        ffffffff9a000300 T _etext\n\
        ffffffffc0001000 t mod_work\t[demo]\n\
        ffffffffc0100000 t bpf_prog_0123_filter\t[bpf]\n";

    fn name(symbols: &KernelSymbols, address: u64) -> Option<String> {
        let frame = symbols.frame(address);
        let Naming::Table(table) = &frame.module.naming else { return None };
        Some(format!("{} {}", frame.module.info.path, table.name(frame.address)?))
    }

    #[test]
    fn an_address_outside_every_area_never_takes_the_preceding_name() {
        let mut symbols =
            KernelSymbols::parse(KALLSYMS.as_bytes(), "demo 4096 0xffffffffc0001000\n");
        assert_eq!(name(&symbols, 0xffffffff9a000210).unwrap(), "[kernel] second");
        assert_eq!(name(&symbols, 0xffffffffc0001010).unwrap(), "[demo] mod_work");
        assert_eq!(name(&symbols, 0xffffffffc0100010).unwrap(), "[bpf] bpf_prog_0123_filter");
        assert_eq!(name(&symbols, 0xffffffff9a000310), None);
        assert_eq!(name(&symbols, 0xffffffffc0002010), None);
        symbols.remove_code(0xffffffffc0100000);
        assert_eq!(name(&symbols, 0xffffffffc0100010), None);
    }

    #[test]
    fn frames_do_not_reveal_where_the_kernel_is() {
        let frame = KernelSymbols::parse(KALLSYMS.as_bytes(), "").frame(0xffffffff9a000110);
        assert_eq!((frame.address, frame.entry), (0xffffffff81000110, 0xffffffff81000100));
    }

    #[test]
    fn hidden_addresses_are_noticed() {
        assert!(KernelSymbols::parse(&b"0000000000000000 T _stext\n"[..], "").are_hidden());
    }
}
