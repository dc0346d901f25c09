//! The frame that the kernel puts on a stack for a signal: a return address, a [`Context`], an [`Info`] and the
//! floating-point registers.

use core::arch::asm;

use profiler_agent::call;

use super::{
    signal_stack::Stack,
    system::{address_of, bit},
};

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Info {
    pub signal: i32,
    _error: i32,
    pub code: i32,
    /// The address of a fault, or a timer's ID and then the expiries that it has missed.
    pub address: u64,
    pub value: u64,
}

/// The kernel's `ucontext`.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub struct Context {
    _link: [u64; 2],
    pub signal_stack: Stack,
    pub general: [u64; 15],
    pub sp: u64,
    pub ip: u64,
    pub flags: u64,
    pub segments: u64,
    _error: u64,
    /// The thread's last exception that became a signal.
    pub trap: u64,
    _fault: [u64; 2],
    /// The address of the floating-point registers, which are in the same frame.
    saved_state: u64,
    _reserved: [u64; 8],
    pub mask: u64,
}

pub const CONTEXT_BYTES: u64 = size_of::<Context>() as u64;

/// Where a handler begins, and its stack pointer there.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry {
    pub handler: u64,
    pub frame: u64,
}

impl Context {
    /// A timer of the program's own runs out at the same tick as ours, and the kernel then enters its handler first.
    /// This is what that has interrupted. `handled` are the signals that have a handler.
    pub fn before_handlers(&self, handled: u64) -> &Self {
        let mut context = self;
        for _ in 0..4 {
            let [.., rdi, rsi, _, _, rdx, rax, _] = context.general;
            let is_at_entry = (rax, rdx, rsi)
                == (0, context.sp.wrapping_add(8), rdx.wrapping_add(CONTEXT_BYTES))
                && (1..=64).contains(&rdi)
                && handled & bit(rdi) != 0;
            if is_at_entry {
                // SAFETY: these are the registers with which the kernel enters a handler, and it is that one's context.
                context = unsafe { &*(rdx as *const Self) };
            }
        }
        context
    }

    pub fn frame(&self) -> u64 {
        address_of(self).wrapping_sub(8)
    }

    pub fn info<'a>(&self) -> &'a mut Info {
        // SAFETY: the kernel has put it after the context, and only one reference is made for each signal.
        unsafe { &mut *(address_of(self).wrapping_add(CONTEXT_BYTES) as *mut Info) }
    }

    /// Mends the copy of the frame that lies so much further on, and returns where that is.
    pub fn adopt_copy(&self, distance: u64) -> u64 {
        let copy = address_of(self).wrapping_add(distance) as *mut Self;
        // Old kernels save no state for a thread that has never used it.
        if self.saved_state != 0 {
            // SAFETY: the caller has made the copy.
            unsafe { (*copy).saved_state = self.saved_state.wrapping_add(distance) };
        }
        self.frame().wrapping_add(distance)
    }

    /// Sets the registers with which the kernel enters a handler.
    pub fn go_to(&mut self, Entry { handler, frame }: Entry) {
        let (context, info) = (frame.wrapping_add(8), frame.wrapping_add(8 + CONTEXT_BYTES));
        // SAFETY: it is in a signal's frame.
        let signal = unsafe { (*(info as *const Info)).signal };
        let [.., rdi, rsi, _, _, rdx, rax, _] = &mut self.general;
        (*rdi, *rsi, *rdx, *rax) = (signal as u64, info, context, 0);
        (self.sp, self.ip) = (frame, handler);
    }

    /// One `rt_sigreturn` sets the mask and all registers at once. So a signal that has waited meanwhile finds the
    /// thread at the handler's first instruction, and `pthread_cancel` can unwind from there.
    #[inline(never)]
    pub fn enter(&self, to: Entry, mask: u64) -> ! {
        /// The kernel ignores such a stack, and keeps the thread's.
        const INVALID_STACK: Stack = [0, 0x7f, 0];
        // With no saved state, the floating-point registers get their initial values.
        let mut entry: Self = bytemuck::Zeroable::zeroed();
        (entry.signal_stack, entry.general, entry.mask) = (INVALID_STACK, self.general, mask);
        entry.go_to(to);
        // SAFETY: the first only reads a register. Nothing of the agent's on this stack is needed after the second.
        unsafe {
            asm!("mov {:e}, cs", out(reg) entry.segments, options(nomem, nostack));
            asm!("mov rsp, {}", "syscall", in(reg) &raw const entry, in("eax") call::SIGRETURN, options(noreturn))
        }
    }
}

/// With one, the kernel refuses an `rt_sigreturn` that ends no handler.
pub fn has_shadow_stack() -> bool {
    let mut pointer = 0_u64;
    // SAFETY: it only reads a register, and does nothing where there is none.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack)) };
    pointer != 0
}
