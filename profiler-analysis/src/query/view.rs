//! A profile after selection and shaping: what every query starts from.

use super::{Query, QueryError, Summary, compile, symbols::Symbols};
use crate::{Profile, profile::LocationId};

pub struct View {
    pub(crate) profile: Profile,
    pub(crate) symbols: Symbols,
    pub summary: Summary,
}

impl View {
    /// Fails if no sample is left.
    pub fn new(mut profile: Profile, query: &Query) -> Result<Self, QueryError> {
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
        Ok(Self { profile, symbols, summary })
    }

    /// All of a profile, which may be empty.
    pub fn whole(profile: Profile) -> Self {
        Self {
            symbols: Symbols::new(&profile, &Default::default()),
            summary: Summary::of(&profile),
            profile,
        }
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
