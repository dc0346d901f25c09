//! Records and settings that cross the kernel boundary.
//!
//! A sample travels through one ring buffer as any number of [`StackChunk`]s and [`Attachment`]s,
//! then a [`Sample`] that completes them. A [`CgroupName`] precedes the first sample of a process.
#![no_std]

pub mod aarch64;
pub mod detail;
pub mod event;
pub mod interpreter;
pub mod stack;
pub mod v8;
pub mod walk_program;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64", feature = "as-arm64"))]
pub use self::aarch64 as host;
pub use self::host::{IS_ARM64, RED_ZONE, UserRegisters};
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64", feature = "as-arm64")))]
pub use self::x86_64 as host;
use bytemuck::{Pod, Zeroable};

/// The smallest on any processor. Memory is copied in such pieces.
pub const PAGE_SIZE: u64 = 4096;

/// A live stack of at most this many bytes is always copied whole.
pub const SMALL_STACK: u64 = 128 << 10;
/// The most bytes that are copied from the stack pointer upwards.
pub const MAX_HEAD: u64 = 512 << 10;
/// The size of each further piece of a stack: its far end, and the windows of a [`StackHint`].
pub const WINDOW: u64 = 32 << 10;
pub const MAX_WINDOWS: usize = 6;
/// The kernel's default for `kernel.perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
pub const MAX_RINGS: u32 = 64;
pub const MAX_HINTS: u32 = 2048;
pub const CGROUP_LEVELS: usize = 12;
pub const CGROUP_NAME_LEN: usize = 160;

/// Whether a value may be an address in a process. A failed read costs a page fault.
#[inline(always)]
pub fn is_address(value: u64) -> bool {
    value >= 0x10000 && value >> host::ADDRESS_BITS == 0
}

/// Takes a structure from the first words, with zeroes for those that are missing.
pub fn from_words<T: Pod>(words: &[u64]) -> T {
    let mut value = T::zeroed();
    let bytes = bytemuck::bytes_of_mut(&mut value);
    let len = bytes.len().min(size_of_val(words));
    bytes[..len].copy_from_slice(&bytemuck::cast_slice(words)[..len]);
    value
}

pub fn words_of<T: Pod>(value: &T) -> &[u64] {
    bytemuck::cast_slice(core::slice::from_ref(value))
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

/// The first field of every record.
pub mod record_kind {
    pub const SAMPLE: u32 = 1;
    pub const STACK_CHUNK: u32 = 2;
    pub const CGROUP_NAME: u32 = 3;
    pub const WAKE_UP: u32 = 4;
    pub const ATTACHMENT: u32 = 5;
    /// From a runtime's kernel half to its other half, apart from any sample. Only they know the rest.
    pub const RUNTIME: u32 = 6;
    pub const DELAY: u32 = 7;
    pub const FREED: u32 = 8;
}

/// The bits of [`Sample::flags`].
pub mod sample_flag {
    /// A kernel thread, or a process that has no user stack in the middle of `exec` or `exit`.
    pub const NO_USER_STACK: u32 = 1 << 0;
    /// The ring buffer had no room for the stack.
    pub const STACK_DROPPED: u32 = 1 << 1;
    /// The process is setuid or not dumpable, so its own user may not inspect it.
    pub const PRIVATE: u32 = 1 << 2;
    /// The stack is large or of unknown extent, so a [`StackHint`](crate::StackHint) would apply.
    pub const PARTIAL_STACK: u32 = 1 << 3;
    /// The kernel has been told which interpreter the process runs.
    pub const HAS_INTERPRETER: u32 = 1 << 4;
    /// The interpreter's outermost frames are missing.
    pub const INTERPRETER_CUT: u32 = 1 << 5;
    /// The census found the thread asleep, so its user stack is still to be read.
    pub const ASLEEP: u32 = 1 << 6;
    /// The thread is waking one whose block was sampled.
    pub const RELEASER: u32 = 1 << 7;
    /// The thread is losing its CPU, and stays runnable.
    pub const PREEMPTED: u32 = 1 << 16;
    /// It only describes others, and is not counted as taken.
    pub const UNCOUNTED: u32 = 1 << 17;
}

/// The indices of the per-CPU counters.
pub mod counter {
    /// Samples of tasks in scope.
    pub const TAKEN: u32 = 0;
    /// Samples for which the ring buffer had no room at all.
    pub const LOST: u32 = 1;
    /// Calls of an allocator's functions.
    pub const ALLOCATOR_CALLS: u32 = 2;
    pub const COUNT: u32 = 3;
}

/// Byte offsets into the running kernel's structures, read from its BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Offsets {
    pub task_flags: u32,
    pub task_state: u32,
    pub task_mm: u32,
    pub task_leader: u32,
    pub task_thread_pid: u32,
    pub task_start_time: u32,
    pub task_comm: u32,
    pub task_cred: u32,
    pub task_cgroups: u32,
    pub task_thread_pointer: u32,
    pub task_altstack_start: u32,
    pub task_altstack_size: u32,
    /// The pointer in `task_struct` to the structure that holds dumpability.
    pub task_dumpable_holder: u32,
    /// The word in that structure whose low two bits are the dumpability.
    pub holder_dumpable: u32,
    pub mm_start_code: u32,
    pub mm_end_code: u32,
    pub mm_end_data: u32,
    pub mm_start_stack: u32,
    pub mm_code_pages: u32,
    pub cred_uid: u32,
    pub cred_euid: u32,
    pub cred_suid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub css_set_default: u32,
    /// The cgroup v1 controllers that stand in when a task is in v2's root; 0 if absent.
    pub css_set_controllers: [u32; 2],
    pub css_cgroup: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
    pub node_parent: u32,
    pub node_name: u32,
    /// The rest are 0 where the kernel lacks them, and only some events need them.
    pub task_run_delay: u32,
    pub task_queue: u32,
    pub queue_throttle_count: u32,
    pub queue_throttled_time: u32,
    pub task_signal: u32,
    pub signal_oom_mm: u32,
    /// The first count of resident pages, and the distance to the next.
    pub mm_pages: u32,
    pub mm_pages_stride: u32,
}

/// Fixed when the program is loaded.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// Processes older than this, in nanoseconds since boot, are out of scope.
    pub started_after: u64,
    /// The inode of the PID namespace that is in scope.
    pub pid_namespace: u32,
    /// If not 0, the only process in scope.
    pub only_pid: u32,
    pub ring_count: u32,
    pub ring_bytes: u32,
    /// A ring wakes the daemon once it holds this much.
    pub wake_bytes: u64,
    /// The size of the kernel's pages.
    pub page_bytes: u64,
    /// Whether the kernel reports every change of a resident size, though it adds them up only in batches.
    pub reports_every_page: u32,
    pub offsets: Offsets,
}

/// Which parts of one thread's large stack are worth copying, as learned by the unwinder.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct StackHint {
    /// Bytes to copy from the stack pointer upwards.
    pub head: u64,

    /// Where further [`WINDOW`]s start: at an address or, with [`StackHint::RELATIVE`], at a distance from the
    /// stack pointer. 0 marks an unused one.
    pub windows: [u64; MAX_WINDOWS],
}

impl StackHint {
    pub const RELATIVE: u64 = 1;

    #[inline(always)]
    pub fn window_start(window: u64, sp: u64) -> u64 {
        (window & !Self::RELATIVE).wrapping_add(sp.wrapping_mul(window & Self::RELATIVE))
    }
}

/// What the kernel program remembers of a process. The daemon zeroes it to have it announced again.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SeenProcess {
    /// A hash of the process and cgroup that the daemon was last told of.
    pub announced: u64,
    pub cgroup: u64,
    /// A hash of `cgroup` and of all that it depends on.
    pub check: u64,
}

/// The goroutine that a Go thread is running or working for. All zero in other programs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Goroutine {
    pub stack_low: u64,
    pub stack_high: u64,
    /// Where it stopped, if the thread is on the system stack.
    pub saved_sp: u64,
    pub saved_pc: u64,
    /// If C has called into Go: the stack pointer of that call's last frame on the thread's own stack.
    pub callback_sp: u64,
    /// Where there is a link register: what that held when it stopped.
    pub saved_link: u64,
}

/// One timer tick, counter overflow or block. Its kernel stack follows, innermost frame first, to the end of the record.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub kind: u32,
    /// The records of one lane are never interleaved with those of another sample.
    pub lane: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// When the sample was complete. A block is timed from then, so that it does not include the sampling.
    pub sent: u64,
    /// The nanoseconds of CPU time, the events or the blocks that this sample stands for.
    pub weight: u64,
    /// When the process started, in nanoseconds since boot.
    pub start_time: u64,
    pub cgroup: u64,
    /// Where the thread's own stack ends, or 0 if that is unknown.
    pub stack_end: u64,
    /// Tells one `exec` from others. Forked children share it, as they do their parent's addresses.
    pub image: u64,
    /// The same for each run of one program by one user.
    pub program: u64,
    /// Where the program's own code is.
    pub code_start: u64,
    pub code_end: u64,
    /// An index into the daemon's list of events.
    pub event: u64,
    /// What only its event has. [`Self::detail`] reads it.
    pub packed: detail::Packed,
    pub pid: u32,
    pub tid: u32,
    pub uid: u32,
    pub flags: u32,
    pub process_name: [u8; 16],
    pub thread_name: [u8; 16],
    pub goroutine: Goroutine,
    pub registers: UserRegisters,
}

/// A piece of one page of a user stack. `len` bytes follow, then padding.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackChunk {
    pub kind: u32,
    pub lane: u32,
    /// The time of the sample that it belongs to.
    pub time: u64,
    pub address: u64,
    pub len: u64,
}

/// What a runtime's kernel half read with a sample, such as an interpreter's frames. The bytes follow,
/// to the end of the record, and continue those of the sample's last attachment.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Attachment {
    pub kind: u32,
    pub lane: u32,
    /// The time of the sample that it belongs to.
    pub time: u64,
}

/// What `profctl count` counts. With the thread in the key, no two CPUs update one entry.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub return_address: u64,
    pub thread: u64,
}

/// The path of a cgroup, innermost level first, each level ended by a zero byte.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupName {
    pub kind: u32,
    /// One more than [`CGROUP_LEVELS`] if there are more.
    pub levels: u32,
    /// As in [`Sample::cgroup`].
    pub id: u64,
    pub names: [[u8; CGROUP_NAME_LEN]; CGROUP_LEVELS],
}
