//! The ways into the agent: the bootstrap, the stubs' two calls, and signals.

use core::arch::global_asm;

use profiler_agent::{Image, call, verdict};
use profiler_common::PAGE_SIZE;

use super::{frame, handlers, hooks, process, signals, system};

/// The registers of a system call, as a stub's call has saved them.
#[repr(C)]
pub struct Call {
    /// The result takes its place.
    pub number: u64,
    pub arguments: [u64; 6],
    _frame_pointer: u64,
    _return_address: u64,
    _red_zone: [u8; 128],
}

impl Call {
    pub fn stack_pointer(&self) -> u64 {
        core::ptr::from_ref(self) as u64 + size_of::<Self>() as u64
    }

    /// An argument that begins in the caller's stack frame, as the C library's do, needs no system call to be read.
    pub fn read_nearby<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        let frame = core::ptr::from_ref(self) as u64..=self.stack_pointer() | (PAGE_SIZE - 1);
        // SAFETY: the stub has written to the first of these pages, and the stack pointer is in the last.
        frame.contains(&address).then(|| unsafe { (address as *const T).read_unaligned() })
    }

    /// Any argument. It may take a system call.
    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        self.read_nearby(address).or_else(|| system::read_value(address))
    }
}

/// A bit for each number. Code that makes any call by its number comes here for all of them.
static HOOKED: [u64; 8] = {
    const fn add(bits: &mut [u64; 8], numbers: &[u32]) {
        if let [first, rest @ ..] = numbers {
            bits[*first as usize / 64] |= 1 << (*first % 64);
            add(bits, rest);
        }
    }
    let mut bits = [0; 8];
    add(&mut bits, &call::ALWAYS);
    add(&mut bits, &call::FOR_COUNTING);
    add(&mut bits, &[call::LOADER]);
    bits
};

/// The address of a label below. Taking a function's would need a table that a loader fills in.
macro_rules! label {
    ($name:literal) => {{
        let address: u64;
        // SAFETY: it only computes.
        unsafe { core::arch::asm!(concat!("lea {}, [rip + ", $name, "]"), out(reg) address, options(pure, nomem, nostack)) };
        address
    }};
}
pub(super) use label;

global_asm!(
    ".hidden agent_code, agent_code_end, agent_stubs",
    ".macro entry name",
    ".globl \\name", ".hidden \\name", "\\name:",
    ".endm",

    // The recorder copies this to the end of the vDSO, and starts a new program there: with the pool's ID in rdi,
    // the program's entry in r12 and the image's number in r13. Whatever fails, the program starts.
    "entry agent_bootstrap",
    "mov eax, 30", "xor esi, esi", "xor edx, edx", "syscall", // shmat
    "test rax, rax", "js 2f",
    "mov rbx, rax",
    "mov eax, 9", "xor edi, edi", "mov esi, [rbx + {end}]", "mov edx, 3", "mov r10d, 0x22", "or r8, -1",
    "xor r9d, r9d", "syscall", // mmap
    "test rax, rax", "js 2f",
    "mov rbp, rax",
    "mov rdi, rax", "mov rsi, rbx", "mov ecx, [rbx + {code_end}]", "sub ecx, {stub_bytes}", "rep movsb",
    "mov eax, 10", "mov rdi, rbp", "mov esi, [rbx + {code_end}]", "mov edx, 5", "syscall", // mprotect
    "test rax, rax", "js 2f",
    "mov rdi, rbx", "mov rsi, r13", "mov rdx, rsp", "mov eax, [rbx + {start}]", "add rax, rbp", "call rax",
    "2:",
    "xor eax, eax", "xor ebx, ebx", "xor ecx, ecx", "xor edx, edx", "xor esi, esi", "xor edi, edi", "xor ebp, ebp",
    "jmp r12",
    "entry agent_bootstrap_end",

    "entry agent_start",
    "jmp {on_start}",

    // Calls a function with a `Call`. Like a system call, it changes only rax, rcx, r11 and the flags.
    ".macro with_call function",
    "push rbp", "push r9", "push r8", "push r10", "push rdx", "push rsi", "push rdi", "push rax",
    "mov rbp, rsp", "mov rdi, rsp", "and rsp, -16",
    "call \\function",
    "mov ecx, eax", "mov rsp, rbp",
    "pop rax", "pop rdi", "pop rsi", "pop rdx", "pop r10", "pop r8", "pop r9", "pop rbp",
    "ret",
    ".endm",

    // Returns a verdict in ecx.
    "entry agent_before_call",
    "mov ecx, {plain}",
    "cmp rax, 512", "jae 2f",
    "bt [rip + {hooked}], eax", "jc 3f",
    "2:", "ret",
    "3:", "with_call {before_call}",

    "entry agent_in_child",
    "with_call {in_child}",

    // The program's own handler is jumped to, so that it finds the stack as the kernel made it.
    "entry agent_signal",
    "mov rcx, rsp",
    "push rdi", "push rsi", "push rdx",
    "call {on_signal}",
    "mov rcx, rdx",
    "pop rdx", "pop rsi", "pop rdi",
    "sub rcx, rsp",
    "add rsp, rcx", "add rsi, rcx", "add rdx, rcx",
    "mov r11, rax", "xor eax, eax",
    "test r11, r11", "jz 2f",
    "jmp r11",
    "2:", "ret",

    // Stands before a handler of the program's. It first has the handled signals wait, if it may make a system call.
    // Until then it keeps the stack pointer, so that a signal which interrupts it can find the frame.
    "entry agent_stand_in",
    "lea rax, [rsp + 8]", "cmp rax, rdx", "jne agent_signal",
    "mov qword ptr [rsp - 8], {unknown_mask}",
    "cmp qword ptr [rip + {pool}], 0", "je agent_stand_in_shielded",
    "mov eax, {sigprocmask}", "xor edi, edi", "lea rsi, [rip + {handled}]", "lea rdx, [rsp - 8]", "mov r10d, 8",
    "syscall",
    "entry agent_stand_in_shielded",
    "lea rdi, [rsp + 8]", "mov rsi, [rsp - 8]",
    "push rax",
    "call {on_program_signal}",
    "mov rsp, rdx", "add rdx, 8", "lea rsi, [rdx + {context_bytes}]", "mov edi, [rsi]",
    "mov r11, rax", "xor eax, eax",
    "jmp r11",

    // Unwinders know a signal's frame by these very bytes.
    "nop",
    "entry agent_signal_return",
    "mov rax, 15", "syscall",

    end = const core::mem::offset_of!(Image, end),
    code_end = const core::mem::offset_of!(Image, code_end),
    start = const core::mem::offset_of!(Image, start),
    stub_bytes = const profiler_agent::STUB_BYTES,
    plain = const verdict::PLAIN,
    unknown_mask = const handlers::UNKNOWN_MASK.cast_signed(),
    sigprocmask = const call::SIGPROCMASK,
    context_bytes = const frame::CONTEXT_BYTES,
    hooked = sym HOOKED,
    pool = sym process::POOL,
    handled = sym signals::HANDLED,
    on_program_signal = sym handlers::on_program_signal,
    on_start = sym hooks::on_start,
    before_call = sym hooks::before_call,
    in_child = sym hooks::in_child,
    on_signal = sym signals::on_signal,
);

/// The agent's code, with the stubs that lie in its memory.
pub fn own_code() -> [u64; 2] {
    [label!("agent_code"), label!("agent_code_end")]
}
