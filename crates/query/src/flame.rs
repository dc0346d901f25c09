//! The call tree in a tenth of the bytes, for drawing all of a large one.

use std::ops::{Deref, DerefMut};

use clap::Args;
use indexmap::IndexSet;
use profiler_profile::{FrameKind, Needs};
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use ts_rs::TS;

use crate::{
    QueryError, Reply, Row, Summary, View,
    kind::{Inputs, Kind},
    tree,
    tree::Groups,
};

/// The same as a tree's.
#[derive(Clone, Debug, Args, Serialize)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    #[serde(flatten)]
    tree: tree::Options,
}

impl Kind for Options {
    fn needs(&self) -> Needs {
        self.tree.needs()
    }

    fn answer(&self, Inputs { mut view, .. }: Inputs<'_, '_, '_>) -> Result<Reply, QueryError> {
        view.merge_parts(tree::MAX_STACKS);
        Reply::json(&view, flame(&view, &self.tree, |_, _| {}))
    }
}

impl Deref for Options {
    type Target = tree::Options;

    fn deref(&self) -> &tree::Options {
        &self.tree
    }
}

impl DerefMut for Options {
    fn deref_mut(&mut self) -> &mut tree::Options {
        &mut self.tree
    }
}

#[derive(Serialize, TS)]
pub struct Flame {
    #[serde(flatten)]
    summary: Summary,
    functions: Vec<Function>,
    nodes: Nodes,
    more_rows: usize,
}

#[derive(Serialize, TS)]
#[ts(rename = "Frame")]
struct Function {
    name: String,
    module: String,
    kind: Option<FrameKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    language: Option<String>,
    inlined: bool,
    stitched: bool,
    /// Whether it is one of those that `by` puts above the stacks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_group: bool,
}

/// Columns, in the order of the tree's rows.
#[derive(Default, Serialize, TS)]
struct Nodes {
    depth: Vec<usize>,
    function: Vec<usize>,
    #[serde(rename = "self")]
    own: Vec<f64>,
    total: Vec<f64>,
}

/// `on_node` is told each node's depth and symbol.
pub(crate) fn flame(
    view: &View<'_>,
    options: &tree::Options,
    mut on_node: impl FnMut(usize, u32),
) -> Flame {
    let (mut nodes, mut functions) = (Nodes::default(), IndexSet::<_, FxBuildHasher>::default());
    let groups = Groups::of(view, options.by.as_ref());
    let more_rows = tree::visit(view, options, &groups, |depth, symbol, call| {
        on_node(depth, symbol);
        nodes.depth.push(depth);
        nodes.function.push(functions.insert_full((symbol, call.inlined, call.stitched)).0);
        nodes.own.push(view.share(call.cost.own).0);
        nodes.total.push(view.share(call.cost.total).0);
    });
    let functions = functions.into_iter().map_while(|(symbol, inlined, stitched)| {
        let Row { name, module, kind, language, .. } =
            Some(groups.row(view, symbol)).filter(Row::has_room)?;
        Some(Function {
            name,
            module,
            kind,
            language,
            inlined,
            stitched,
            is_group: Groups::has(view, symbol),
        })
    });
    Flame { summary: view.summary.clone(), functions: functions.collect(), nodes, more_rows }
}
