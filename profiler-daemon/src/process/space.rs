//! The executable mappings of one process.

use std::{collections::BTreeMap, rc::Rc};

use super::Region;
use crate::binary::MappedFile;

#[derive(Clone)]
pub struct Mapping {
    pub end: u64,
    /// Shared by the pieces of a split mapping, and with forked children.
    pub file: Rc<MappedFile>,
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// By start address, without overlaps.
    mappings: BTreeMap<u64, Mapping>,
}

impl AddressSpace {
    /// Adds a region that was mapped at `time`, in place of whatever it overlaps.
    pub fn insert(&mut self, region: Region, time: u64) {
        let (start, end) = (region.start, region.end);
        while let Some((&old_start, old)) =
            self.mappings.range_mut(..end).next_back().filter(|(_, old)| old.end > start)
        {
            let above = (old.end > end).then(|| old.clone());
            old.end = start;
            if old_start >= start {
                self.mappings.remove(&old_start);
            }
            self.mappings.extend(above.map(|above| (end, above)));
        }
        if start < end {
            self.mappings
                .insert(start, Mapping { end, file: Rc::new(MappedFile::new(region, time)) });
        }
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Rc<MappedFile>> {
        self.mappings.values().map(|mapping| &mapping.file)
    }

    pub fn len(&self) -> usize {
        self.mappings.len()
    }

    pub fn is_empty(&self) -> bool {
        self.mappings.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_address_belongs_to_the_latest_region_that_covers_it(ranges in prop::collection::vec((0..40_u64, 1..20_u64), 1..12)) {
            let mut space = AddressSpace::default();
            for (index, (start, len)) in ranges.iter().enumerate() {
                let region = Region { start: *start, end: start + len, offset: index as u64, file: Default::default(), path: Path::new("").into() };
                space.insert(region, 0);
            }
            for address in 0..64 {
                let latest = ranges.iter().rposition(|(start, len)| (*start..start + len).contains(&address));
                prop_assert_eq!(space.find(address).map(|it| it.file.region.offset as usize), latest);
            }
        }
    }
}
