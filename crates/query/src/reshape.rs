//! Stored stacks have everything. These leave out what a query was not asked to show.

use profiler_profile::{
    Dictionary, FrameKind, Location, LocationId, Module, Part, StackId, StackNode, StackTree,
    marker::RELEASED_BY, parallel::Role,
};

use crate::Shaping;

pub fn reshape(dictionary: &Dictionary, part: &mut Part, shaping: &Shaping) {
    // Only these two kinds of frame are ever left out, and most parts have none.
    let is_special = |module: &Module| module.kind == FrameKind::Marker || module.is_interpreter;
    let by_module = Vec::from_iter(dictionary.modules().iter().map(is_special));
    if !by_module.contains(&true) {
        return;
    }
    let mut is_present = vec![false; dictionary.locations().len()];
    part.stacks[1..].iter().for_each(|node| is_present[node.location.index()] = true);
    let present = (0..is_present.len() as u32).map(LocationId).filter(|at| is_present[at.index()]);
    let special =
        Vec::from_iter(present.filter(|at| by_module[dictionary.location(*at).module.index()]));
    let has_frame = |test: &dyn Fn(LocationId) -> bool| special.iter().copied().any(test);

    let is_release = |at: LocationId| dictionary.marker_at(at) == Some(RELEASED_BY);
    if !shaping.show_releaser && has_frame(&is_release) {
        let step = |tree: &mut StackTree, (stack, has_ended): (StackId, bool), at: LocationId| {
            if has_ended || is_release(at) { (stack, true) } else { (tree.child(stack, at), false) }
        };
        rebuild(part, (StackId::EMPTY, false), step, |(stack, _)| stack);
    }
    if has_frame(&|at| dictionary.stitch_at(at).is_some()) {
        if shaping.no_stitch {
            unstitch(dictionary, part)
        } else {
            hide_thread_starts(dictionary, part)
        }
    }
    let is_activity = |at: LocationId| dictionary.activity_at(at).is_some();
    if shaping.no_activities && has_frame(&is_activity) {
        let step = |tree: &mut StackTree, stack: StackId, at: LocationId| {
            if is_activity(at) { stack } else { tree.child(stack, at) }
        };
        rebuild(part, StackId::EMPTY, step, |stack| stack);
    }
    if !shaping.show_interpreter && has_frame(&|at| dictionary.module_at(at).is_interpreter) {
        hide_interpreters(dictionary, part);
    }
}

/// `step` gives a stack's state from its parent's, and `result` the new stack from that.
fn rebuild<T: Copy>(
    part: &mut Part,
    empty: T,
    step: impl Fn(&mut StackTree, T, LocationId) -> T,
    result: impl Fn(T) -> StackId,
) {
    let mut tree = StackTree::default();
    let states = part.fold_stacks(empty, |state, location| step(&mut tree, state, location));
    part.samples.iter_mut().for_each(|it| it.stack = result(states[it.stack.index()]));
    part.stacks = tree.nodes;
}

fn unstitch(dictionary: &Dictionary, part: &mut Part) {
    let step = |tree: &mut StackTree, stack: StackId, at: LocationId| {
        if dictionary.stitch_at(at).is_some() { StackId::EMPTY } else { tree.child(stack, at) }
    };
    rebuild(part, StackId::EMPTY, step, |stack| stack);
}

/// A worker's body goes right below the stitch marker. One that waits keeps the runtime's frames.
fn hide_thread_starts(dictionary: &Dictionary, part: &mut Part) {
    // The state is the stack, and the marker until the user's code has come.
    let step = |tree: &mut StackTree,
                (stack, marker): (StackId, Option<StackId>),
                at: LocationId| {
        match (marker, dictionary.role_at(at)) {
            (_, Role::System) if dictionary.stitch_at(at).is_some() => {
                let marker = tree.child(stack, at);
                (marker, Some(marker))
            }
            (Some(marker), Role::User) => (tree.child(marker, at), None),
            (Some(marker), Role::System) if stack == marker => (stack, Some(marker)),
            _ => (tree.child(stack, at), marker),
        }
    };
    rebuild(part, (StackId::EMPTY, None), step, |(stack, _)| stack);
}

/// A stack with no interpreted frame keeps the interpreter's, as they are all that it has.
fn hide_interpreters(dictionary: &Dictionary, part: &mut Part) {
    let kind_of = |at: &Location| {
        let module = dictionary.module(at.module);
        (module.is_interpreter, module.kind == FrameKind::Interpreted)
    };
    let kinds = Vec::from_iter(dictionary.locations().iter().map(kind_of));
    let step =
        |tree: &mut StackTree, (hidden, whole): (StackId, Option<StackId>), at: LocationId| {
            let (is_interpreter, is_interpreted) = kinds[at.index()];
            // Most stacks are of other programs, and are only copied.
            if whole == Some(hidden) && !is_interpreter && !is_interpreted {
                let same = tree.append(StackNode { parent: hidden, location: at });
                return (same, Some(same));
            }
            let whole = whole.filter(|_| !is_interpreted).map(|whole| tree.child(whole, at));
            (if is_interpreter { hidden } else { tree.child(hidden, at) }, whole)
        };
    rebuild(part, (StackId::EMPTY, Some(StackId::EMPTY)), step, |(hidden, whole)| {
        whole.unwrap_or(hidden)
    });
}
