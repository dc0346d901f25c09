//! Finds the method whose machine code is at an address.

use std::ops::Range;

use super::layout::Layout;
use crate::managed::{Canary, Memory};

/// The flags of a range section.
const COLLECTIBLE: u64 = 1;
const CODE_HEAP: u64 = 2;
const STUBS: u64 = 4;
/// In the place of a method's header, numbers up to this stand for kinds of stub.
const LAST_STUB_KIND: u64 = 0xf;
const MAX_LINKS: usize = 256;
/// The most pieces of one method: its body, and its handlers of exceptions.
const MAX_PIECES: u64 = 1024;
const MAX_METHOD: u64 = 4 << 20;
/// A function's start, end and unwind codes, each from a base.
const FUNCTION_BYTES: u64 = 12;

/// Where a method's table of IL offsets is.
#[derive(Clone, Copy)]
pub enum DebugInfo {
    Jit(u64),
    /// The assembly, its ready-to-run header, and the index of the method's first function.
    ReadyToRun {
        image: u64,
        header: u64,
        index: u64,
    },
}

/// A method's body, or one of its handlers.
pub struct Piece {
    pub range: Range<u64>,
    pub method_start: u64,
    pub method_desc: u64,
    pub unwind_info: u64,
    pub debug_info: DebugInfo,
    /// Whether the runtime may free it.
    pub is_collectible: bool,
}

pub enum Code {
    Method(Piece),
    Stub,
}

pub fn find(
    address: u64,
    layout: &Layout,
    canary: &mut Canary,
    memory: &mut Memory,
) -> Option<Code> {
    let section = range_section(address, layout, memory)?;
    let [image, _, flags, _, module, heap] = memory.get::<[u64; 6]>(section, 0)?;
    let is_collectible = flags & COLLECTIBLE != 0;
    if flags & STUBS != 0 {
        Some(Code::Stub)
    } else if flags & CODE_HEAP != 0 {
        from_jit(address, heap, is_collectible, canary, memory)
    } else {
        let piece = ready_to_run(address, (image, module), layout, memory);
        // What is in no function calls into other assemblies.
        Some(piece.map_or(Code::Stub, Code::Method))
    }
}

/// Five levels of 256 entries lead to a list of fragments. A link's lowest bit is a flag.
fn range_section(address: u64, layout: &Layout, memory: &mut Memory) -> Option<u64> {
    let mut link = layout.range_map;
    for shift in [49, 41, 33, 25, 17] {
        link = memory.pointer(link, (address >> shift & 0xff) * 8)? & !1;
    }
    for _ in 0..MAX_LINKS {
        let [next, start, end, section] = memory.get::<[u64; 4]>(link, 0)?;
        if (start..end).contains(&address) {
            return Some(section);
        }
        link = next & !1;
    }
    None
}

fn from_jit(
    address: u64,
    heap: u64,
    is_collectible: bool,
    canary: &mut Canary,
    memory: &mut Memory,
) -> Option<Code> {
    const FUNCTIONS: u64 = 36;
    let [base, map] = memory.get::<[u64; 2]>(heap, 32)?;
    let method_start = base + method_before(address.checked_sub(base)?, map, memory)?;
    let header = canary.word(memory, method_start.wrapping_sub(8), 0)?;
    if header <= LAST_STUB_KIND {
        return Some(Code::Stub);
    }
    let [debug_info, _, _, _, count] = memory.get::<[u64; 5]>(header, 0)?;
    let origin = method_start.wrapping_sub(memory.u32(header, FUNCTIONS)?);
    let mut functions = (0..u64::from(count as u32).min(MAX_PIECES))
        .map_while(|index| function(header.wrapping_add(FUNCTIONS), index, origin, memory));
    let (range, unwind_info) = functions.find(|(range, _)| range.contains(&address))?;
    let (method_desc, debug_info) = (canary.word(memory, header, 24)?, DebugInfo::Jit(debug_info));
    Some(Code::Method(Piece {
        range,
        method_start,
        method_desc,
        unwind_info,
        debug_info,
        is_collectible,
    }))
}

fn function(table: u64, index: u64, origin: u64, memory: &mut Memory) -> Option<(Range<u64>, u64)> {
    let [start, end, unwind_info] = memory
        .get::<[u32; 3]>(table, index * FUNCTION_BYTES)?
        .map(|it| origin.wrapping_add(it.into()));
    Some((start..end, unwind_info))
}

/// Each nibble of the map is for 32 bytes, and says at which multiple of 4 in them a method begins, plus 1.
/// From .NET 10, 32 bits that are all within one method hold its start instead.
fn method_before(offset: u64, map: u64, memory: &mut Memory) -> Option<u64> {
    const UNIT: u64 = 256;
    for unit in (offset.saturating_sub(MAX_METHOD) / UNIT..=offset / UNIT).rev() {
        let bits = memory.u32(map, unit * 4)?;
        if let Some(within) = (bits & 0xf).checked_sub(9) {
            return Some((bits & !0xf) + within * 4);
        }
        let start = |bucket: u64| {
            let within = (bits >> (28 - 4 * bucket) & 0xf).checked_sub(1)?;
            Some(unit * UNIT + bucket * 32 + within * 4).filter(|start| *start <= offset)
        };
        if let start @ Some(_) = (0..8).rev().find_map(start) {
            return start;
        }
    }
    None
}

fn ready_to_run(
    address: u64,
    (image, module): (u64, u64),
    layout: &Layout,
    memory: &mut Memory,
) -> Option<Piece> {
    let own = memory.pointer(module, layout.module_ready_to_run)?;
    // Several assemblies may share one file of code.
    let info = memory.pointer(own, 40)?;
    let (header, table, count) =
        (memory.word(info, 16)?, memory.pointer(info, 80)?, memory.u32(info, 88)?);
    let begins_later = |index: u64, memory: &mut Memory| {
        Some(function(table, index, image, memory)?.0.start > address)
    };
    let found = memory
        .partition_point(count, |index, memory| begins_later(index, memory).map(|it| !it))?
        .checked_sub(1)?;
    let (range, unwind_info) =
        function(table, found, image, memory).filter(|(range, _)| range.contains(&address))?;
    let buckets = memory.pointer(info, layout.entry_points)?;
    // A handler follows the body of its method.
    for index in (found.saturating_sub(MAX_PIECES)..=found).rev() {
        let method_start = function(table, index, image, memory)?.0.start;
        if let Some(method_desc) = look_up(buckets, method_start, memory) {
            let debug_info = DebugInfo::ReadyToRun { image, header, index };
            return Some(Piece {
                range,
                method_start,
                method_desc,
                unwind_info,
                debug_info,
                is_collectible: false,
            });
        }
    }
    None
}

/// In the runtime's `HashMap`, the first bucket holds their number. Each other has four keys and four halved
/// values, and the top bit of the first value says that a key has gone on to the next bucket.
fn look_up(buckets: u64, key: u64, memory: &mut Memory) -> Option<u64> {
    let count = memory.get::<u32>(buckets, 0).filter(|count| *count > 1)?;
    let (mut seed, step) =
        ((key >> 2) as u32, 1 + ((key >> 5) as u32).wrapping_add(1) % (count - 1));
    for _ in 0..MAX_LINKS {
        let [keys, values] =
            memory.get::<[[u64; 4]; 2]>(buckets, (u64::from(seed % count) + 1) * 64)?;
        if let Some(index) = keys.iter().position(|it| *it == key) {
            return Some(values[index] << 1);
        } else if values[0] >> 63 == 0 {
            break;
        }
        seed = seed.wrapping_add(step);
    }
    None
}

pub enum Method {
    /// A row of a module's table of methods.
    Defined { module: u64, row: u64 },
    /// It was made at run time, and has only a name.
    Dynamic(String),
}

/// Methods are allocated in chunks, whose header has their type and the upper bits of their rows.
pub fn identify(
    method_desc: u64,
    layout: &Layout,
    canary: &mut Canary,
    memory: &mut Memory,
) -> Option<Method> {
    const CHUNK_HEADER: u64 = 24;
    const DYNAMIC: u16 = 7;
    let [row, chunk_index, _, flags] = memory.get::<[u16; 4]>(method_desc, 0)?;
    if flags & 7 == DYNAMIC {
        let text = canary.word(memory, method_desc, layout.dynamic_name)?;
        let name = memory.c_string(text)?;
        canary.word(memory, text, (name.len() as u64).saturating_sub(7));
        return Some(Method::Dynamic(name));
    }
    let chunk = method_desc.wrapping_sub(CHUNK_HEADER + u64::from(chunk_index & 0xff) * 8);
    let row = (memory.u16(chunk, 18)? & 0xfff) << 12 | u64::from(row & 0xfff);
    let method_table = canary.word(memory, chunk, 0)?;
    Some(Method::Defined {
        module: canary.word(memory, method_table, layout.method_table_module)?,
        row,
    })
}
