//! Runs a command with counters in chosen functions, while all its other code runs untouched.
//!
//! A [`Plan`] has a copy of each function with counters in it. Whenever a process has loaded a binary, its agent
//! waits while the copies are mapped beside that, and each function is overwritten with jumps to its copy:
//!
//! ```text
//!   the function              its copy
//!   jmp  ------------------>  count
//!   (traps)                   ...
//!   call g  <---------------  jmp
//!   jmp  ------------------>  count
//!   (traps)                   ...
//!                             ret
//! ```
//!
//! Calls stay where they were. So every return address is the program's own, and exceptions, `longjmp` and
//! backtraces need no help. A jump is also put wherever a table, an exception or another function may enter. If
//! control comes to any other place, it meets a trap, and the agent takes it to the copy.

#![forbid(unsafe_code)]

mod footprint;
mod install;
mod plan;
mod run;
mod tally;

pub use self::{
    plan::{Plan, Wanted},
    run::{Chooser, Outcome, Run},
};
