//! The signals that come to the agent first, and the actions that the program believes them to have.
//!
//! The agent *owns* its timers' signal and, in a process that is counted, `SIGTRAP`: its handler stays whatever the
//! program sets. In such a process it also [stands before](handlers) each of the program's own handlers. Elsewhere it
//! does so only once one of them could find itself on [its stack](signal_stack).

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use profiler_agent::{EXEC_FAILED, SIGNAL, pool::Shared};

use super::{
    counting,
    entries::{Call, label},
    frame::{Context, Entry, Info},
    handlers,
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

static HAS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);
/// The signals for which the program has had a handler since it last ignored them. They wait while the agent's runs.
/// An ignored one must not: once blocked it is not dropped, and so would wake another thread from its system call.
pub static HANDLED: AtomicU64 = AtomicU64::new(0);
/// Whether the agent stands before the program's handlers, though the process is not counted.
static INTERCEPTS: AtomicBool = AtomicBool::new(false);
static ACTIONS: [Shared<Action>; 64] = [const { Shared::new(NO_ACTION) }; 64];

fn program_action(signal: u64) -> &'static Shared<Action> {
    &ACTIONS[signal as usize % ACTIONS.len()]
}

pub fn handler_of(signal: u64) -> u64 {
    program_action(signal).get().handler
}

fn is_agents(handler: u64) -> bool {
    handler == label!("agent_signal") || handler == label!("agent_stand_in")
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
        handler: label!("agent_signal"),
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
        let [from, to] =
            if is_before { [own_action(signal), ignored] } else { [ignored, own_action(signal)] };
        // A child of `vfork` may have chosen another.
        if exchange(signal, None).is_ok_and(|it| it.handler == from.handler) {
            _ = exchange(signal, Some(&to));
        }
    }
}

/// Whether the signal belongs to [`HANDLED`] once it has this action. Some programs set a handler and the default
/// in turn, a million times a second, and that changes nothing here.
fn is_handled(signal: u64, action: &Action) -> bool {
    // SIGCHLD, SIGCONT, SIGURG and SIGWINCH.
    let ignored_by_default = bit(17) | bit(18) | bit(23) | bit(28);
    match action.handler {
        DEFAULT => HANDLED.load(Relaxed) & !ignored_by_default & bit(signal) != 0,
        handler => handler != IGNORE,
    }
}

fn is_news(signal: u64, action: &Action) -> bool {
    let has = |set: &AtomicU64| set.load(Relaxed) & bit(signal) != 0;
    is_handled(signal, action) != has(&HANDLED)
        || action.uses_stack() != has(&signal_stack::USERS)
        || (action.uses_stack() && signal_stack::may_be_in_place())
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
    let uses_stack = action.uses_stack();
    // Later, Go may have taken it over.
    if uses_stack && signal_stack::USERS.load(Relaxed) == 0 {
        signal_stack::withdraw();
    }
    if changes(&HANDLED, is_handled(signal, action)) | changes(&signal_stack::USERS, uses_stack) {
        renew_own_action();
    }
}

pub fn renew_own_action() {
    owned().for_each(|it| _ = exchange(it, Some(&own_action(it))));
}

fn stand_in_for(action: Action) -> Action {
    match action.handler {
        DEFAULT | IGNORE => action,
        _ => Action {
            handler: label!("agent_stand_in"),
            flags: action.flags | flag::INFO,
            mask: action.mask & !never_blocked(),
            ..action
        },
    }
}

/// The frame of any signal may follow another's onto the agent's stack.
fn intercept_all() {
    if INTERCEPTS.swap(true, Relaxed) {
        return;
    }
    for signal in (1..=64).filter(|it| HANDLED.load(Relaxed) & bit(*it) != 0) {
        let action = exchange(signal, None).unwrap_or(NO_ACTION);
        if action.handler > IGNORE && !is_agents(action.handler) {
            program_action(signal).set(action);
            _ = exchange(signal, Some(&stand_in_for(action)));
        }
    }
}

/// Makes an `rt_sigaction` that concerns the agent, and returns its result.
#[inline(never)]
pub fn set_action(call: &Call) -> Option<i64> {
    let [signal, new, old, size, ..] = call.arguments;
    let signal = u64::from(signal as u32);
    if size != 8 || !(1..=64).contains(&signal) {
        return None;
    }
    let is_kept = is_owned(signal) || counting::is_on() || INTERCEPTS.load(Relaxed);
    if !is_kept && (new == 0 || call.read_nearby(new).is_some_and(|it| !is_news(signal, &it))) {
        return None;
    }
    // A child of `vfork` has actions of its own, and no memory to keep them in.
    let visit = Visit::begin();
    if visit.is_some() && new != 0 && !process::is_own() {
        return None;
    }
    let is_watched = visit.is_some() && !is_owned(signal) && new != 0;
    let may_need_interception = signal_stack::may_be_in_place();
    if !is_kept && !is_watched && !may_need_interception {
        return None;
    }
    let wanted = match (new, visit) {
        (0, _) => None,
        (_, Some(_)) => Some(call.read::<Action>(new)?),
        // SAFETY: no system call may check it, and the C library passes a structure of its own.
        (_, None) => Some(unsafe { (new as *const Action).read_unaligned() }),
    };
    if let Some(wanted) = wanted.filter(|_| is_watched) {
        note_action(signal, &wanted);
    }
    if may_need_interception && wanted.is_some_and(|it| it.uses_stack()) {
        intercept_all();
    } else if !is_kept {
        return None;
    }
    let (kept, remembered) = (program_action(signal), program_action(signal).get());
    let action = |it: Action| if is_owned(signal) { own_action(signal) } else { stand_in_for(it) };
    // A signal that is on its way to the former handler must still find that.
    if let Some(wanted) = wanted.filter(|it| is_owned(signal) || it.handler > IGNORE) {
        (!is_agents(wanted.handler)).then(|| kept.set(wanted));
    }
    let before = match exchange(signal, wanted.map(action).as_ref()) {
        Ok(before) if is_agents(before.handler) => remembered,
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
pub fn never_blocked() -> u64 {
    if counting::is_on() { bit(SIGTRAP) } else { 0 }
}

/// For the signals that the agent owns, and for a handler of the program's that calls what it has replaced.
/// `frame` is the stack pointer at the entry. The handler that is returned is 0 if none is to be jumped to.
pub extern "C" fn on_signal(
    signal: i32,
    info: &mut Info,
    context: &mut Context,
    frame: u64,
) -> Entry {
    let signal = u64::from(signal as u32);
    let action = if handle_own(signal, info, context) { None } else { take_action(signal, info) };
    let Some(action) = action.filter(|_| context.frame() == frame) else {
        return Entry { handler: action.map_or(0, |it| it.handler), frame };
    };
    let entry = handlers::entry_of(action.handler, info, context, context.sp);
    let itself = if action.flags & flag::NO_DEFER == 0 { bit(signal) } else { 0 };
    handlers::enter(context, entry, context.mask | action.mask | itself);
    entry
}

/// Returns false if the signal is the program's.
fn handle_own(signal: u64, info: &Info, context: &mut Context) -> bool {
    const FROM_TIMER: i32 = -2;
    if signal != SIGNAL as u64 {
        return signal == SIGTRAP && info.code > 0 && counting::leave_trap(context);
    }
    match timers::find(info.value).filter(|_| info.code == FROM_TIMER) {
        Some(timer) => sampling::take(
            timer,
            1 + (info.address >> 32),
            context.before_handlers(HANDLED.load(Relaxed)),
        ),
        None => return info.code < 0 && info.value == EXEC_FAILED,
    }
    true
}

/// Returns the program's action if that has a handler, and otherwise carries it out.
fn take_action(signal: u64, info: &Info) -> Option<Action> {
    let action = program_action(signal).get();
    match action.handler {
        IGNORE if signal != SIGTRAP || info.code <= 0 => return None,
        DEFAULT | IGNORE => {
            // It is blocked until this handler returns, and then ends the process.
            _ = exchange(signal, Some(&NO_ACTION));
            system::plain(number::TGKILL, [system::pid().into(), system::tid().into(), signal]);
            return None;
        }
        _ => {}
    }
    if is_owned(signal) && action.flags & flag::RESET != 0 {
        program_action(signal).set(NO_ACTION);
    }
    Some(action)
}
