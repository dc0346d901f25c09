//! What the recorder and its *agent* agree on. The agent is a few kilobytes of code that `profctl record` puts into each
//! process of its command, where it samples or counts without anyone stopping a thread.
//!
//! The two talk through one [`Pool`](pool::Pool) of shared memory. The agent learns of new threads, `exec` and signal
//! handlers through *hooks*: in the C library or Go's runtime, the instruction before such a system call is replaced
//! by a jump to a *stub*, which calls the agent.
#![no_std]

pub mod counting;
pub mod message;
pub mod pool;
pub mod stack;
pub mod walking;

use bytemuck::{Pod, Zeroable};

/// The signal of the agent's timers. glibc and musl keep it for themselves, so through them a program can neither
/// handle it, block it nor wait for it.
pub const SIGNAL: i32 = 33;
/// The value of that signal when it tells the recorder that an `exec` has failed.
pub const EXEC_FAILED: u64 = u64::from_le_bytes(*b"no exec!");

/// The room for stubs in the agent's own memory.
pub const STUB_BYTES: u64 = 8 << 10;
/// An instruction that does nothing. It follows a stub's own system call, and a test and a branch to the hooked code
/// follow it.
pub const STUB_MARK: [u8; 8] = *b"\x0f\x1f\x84\x00prof";

/// The first bytes of the agent's code. All are offsets from its start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Image {
    pub code_end: u32,
    pub end: u32,
    pub start: u32,
    /// The code that loads the rest. It runs anywhere.
    pub bootstrap: u32,
    pub bootstrap_len: u32,
}

/// The numbers of the system calls that are hooked, on x86-64.
pub mod call {
    pub const SIGACTION: u32 = 13;
    pub const SIGPROCMASK: u32 = 14;
    pub const SIGRETURN: u32 = 15;
    pub const CLONE: u32 = 56;
    pub const FORK: u32 = 57;
    pub const EXECVE: u32 = 59;
    pub const SETUID: u32 = 105;
    pub const SETREUID: u32 = 113;
    pub const SETRESUID: u32 = 117;
    pub const SIGALTSTACK: u32 = 131;
    pub const MLOCKALL: u32 = 151;
    pub const PRCTL: u32 = 157;
    pub const SECCOMP: u32 = 317;
    pub const EXECVEAT: u32 = 322;
    pub const CLONE3: u32 = 435;
    /// Not the kernel's: the dynamic loader has changed what is loaded, or is about to.
    pub const LOADER: u32 = 511;

    pub const ALWAYS: [u32; 13] = [
        SIGACTION,
        CLONE,
        FORK,
        EXECVE,
        SETUID,
        SETREUID,
        SETRESUID,
        SIGALTSTACK,
        MLOCKALL,
        PRCTL,
        SECCOMP,
        EXECVEAT,
        CLONE3,
    ];
    pub const FOR_COUNTING: [u32; 2] = [SIGPROCMASK, SIGRETURN];
}

/// What the agent tells a stub to do with its system call.
pub mod verdict {
    /// The agent has made it.
    pub const DONE: u32 = 0;
    /// The hooked code makes it.
    pub const PLAIN: u32 = 1;
    /// The stub makes it, and calls the agent again in the child.
    pub const FOLLOW: u32 = 2;
}

/// What the recorder has put into one process. It lies in the agent's memory, so a forked child has its own copy.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Installed {
    /// Where stubs call: before a system call, and in a new thread or process.
    pub entries: [u64; 2],
    /// The part of the room for stubs that is still free.
    pub stubs: [u64; 2],
    /// Where the threads' counters are, or 0 if the process is not counted.
    pub arena: u64,
    /// The bytes of one thread's counters, and of the whole arena.
    pub arena_bytes: [u64; 2],
    pub counted: [counting::Loaded; counting::MAX_LOADED],
}
