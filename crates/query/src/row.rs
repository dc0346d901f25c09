//! A row of an answer: something that has a self and a total value.

use profiler_profile::{FrameKind, memory};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::{View, attribute::Cost};

#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
pub struct Row {
    pub name: String,
    /// Empty for rows that are not code.
    pub module: String,
    #[serde(rename = "self")]
    pub own: f64,
    pub total: f64,
    pub self_percent: f64,
    pub total_percent: f64,
    /// Whether at least one sampled call of it was inlined.
    pub inlined: bool,
    /// Whether others were not.
    pub partly_inlined: bool,
    /// In a tree or a list of calls: whether workers' samples were stitched on here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stitched: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub kind: Option<FrameKind>,
    /// Of a function that a runtime names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub language: Option<String>,
    /// Whether the name only says where the code is, because what it is called is unknown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unnamed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub function: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub tid: Option<u32>,
    /// Of a function that was counted, and never inlined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub calls: Option<u64>,
    /// Of its total, with `top --spread`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub spread: Option<Spread>,
    #[serde(default, rename = "loop", skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub details: Option<LoopDetails>,
}

#[derive(Clone, Debug, Serialize, Deserialize, TS)]
pub struct LoopDetails {
    /// 0 if unknown.
    pub last_line: u32,
    /// 1 for a loop that no other in its machine function encloses.
    pub depth: usize,
    /// Of its first instruction, in hexadecimal.
    pub address: String,
    pub parent_address: Option<String>,
    /// `scalar`, `vector` or `mixed`, of the instructions outside its inner loops.
    pub arithmetic: String,
    pub vector_bits: Option<u32>,
    /// The function whose machine code has it, by the name that `annotate` takes.
    #[serde(default)]
    pub machine_function: String,
}

/// A value over ranks or threads. One in which it was never sampled counts with 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize, TS)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    /// The rank, or the thread's ID, that has the most.
    pub max_of: String,
}

impl Spread {
    /// `values` are those of some of `members` in all, each with its name.
    pub(crate) fn of<N: ToString>(
        view: &View<'_>,
        values: impl Iterator<Item = (N, i64)>,
        members: usize,
    ) -> Self {
        let values: Vec<_> = values.collect();
        let least =
            values.iter().map(|(_, value)| *value).min().filter(|_| values.len() == members);
        let most = values.iter().rev().max_by_key(|(_, value)| *value);
        Self {
            min: view.meta.present(least.unwrap_or(0)),
            mean: view.meta.present(values.iter().map(|(_, value)| value).sum())
                / members.max(1) as f64,
            max: view.meta.present(most.map_or(0, |(_, value)| *value)),
            max_of: most.map(|(name, _)| name.to_string()).unwrap_or_default(),
        }
    }
}

/// Like [`Row::has_room`] for the rows of other types, of which there are seldom many.
pub(crate) fn has_room<R: Serialize>(row: &R) -> bool {
    memory::reserve(size_of::<R>() + serde_json::to_vec(row).map_or(0, |json| json.len())).is_ok()
}

impl Row {
    /// [Reserves](memory::reserve) the memory for it in an answer.
    pub(crate) fn has_room(&self) -> bool {
        let texts =
            [Some(&self.name), Some(&self.module), self.function.as_ref(), self.file.as_ref()];
        memory::reserve(
            size_of::<Self>() + texts.into_iter().flatten().map(String::len).sum::<usize>(),
        )
        .is_ok()
    }

    /// Whether it is in a file that a user could give names or lines.
    pub(crate) fn is_in_binary(&self) -> bool {
        !self.module.is_empty()
            && !self.module.starts_with('[')
            && self.kind != Some(FrameKind::Kernel)
    }

    pub(crate) fn lacks_name(&self) -> bool {
        self.unnamed && self.module != "[vdso]"
    }
    pub(super) fn of_symbol(view: &View<'_>, symbol: u32) -> Self {
        let symbol = &view.symbols.all[symbol as usize];
        Self {
            name: symbol.name.clone(),
            module: view.dictionary.module(symbol.module).name().into(),
            kind: Some(symbol.kind),
            language: view
                .dictionary
                .module(symbol.module)
                .language
                .as_ref()
                .map(|it| it.name.clone()),
            unnamed: symbol.is_unnamed,
            ..Self::default()
        }
    }

    pub(super) fn costing(self, cost: Cost, view: &View<'_>) -> Self {
        let ((own, self_percent), (total, total_percent)) =
            (view.share(cost.own), view.share(cost.total));
        Self { own, total, self_percent, total_percent, ..self }
    }
}
