//! `ptrace`, for the length of one `exec`. Only the thread that has seized a process may make these calls, and the
//! kernel lets the process go when that thread ends.
//!
//! nix is of no use here: it cannot name real-time signals, which must be passed on like any other.

use std::{io, mem::MaybeUninit};

use profiler_common::x86_64::UserRegisters;

/// Other processors refuse these.
const GET_REGISTERS: libc::c_uint = 12;
const SET_REGISTERS: libc::c_uint = 13;

/// One thread.
#[derive(Clone, Copy)]
pub struct Tracee(pub u32);

pub enum Stop {
    /// Is about to be delivered.
    Signal(i32),
    Executed,
    /// By job control.
    Suspended,
    /// The end of a suspension.
    Continued,
    /// It will not run again.
    Ended,
}

/// The kernel's `user_regs_struct` on x86-64.
#[repr(C)]
pub struct Registers {
    pub general: UserRegisters,
    segments: [u64; 6],
}

/// The next stop of this thread's tracee, which takes its process's number at `exec`.
pub fn wait() -> io::Result<(Tracee, Stop)> {
    let mut status = 0;
    // SAFETY: the pointer is to a variable of the right type.
    let tid = match unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) } {
        -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => return wait(),
        -1 => return Err(io::Error::last_os_error()),
        tid => tid.cast_unsigned(),
    };
    let stop = match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Ended,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Continued,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        _ => Stop::Ended,
    };
    Ok((Tracee(tid), stop))
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Tracee {
    /// For the requests whose data is a number.
    fn request(self, request: libc::c_uint, data: i32) -> io::Result<()> {
        // SAFETY: these requests touch no memory of ours.
        check(unsafe { libc::ptrace(request, self.0, 0_usize, data as usize) })
    }

    /// # Safety
    ///
    /// The request must fill a `T`, for which any bytes must be valid.
    unsafe fn get<T>(self, request: libc::c_uint) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: the caller's promise.
        unsafe {
            check(libc::ptrace(request, self.0, 0_usize, value.as_mut_ptr()))?;
            Ok(value.assume_init())
        }
    }

    /// It goes on running. It stops as it exits, so that it can be let go before its status is there to be taken.
    pub fn seize(self) -> io::Result<()> {
        self.request(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT)
    }

    /// `signal` is delivered, unless it is 0.
    pub fn resume(self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_CONT, signal)
    }

    /// Leaves it suspended until job control continues it.
    pub fn listen(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN, 0)
    }

    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, 0)
    }

    /// What the signal at which it has stopped was sent with.
    pub fn signal_value(self) -> io::Result<u64> {
        // SAFETY: the request fills a `siginfo_t`, which has 128 bytes.
        unsafe { self.get::<[u64; 16]>(libc::PTRACE_GETSIGINFO) }.map(|words| words[3])
    }

    pub fn registers(self) -> io::Result<Registers> {
        // SAFETY: the request fills this structure of integers.
        unsafe { self.get(GET_REGISTERS) }
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads this structure.
        check(unsafe {
            libc::ptrace(SET_REGISTERS, self.0, 0_usize, std::ptr::from_ref(registers))
        })
    }
}
