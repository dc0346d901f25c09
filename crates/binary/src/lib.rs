//! An ELF file as it is loaded: opening it safely, its identity, its segments and Go's tables.

#![forbid(unsafe_code)]

pub mod as_user;
mod copy_plan;
mod dynamic;
pub mod elf;
pub mod golang;
mod holders;
pub mod load;
mod mounts;
pub mod open;
mod original;
mod private_copy;
mod replica;
mod root;
mod spool;
mod status;

use serde::{Deserialize, Serialize};

pub use self::{
    open::{DebugFiles, OpenFile},
    private_copy::PrivateCopy,
    replica::{Coverage, Replica},
    spool::leave_mounts_free,
};

/// An address as an ELF file numbers it: neither a process's address nor an offset in the file.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ElfAddress(pub u64);
