//! The signals that come to the agent first, and the actions that the program believes them to have.
//!
//! The agent *owns* its timers' signal and, in a process that is counted, `SIGTRAP`: its handler stays whatever the
//! program sets. In such a process it also stands before each of the program's own handlers. Elsewhere it stands only
//! before those that could find themselves on [its stack](signal_stack).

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

impl Action {
    fn uses_stack(&self) -> bool {
        self.handler > IGNORE && self.flags & flag::ON_STACK != 0
    }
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
    _fault: [u64; 4],
    /// The address of the floating-point registers, which are in the same frame.
    saved_state: u64,
    _reserved: [u64; 8],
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
/// The signals whose handlers the agent stands before, though the process is not counted.
static INTERCEPTED: AtomicU64 = AtomicU64::new(0);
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

fn own_action(signal: u64) -> Action {
    // The program's handler runs on the stack that ours is given. SBCL's runs Lisp, whose collector knows only one.
    let of_program = program_action(signal).get();
    let is_refused =
        signal == SIGTRAP && of_program.handler > IGNORE && of_program.flags & flag::ON_STACK == 0;
    let on_stack = if signal_stack::is_usable() && !is_refused { flag::ON_STACK } else { 0 };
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
        program_action(signal)
            .set(exchange(signal, Some(&own_action(signal))).unwrap_or(NO_ACTION));
    }
    if counting::is_on() {
        system::change_mask(mask::UNBLOCK, bit(SIGTRAP));
    }
}

/// An ignored signal stays so across `exec`, where a handler would become the default. Called again if that fails.
#[inline(never)]
pub fn hand_on_ignored(is_before: bool) {
    for signal in owned().filter(|it| program_action(*it).get().handler == IGNORE) {
        let ignored = Action { handler: IGNORE, ..NO_ACTION };
        _ = exchange(signal, Some(&if is_before { ignored } else { own_action(signal) }));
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
    let uses_stack = action.uses_stack();
    // Later, Go may have taken it over.
    if uses_stack && signal_stack::USERS.load(Relaxed) == 0 {
        signal_stack::withdraw();
    }
    if changes(&HANDLED, is_handled) | changes(&signal_stack::USERS, uses_stack) {
        renew_own_action();
    }
}

pub fn renew_own_action() {
    owned().for_each(|it| _ = exchange(it, Some(&own_action(it))));
}

/// Makes an `rt_sigaction` that concerns the agent, and returns its result.
#[inline(never)]
pub fn set_action(call: &Call) -> Option<i64> {
    let [signal, new, old, size, ..] = call.arguments;
    let signal = u64::from(signal as u32);
    if size != 8 || !(1..=64).contains(&signal) {
        return None;
    }
    let is_intercepted = INTERCEPTED.load(Relaxed) & bit(signal) != 0;
    let is_kept = is_owned(signal) || counting::is_on() || is_intercepted;
    if !is_kept && new == 0 {
        return None;
    }
    // A child of `vfork` has actions of its own, and no memory to keep them in.
    let visit = Visit::begin();
    if visit.is_some() && !process::is_own() {
        return None;
    }
    let is_watched = visit.is_some() && !is_owned(signal) && new != 0;
    let may_need_interception = signal_stack::may_be_in_place();
    if !is_kept && !is_watched && !may_need_interception {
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
    if may_need_interception && wanted.is_some_and(|it| it.uses_stack()) {
        INTERCEPTED.fetch_or(bit(signal), Relaxed);
    } else if !is_kept {
        return None;
    }
    let (kept, remembered) = (program_action(signal), program_action(signal).get());
    let action = |it: Action| match it.handler {
        _ if is_owned(signal) => own_action(signal),
        DEFAULT | IGNORE => it,
        _ => Action {
            handler: handler(),
            flags: it.flags | flag::INFO,
            mask: it.mask & !never_blocked(),
            ..it
        },
    };
    // A signal that is on its way to the former handler must still find that.
    if let Some(wanted) = wanted.filter(|it| is_owned(signal) || it.handler > IGNORE) {
        (wanted.handler != handler()).then(|| kept.set(wanted));
    }
    let before = match exchange(signal, wanted.map(action).as_ref()) {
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

/// A trap kills a thread that has its signal blocked.
fn never_blocked() -> u64 {
    if counting::is_on() { bit(SIGTRAP) } else { 0 }
}

/// How a signal goes on.
#[repr(C)]
pub struct Next {
    /// The program's handler, or 0.
    handler: u64,
    /// Unless it is 0, the signal's frame is now so much further on, and the signal is to come again from there.
    moved_by: u64,
}

/// `frame` is the stack pointer with which the handler was entered.
pub extern "C" fn on_signal(
    signal: i32,
    info: &mut Info,
    context: &mut Context,
    frame: u64,
) -> Next {
    let signal = u64::from(signal as u32);
    if handle_own(signal, info, context) {
        return Next { handler: 0, moved_by: 0 };
    }
    // Another handler may be calling this one.
    let is_from_kernel = address_of(context) == frame.wrapping_add(8);
    let moved = || signal_stack::move_frame(&context.signal_stack, frame, context.sp);
    match is_from_kernel.then(moved).flatten() {
        Some(moved_by) => {
            let copy = address_of(context).wrapping_add(moved_by) as *mut Context;
            // SAFETY: it is the copy that has just been made.
            unsafe { (*copy).saved_state = context.saved_state.wrapping_add(moved_by) };
            Next { handler: 0, moved_by }
        }
        None => Next { handler: prepare_handler(signal, info, context), moved_by: 0 },
    }
}

/// Returns false if the signal is the program's.
fn handle_own(signal: u64, info: &Info, context: &mut Context) -> bool {
    const FROM_TIMER: i32 = -2;
    if signal != SIGNAL as u64 {
        return signal == SIGTRAP && info.code > 0 && counting::leave_trap(context);
    }
    match timers::find(info.value).filter(|_| info.code == FROM_TIMER) {
        Some(timer) => sampling::take(timer, 1 + (info.address >> 32), context.before_handlers()),
        None => return info.code < 0 && info.value == EXEC_FAILED,
    }
    true
}

/// Returns the program's handler, if that is to run.
fn prepare_handler(signal: u64, info: &mut Info, context: &mut Context) -> u64 {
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
        system::change_mask(mask::SET, (context.mask | action.mask | itself) & !never_blocked());
        (action.flags & flag::RESET != 0).then(|| program_action(signal).set(NO_ACTION));
    }
    counting::show_original(signal, info, context);
    action.handler
}
