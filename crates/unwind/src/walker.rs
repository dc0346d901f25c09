//! Walks from the sampled instruction to the root of its stack.

use std::hash::BuildHasher;

use profiler_binary::ElfAddress;
use profiler_cpu::{Cpu, Registers, StepError};
use profiler_profile::Truncation;
use rustc_hash::FxBuildHasher;

use crate::{
    Capture, Code, Cursor, MachineFrame, Process, Step, UnwindInfo, cfi,
    fallback::{find_frame_pointer, follow_frame_pointer, leave_bare_frame},
    hints::Usage,
    info::Action,
};

pub const MAX_FRAMES: usize = 4096;
const CACHE_SLOTS: usize = 1 << 14;

/// How a walk ended. Its frames went to [`Process::visit`].
pub struct Unwound {
    pub truncation: Option<Truncation>,
    pub usage: Usage,
}

/// Most look-ups miss the processor's caches, so an entry takes one line of them and never two.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct CachedAction {
    /// The binary's ID, doubled and odd after a call, and the address.
    key: (u64, ElfAddress),
    entry: Option<ElfAddress>,
    action: Action,
}

const _: () = assert!(size_of::<CachedAction>() == 64);

pub struct Unwinder {
    cpu: &'static dyn Cpu,
    /// Direct-mapped, and so of a fixed size.
    cache: Vec<CachedAction>,
    scratch: cfi::Scratch,
}

/// One frame's registers.
struct Position {
    registers: Registers,
    ip: u64,
    sp: u64,
    /// Whether `ip` is a return address.
    after_call: bool,
}

/// Why a walk goes no further.
enum End {
    Root,
    Cut(Truncation),
    Pending,
    Failed(StepError),
}

impl From<StepError> for End {
    fn from(error: StepError) -> Self {
        Self::Failed(error)
    }
}

impl Position {
    fn new(registers: Registers, after_call: bool) -> Result<Self, StepError> {
        Ok(Self { ip: registers.ip()?, sp: registers.sp()?, registers, after_call })
    }
}

impl Default for Unwinder {
    fn default() -> Self {
        Self::new(profiler_cpu::HOST)
    }
}

impl Unwinder {
    pub fn new(cpu: &'static dyn Cpu) -> Self {
        let empty = CachedAction { key: (0, ElfAddress(0)), entry: None, action: Action::Root };
        Self { cpu, cache: vec![empty; CACHE_SLOTS], scratch: cfi::Scratch::new() }
    }

    /// Returns `None` if some code is [`Code::Pending`], or a step [`Step::Pending`].
    pub fn unwind(&mut self, capture: Capture<'_>, process: &mut impl Process) -> Option<Unwound> {
        let registers = self.cpu.registers(capture.registers);
        let mut usage = Usage::new(registers.sp().unwrap_or(0));
        let truncation = match self.walk(registers, capture, process, &mut usage) {
            Ok(()) => Some(Truncation::TooDeep),
            Err(End::Root) => None,
            Err(End::Cut(reason)) => Some(reason),
            Err(End::Pending) => return None,
            Err(End::Failed(StepError::Missing(address @ 1..))) => {
                usage.miss(address);
                Some(Truncation::StackNotCopied)
            }
            Err(End::Failed(_)) => Some(Truncation::BadUnwindInfo),
        };
        Some(Unwound { truncation, usage })
    }

    /// Returns `Ok` if the stack has not ended within [`MAX_FRAMES`].
    fn walk(
        &mut self,
        registers: Registers,
        capture: Capture<'_>,
        process: &mut impl Process,
        usage: &mut Usage,
    ) -> Result<(), End> {
        let mut position = Position::new(registers, self.cpu.is_in_system_call(capture.registers))?;
        for _ in 0..MAX_FRAMES {
            let caller = match self.leave_frame(&position, capture, process)? {
                Step::Call(registers) => Position::new(registers, true)?,
                Step::Interruption(registers) => Position::new(registers, false)?,
                Step::Root => return Err(End::Root),
                Step::Lost => return Err(End::Cut(Truncation::NoUnwindInfo)),
                Step::Cut(reason) => return Err(End::Cut(reason)),
                Step::Pending => return Err(End::Pending),
            };
            // Hand-made coroutines end their stacks with a null return address.
            if caller.after_call && caller.ip == 0 {
                return Err(End::Root);
            } else if (caller.ip, caller.sp) == (position.ip, position.sp) {
                return Err(End::Cut(Truncation::BadUnwindInfo));
            }
            usage.reach(caller.sp);
            position = caller;
        }
        Ok(())
    }

    /// Shows the frame to the process, and finds where it leads.
    fn leave_frame<P: Process>(
        &mut self,
        position: &Position,
        capture: Capture<'_>,
        process: &mut P,
    ) -> Result<Step, End> {
        let Position { registers, sp, after_call, .. } = position;
        // What follows a call may belong to another function.
        let ip = position.ip.wrapping_sub((*after_call).into());
        let frame = |module: P::Module, address: u64, entry: u64| MachineFrame {
            module,
            address,
            entry,
            ip,
            sp: *sp,
            is_signal_return: false,
        };
        let cursor = Cursor { registers, stack: capture.stack, rule: None, finding: None };
        match process.find(ip) {
            Code::Pending => Err(End::Pending),
            Code::Unmapped => Err(End::Cut(Truncation::UnknownMapping)),
            Code::Unreadable { module, file_offset } => {
                let step = process.visit(frame(module, file_offset, file_offset), &cursor);
                Ok(step.ok_or(End::Cut(Truncation::BinaryUnreadable))??)
            }
            Code::Generated { module, start } => {
                match process.visit(frame(module, ip, start), &cursor) {
                    Some(step) => Ok(step?),
                    None => Ok(follow_frame_pointer(registers, capture, process)?
                        .map_or(Step::Lost, Step::Call)),
                }
            }
            Code::Binary { module, info, address } => {
                let CachedAction { entry, action, .. } = self.action(&info, address, *after_call);
                let entry = entry.unwrap_or(address).0;
                // A trampoline is entered at its first byte, one past `address`.
                let skipped = entry.saturating_sub(address.0);
                let frame = MachineFrame {
                    ip: ip.wrapping_add(skipped),
                    is_signal_return: action.is_signal_return(),
                    ..frame(module, address.0 + skipped, entry)
                };
                let (rule, finding) = (action.plain_rule(), action.finding());
                let start = ip.wrapping_sub(address.0.wrapping_sub(entry));
                let completed = rule.and_then(|rule| {
                    find_frame_pointer(self.cpu, rule, start..position.ip, &cursor, process)
                });
                let registers = completed.as_ref().unwrap_or(registers);
                match process.visit(frame, &Cursor { rule, finding, registers, ..cursor }) {
                    Some(step) => Ok(step?),
                    None => {
                        Ok(self.apply(action, (&info, address), registers, capture, process)?)
                    }
                }
            }
        }
    }

    fn action(&mut self, info: &UnwindInfo, address: ElfAddress, after_call: bool) -> CachedAction {
        let key = (info.id.0 << 1 | u64::from(after_call), address);
        let slot = &mut self.cache[FxBuildHasher.hash_one(key) as usize % CACHE_SLOTS];
        if slot.key != key {
            let (entry, action) = info.action(self.cpu, address, after_call, &mut self.scratch);
            *slot = CachedAction { key, entry, action };
        }
        *slot
    }

    fn apply(
        &mut self,
        action: Action,
        (info, address): (&UnwindInfo, ElfAddress),
        registers: &Registers,
        capture: Capture<'_>,
        process: &impl Process,
    ) -> Result<Step, StepError> {
        Ok(match action {
            Action::Root | Action::Trampoline => Step::Root,
            Action::Plain(rule) => Step::Call(rule.apply(registers, capture.stack)?),
            Action::Evaluate { table, is_signal_return } => {
                let table = &info.tables[usize::from(table)];
                let caller =
                    table.evaluate(address, &mut self.scratch, registers, capture.stack)?;
                if is_signal_return { Step::Interruption(caller) } else { Step::Call(caller) }
            }
            Action::SignalReturn => {
                Step::Interruption(self.cpu.leave_signal_frame(registers, capture.stack)?)
            }
            Action::Scanned(_) if self.cpu.is_new_thread(capture.registers) => Step::Root,
            Action::Scanned(finding) => leave_bare_frame(finding, registers, capture, process)?,
        })
    }
}
