//! Why a process runs without the agent.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Mutex, PoisonError},
};

use profiler_agent::message::reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Privileged,
    Unreadable,
    Untraceable,
    Foreign,
    Unhookable,
    Seccomp,
    OtherUser,
    LockedMemory,
    SmallAddressSpace,
    Unheard,
}

impl Obstacle {
    pub(crate) fn of(reason: u64) -> Self {
        match reason {
            reason::SECCOMP => Self::Seccomp,
            reason::USER => Self::OtherUser,
            reason::LOCKED_MEMORY => Self::LockedMemory,
            reason::NAMESPACE => Self::Foreign,
            _ => Self::Unhookable,
        }
    }
}

/// It follows "a process".
impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Privileged => "ran a setuid program, or one with other privileges",
            Self::Unreadable => "ran a program that its user may not read",
            Self::Untraceable => "could not be traced at its exec, as under a debugger",
            Self::Foreign => "is not a 64-bit one, or has a namespace of its own",
            Self::Unhookable => {
                "has neither glibc, musl nor Go's runtime, or its code cannot be changed"
            }
            Self::Seccomp => "installed a seccomp filter",
            Self::OtherUser => "became another user's",
            Self::LockedMemory => "locked all its memory",
            Self::SmallAddressSpace => "may have less than 512 MiB of address space (ulimit -v)",
            Self::Unheard => "got no answer in time from the recorder",
        })
    }
}

#[derive(Default)]
pub(crate) struct Obstacles(Mutex<BTreeSet<Obstacle>>);

impl Obstacles {
    pub fn note(&self, obstacle: Obstacle) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(obstacle);
    }

    pub fn list(&self) -> Vec<Obstacle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect()
    }
}
