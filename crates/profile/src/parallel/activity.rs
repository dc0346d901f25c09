//! What an OpenMP runtime is doing, as its entry points tell.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// A marker after the runtime's frames names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Barrier,
    /// Also `critical`, `atomic` and `ordered`.
    Lock,
    /// Starting a team, and handing out iterations, sections and tasks.
    Scheduling,
    TaskWait,
    /// A worker waits for the next region.
    Idle,
}

/// What a function on the stack says of the activity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Whatever it calls: a barrier takes locks too.
    Certain(Activity),
    /// Unless something that it calls says otherwise.
    ByDefault(Activity),
}

/// The beginnings of names, of which the first that matches counts.
const FUNCTIONS: [(Evidence, &[&str]); 8] = [
    (
        Evidence::Certain(Activity::Scheduling),
        &["GOMP_loop_end_nowait", "GOMP_sections_end_nowait"],
    ),
    (
        Evidence::Certain(Activity::Barrier),
        &[
            "GOMP_barrier",
            "GOMP_parallel_end",
            "GOMP_loop_end",
            "GOMP_sections_end",
            "GOMP_single_copy",
            "gomp_team_barrier_wait",
            "__kmpc_barrier",
            "__kmpc_cancel_barrier",
            "__kmpc_copyprivate",
        ],
    ),
    (
        Evidence::Certain(Activity::TaskWait),
        &[
            "GOMP_taskwait",
            "GOMP_taskgroup_end",
            "GOMP_taskyield",
            "__kmpc_omp_taskwait",
            "__kmpc_omp_taskyield",
            "__kmpc_omp_wait_deps",
            "__kmpc_end_taskgroup",
        ],
    ),
    (
        Evidence::Certain(Activity::Lock),
        &[
            "GOMP_critical",
            "GOMP_atomic",
            "GOMP_ordered",
            "GOMP_doacross",
            "omp_set_lock",
            "omp_unset_lock",
            "omp_test_lock",
            "omp_set_nest_lock",
            "omp_unset_nest_lock",
            "omp_test_nest_lock",
            "__kmpc_critical",
            "__kmpc_end_critical",
            "__kmpc_atomic",
            "__kmpc_ordered",
            "__kmpc_end_ordered",
            "__kmpc_doacross",
            "__kmpc_set_lock",
            "__kmpc_unset_lock",
            "__kmpc_set_nest_lock",
            "__kmpc_unset_nest_lock",
        ],
    ),
    (
        Evidence::Certain(Activity::Scheduling),
        &[
            "GOMP_loop_",
            "GOMP_sections_",
            "GOMP_single_start",
            "__kmpc_dispatch",
            "__kmpc_for_static",
            "__kmpc_single",
        ],
    ),
    (Evidence::ByDefault(Activity::Lock), &["__kmp_acquire_"]),
    // These run the user's code too, which may jump back into the runtime and so leave no frame between.
    (
        Evidence::ByDefault(Activity::Scheduling),
        &["GOMP_parallel", "GOMP_task", "__kmp_fork_call", "__kmpc_omp_task", "__kmpc_taskloop"],
    ),
    (
        Evidence::ByDefault(Activity::Barrier),
        &["__kmpc_fork_call", "__kmpc_reduce", "__kmpc_end_reduce"],
    ),
];

impl Evidence {
    pub fn of_function(name: &str) -> Option<Self> {
        let found =
            FUNCTIONS.iter().find(|(_, prefixes)| prefixes.iter().any(|it| name.starts_with(it)));
        found.map(|(evidence, _)| *evidence)
    }

    /// From the runtime's frames, outermost first.
    pub fn weigh(all: impl Iterator<Item = Self>) -> Option<Activity> {
        let mut found = None;
        for evidence in all {
            match evidence {
                Self::Certain(activity) => return Some(activity),
                Self::ByDefault(activity) => found = Some(activity),
            }
        }
        found
    }
}

impl Activity {
    pub const ALL: [Self; 5] =
        [Self::Barrier, Self::Lock, Self::Scheduling, Self::TaskWait, Self::Idle];

    pub fn frame_name(self) -> &'static str {
        match self {
            Self::Barrier => "[omp: barrier]",
            Self::Lock => "[omp: lock or critical]",
            Self::Scheduling => "[omp: scheduling]",
            Self::TaskWait => "[omp: task wait]",
            Self::Idle => "[omp: idle]",
        }
    }

    pub fn name(self) -> &'static str {
        self.frame_name().trim_start_matches("[omp: ").trim_end_matches(']')
    }

    pub fn from_frame_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|activity| activity.frame_name() == name)
    }
}
