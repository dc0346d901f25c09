//! Enters a handler of the program's that the agent stands before, as if the kernel had done so.

use super::{
    counting,
    entries::label,
    frame::{self, Context, Entry},
    signal_stack, signals,
    system::{self, mask},
};

/// No thread has this mask, as `SIGKILL` cannot be blocked.
pub const UNKNOWN_MASK: u64 = u64::MAX;

/// `mask` is the one that the kernel has given the handler. Unless it is unknown, all handled signals now wait.
/// Returns if the handler is to be jumped to.
pub extern "C" fn on_program_signal(context: &mut Context, mask: u64) -> Entry {
    let entry = prepare(context);
    if mask != UNKNOWN_MASK {
        enter(context, entry, mask);
    }
    entry
}

/// The kernel stacks the frames of signals that come together, so that each interrupts the one before at the agent's
/// first instructions. Then this does for all of them what the agent would have done.
fn prepare(context: &mut Context) -> Entry {
    let former_sp = context.sp;
    if (label!("agent_stand_in")..label!("agent_stand_in_shielded")).contains(&context.ip) {
        // SAFETY: that code leaves the stack pointer at its signal's frame.
        context.go_to(prepare(unsafe { &mut *(former_sp.wrapping_add(8) as *mut Context) }));
    }
    let info = context.info();
    let handler = signals::handler_of(info.signal as u64);
    entry_of(handler, info, context, former_sp)
}

/// Moves the frame off the agent's stack. The kernel has put it below `former_sp`, or at the top of a signal stack.
pub fn entry_of(
    handler: u64,
    info: &mut frame::Info,
    context: &mut Context,
    former_sp: u64,
) -> Entry {
    counting::show_original(info, context);
    let moved =
        signal_stack::move_frame(&context.signal_stack, context.frame(), [former_sp, context.sp]);
    Entry { handler, frame: moved.map_or(context.frame(), |distance| context.adopt_copy(distance)) }
}

/// Returns only if the mask has been set, and the handler is still to be jumped to.
pub fn enter(context: &Context, entry: Entry, mask: u64) {
    let mask = mask & !signals::never_blocked();
    if !frame::has_shadow_stack() {
        context.enter(entry, mask);
    }
    system::change_mask(mask::SET, mask);
}
