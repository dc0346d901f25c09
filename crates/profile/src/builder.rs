//! Assembles a profile, storing each distinct stack once.

use rustc_hash::FxHashMap;

use crate::*;

#[derive(Default)]
pub struct ProfileBuilder {
    pub dictionary: Dictionary,
    stacks: StackTree,
    samples: Vec<Sample>,
    /// The sum of the values' magnitudes, which bounds every sum that a query forms.
    magnitude: u64,
}

impl ProfileBuilder {
    /// The stack in which `parent` calls `location`.
    #[inline(always)]
    pub fn stack(&mut self, parent: StackId, location: LocationId) -> StackId {
        self.stacks.child(parent, location)
    }

    pub fn sample(&mut self, sample: Sample) {
        self.magnitude = self.magnitude.saturating_add(sample.value.unsigned_abs());
        self.samples.push(sample);
    }

    /// Values may be moved and added up, but their sum may not grow.
    pub fn samples_mut(&mut self) -> &mut Vec<Sample> {
        &mut self.samples
    }

    /// Whether the values are small enough to be summed.
    pub fn is_within_bounds(&self) -> bool {
        i64::try_from(self.magnitude).is_ok()
    }

    /// Adds everything in another profile.
    pub fn append(&mut self, Profile { dictionary: mut other, part, .. }: Profile) {
        let own = &mut self.dictionary;
        let location_ids = (0..other.locations().len() as u32).map(LocationId);
        let locations: Vec<_> = location_ids.map(|id| own.import_location(&other, id)).collect();
        let labels: Vec<_> =
            other.label_sets().iter().map(|it| own.add_labels(it.clone())).collect();
        own.take_attachments(&mut other);

        let stacks = part
            .fold_stacks(StackId::EMPTY, |parent, at| self.stack(parent, locations[at.index()]));
        for sample in part.samples {
            let (stack, labels) = (stacks[sample.stack.index()], labels[sample.labels.index()]);
            self.sample(Sample { stack, labels, ..sample });
        }
    }

    /// Adds some samples of another profile, and only what they use.
    pub(crate) fn append_samples(
        &mut self,
        other: &Profile,
        samples: &[Sample],
        edit: impl Fn(&Labels) -> Labels,
    ) {
        let (mut locations, mut labels) = (FxHashMap::default(), FxHashMap::default());
        let mut stacks = FxHashMap::default();
        for sample in samples {
            let stack =
                other.part.fold_stack(sample.stack, StackId::EMPTY, &mut stacks, |parent, at| {
                    let import = || self.dictionary.import_location(other, at);
                    let location = *locations.entry(at).or_insert_with(import);
                    self.stack(parent, location)
                });
            let import = || self.dictionary.add_labels(edit(other.labels(sample.labels)));
            let labels = *labels.entry(sample.labels).or_insert_with(import);
            self.sample(Sample { stack, labels, ..*sample });
        }
    }

    /// Returns `None` if the values are too large to be summed.
    pub fn finish(self, meta: Meta) -> Option<Profile> {
        self.is_within_bounds().then(|| self.finish_within_bounds(meta))
    }

    pub(crate) fn finish_within_bounds(self, meta: Meta) -> Profile {
        let part = Part { stacks: self.stacks.nodes, samples: self.samples };
        Profile { meta, dictionary: self.dictionary, part }
    }
}
