//! Walks from the sampled instruction to the root of its stack.

use std::{hash::BuildHasher, rc::Rc};

use profiler_analysis::profile::Truncation;
use rustc_hash::FxBuildHasher;

use super::{
    Capture, UnwindInfo, cfi,
    go::Role,
    hints::Usage,
    info::Action,
    x86_64::{self, FP, IP, PlainRule, Registers, SP, Stuck, scan::Finding},
};
use crate::binary::ElfAddress;

pub const MAX_FRAMES: usize = 4096;
const CACHE_SLOTS: usize = 1 << 14;
/// The frames of start-up code that has no unwind rules lie within this many bytes of the stack's
/// end. For a thread, that includes its thread-local variables.
const START_UP_FRAMES: u64 = 512;

/// What is at an address of a process. `M` identifies a module to the caller.
pub enum Code<M> {
    Binary {
        module: M,
        info: Rc<UnwindInfo>,
        address: ElfAddress,
    },
    /// Made at run time, in a region that begins at `start`.
    Generated {
        module: M,
        start: u64,
    },
    Unreadable {
        module: M,
        file_offset: u64,
    },
    /// Not known yet; the walk must be repeated later.
    Pending,
    Unmapped,
}

pub trait CodeMap {
    type Module;
    fn find(&mut self, address: u64) -> Code<Self::Module>;
    fn is_code(&self, address: u64) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place<M> {
    pub module: M,
    pub address: u64,
    /// Where the function begins; `address` if that is unknown.
    pub entry: u64,
    /// `address` as the process numbers it, and the frame's stack pointer.
    pub ip: u64,
    pub sp: u64,
}

pub struct Unwound<M> {
    /// Innermost first.
    pub places: Vec<Place<M>>,
    pub truncation: Option<Truncation>,
    pub usage: Usage,
}

#[derive(Clone, Copy)]
struct CachedAction {
    key: (u64, ElfAddress, bool),
    entry: Option<ElfAddress>,
    action: Action,
}

pub struct Unwinder {
    /// Direct-mapped, and so of a fixed size.
    cache: Vec<CachedAction>,
    scratch: cfi::Scratch,
}

enum Step {
    Call(Registers),
    /// The next frame made no call: it was interrupted.
    Interruption(Registers),
    Root,
    Lost,
}

impl Default for Unwinder {
    fn default() -> Self {
        let empty =
            CachedAction { key: (0, ElfAddress(0), false), entry: None, action: Action::Root };
        Self { cache: vec![empty; CACHE_SLOTS], scratch: cfi::Scratch::new() }
    }
}

impl Unwinder {
    /// Returns `None` if some code is [`Code::Pending`].
    pub fn unwind<C: CodeMap>(
        &mut self,
        capture: Capture<'_>,
        map: &mut C,
    ) -> Option<Unwound<C::Module>> {
        let mut registers = Registers::new(capture.registers);
        let mut places = Vec::with_capacity(32);
        let mut usage = Usage::new(capture.registers.sp);
        let mut after_call = x86_64::is_in_system_call(capture.registers);
        let mut ip = capture.registers.ip;
        let truncation = loop {
            let probe = ip.wrapping_sub(after_call.into());
            let sp = registers.get(SP).unwrap_or(0);
            let step = match map.find(probe) {
                Code::Pending => return None,
                Code::Unmapped => break Some(Truncation::UnknownMapping),
                Code::Unreadable { module, file_offset } => {
                    places.push(Place {
                        module,
                        address: file_offset,
                        entry: file_offset,
                        ip: probe,
                        sp,
                    });
                    break Some(Truncation::BinaryUnreadable);
                }
                Code::Generated { module, start } => {
                    places.push(Place { module, address: probe, entry: start, ip: probe, sp });
                    follow_frame_pointer(&registers, capture, map)
                        .map(|it| it.map_or(Step::Lost, Step::Call))
                }
                Code::Binary { module, info, address } => {
                    let CachedAction { entry, action, .. } =
                        self.action(&info, address, after_call);
                    let entry = entry.unwrap_or(address).0;
                    // A trampoline is entered at its first byte, one past the probe.
                    let skipped = entry.saturating_sub(address.0);
                    places.push(Place {
                        module,
                        address: address.0 + skipped,
                        entry,
                        ip: probe.wrapping_add(skipped),
                        sp,
                    });

                    self.step(action, (&info, address), &registers, capture, map)
                }
            };
            let caller = step.and_then(|step| match step {
                Step::Call(caller) => Ok(Ok((caller, true, caller.get(IP)?, caller.get(SP)?))),
                Step::Interruption(caller) => {
                    Ok(Ok((caller, false, caller.get(IP)?, caller.get(SP)?)))
                }
                Step::Root => Ok(Err(None)),
                Step::Lost => Ok(Err(Some(Truncation::NoUnwindInfo))),
            });
            match caller {
                // Hand-made coroutines end their stacks with a null return address.
                Ok(Ok((_, true, 0, _))) => break None,
                Ok(Ok((_, _, next_ip, sp)))
                    if next_ip == ip && registers.get(SP).is_ok_and(|it| it == sp) =>
                {
                    break Some(Truncation::BadUnwindInfo);
                }
                Ok(Ok(_)) if places.len() >= MAX_FRAMES => break Some(Truncation::TooDeep),
                Ok(Ok((caller, made_call, next_ip, sp))) => {
                    (registers, after_call, ip) = (caller, made_call, next_ip);
                    usage.reach(sp);
                }
                Ok(Err(end)) => break end,
                Err(Stuck::Missing(address @ 1..)) => {
                    usage.miss(address);
                    break Some(Truncation::StackNotCopied);
                }
                Err(_) => break Some(Truncation::BadUnwindInfo),
            }
        };
        Some(Unwound { places, truncation, usage })
    }

    fn action(&mut self, info: &UnwindInfo, address: ElfAddress, after_call: bool) -> CachedAction {
        let key = (info.id.0, address, after_call);
        let slot = &mut self.cache[FxBuildHasher.hash_one(key) as usize % CACHE_SLOTS];
        if slot.key != key {
            let (entry, action) = info.action(address, after_call, &mut self.scratch);
            *slot = CachedAction { key, entry, action };
        }
        *slot
    }

    fn step(
        &mut self,
        action: Action,
        (info, address): (&UnwindInfo, ElfAddress),
        registers: &Registers,
        capture: Capture<'_>,
        map: &impl CodeMap,
    ) -> Result<Step, Stuck> {
        Ok(match action {
            Action::Root | Action::Trampoline => Step::Root,
            Action::Plain(rule) => Step::Call(rule.apply(registers, capture.stack)?),
            Action::Evaluate(table) => {
                match info.tables[table].evaluate(
                    address,
                    &mut self.scratch,
                    registers,
                    capture.stack,
                )? {
                    (caller, true) => Step::Interruption(caller),
                    (caller, false) => Step::Call(caller),
                }
            }
            Action::SignalReturn => {
                Step::Interruption(x86_64::leave_signal_frame(registers, capture.stack)?)
            }
            Action::Go(role, size) => leave_go_frame(role, size, registers, capture)?,
            Action::Scanned(_) if x86_64::is_new_thread(capture.registers) => Step::Root,
            Action::Scanned(finding) => leave_bare_frame(finding, registers, capture, map)?,
        })
    }
}

fn leave_go_frame(
    role: Role,
    size: i32,
    registers: &Registers,
    capture: Capture<'_>,
) -> Result<Step, Stuck> {
    let goroutine = capture.goroutine;
    let on_goroutine = (goroutine.stack_low..goroutine.stack_high).contains(&registers.get(SP)?);
    let by_size = || PlainRule::go(size).apply(registers, capture.stack);
    Ok(match role {
        Role::Root => Step::Root,
        Role::Injected => Step::Interruption(by_size()?),
        Role::Schedule if !on_goroutine => Step::Root,
        Role::Grow if !on_goroutine && goroutine.saved_sp == 0 => Step::Root,
        Role::Grow if !on_goroutine => {
            let mut stopped = *registers;
            stopped.set(SP, Ok(goroutine.saved_sp));
            stopped.set(IP, Ok(goroutine.saved_pc));
            Step::Call(stopped)
        }
        Role::Switch if !on_goroutine && size > 0 => {
            Step::Call(PlainRule::FRAME_POINTER.apply(registers, capture.stack)?)
        }
        _ => Step::Call(by_size()?),
    })
}

/// Returns `None` unless the frame pointer leads to a plausible caller.
fn follow_frame_pointer(
    registers: &Registers,
    capture: Capture<'_>,
    map: &impl CodeMap,
) -> Result<Option<Registers>, Stuck> {
    let (sp, Ok(fp)) = (registers.get(SP)?, registers.get(FP)) else { return Ok(None) };
    if fp < sp || !fp.is_multiple_of(8) {
        return Ok(None);
    }
    match PlainRule::FRAME_POINTER.apply(registers, capture.stack) {
        Ok(caller) => Ok(map.is_code(caller.get(IP)?).then_some(caller)),
        Err(missing) if fp.saturating_add(START_UP_FRAMES) < capture.stack_end => Err(missing),
        Err(_) => Ok(None),
    }
}

/// Tries the evidence in order of its strength. Each guess must arrive at code.
fn leave_bare_frame(
    finding: Finding,
    registers: &Registers,
    capture: Capture<'_>,
    map: &impl CodeMap,
) -> Result<Step, Stuck> {
    let at_stack_end = capture.stack_end.wrapping_sub(registers.get(SP)?) <= START_UP_FRAMES;
    let arrives = |caller: &Registers| caller.get(IP).is_ok_and(|ip| map.is_code(ip));
    if let Finding::Certain(rule) = finding {
        match rule.apply(registers, capture.stack) {
            Ok(caller) if arrives(&caller) => return Ok(Step::Call(caller)),
            Err(missing) if !at_stack_end && rule.base == SP => return Err(missing),
            _ => {}
        }
    }
    if let Some(caller) = follow_frame_pointer(registers, capture, map)? {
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
