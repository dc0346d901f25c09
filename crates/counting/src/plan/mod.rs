//! What is counted, and the code that does it. Nothing here needs a process.

mod copy;
mod counted;
mod counters;
mod entries;
mod function;
mod graph;
mod patch;

use std::{ops::Range, path::PathBuf};

use profiler_binary::{
    ElfAddress, OpenFile,
    elf::Elf,
    load::{Identity, Layout},
    open::Version,
};
use profiler_cpu::{
    Flow, HOST,
    assembler::{Assembler, FIRST_FREE_WORD},
};
use profiler_profile::{code::FunctionCode, counts::FunctionCounts};
use profiler_unwind::UnwindInfo;

pub(crate) use self::counted::Counted;
use self::{copy::Copies, function::Function, patch::Patch};

/// Compilers begin functions at multiples of this.
const ALIGNMENT: u64 = 16;

/// Some functions of one binary.
pub struct Wanted<'a> {
    pub path: PathBuf,
    pub file: &'a OpenFile,
    pub identity: &'a Identity,
    pub functions: Vec<&'a FunctionCode>,
}

pub(crate) struct Binary {
    pub path: PathBuf,
    pub version: Version,
    pub content_hash: [u8; 32],
    pub layout: Layout,
    pub copies: Copies,
    /// Among the plan's, by address.
    pub functions: Range<usize>,
}

pub(crate) struct Planned {
    /// Its place among the results.
    pub result: usize,
    pub counted: Counted,
    /// What the patch overwrites.
    pub original: Vec<u8>,
}

pub struct Plan {
    pub(crate) assembler: &'static dyn Assembler,
    pub(crate) binaries: Vec<Binary>,
    pub(crate) functions: Vec<Planned>,
    /// Of each thread.
    pub(crate) words: u32,
    /// For every function that was wanted, with the number of its binary. They have no counts yet.
    pub(crate) results: Vec<(usize, FunctionCounts)>,
}

impl Plan {
    /// Fails if nothing at all can be counted.
    pub fn new(wanted: Vec<Wanted<'_>>) -> Result<Self, String> {
        let assembler =
            HOST.assembler().ok_or(format!("counting does not work on {}", HOST.name()))?;
        let mut plan = Self {
            assembler,
            binaries: Vec::new(),
            functions: Vec::new(),
            words: FIRST_FREE_WORD,
            results: Vec::new(),
        };
        for (number, wanted) in wanted.into_iter().enumerate() {
            let path = wanted.path.clone();
            plan.add(number, wanted).map_err(|cause| format!("{}: {cause}", path.display()))?;
        }
        Ok(plan)
    }

    fn add(
        &mut self,
        number: usize,
        Wanted { path, file, identity, mut functions }: Wanted<'_>,
    ) -> Result<(), String> {
        let reader = file.reader().map_err(|error| error.to_string())?;
        let elf = Elf::parse(&reader).map_err(|error| error.to_string())?;
        let (unwind, layout, assembler) =
            (UnwindInfo::read(&elf), identity.layout.clone(), self.assembler);
        let of_binary = obstacle(&elf);
        let refusal = |address: u64, reason: &str| {
            (
                number,
                FunctionCounts {
                    address,
                    refusal: Some(reason.into()),
                    ..FunctionCounts::default()
                },
            )
        };

        functions.sort_by_key(|code| code.address);
        let mut decoded: Vec<Function> = Vec::new();
        for code in functions {
            let is_builtin =
                code.source(code.address).iter().any(|(it, _)| it.name.starts_with("Builtins_"));
            let overlaps = decoded.last().is_some_and(|it| it.extent.end > code.address);
            let reason = of_binary
                .or(is_builtin.then_some("V8 enters its builtins through tables of its own"))
                .or((overlaps || code.bytes.is_empty()).then_some("it overlaps another function"));
            match reason {
                Some(reason) => self.results.push(refusal(code.address, reason)),
                None => decoded.push(Function::decode(assembler, code.address, code.bytes.clone())),
            }
        }
        let is_code = |function: &&Function| !function.traits.iter().any(|it| it.is_data);
        if decoded.iter().filter(is_code).flat_map(|it| &it.traits).any(|it| it.conflicts) {
            return Err("it uses the register through which the counters are reached".into());
        }

        let found = entries::find(
            &entries::Binary { elf: &elf, layout: &layout, unwind: &unwind, assembler },
            &decoded,
        );
        let (mut copies, first) = (Copies::default(), self.functions.len());
        for (function, entries) in decoded.into_iter().zip(found) {
            let (address, padding) =
                (function.extent.start, padding_after(&function, &elf, &unwind));
            let planned = entries.and_then(|entries| {
                Ok((Patch::new(&function, &entries, padding.len(), assembler.jumps())?, entries))
            });
            let (patch, entries) = match planned {
                Ok(planned) => planned,
                Err(reason) => {
                    self.results.push(refusal(address, reason));
                    continue;
                }
            };
            let original = [&function.bytes[..], &padding].concat();
            let counted = Counted::new(function, &entries, patch, self.words);
            copies.add(assembler, &counted, self.functions.len() as u32 + 1);
            self.words = counted.address_words().end;
            self.functions.push(Planned { result: self.results.len(), counted, original });
            let calls = (!unwind.has_frame_at(HOST, ElfAddress(address))).then_some(0);
            self.results.push((
                number,
                FunctionCounts { address, calls, is_exact: true, ..FunctionCounts::default() },
            ));
        }
        let (version, content_hash, functions) =
            (file.version, identity.content_hash, first..self.functions.len());
        if !functions.is_empty() {
            self.binaries.push(Binary { path, version, content_hash, layout, copies, functions });
        }
        Ok(())
    }
}

/// Why none of a binary's functions can be counted.
fn obstacle(elf: &Elf<'_>) -> Option<&'static str> {
    let is_go = [".gopclntab", ".go.buildinfo"].iter().any(|name| elf.section(name).is_some());
    (is_go.then_some("Go's runtime must know the address of every instruction"))
        .or(elf.has_text_relocations().then_some("the loader changes the code of its binary"))
}

/// The bytes between a function and the next, if they are never run.
fn padding_after(function: &Function, elf: &Elf<'_>, unwind: &UnwindInfo) -> Vec<u8> {
    let end = function.extent.end;
    let has_ended = function
        .instructions
        .last()
        .is_some_and(|it| !matches!(it.flow, Flow::Next | Flow::Branch(_)));
    let is_padding = |bytes: &Vec<u8>| {
        let is_free = |address: u64| unwind.function_extent(ElfAddress(address)).is_none();
        HOST.decode(end, bytes).iter().all(|it| it.is_padding && is_free(it.address))
    };
    elf.at_address(end, end.next_multiple_of(ALIGNMENT) - end)
        .filter(|it| has_ended && is_padding(it))
        .unwrap_or_default()
}
