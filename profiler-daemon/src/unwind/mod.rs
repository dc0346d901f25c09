//! Turns registers and a copy of the stack into callers. Nothing here needs a kernel.

mod bare;
mod cfi;
mod go;
pub mod hints;
mod info;
pub mod recording;
mod stack;
mod walker;
mod x86_64;

pub use self::{
    info::UnwindInfo,
    stack::{Capture, StackCopy},
    walker::{Code, CodeMap, MAX_FRAMES, Place, Unwinder, Unwound},
};
