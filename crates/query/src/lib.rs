//! Questions about a stream of samples, and their answers.
//!
//! A [`Question`] is one typed value, which clap builds from a command line or from a route's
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
mod kind;
pub mod labels;
mod lookup;
pub mod loops;
mod machine_function;
mod merge;
pub mod mpi;
pub mod offload;
pub mod pack;
mod params;
mod placement;
mod question;
mod refine;
pub mod regions;
mod reply;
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
    export::MAX_EXPORTED,
    flags::{Query, Shaping},
    grouping::Grouping,
    lookup::FunctionName,
    merge::collect,
    question::{AnswerVisitor, Question},
    refine::Refined,
    reply::Reply,
    reshape::reshape,
    row::{LoopDetails, Row, Spread},
    selection::{LabelValue, Selection},
    summary::{SCHEMA_VERSION, Summary},
    view::View,
};
