//! How much the sampler spends. A daemon must go unnoticed, and a recording has one chance to be right.

use std::time::Duration;

use profiler_sys::SECOND;

#[derive(Clone, Copy)]
pub struct Policy {
    /// Whether its thread asks the scheduler to be served first.
    pub has_priority: bool,
    /// Whether one event that cannot be sampled keeps it from starting.
    pub needs_every_event: bool,
    /// Whether waits are charged to each step of a recording, and not only to each window.
    pub keeps_times: bool,
    /// The census takes at most one part in this many of a CPU. The surveys of runtimes may take five.
    pub cost_divisor: u64,
    /// The longest time between two censuses of the whole machine, in nanoseconds.
    pub census_interval: u64,
    /// The longest time between two drains.
    pub drain_interval: Duration,
    /// For the stacks that wait for their binaries to be read.
    pub max_waiting_bytes: usize,
    /// How long stopping waits for those, in nanoseconds.
    pub stop_timeout: u64,
}

impl Policy {
    pub const DAEMON: Self = Self {
        has_priority: false,
        needs_every_event: false,
        keeps_times: false,
        cost_divisor: 1000,
        census_interval: 5 * SECOND,
        drain_interval: Duration::MAX,
        max_waiting_bytes: 16 << 20,
        stop_timeout: 3 * SECOND,
    };

    /// It samples far more often, its binaries may be on a cold or shared disk, and it has no later query to be right for.
    pub const RECORDING: Self = Self {
        has_priority: true,
        needs_every_event: true,
        keeps_times: true,
        cost_divisor: 50,
        census_interval: SECOND,
        drain_interval: Duration::from_millis(250),
        max_waiting_bytes: 256 << 20,
        stop_timeout: 10 * SECOND,
    };
}
