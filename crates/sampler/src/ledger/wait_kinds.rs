//! What a blocked thread waits for, by its kernel frames or else its system call. A query looks at its own frames too.

use profiler_capture::RawSample;
use profiler_common::event::Awaited;
use profiler_profile::wait;
use profiler_sample::{Frame, Naming};

/// The beginnings of functions' names. The innermost frame that has one decides.
const FUNCTIONS: [(&str, &[&str]); 4] = [
    (
        wait::DISK,
        &[
            "io_schedule",
            "folio_wait",
            "wait_on_page",
            "__folio_lock",
            "__lock_page",
            "bit_wait_io",
            "jbd2_",
            "wait_transaction_locked",
            "xlog_",
            "xfs_",
            "btrfs_",
            "ext4_",
            "blk_",
            "submit_bio",
            "balance_dirty_pages",
            "rpc_wait",
            "nfs_",
            "request_wait_answer",
            "vfs_fsync",
            "swap_read",
            "filemap_",
        ],
    ),
    (wait::LOCK, &["rwsem_down", "__mutex_lock", "mutex_lock", "rt_mutex_", "percpu_rwsem_wait"]),
    (
        wait::IDLE,
        &[
            "inet_csk_accept",
            "unix_accept",
            "n_tty_read",
            "inotify_read",
            "eventfd_read",
            "signalfd_",
            "timerfd_read",
            "devkmsg_read",
        ],
    ),
    (
        wait::NETWORK,
        &[
            "sk_wait_data",
            "sk_stream_wait",
            "sock_",
            "tcp_",
            "udp_",
            "unix_stream_",
            "unix_dgram_",
            "pipe_",
            "anon_pipe_",
            "fifo_",
        ],
    ),
];

/// What wakes a thread without having held what it waits for.
const INTERRUPTIONS: [&str; 7] =
    ["asm_", "irq_", "el1", "hrtimer_", "__hrtimer_", "signal_wake_up", "complete_signal"];

fn name(frame: &Frame) -> Option<&str> {
    let Naming::Table(table) = &frame.module.naming else { return None };
    table.name(frame.address)
}

/// Kernel frames are outermost first.
pub fn of(kernel_frames: &[Frame], raw: &RawSample) -> &'static str {
    let by_name = |name: &str| {
        FUNCTIONS.iter().find(|(_, starts)| starts.iter().any(|it| name.starts_with(it)))
    };
    let by_call = match raw.awaited.unwrap_or_else(|| raw.header.registers.awaited()) {
        Awaited::Lock => wait::LOCK,
        Awaited::Disk => wait::DISK,
        Awaited::Network => wait::NETWORK,
        Awaited::Time => wait::SLEEP,
        Awaited::Work => wait::IDLE,
        Awaited::Unknown => wait::OTHER,
    };
    kernel_frames.iter().rev().filter_map(name).find_map(by_name).map_or(by_call, |(kind, _)| kind)
}

pub fn is_interruption(kernel_frames: &[Frame]) -> bool {
    kernel_frames
        .iter()
        .filter_map(name)
        .any(|name| INTERRUPTIONS.iter().any(|it| name.starts_with(it)))
}
