//! Finds the caller of code that has no unwind rule. Each guess must arrive at code.

use std::ops::Range;

use profiler_cpu::{Cpu, Finding, PlainRule, Registers, StepError};

use crate::{Capture, Cursor, Process, Step};

/// The frames of start-up code that has no unwind rules lie within this many bytes of the stack's
/// end. For a thread, that includes its thread-local variables.
const START_UP_FRAMES: u64 = 512;

/// Returns `None` unless the frame pointer leads to a plausible caller.
pub fn follow_frame_pointer(
    registers: &Registers,
    capture: Capture<'_>,
    process: &impl Process,
) -> Result<Option<Registers>, StepError> {
    let (sp, Ok(fp)) = (registers.sp()?, registers.fp()) else { return Ok(None) };
    if fp < sp || !fp.is_multiple_of(8) {
        return Ok(None);
    }
    match registers.abi.frame_pointer_rule.apply(registers, capture.stack) {
        Ok(caller) => Ok(process.is_code(caller.ip()?).then_some(caller)),
        Err(missing) if fp.saturating_add(START_UP_FRAMES) < capture.stack_end => Err(missing),
        Err(_) => Ok(None),
    }
}

/// `/proc` shows only a sleeping thread's stack pointer, and its frame pointer is then 0 until a frame has saved it.
/// If `rule` needs it before that, this finds it from the function's `code` up to its call.
#[inline]
pub fn find_frame_pointer(
    cpu: &dyn Cpu,
    rule: PlainRule,
    code: Range<u64>,
    Cursor { registers, stack, .. }: &Cursor<'_>,
    process: &impl Process,
) -> Option<Registers> {
    if rule.base != registers.abi.frame_pointer || registers.fp().ok()? != 0 {
        return None;
    }
    let distance = cpu.frame_pointer_distance(&process.read_code(code)?)?;
    let completed = registers.with_fp(registers.sp().ok()?.checked_add(distance)?);
    process.is_code(rule.apply(&completed, stack).ok()?.ip().ok()?).then_some(completed)
}

/// Tries the evidence in order of its strength.
pub fn leave_bare_frame(
    finding: Finding,
    registers: &Registers,
    capture: Capture<'_>,
    process: &impl Process,
) -> Result<Step, StepError> {
    let at_stack_end = capture.stack_end.wrapping_sub(registers.sp()?) <= START_UP_FRAMES;
    let arrives = |caller: &Registers| caller.ip().is_ok_and(|ip| process.is_code(ip));
    if let Finding::Certain(rule) = finding {
        match rule.apply(registers, capture.stack) {
            Ok(caller) if arrives(&caller) => return Ok(Step::Call(caller)),
            Err(missing) if !at_stack_end && rule.base == registers.abi.stack_pointer => {
                return Err(missing);
            }
            _ => {}
        }
    }
    if let Some(caller) = follow_frame_pointer(registers, capture, process)? {
        return Ok(Step::Call(caller));
    }
    Ok(match finding {
        _ if at_stack_end => Step::Root,
        Finding::Traps => Step::Root,
        Finding::Doubtful(rule) => {
            rule.apply(registers, capture.stack).ok().filter(arrives).map_or(Step::Lost, Step::Call)
        }
        _ => Step::Lost,
    })
}
