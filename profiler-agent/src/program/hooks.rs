//! What the agent does at the start of a program, and at each hooked system call.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use profiler_agent::{
    STUB_BYTES, call,
    message::{hooks, kind, reason},
    pool::Pool,
    verdict,
};

use super::{
    counting,
    entries::{Call, label},
    exec, letter,
    process::{self, INSTALLED, SETTINGS, Visit},
    signal_stack, signals,
    system::{self, address_of, clock, error, number},
    timers,
};

/// When a thread or process was last asked for. A new one may have to wait long for a CPU.
static CLONED_AT: AtomicU64 = AtomicU64::new(0);
static IS_WHOLLY_HOOKED: AtomicBool = AtomicBool::new(false);

pub extern "C" fn on_start(pool: &'static Pool, image: u64, stack_end: u64) {
    process::IMAGE.store(image, Relaxed);
    process::FIRST_STACK_END.store(stack_end, Relaxed);
    process::enter(pool);
    // SAFETY: there is no other thread yet.
    let installed = unsafe { &mut *INSTALLED.as_ptr() };
    installed.entries = [label!("agent_before_call"), label!("agent_in_child")];
    let stubs = label!("agent_stubs");
    installed.stubs = [stubs, stubs + STUB_BYTES];
    let now = system::nanos(clock::MONOTONIC);
    if have_hooked(kind::STARTED) {
        signals::take_over();
        timers::start(now);
    } else {
        leave(reason::NO_HOOKS);
    }
}

/// Lets the recorder hook and patch what has been loaded. Returns false if the agent cannot work here.
fn have_hooked(kind: u32) -> bool {
    process::HAS_NEW_MAPPINGS.store(true, Relaxed);
    if IS_WHOLLY_HOOKED.load(Relaxed) && !counting::is_on() {
        return true;
    }
    let answer =
        Visit::begin().and_then(|pool| letter::ask(&pool, kind, [address_of(&INSTALLED), 0]));
    counting::IS_UNWATCHED.fetch_or(answer.is_none(), Relaxed);
    let [hooks, counters] = answer.unwrap_or([hooks::IMPOSSIBLE, 0]);
    counting::use_counters(counters);
    IS_WHOLLY_HOOKED.fetch_or(hooks == hooks::WHOLLY, Relaxed) || hooks != hooks::IMPOSSIBLE
}

/// After this the agent makes no system call of its own.
#[inline(never)]
fn leave(reason: u64) {
    let Some(pool) = Visit::begin() else { return };
    letter::tell(&pool, kind::LEFT, [reason, 0]);
    drop(pool);
    process::leave();
    if process::is_own() {
        timers::stop_all();
    }
}

pub extern "C" fn before_call(call: &mut Call) -> u32 {
    const SET_SECCOMP: u64 = 22;
    const STRICT: u64 = 1;
    let [first, second, third, ..] = call.arguments;
    let result = match call.number as u32 {
        call::SIGACTION => signals::set_action(call),
        call::SIGPROCMASK => counting::set_mask(call),
        call::EXECVE | call::EXECVEAT => exec::follow(call),
        call::SIGALTSTACK => Some(signal_stack::set(call)),
        call::MLOCKALL => Some(lock_memory(call)),
        call::CLONE | call::CLONE3 | call::FORK if is_followed(call) => return verdict::FOLLOW,
        number => {
            match number {
                call::SIGRETURN => counting::on_signal_return(call.stack_pointer()),
                call::LOADER if !have_hooked(kind::LOADED) => leave(reason::NO_HOOKS),
                // A filter may kill for any call. One without rules only asks what the kernel supports.
                call::PRCTL
                    if first as u32 == SET_SECCOMP as u32 && (second == STRICT || third != 0) =>
                {
                    leave(reason::SECCOMP)
                }
                call::SECCOMP if (first, second) == (0, 0) || (first == 1 && third != 0) => {
                    leave(reason::SECCOMP)
                }
                // The pool has the stacks of the user whom the process is about to stop being.
                call::SETUID | call::SETREUID | call::SETRESUID if is_other_user(first as u32) => {
                    leave(reason::USER)
                }
                _ => {}
            }
            None
        }
    };
    result.map_or(verdict::PLAIN, |result| {
        call.number = result as u64;
        verdict::DONE
    })
}

fn is_other_user(user: u32) -> bool {
    user != u32::MAX
        && Visit::begin().is_some()
        && process::is_own()
        && system::plain(number::GETUID, []) == 0
        && user != 0
}

/// The pool must not be what takes a process over its limit of locked memory.
fn lock_memory(call: &Call) -> i64 {
    const FUTURE: u64 = 2;
    signal_stack::IS_MEMORY_LOCKED.fetch_or(call.arguments[0] & FUTURE != 0, Relaxed);
    let lock = || system::plain(call.number, call.arguments);
    match lock() {
        error::ENOMEM if Visit::begin().is_some() => {
            leave(reason::LOCKED_MEMORY);
            counting::shrink_arena();
            lock()
        }
        result => result,
    }
}

/// A child that shares the memory without being a thread, as that of `vfork`, is met at its `exec`.
#[inline(never)]
fn is_followed(call: &Call) -> bool {
    const SHARES_MEMORY: u64 = 0x100;
    const IS_THREAD: u64 = 0x10000;
    let Some(_pool) = Visit::begin() else { return false };
    CLONED_AT.store(system::nanos(clock::MONOTONIC), Relaxed);
    let flags = match call.number as u32 {
        call::CLONE => call.arguments[0],
        call::CLONE3 => system::read_value(call.arguments[0]).unwrap_or(SHARES_MEMORY),
        _ => 0,
    };
    flags & (SHARES_MEMORY | IS_THREAD) != SHARES_MEMORY && process::is_own()
}

pub extern "C" fn in_child(_: &mut Call) {
    // Another thread may have installed a seccomp filter meanwhile.
    let Some(pool) = Visit::begin() else { return };
    let mut parent = system::pid();
    let pool = if system::tid() == parent {
        core::mem::forget(pool);
        parent = process::fork(parent);
        timers::forget_all();
        if system::is_in_other_namespace() {
            return leave(reason::NAMESPACE);
        }
        Visit::begin()
    } else {
        Some(pool)
    };
    let (Some(pool), arguments) = (pool, [parent.into(), 0]) else { return };
    if pool.is_closed.load(Relaxed) != 0 {
        return;
    } else if counting::is_on() {
        counting::use_counters(letter::ask(&pool, kind::BEGAN, arguments).map_or(0, |it| it[1]));
    } else if SETTINGS.get().is_counting == 0 {
        letter::tell(&pool, kind::BEGAN, arguments);
    }
    timers::start(CLONED_AT.load(Relaxed));
}
