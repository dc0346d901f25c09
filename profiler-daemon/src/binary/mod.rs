//! From a mapping to the binary behind it: opening, identifying and reading ELF files.

mod catalog;
pub mod elf;
pub mod load;
pub mod open;
mod workers;

use serde::{Deserialize, Serialize};

pub use self::{
    catalog::{Catalog, MappedFile, Progress, Resolved},
    open::OpenFile,
    workers::Workers,
};

/// An address as an ELF file numbers it: neither a process's address nor an offset in the file.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ElfAddress(pub u64);
