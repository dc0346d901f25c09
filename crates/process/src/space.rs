//! The executable mappings of one process.

use std::{cell::Cell, rc::Rc};

use profiler_sys::proc::Region;
use rangemap::RangeMap;

use crate::MappedFile;

/// Shared by the pieces of a split mapping, and with forked children.
#[derive(Clone)]
struct Mapping(Rc<MappedFile>);

impl PartialEq for Mapping {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Mapping {}

#[derive(Clone, Default)]
pub struct AddressSpace {
    mappings: RangeMap<u64, Mapping>,
    files_mapped: u64,
    /// Whether the binaries that may generate code in it have been read.
    pub(crate) has_runtimes: Cell<bool>,
}

impl AddressSpace {
    /// Adds a region that was mapped at `time`, in place of whatever it overlaps.
    pub fn insert(&mut self, region: Region, time: u64) {
        let range = region.start..region.end;
        if range.is_empty() {
            return;
        }
        if !region.is_anonymous() {
            self.files_mapped += 1;
            self.has_runtimes.set(false);
        }
        // Unmapping is never reported, so this may also be generated code where a library once was.
        let mut replaced = self.mappings.overlapping(&range).map(|(_, mapping)| &mapping.0);
        let text = region
            .is_anonymous()
            .then(|| replaced.find(|it| it.region.file.inode != 0 && !it.region.is_anonymous()))
            .flatten();
        let file = match text {
            Some(text) => text.copied_to(&region, time),
            None => MappedFile::new(region, time),
        };
        self.mappings.insert(range, Mapping(Rc::new(file)));
    }

    /// How many times a file has been mapped. While that stays the same, a search of [`Self::files`] finds no new one.
    pub fn files_mapped(&self) -> u64 {
        self.files_mapped
    }

    pub fn find(&self, address: u64) -> Option<&Rc<MappedFile>> {
        self.mappings.get(&address).map(|mapping| &mapping.0)
    }

    /// Whether `region` is mapped as it is, or something newer than `time` is in its place.
    pub fn is_current(&self, region: &Region, time: u64) -> bool {
        self.mappings.get_key_value(&region.start).is_some_and(|(range, Mapping(file))| {
            let is_same_file = file.region.file.inode == region.file.inode
                || (file.is_copy && region.is_anonymous());
            let is_same = is_same_file && range.end == region.end;
            is_same || file.mapped_at > time
        })
    }

    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Rc<MappedFile>> {
        self.mappings.iter().map(|(_, mapping)| &mapping.0)
    }

    pub fn ranges(&self) -> impl Iterator<Item = (std::ops::Range<u64>, &Rc<MappedFile>)> {
        self.mappings.iter().map(|(range, mapping)| (range.clone(), &mapping.0))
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
                prop_assert_eq!(space.find(address).map(|it| it.region.offset as usize), latest);
            }
        }
    }
}
