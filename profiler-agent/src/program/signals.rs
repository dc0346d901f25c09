//! The signals that come to the agent first, and the actions that the program believes them to have.
//!
//! The agent *owns* its timers' signal and, in a process that is counted, `SIGTRAP`: its handler stays whatever the
//! program sets. In such a process it also stands before each of the program's own handlers.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use profiler_agent::{EXEC_FAILED, SIGNAL, pool::Shared};

use super::{
    counting,
    entries::{Call, label},
    process::{self, Visit},
    sampling, signal_stack,
    system::{self, SIGTRAP, address_of, bit, mask, number},
    timers,
};

const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;

mod flag {
    pub const INFO: u64 = 4;
    pub const RESTORER: u64 = 0x0400_0000;
    pub const ON_STACK: u64 = 0x0800_0000;
    pub const RESTART: u64 = 0x1000_0000;
    pub const NO_DEFER: u64 = 0x4000_0000;
    pub const RESET: u64 = 0x8000_0000;
}

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

const NO_ACTION: Action = Action { handler: DEFAULT, flags: 0, restorer: 0, mask: 0 };

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Info {
    _signal: [i32; 2],
    pub code: i32,
    /// The address of a fault, or a timer's ID and then the expiries that it has missed.
    pub address: u64,
    pub value: u64,
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct Context {
    _link: [u64; 2],
    signal_stack: signal_stack::Stack,
    pub general: [u64; 15],
    pub sp: u64,
    pub ip: u64,
    pub flags: u64,
    pub segments: u64,
    _rest: [u64; 13],
    mask: u64,
}

static HAS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);
impl Context {
    /// A timer of the program's own runs out at the same tick as ours, and the kernel then enters its handler first.
    /// This is what that has interrupted.
    fn before_handlers(&self) -> &Self {
        const CONTEXT_BYTES: u64 = 304;
        let mut context = self;
        for _ in 0..4 {
            let [.., rdi, rsi, _, _, rdx, rax, _] = context.general;
            let is_at_entry = (rax, rdx, rsi)
                == (0, context.sp.wrapping_add(8), rdx.wrapping_add(CONTEXT_BYTES))
                && (1..=64).contains(&rdi)
                && HANDLED.load(Relaxed) & bit(rdi) != 0;
            if is_at_entry {
                // SAFETY: these are the registers with which the kernel enters a handler, and it is that one's context.
                context = unsafe { &*(rdx as *const Self) };
            }
        }
        context
    }
}

/// The signals for which the program has a handler. They wait while the agent's runs. The others must not: a signal
/// that is blocked is never dropped as ignored, and so would wake another thread from its system call.
static HANDLED: AtomicU64 = AtomicU64::new(0);
static ACTIONS: [Shared<Action>; 64] = [const { Shared::new(NO_ACTION) }; 64];

fn program_action(signal: u64) -> &'static Shared<Action> {
    &ACTIONS[signal as usize % ACTIONS.len()]
}

fn handler() -> u64 {
    label!("agent_signal")
}

/// Returns the action before.
fn exchange(signal: u64, action: Option<&Action>) -> Result<Action, i64> {
    let mut before = NO_ACTION;
    let arguments = [signal, action.map_or(0, address_of), &raw mut before as u64, 8];
    // SAFETY: the call fills an `Action`.
    match unsafe { system::call(number::SIGACTION, arguments) } {
        0 => Ok(before),
        error => Err(error),
    }
}

fn own_action() -> Action {
    let on_stack = if signal_stack::is_usable() { flag::ON_STACK } else { 0 };
    Action {
        handler: handler(),
        flags: flag::INFO | flag::RESTORER | on_stack | flag::RESTART,
        restorer: label!("agent_signal_return"),
        mask: HANDLED.load(Relaxed),
    }
}

fn is_owned(signal: u64) -> bool {
    HAS_TAKEN_OVER.load(Relaxed)
        && (signal == SIGNAL as u64 || (signal == SIGTRAP && counting::is_on()))
}

fn owned() -> impl Iterator<Item = u64> {
    [SIGNAL as u64, SIGTRAP].into_iter().filter(|it| is_owned(*it))
}

pub fn take_over() {
    HAS_TAKEN_OVER.store(true, Relaxed);
    for signal in owned() {
        program_action(signal).set(exchange(signal, Some(&own_action())).unwrap_or(NO_ACTION));
    }
    if counting::is_on() {
        system::change_mask(mask::UNBLOCK, bit(SIGTRAP));
    }
}

/// An ignored signal stays so across `exec`, where a handler would become the default. Called again if that fails.
#[inline(never)]
pub fn hand_on_ignored(is_before: bool) {
    let action = if is_before { Action { handler: IGNORE, ..NO_ACTION } } else { own_action() };
    for signal in owned().filter(|it| program_action(*it).get().handler == IGNORE) {
        _ = exchange(signal, Some(&action));
    }
}

fn note_action(signal: u64, action: &Action) {
    let changes = |set: &AtomicU64, is_in: bool| {
        let before = if is_in {
            set.fetch_or(bit(signal), Relaxed)
        } else {
            set.fetch_and(!bit(signal), Relaxed)
        };
        (before & bit(signal) != 0) != is_in
    };
    let is_handled = action.handler > IGNORE;
    let uses_stack = is_handled && action.flags & flag::ON_STACK != 0;
    if uses_stack {
        signal_stack::withdraw();
    }
    if changes(&HANDLED, is_handled) | changes(&signal_stack::USERS, uses_stack) {
        renew_own_action();
    }
}

pub fn renew_own_action() {
    owned().for_each(|it| _ = exchange(it, Some(&own_action())));
}

/// Makes an `rt_sigaction` that concerns the agent, and returns its result.
#[inline(never)]
pub fn set_action(call: &Call) -> Option<i64> {
    let [signal, new, old, size, ..] = call.arguments;
    let signal = u64::from(signal as u32);
    let is_kept = is_owned(signal) || counting::is_on();
    if size != 8 || !(is_kept || new != 0) {
        return None;
    }
    // A child of `vfork` has actions of its own, and no memory to keep them in.
    let visit = Visit::begin();
    if visit.is_some() && !process::is_own() {
        return None;
    }
    let is_watched = visit.is_some() && !is_owned(signal) && new != 0;
    if !is_kept && !is_watched {
        return None;
    }
    let wanted = match (new, visit) {
        (0, _) => None,
        (_, Some(_)) => Some(system::read_value::<Action>(new)?),
        // SAFETY: no system call may check it, and the C library passes a structure of its own.
        (_, None) => Some(unsafe { (new as *const Action).read_unaligned() }),
    };
    if let Some(wanted) = wanted.filter(|_| is_watched) {
        note_action(signal, &wanted);
    }
    if !is_kept {
        return None;
    }
    let (kept, remembered) = (program_action(signal), program_action(signal).get());
    let action = wanted.filter(|_| !is_owned(signal)).map(|it| match it.handler {
        DEFAULT | IGNORE => it,
        _ => Action {
            handler: handler(),
            flags: it.flags | flag::INFO,
            mask: it.mask & !bit(SIGTRAP),
            ..it
        },
    });
    // A signal that is on its way to the former handler must still find that.
    if let Some(wanted) = wanted.filter(|it| is_owned(signal) || it.handler > IGNORE) {
        (signal <= 64 && signal > 0 && wanted.handler != handler()).then(|| kept.set(wanted));
    }
    let before = match exchange(signal, action.as_ref()) {
        Ok(before) if before.handler == handler() => remembered,
        Ok(before) => before,
        Err(error) => return Some(error),
    };
    // The kernel checks the pointer by filling it.
    // SAFETY: the program has asked for an action to be written there.
    let checked = unsafe { system::call(number::SIGACTION, [signal, 0, old, 8]) };
    if old != 0 && checked == 0 {
        // SAFETY: as above.
        unsafe { (old as *mut Action).write_unaligned(before) };
    }
    Some(checked)
}

/// Returns the program's handler, if that is to run.
pub extern "C" fn on_signal(signal: i32, info: &mut Info, context: &mut Context) -> u64 {
    const FROM_TIMER: i32 = -2;
    let signal = u64::from(signal as u32);
    if signal == SIGNAL as u64 {
        if let Some(timer) = timers::find(info.value).filter(|_| info.code == FROM_TIMER) {
            sampling::take(timer, 1 + (info.address >> 32), context.before_handlers());
            signal_stack::withdraw_if_wanted(&mut context.signal_stack);
            return 0;
        } else if info.code < 0 && info.value == EXEC_FAILED {
            return 0;
        }
    } else if signal == SIGTRAP && info.code > 0 && counting::leave_trap(context) {
        return 0;
    }
    let action = program_action(signal).get();
    match action.handler {
        IGNORE if signal != SIGTRAP || info.code <= 0 => return 0,
        DEFAULT | IGNORE => {
            // It is blocked until this handler returns, and then ends the process.
            _ = exchange(signal, Some(&NO_ACTION));
            system::plain(number::TGKILL, [system::pid().into(), system::tid().into(), signal]);
            return 0;
        }
        _ => {}
    }
    if is_owned(signal) {
        let itself = if action.flags & flag::NO_DEFER == 0 { bit(signal) } else { 0 };
        let never = if counting::is_on() { bit(SIGTRAP) } else { 0 };
        system::change_mask(mask::SET, (context.mask | action.mask | itself) & !never);
        (action.flags & flag::RESET != 0).then(|| program_action(signal).set(NO_ACTION));
    }
    counting::show_original(signal, info, context);
    action.handler
}
