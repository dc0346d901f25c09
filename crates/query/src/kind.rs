//! What a kind of question provides. Each is a type of options, and one line in [`Question`](crate::Question).

use profiler_profile::{Keys, Needs, SampleSource, code::CodeSource, time::Span};

use crate::{Events, Query, QueryError, Reply, View};

/// What a question is answered from.
pub(crate) struct Inputs<'a, 'b, 'c> {
    pub view: View<'a>,
    /// What to compare it with.
    pub base: Option<&'b mut dyn SampleSource>,
    /// Is asked for the functions that the samples come with no code of.
    pub code: CodeSource<'c>,
}

pub(crate) trait Kind {
    /// Beyond what the selection and the shaping look at.
    fn needs(&self) -> Needs {
        with_addresses([])
    }

    /// Whether it asks about machine code and files, and not functions and lines.
    fn is_about_code(&self) -> bool {
        false
    }

    /// Whether a pack of the selection has all that it needs.
    fn is_answered_by_pack(&self) -> bool {
        true
    }

    fn view<'a>(
        &self,
        source: &'a mut dyn SampleSource,
        query: &Query,
    ) -> Result<View<'a>, QueryError> {
        View::new(source, query)
    }

    fn answer(&self, inputs: Inputs<'_, '_, '_>) -> Result<Reply, QueryError>;

    /// Set if it is about several events at once.
    fn across_events(&self) -> Option<&dyn AcrossEvents> {
        None
    }
}

pub(crate) trait AcrossEvents {
    fn answer_across(
        &self,
        events: &dyn Events,
        needs: &Needs,
        range: Span,
    ) -> Result<Reply, QueryError>;
}

/// Stacks of functions and lines, with these labels.
pub(crate) fn with_lines<'a>(keys: impl IntoIterator<Item = &'a str>) -> Needs {
    let labels = Keys::Only(keys.into_iter().map(String::from).collect());
    Needs { labels, stacks: true, addresses: false, steps: false }
}

/// The same with each frame's address.
pub(crate) fn with_addresses<'a>(keys: impl IntoIterator<Item = &'a str>) -> Needs {
    Needs { addresses: true, ..with_lines(keys) }
}
