//! Has the recorder trace a thread for the length of one `exec`, to put the agent into the next program.

use core::sync::atomic::Ordering::Relaxed;

use profiler_agent::{EXEC_FAILED, SIGNAL, call, message::kind};

use super::{
    entries::Call,
    letter,
    process::Visit,
    signals,
    system::{self, address_of, mask, number},
};

/// Returns only if the call fails, or is left to the hooked code.
#[inline(never)]
pub fn follow(call: &Call) -> Option<i64> {
    const WORKING_FOLDER: u64 = -100_i64 as u64;
    const MAY_RUN: u64 = 1;
    let (pool, [first, second, ..]) = (Visit::begin()?, call.arguments);
    let is_by_path = call.number == call::EXECVE.into();
    // A search of `PATH` tries many that are not there.
    if is_by_path && system::plain(number::ACCESS, [first, MAY_RUN]) < 0 {
        return None;
    }
    let file = if is_by_path { [WORKING_FOLDER, first] } else { [first, second] };
    let may_ask = pool.is_closed.load(Relaxed) == 0 && !system::is_in_other_namespace();
    let is_traced = may_ask && letter::ask(&pool, kind::EXEC, file).is_some_and(|it| it[0] != 0);
    // A child of `vfork` would leave the visit open in its parent.
    drop(pool);
    signals::hand_on_ignored(true);
    let result = system::plain(call.number, call.arguments);
    signals::hand_on_ignored(false);
    if is_traced {
        end_tracing();
    }
    Some(result)
}

/// A tracer can let a thread go only at a stop, which this signal makes.
#[inline(never)]
fn end_tracing() {
    const QUEUED: u64 = u32::MAX as u64;
    // It is not on the stack, as a goroutine's has only some 800 bytes to spare.
    static INFO: [u64; 16] =
        [SIGNAL as u64, QUEUED, 0, EXEC_FAILED, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let signal = SIGNAL as u64;
    let blocked = system::change_mask(mask::UNBLOCK, system::bit(signal));
    let (pid, tid) = (system::pid().into(), system::tid().into());
    system::plain(number::TGSIGQUEUEINFO, [pid, tid, signal, address_of(&INFO)]);
    system::change_mask(mask::SET, blocked);
}
