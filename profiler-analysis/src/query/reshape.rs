//! Stored stacks have everything. These leave out what a query was not asked to show.

use super::Shaping;
use crate::{
    Profile,
    parallel::Part,
    profile::{FrameKind, LocationId, StackId, StackTree},
};

pub fn reshape(profile: &mut Profile, shaping: &Shaping) {
    let joints = profile.map_locations(|location| profile.joint(location).is_some());
    if joints.contains(&true) {
        if shaping.no_stitch {
            unstitch(profile, &joints)
        } else {
            hide_thread_starts(profile, &joints)
        }
    }
    if !shaping.show_interpreter && profile.modules.iter().any(|module| module.is_interpreter) {
        hide_interpreters(profile);
    }
}

/// `step` gives a stack's state from its parent's, and `result` the new stack from that.
fn rebuild<T: Copy>(
    profile: &mut Profile,
    empty: T,
    step: impl Fn(&mut StackTree, T, LocationId) -> T,
    result: impl Fn(T) -> StackId,
) {
    let mut tree = StackTree::default();
    let states = profile.fold_stacks(empty, |state, location| step(&mut tree, state, location));
    profile.samples.iter_mut().for_each(|it| it.stack = result(states[it.stack.index()]));
    profile.stacks = tree.nodes;
}

fn unstitch(profile: &mut Profile, joints: &[bool]) {
    let step = |tree: &mut StackTree, stack: StackId, at: LocationId| {
        if joints[at.index()] { StackId::EMPTY } else { tree.child(stack, at) }
    };
    rebuild(profile, StackId::EMPTY, step, |stack| stack);
}

/// A worker's body goes right below the joint. One that waits keeps the runtime's frames.
fn hide_thread_starts(profile: &mut Profile, joints: &[bool]) {
    let parts = profile.map_locations(|location| profile.part(location));
    // The state is the stack, and the joint until the user's code has come.
    let step = |tree: &mut StackTree,
                (stack, joint): (StackId, Option<StackId>),
                at: LocationId| {
        match (joint, parts[at.index()]) {
            _ if joints[at.index()] => {
                let joint = tree.child(stack, at);
                (joint, Some(joint))
            }
            (Some(joint), Part::User) => (tree.child(joint, at), None),
            (Some(joint), Part::System) if stack == joint => (stack, Some(joint)),
            _ => (tree.child(stack, at), joint),
        }
    };
    rebuild(profile, (StackId::EMPTY, None), step, |(stack, _)| stack);
}

/// A stack with no interpreted frame keeps the interpreter's, as they are all that it has.
fn hide_interpreters(profile: &mut Profile) {
    let modules = profile.map_locations(|location| {
        let module = profile.module(location.module);
        (module.is_interpreter, module.kind == FrameKind::Interpreted)
    });
    let step =
        |tree: &mut StackTree, (hidden, whole): (StackId, Option<StackId>), at: LocationId| {
            let (is_interpreter, is_interpreted) = modules[at.index()];
            let whole = whole.filter(|_| !is_interpreted).map(|whole| tree.child(whole, at));
            (if is_interpreter { hidden } else { tree.child(hidden, at) }, whole)
        };
    let empty = (StackId::EMPTY, Some(StackId::EMPTY));
    rebuild(profile, empty, step, |(hidden, whole)| whole.unwrap_or(hidden));
}
