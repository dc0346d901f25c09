//! What an agent tells or asks the recorder.

use bytemuck::{Pod, Zeroable};
use profiler_common::x86_64::UserRegisters;

/// The values of [`Message::kind`].
pub mod kind {
    /// A program is about to run its first instruction. The argument is where its
    /// [`Installed`](crate::Installed) is, and the answer a [`hooks`](super::hooks) and the thread's counters.
    pub const STARTED: u32 = 1;
    /// The same after a step of the dynamic loader.
    pub const LOADED: u32 = 2;
    /// A new thread or process. The argument is the process that made it, and the second answer is its counters.
    pub const BEGAN: u32 = 3;
    /// The arguments are a folder's descriptor and a path. The answer says whether the thread is now traced.
    pub const EXEC: u32 = 4;
    /// The agent does no more in this process. The argument is a [`reason`](super::reason).
    pub const LEFT: u32 = 5;
    /// The arguments are the periods that it stands for, and where the stack ends.
    pub const SAMPLE: u32 = 6;
}

/// How far a process is hooked.
pub mod hooks {
    pub const IMPOSSIBLE: u64 = 0;
    /// The C library is still to come.
    pub const PARTLY: u64 = 1;
    pub const WHOLLY: u64 = 2;
}

pub mod reason {
    pub const SECCOMP: u64 = 1;
    pub const USER: u64 = 2;
    pub const LOCKED_MEMORY: u64 = 3;
    pub const NO_HOOKS: u64 = 4;
    /// The message then has numbers that are not the recorder's.
    pub const NAMESPACE: u64 = 5;
}

/// The bits of [`Message::flags`], besides those of [`profiler_common::sample_flag`].
pub mod flag {
    /// The time was spent in the kernel, which the registers called.
    pub const IN_KERNEL: u32 = 1 << 31;
    /// Perf events sample this time, or it rounds to nothing, so its stack is of no use.
    pub const IS_LEFT_TO_PERF: u32 = 1 << 30;
    /// The loader has changed the mappings since the last sample.
    pub const NEW_MAPPINGS: u32 = 1 << 29;
    /// Perf events would not copy all of this stack, or its interpreted frames, so the agent has taken over the image.
    pub const TAKES_OVER: u32 = 1 << 28;
    pub const ALL: u32 = IN_KERNEL | IS_LEFT_TO_PERF | NEW_MAPPINGS | TAKES_OVER;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Message {
    pub kind: u32,
    pub flags: u32,
    pub pid: u32,
    pub tid: u32,
    /// Tells one `exec` from others. Forked children share it.
    pub image: u64,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The CPU time that the thread has used.
    pub cpu_nanos: u64,
    pub arguments: [u64; 2],
    pub thread_pointer: u64,
    /// Where the process's first stack ends.
    pub first_stack_end: u64,
    /// Where the agent's code begins and ends.
    pub own_code: [u64; 2],
    pub name: [u8; 16],
    pub registers: UserRegisters,
    pub answer: [u64; 2],
    /// Unless its number is 0, the answer is that the agent is to make this system call, put the result in the
    /// number's place, and ask again.
    pub call: [u64; 7],
}

/// Begins a part of a sample. `len` bytes follow, then padding to a multiple of 8.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Part {
    /// One of [`profiler_common::record_kind`]: a piece of the stack, an interpreter's frame, or a runtime's record.
    pub kind: u32,
    pub len: u32,
    /// Of a piece of the stack.
    pub address: u64,
}

/// Whether a thread has just come back from a system call, whose instruction leaves its address and the flags in two
/// registers.
pub fn is_after_call(registers: &UserRegisters) -> bool {
    registers.rcx == registers.ip && registers.r11 == registers.flags
}
