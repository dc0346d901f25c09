//! Reads whole functions, with the source of each instruction.

use profiler_analysis::code::{FunctionCode, x86_64};

use super::{FindUnit, session::Session};
use crate::{
    binary::{ElfAddress, elf::Elf},
    symbolize::Target,
    unwind::UnwindInfo,
};

/// Larger functions are left out, as are those past this much in one reply.
const MAX_FUNCTION: u64 = 256 << 10;
const MAX_TOTAL: usize = 4 << 20;

/// The functions that contain the addresses, each once.
pub fn read(
    session: &mut Session,
    addresses: &[u64],
    find_unit: FindUnit<'_>,
) -> Vec<FunctionCode> {
    let Some(binary) = session.binary_bytes() else { return Vec::new() };
    let bytes: &[u8] = &binary;
    let Ok(elf) = Elf::parse(&bytes) else { return Vec::new() };
    let unwind = std::cell::LazyCell::new(|| UnwindInfo::read(&elf));
    let (mut found, mut total) = (Vec::<FunctionCode>::new(), 0);
    for address in addresses {
        if total > MAX_TOTAL || found.iter().any(|code| code.contains(*address)) {
            continue;
        }
        let extent = session
            .symbol_extent(*address)
            .or_else(|| unwind.function_extent(ElfAddress(*address)));
        let Some(extent) = extent.filter(|it| it.end - it.start <= MAX_FUNCTION) else { continue };
        let Some(bytes) = elf.at_address(extent.start, extent.end - extent.start) else { continue };
        let instructions = x86_64::decode(extent.start, &bytes);
        let targets: Vec<_> = instructions
            .iter()
            .map(|it| Target { address: it.address(), entry: extent.start })
            .collect();
        let names = session.name(&targets, find_unit);
        let mut positions: Vec<_> = targets
            .iter()
            .map(|it| it.address.wrapping_sub(extent.start) as u32)
            .zip(names.lines)
            .collect();
        positions.dedup_by(|later, earlier| later.1 == earlier.1);
        total += bytes.len();
        found.push(FunctionCode {
            address: extent.start,
            bytes,
            functions: names.functions,
            positions,
        });
    }
    found
}
