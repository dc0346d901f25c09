//! A profile after selection and shaping: what every query starts from.

use indexmap::IndexMap;

use super::{
    Frame, Query, QueryError, Summary, attribute::attribute, compile, reshape::reshape,
    symbols::Symbols,
};
use crate::{Profile, code::CodeSource, profile::LocationId};

pub struct View {
    pub(crate) profile: Profile,
    pub(crate) symbols: Symbols,
    pub summary: Summary,
    pub(crate) full_names: bool,
}

impl View {
    /// Fails if no sample is left.
    pub fn new(mut profile: Profile, query: &Query) -> Result<Self, QueryError> {
        reshape(&mut profile, &query.shaping);
        Self::select(profile, query)
    }

    /// The same, but stacks keep all their frames, so that the result can be queried again.
    pub fn select(mut profile: Profile, query: &Query) -> Result<Self, QueryError> {
        let Query { selection, shaping } = query;
        if let Some(event) = selection.event.as_ref().filter(|event| **event != profile.meta.event)
        {
            return Err(QueryError::NoSamples(format!(
                "there are no samples of the event {event:?}: these are of {:?}",
                profile.meta.event
            )));
        }
        selection.apply(&mut profile);
        if profile.samples.is_empty() {
            return Err(QueryError::NoSamples(match selection.describe().as_str() {
                "" => "there are no samples".into(),
                flags => format!("no sample matches {flags}"),
            }));
        }

        let symbols = Symbols::new(&profile, shaping);
        for (flag, pattern, keep) in
            [("focus", &shaping.focus, true), ("ignore", &shaping.ignore, false)]
        {
            let Some(pattern) = pattern else { continue };
            let matching = stacks_matching(&profile, &symbols, &compile(pattern)?);
            profile.samples.retain(|sample| matching[sample.stack.index()] == keep);
            if profile.samples.is_empty() {
                return Err(QueryError::NoSamples(format!(
                    "--{flag} {pattern:?} leaves no samples"
                )));
            }
        }
        let summary = Summary::of(&profile);
        Ok(Self { profile, symbols, summary, full_names: shaping.full_names })
    }

    /// All of a profile, which may be empty.
    pub fn whole(profile: Profile) -> Self {
        Self {
            symbols: Symbols::new(&profile, &Default::default()),
            summary: Summary::of(&profile),
            full_names: false,
            profile,
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The frames that count as calls: a joint is only a mark on the next one.
    pub(super) fn calls_at(&self, at: LocationId) -> &[Frame] {
        if self.is_joint(at) { &[] } else { self.symbols.frames(at) }
    }

    pub(super) fn is_joint(&self, at: LocationId) -> bool {
        self.profile.joint(self.profile.location(at)).is_some()
    }

    /// Gets the code of the `wanted` locations. Returns why some binaries' is missing, the busiest first.
    pub(super) fn fetch_code(
        &mut self,
        wanted: impl Fn(&Self, LocationId) -> bool,
        source: CodeSource<'_>,
    ) -> Vec<String> {
        let profile = &self.profile;
        let mut lacking = attribute(profile, |at, groups| {
            let location = profile.location(at);
            let is_lacking = profile.is_in_binary(location)
                && profile.code_at(location.module, location.address).is_none();
            groups.extend(
                (is_lacking && wanted(self, at)).then_some((location.module, location.address)),
            );
        });
        lacking.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.total.abs()));
        let mut by_module: IndexMap<_, Vec<u64>> = IndexMap::new();
        lacking
            .into_iter()
            .for_each(|((module, address), _)| by_module.entry(module).or_default().push(address));
        let mut notes = Vec::new();
        for (module, addresses) in by_module {
            match source(self.profile.module(module), &addresses) {
                Ok(functions) => self.profile.add_code(module, functions),
                Err(cause) => notes.push(cause),
            }
        }
        notes
    }

    /// The names in a stack, outermost first.
    pub(crate) fn names(&self, stack: crate::profile::StackId) -> Vec<&str> {
        let frames = self.profile.frames(stack).flat_map(|at| self.symbols.frames(at).iter().rev());
        let mut names: Vec<&str> =
            frames.map(|frame| self.symbols.of(frame).name.as_str()).collect();
        names.reverse();
        names
    }
}

fn stacks_matching(profile: &Profile, symbols: &Symbols, pattern: &regex::Regex) -> Vec<bool> {
    let by_symbol: Vec<bool> = (symbols.all.iter())
        .map(|symbol| pattern.is_match(&symbol.name) || pattern.is_match(&symbol.spellings.short))
        .collect();
    let has_match = |location: LocationId| {
        symbols.frames(location).iter().any(|frame| by_symbol[frame.symbol as usize])
    };
    profile.fold_stacks(false, |above, location| above || has_match(location))
}
