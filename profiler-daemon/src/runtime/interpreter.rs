//! Tells interpreters by their binaries. This runs where files are read, off the sample path.

use std::path::Path;

use super::python;
use crate::{
    binary::{OpenFile, elf::Elf},
    process::Region,
};

/// What a runtime needs to know of a binary to read the frames that it interprets.
#[derive(Clone, Copy, Debug)]
pub enum Interpreter {
    Python(profiler_common::python::Layout),
}

impl Interpreter {
    /// `None` if the binary is no interpreter. An error says why its frames cannot be read.
    pub fn recognize(elf: &Elf<'_>) -> Option<Result<Self, String>> {
        let explain = |cause: String| format!("Python's functions are missing: {cause}");
        Some(python::layout::recognize(elf)?.map(Self::Python).map_err(explain))
    }

    pub fn is_likely(path: &Path) -> bool {
        python::layout::is_named_python(path)
    }

    /// A quicker look at a likely one, with addresses as the region's process has them.
    pub fn recognize_early(file: &OpenFile, region: &Region) -> Option<Self> {
        python::layout::recognize_early(file, region).map(Self::Python)
    }
}
