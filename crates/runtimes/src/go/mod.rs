//! Go: the frames at which its runtime changes stacks.
//!
//! A thread has a system stack, on which the scheduler and C code run, and each goroutine has a stack of
//! its own. The kernel half copies both, and says where the goroutine's is and where it stopped. Go's
//! table gives every frame's size, so only a few functions of the runtime need a rule of their own.

mod goroutines;
mod heap;
mod variables;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use profiler_binary::{
    OpenFile,
    elf::Elf,
    golang::{Located, Table},
};
use profiler_common::{Goroutine, Sample, sample_flag};
use profiler_cpu::{PlainRule, StepError};
use profiler_profile::{Event, EventSet};
use profiler_sample::Recognition;
use profiler_sys::memory::ProcessMemory;
use profiler_unwind::{Cursor, Step};
use serde::{Deserialize, Serialize};

use self::{
    goroutines::Goroutines,
    variables::{Subject, Variables},
};
use crate::{Context, Detection, Instance, Loader, Runtime, StackFrame, Survey, Surveyed, tasks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Special {
    Root,
    /// The runtime makes interrupted code appear to call it, as for preemption and panics.
    Injected,
    /// Runs on the system stack, with its frame pointer still on the goroutine's.
    Switch,
    /// Runs the scheduler on the system stack, on behalf of no goroutine.
    Schedule,
    /// Grows the goroutine's stack from the system stack, having saved where it stopped.
    Grow,
    /// Takes a call from C to the goroutine's stack. It has a frame of one size on either stack.
    Callback,
    /// Is called by C, whose registers it saves.
    FromC,
    /// A [`Special::Switch`] that runs C. On arm64 it does not keep its frame pointer.
    ToC,
}

/// The special functions of one binary, by their entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout(BTreeMap<u64, Special>);

impl Layout {
    /// `None` unless this is a Go binary.
    pub fn read(elf: &Elf<'_>) -> Option<Self> {
        Some(Self::of(&Located::find(elf)?.table()?))
    }

    fn of(table: &Table<'_>) -> Self {
        let functions = table.functions().filter_map(|function| {
            let special = match function.name() {
                _ if function.is_root() => Special::Root,
                b"runtime.asyncPreempt" | b"runtime.sigpanic" | b"runtime.sigpanic0" => {
                    Special::Injected
                }
                b"runtime.mcall" => Special::Schedule,
                b"runtime.morestack" => Special::Grow,
                b"runtime.cgocallback" => Special::Callback,
                b"crosscall2" => Special::FromC,
                b"runtime.asmcgocall" => Special::ToC,
                _ if function.switches_stacks() => Special::Switch,
                _ => return None,
            };
            Some((function.entry, special))
        });
        Self(functions.collect())
    }
}

/// What one walk has learned of a thread's stacks.
pub struct Walk {
    goroutine: Goroutine,
}

impl Walk {
    pub fn new(goroutine: Goroutine) -> Self {
        Self { goroutine }
    }

    /// `None` for an ordinary frame. `entry` is where its function begins.
    pub fn step(
        &mut self,
        layout: &Layout,
        entry: u64,
        cursor: &Cursor<'_>,
    ) -> Option<Result<Step, StepError>> {
        Some(self.leave(*layout.0.get(&entry)?, cursor.rule?, cursor))
    }

    fn leave(
        &mut self,
        special: Special,
        by_size: PlainRule,
        cursor: &Cursor<'_>,
    ) -> Result<Step, StepError> {
        let (Cursor { registers, stack, .. }, goroutine) = (cursor, self.goroutine);
        let on_goroutine = (goroutine.stack_low..goroutine.stack_high).contains(&registers.sp()?);
        let has_frame = by_size.saved.iter().any(|offset| *offset != 0);
        let link = registers.abi.link_register;
        Ok(match special {
            Special::Root => Step::Root,
            Special::Injected => {
                let mut interrupted = by_size.apply(registers, stack)?;
                // To make the call, the runtime has pushed the link register.
                if let Some(link) = link {
                    let sp = interrupted.sp()?;
                    interrupted = interrupted.with_sp(sp.wrapping_add(16));
                    interrupted.set(link, stack.word(sp));
                }
                Step::Interruption(interrupted)
            }
            Special::Schedule if !on_goroutine => Step::Root,
            Special::Grow if !on_goroutine && goroutine.saved_sp == 0 => Step::Root,
            Special::Grow if !on_goroutine => {
                let mut caller = registers.with_sp(goroutine.saved_sp).with_ip(goroutine.saved_pc);
                link.inspect(|link| caller.set(*link, Ok(goroutine.saved_link)));
                Step::Call(caller)
            }
            // The function that needs more stack has no frame yet, and its own return address in `x3`.
            Special::Grow if let Some(link) = link => {
                let mut caller = by_size.apply(registers, stack)?;
                caller.set(link, registers.get(3));
                Step::Call(caller)
            }
            Special::Switch | Special::ToC if !on_goroutine && has_frame => {
                Step::Call(match link {
                    None => registers.abi.frame_pointer_rule.apply(registers, stack)?,
                    Some(_) => by_size
                        .apply(&registers.with_sp(self.sp_before(special, cursor)?), stack)?,
                })
            }
            Special::Callback if on_goroutine && goroutine.callback_sp != 0 => {
                // This word of the frame is where the next callback further out has its own.
                let outer = goroutine.callback_sp.wrapping_add(if link.is_some() { 16 } else { 0 });
                self.goroutine.callback_sp = stack.word(outer)?;
                Step::Call(by_size.apply(&registers.with_sp(goroutine.callback_sp), stack)?)
            }
            // The goroutine's stack would lead to a root that hides the callers in C.
            Special::Callback if goroutine.stack_high == 0 => Step::Lost,
            Special::FromC if has_frame => {
                Step::Call(saving_c_registers(by_size, link.is_some()).apply(registers, stack)?)
            }
            _ => Step::Call(by_size.apply(registers, stack)?),
        })
    }

    /// On arm64, the stack pointer that a function had before it switched stacks.
    fn sp_before(&self, special: Special, cursor: &Cursor<'_>) -> Result<u64, StepError> {
        let Goroutine { stack_low, stack_high, saved_sp, .. } = self.goroutine;
        if special != Special::ToC {
            return Ok(cursor.registers.fp()?.wrapping_add(8));
        }
        // It has pushed the goroutine and the depth in its stack, or 0 and the stack pointer.
        let sp = cursor.registers.sp()?;
        Ok(match [cursor.stack.word(sp)?, cursor.stack.word(sp.wrapping_add(8))?] {
            [0, before] if before.wrapping_sub(sp) == 16 => before,
            [_, depth] if depth < stack_high.wrapping_sub(stack_low) => stack_high - depth,
            _ => saved_sp,
        })
    }
}

/// On x86-64, Go's assembly pushes `rbp`, then `r15` to `r12`, then `rbx`. On arm64 it ends its frame with the
/// frame pointer and the return address.
fn saving_c_registers(rule: PlainRule, is_arm64: bool) -> PlainRule {
    const SAVED_BYTES: i32 = 56;
    match rule.offset {
        ..SAVED_BYTES => rule,
        _ if is_arm64 => PlainRule::new(rule.base, rule.offset, -8, [0, -16, 0, 0, 0, 0]),
        _ => PlainRule { saved: [-56, -16, -48, -40, -32, -24], ..rule },
    }
}

pub(crate) struct Go;

struct Recognized {
    layout: Layout,
    variables: Arc<Variables>,
}

impl Loader for Go {
    fn recognize(&self, elf: &Elf<'_>) -> Option<Recognition> {
        let located = Located::find(elf)?;
        let table = located.table()?;
        let recognized = Recognized {
            layout: Layout::of(&table),
            variables: Variables::find(elf, &table).into(),
        };
        Some(Recognition::Layout { layout: Arc::new(recognized), is_interpreter: false })
    }
}

impl Runtime for Go {
    fn loader(&self) -> Option<Box<dyn Loader>> {
        Some(Box::new(Self))
    }

    fn attach(
        &mut self,
        detection: &Detection<'_>,
        context: &mut Context<'_>,
    ) -> Option<Box<dyn Instance>> {
        let (recognized, latest) =
            (Recognition::layout::<Recognized>(detection.recognitions)?, context.sample.header);
        Some(Box::new(Process {
            walk: Walk::new(latest.goroutine),
            variables: recognized.variables.clone(),
            bias: detection.bias,
            file: detection.module.and_then(|module| module.file().cloned()),
            latest,
            heap: Arc::default(),
        }))
    }
}

struct Process {
    walk: Walk,
    /// These three are of its first Go binary.
    variables: Arc<Variables>,
    bias: u64,
    file: Option<Arc<OpenFile>>,
    /// Says whose the samples of a survey are.
    latest: Sample,
    heap: Arc<Mutex<heap::Reader>>,
}

impl Instance for Process {
    fn is_ready(&mut self, context: &mut Context<'_>) -> bool {
        self.latest = context.sample.header;
        self.walk.goroutine = self.latest.goroutine;
        true
    }

    fn step(
        &mut self,
        frame: &mut StackFrame,
        cursor: &Cursor<'_>,
        _: &mut Context<'_>,
    ) -> Option<Result<Step, StepError>> {
        // A process can have several Go libraries.
        let recognized = Recognition::layout::<Recognized>(&frame.frame.module.recognitions)?;
        self.walk.step(&recognized.layout, frame.frame.entry, cursor)
    }

    fn survey(&mut self, events: EventSet, interval: u64) -> Option<Survey> {
        let (variables, bias, file, heap) =
            (self.variables.clone(), self.bias, self.file.clone(), self.heap.clone());
        let flags = self.latest.flags & sample_flag::PRIVATE | sample_flag::UNCOUNTED;
        let (goroutine, registers) = Default::default();
        let sample = Sample {
            tid: self.latest.pid,
            thread_name: self.latest.process_name,
            flags,
            goroutine,
            registers,
            ..self.latest
        };
        Some(Box::new(move || {
            let mut surveyed = Surveyed::default();
            let user = Some(sample.uid).filter(|_| flags & sample_flag::PRIVATE == 0);
            let Ok(memory) = ProcessMemory::open(sample.pid, user) else { return surveyed };
            let subject = Subject { memory, variables: &variables, bias, sample };
            if events.has(Event::OFF_CPU)
                && let Some(goroutines) = Goroutines::find(&subject)
            {
                surveyed.samples = tasks::sample(&goroutines, &sample, interval);
            }
            if events.has(Event::ALLOCATED) {
                heap.lock().unwrap_or_else(PoisonError::into_inner).read(
                    &subject,
                    file.as_deref(),
                    &mut surveyed,
                );
            }
            surveyed
        }))
    }
}
