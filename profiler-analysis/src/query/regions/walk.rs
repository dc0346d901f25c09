//! What one stack says of its outermost parallel region.

use crate::{
    parallel::{Joint, Part},
    profile::{FunctionId, LocationId},
    query::View,
};

/// TBB's templates and the standard library's are compiled into the user's binary.
const LIBRARIES: [&str; 5] = ["tbb::", "oneapi::", "std::", "__pstl::", "__gnu_parallel::"];

/// The user's call that opens a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub symbol: u32,
    pub function: Option<FunctionId>,
    pub line: u32,
    /// Tells a function's regions apart where there are no lines.
    address: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Walk {
    /// Until the runtime is entered, the user's innermost call.
    pub site: Option<Site>,
    pub caller: Option<u32>,
    pub has_entered: bool,
    /// The first of the user's functions that the runtime calls.
    pub body: Option<(u32, Option<FunctionId>)>,
    pub joint: Option<Joint>,
    /// Whether the runtime runs, and not the user's code.
    pub is_in_runtime: bool,
}

/// By stack.
pub fn walks(view: &View) -> Vec<Walk> {
    let profile = &view.profile;
    let parts = profile.map_locations(|location| (profile.part(location), profile.joint(location)));
    let step = |mut walk: Walk, at: LocationId| {
        let (frames, (part, joint)) = (view.symbols.frames(at), parts[at.index()]);
        walk.joint = walk.joint.or(joint);
        match part {
            Part::System => {}
            Part::Runtime => (walk.has_entered, walk.is_in_runtime) = (true, true),
            Part::User if walk.has_entered => {
                walk.body = walk.body.or(frames.first().map(|it| (it.symbol, it.function)));
                walk.is_in_runtime = false;
            }
            Part::User => {
                for frame in frames {
                    let name = &view.symbols.of(frame).name;
                    if walk.site.is_none() || !LIBRARIES.iter().any(|it| name.starts_with(it)) {
                        let (symbol, function, line) = (frame.symbol, frame.function, frame.line);
                        let address = if line == 0 { profile.location(at).address } else { 0 };
                        walk.caller = walk.site.map(|site| site.symbol);
                        walk.site = Some(Site { symbol, function, line, address });
                    }
                }
            }
        }
        walk
    };
    profile.fold_stacks(Walk::default(), step)
}
