//! Which function is at each address of one process.

use std::{cell::OnceCell, collections::BTreeMap, rc::Rc};

use super::entries::{Entry, function};
use crate::runtime::NamedFunction;

/// What an entry takes besides its name.
const ENTRY_BYTES: usize = 100;

/// Few entries are ever sampled, so a name is parsed when it first is.
struct Name(Box<str>, OnceCell<NamedFunction>);

#[derive(Default)]
pub struct Table {
    /// By start, each with its end. They do not overlap.
    ranges: BTreeMap<u64, (u64, Rc<Name>)>,
    pub bytes: usize,
    pub dropped: u64,
}

impl Table {
    /// The entry replaces whatever it overlaps. It is dropped if the table would exceed `room`.
    pub fn insert(&mut self, Entry { start, end, name, moved_from }: Entry, room: usize) {
        let moved = moved_from.and_then(|from| Some(self.ranges.get(&from)?.1.clone()));
        while let Some((&old_start, (old_end, old_name))) =
            self.ranges.range(..end).next_back().filter(|(_, (old_end, _))| *old_end > start)
        {
            let (old_end, old_name) = (*old_end, old_name.clone());
            self.ranges.remove(&old_start);
            self.bytes -= ENTRY_BYTES + old_name.0.len();
            self.add(old_start, start, &old_name);
            // Without room, a range is not split in two.
            if self.bytes <= room || old_start >= start {
                self.add(end, old_end, &old_name);
            }
        }
        match moved {
            _ if self.bytes > room => self.dropped += 1,
            Some(name) => self.add(start, end, &name),
            None if name.is_empty() => {}
            None => self.add(start, end, &Rc::new(Name(name.into(), OnceCell::new()))),
        }
    }

    fn add(&mut self, start: u64, end: u64, name: &Rc<Name>) {
        if start < end {
            self.bytes += ENTRY_BYTES + name.0.len();
            self.ranges.insert(start, (end, name.clone()));
        }
    }

    pub fn find(&self, address: u64) -> Option<&NamedFunction> {
        let (_, (end, name)) = self.ranges.range(..=address).next_back()?;
        (address < *end).then(|| name.1.get_or_init(|| NamedFunction::new(function(&name.0))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_newest_entry_wins_within_the_room(ranges in prop::collection::vec((0..40_u64, 1..20_u64), 1..12)) {
            let (mut table, mut small) = (Table::default(), Table::default());
            for (index, (start, len)) in ranges.iter().enumerate() {
                let entry = || Entry { start: *start, end: start + len, name: index.to_string(), moved_from: None };
                table.insert(entry(), usize::MAX);
                small.insert(entry(), 150);
            }
            prop_assert!(small.ranges.len() <= 3);
            for address in 0..64 {
                let newest = ranges.iter().rposition(|(start, len)| (*start..start + len).contains(&address));
                let found = table.find(address).map(|it| it.function.name.clone());
                prop_assert_eq!(&found, &newest.map(|index| index.to_string()));
                prop_assert!(small.find(address).is_none_or(|it| Some(&it.function.name) == found.as_ref()));
            }
        }
    }
}
