//! Names stored addresses anew, with debug information that was installed after they were sampled,
//! or because the daemon was killed before it had named them.

use std::{collections::BTreeMap, time::Instant};

use profiler_analysis::profile::FrameKind;
use rusqlite::Connection;

use crate::{
    store::{
        dictionary::name_block,
        segment::{self, SegmentError},
        tables::{NameTables, Tables},
    },
    symbolize::{Symbolizer, Target},
};

/// Looks only at the modules on the `used` stacks, but improves all their locations.
pub fn improve(
    connection: &Connection,
    tables: &Tables,
    names: &mut NameTables,
    used: &[bool],
    symbolizer: &Symbolizer,
    deadline: Instant,
) -> Result<(), SegmentError> {
    let mut is_wanted = vec![false; tables.modules.len()];
    for module in tables.modules_on(used) {
        let info = &tables.modules[module as usize];
        is_wanted[module as usize] = info.kind == FrameKind::Native && info.content_hash.is_some();
    }
    let mut groups: BTreeMap<_, (Vec<u32>, Vec<Target>)> = BTreeMap::new();
    for ((location, state), id) in tables.locations.iter().zip(&names.by_location).zip(0..) {
        if is_wanted[location.module as usize] && !state.complete {
            let (ids, targets) = groups.entry((location.module, state.source)).or_default();
            ids.push(id);
            targets.push(Target { address: location.address, entry: location.entry });
        }
    }
    // Half of the time is left for the query itself.
    let give_up = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
    for ((module, known), (ids, targets)) in groups {
        let Some(patience) = give_up.checked_duration_since(Instant::now()) else { break };
        let result = symbolizer.improve(tables.modules[module as usize].clone(), known, targets);
        if let Ok(named) = result.recv_timeout(patience) {
            let blocks = vec![name_block(module, &ids, named)];
            // If this cannot be stored, the next query does the work again.
            _ = segment::append_block(connection, "names", &blocks);
            blocks.into_iter().try_for_each(|block| names.extend(block, &mut Vec::new()))?;
        }
    }
    Ok(())
}
