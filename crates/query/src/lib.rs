//! Questions about a stream of samples, and their answers.
//!
//! A [`Question`] is one typed value, which clap builds from a command line and a route from its
//! parameters. Its answer is a fold over a [`View`], so its memory follows the size of the answer.

#![forbid(unsafe_code)]

pub mod annotate;
mod attribute;
mod body;
pub mod callers;
pub mod counted;
pub mod diff;
pub mod doctor;
mod error;
mod events;
pub mod explain;
pub mod export;
mod flags;
pub mod flame;
mod flaws;
mod grouping;
mod hot_loops;
mod labels;
mod lookup;
pub mod loops;
mod machine_function;
mod merge;
pub mod mpi;
pub mod offload;
mod params;
mod placement;
mod question;
mod refine;
pub mod regions;
mod reshape;
pub mod roofline;
mod row;
mod selection;
pub mod spread;
mod study;
mod summary;
pub mod timeline;
pub mod top;
pub mod tree;
mod view;
pub mod waits;
mod work;

pub use self::{
    body::Body,
    error::QueryError,
    events::Events,
    flags::{Query, Shaping},
    grouping::Grouping,
    lookup::FunctionName,
    merge::collect,
    question::{MAX_EXPORTED, Question, Reply},
    refine::Refined,
    reshape::reshape,
    row::{LoopDetails, Row, Spread},
    selection::{LabelValue, Selection},
    summary::{SCHEMA_VERSION, Summary},
    view::View,
};
