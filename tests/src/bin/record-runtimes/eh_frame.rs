//! Cuts a binary's unwind rules down to those of a few functions.

use std::{collections::BTreeSet, ops::Range};

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use profiler_sys::bytes::read;

/// The entry that other entries share, at its simplest: version 1, and addresses of eight bytes.
const COMMON_ENTRY: [u8; 12] = [0, 0, 0, 0, 1, 0, 1, 1, 16, 0, 0, 0];
const FILLER_BYTES: usize = 24;

/// A function's entry.
struct Entry {
    bytes: Range<usize>,
    code: Range<u64>,
}

/// Blanks the entries of the functions that have none of the `used` addresses, in the section that is loaded at `address`.
/// The others must stay in place, as they hold distances.
///
/// The unwinder reads all code that no entry describes, so *fillers* with no rules describe what is left out.
pub fn reduce(section: &mut [u8], address: u64, used: &BTreeSet<u64>) {
    let mut entries = entries_of(section, address);
    // A return address may lie just past its function.
    let is_used =
        |code: &Range<u64>| used.range(code.start..=code.end.max(code.start)).next().is_some();
    let mut holes: Vec<Range<usize>> = Vec::new();
    for Entry { bytes, .. } in entries.iter().filter(|it| !is_used(&it.code)) {
        match holes.last_mut().filter(|hole| hole.end == bytes.start) {
            Some(hole) => hole.end = bytes.end,
            None => holes.push(bytes.clone()),
        }
    }
    entries.sort_by_key(|entry| entry.code.start);
    let runs = entries.chunk_by(|one, next| !is_used(&(one.code.start..next.code.end)));
    let fillers = runs.map(|run| run[0].code.start..run[run.len() - 1].code.end);
    let mut fillers = Vec::from_iter(fillers.filter(|code| !is_used(code)));
    holes.into_iter().for_each(|hole| fill(&mut section[hole], &mut fillers));
}

fn entries_of(bytes: &[u8], address: u64) -> Vec<Entry> {
    let (section, bases) =
        (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
    let (mut all, mut entries) = (section.entries(&bases), Vec::new());
    while let Some(entry) = all.next().unwrap() {
        if let CieOrFde::Fde(partial) = entry {
            let entry = partial.parse(EhFrame::cie_from_offset).unwrap();
            let bytes = entry.offset()..entry.offset() + 4 + entry.entry_len();
            entries.push(Entry { bytes, code: entry.initial_address()..entry.end_address() });
        }
    }
    entries
}

/// Writes as many of the fillers as fit, and then the entry of an empty function, which takes up the rest.
fn fill(hole: &mut [u8], fillers: &mut Vec<Range<u64>>) {
    let entry = |body: &[u8], len: usize| [&(len as u32).to_le_bytes(), body].concat();
    let (common, mut bytes) = (entry(&COMMON_ENTRY, COMMON_ENTRY.len()), Vec::new());
    while bytes.len().max(common.len()) + FILLER_BYTES + common.len() <= hole.len()
        && let Some(code) = fillers.pop()
    {
        if bytes.is_empty() {
            bytes.extend(&common);
        }
        let distance_to_common = (bytes.len() as u32 + 4).to_le_bytes();
        let [start, len] = [code.start, code.end - code.start].map(u64::to_le_bytes);
        bytes.extend(entry(&[&distance_to_common[..], &start, &len].concat(), FILLER_BYTES - 4));
    }
    let distance_to_former_common = read::<u32>(hole, 4).unwrap() + bytes.len() as u32;
    bytes.extend(entry(&distance_to_former_common.to_le_bytes(), hole.len() - bytes.len() - 4));
    hole.fill(0);
    hole[..bytes.len()].copy_from_slice(&bytes);
}
