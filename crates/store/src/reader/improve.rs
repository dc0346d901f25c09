//! Names stored addresses anew, with debug information that was installed after they were sampled,
//! or because the daemon was killed before it had named them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use profiler_profile::FrameKind;
use profiler_symbolize::{Symbolizer, Target};

use crate::{disk::messages::NameList, stacks::Tables, tables::NameTables};

/// Returns better names for the `wanted` modules, if there are any by `deadline`.
pub fn improve(
    tables: &Tables,
    names: &NameTables,
    wanted: &BTreeSet<u32>,
    symbolizer: &Symbolizer,
    deadline: Instant,
) -> Vec<(u32, NameList)> {
    let has_file = |module: u32| {
        let info = &tables.modules[module as usize];
        info.kind == FrameKind::Native && info.content_hash.is_some()
    };
    let mut groups: BTreeMap<_, (Vec<u32>, Vec<Target>)> = BTreeMap::new();
    for ((location, state), id) in tables.locations.iter().zip(&names.by_location).zip(0..) {
        if !state.complete && has_file(location.module) && wanted.contains(&location.module) {
            let (ids, targets) = groups.entry((location.module, state.source)).or_default();
            ids.push(id);
            targets.push(Target { address: location.address, entry: location.entry });
        }
    }

    let mut lists = Vec::new();
    for ((module, known), (ids, targets)) in groups {
        let Some(timeout) = deadline.checked_duration_since(Instant::now()) else { break };
        let result = symbolizer.improve(tables.modules[module as usize].clone(), known, targets);
        lists
            .extend(result.recv_timeout(timeout).map(|named| (module, NameList::new(&ids, named))));
    }
    lists
}
