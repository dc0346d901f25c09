//! Steps through the frames of the code cache.

use std::ops::Range;

use profiler_cpu::{Finding, HOST, IS_ARM64, PlainRule, Registers, StackCopy, StepError};
use profiler_unwind::Step;

use super::{
    blobs::{self, Blob, Kind, Stub},
    frames::{Frames, InterpretedFrame, by_frame_pointer},
    layout::{Exports, Layout},
    methods::Method,
    scopes::Scopes,
};
use crate::managed::{
    Cache, CodeRanges, Memory, Miss, Name, Site, StackWalker, Thread, Walked, walk_from,
    walk_from_any,
};

const CPU: &dyn Frames = if IS_ARM64 { &super::aarch64::Arm64 } else { &super::x86_64::X86_64 };
/// An epilogue, or what is left of a prologue, is no longer than this.
const SHORT_CODE: usize = 48;
/// How much of a stub is read on either side of an instruction.
const STUB_REACH: u64 = 4096;
/// The frames of a virtual thread that were left in the heap when it was last mounted.
const FROZEN: &str = "[frames in the heap]";

type Leaving = (Name, Result<Step, StepError>);

pub struct Jvm {
    exports: Exports,
    bias: u64,
    layout: Option<Layout>,
    known: Known,
}

#[derive(Default)]
struct Known {
    blobs: Cache<Blob>,
    methods: Cache<Method>,
    stubs: Vec<(Range<u64>, String)>,
    codelets: Vec<Range<u64>>,
    call_stub_return: u64,
    /// At the last reading. A JVM without performance data does not count them.
    unloaded_classes: Option<Option<u64>>,
}

impl Jvm {
    pub fn new(exports: Exports, bias: u64) -> Self {
        Self { exports, bias, layout: None, known: Known::default() }
    }
}

impl StackWalker for Jvm {
    fn prepare(&mut self, memory: &mut Memory) -> Result<(), String> {
        let layout = match &mut self.layout {
            Some(layout) => layout,
            None => self.layout.insert(Layout::read(&self.exports, self.bias, memory)?),
        };
        let known = &mut self.known;
        // A JVM that is starting has none of these yet.
        if known.codelets.is_empty() || known.call_stub_return == 0 {
            known.codelets = blobs::codelets(layout, memory).unwrap_or_default();
            known.call_stub_return = memory.word(layout.call_stub_return, 0).unwrap_or(0);
        }
        // A class may also have been unloaded between the first samples and the first reading.
        // A JVM that has ended has no counter, and is believed if it had never unloaded any.
        let count = layout.unloaded_classes.map(|counter| memory.word(counter, 0).unwrap_or(0));
        if known.unloaded_classes.replace(count).unwrap_or(Some(0)) != count {
            memory.distrust_this_batch();
        }
        Ok(())
    }

    fn walk(&mut self, thread: &Thread, code: &CodeRanges, memory: &mut Memory) -> Vec<Walked> {
        let Some(layout) = &self.layout else { return Vec::new() };
        let mut walk = Walk { layout, known: &mut self.known, memory, stack: &thread.stack, code };
        let registers = thread.registers;
        let mut frames = Vec::new();
        match thread.is_interrupted.then(|| walk.interrupted(&registers)).flatten() {
            Some((name, callers)) => {
                let callers = callers
                    .into_iter()
                    .filter(|it| it.ip().is_ok_and(|ip| layout.heap_of(ip).is_some()));
                return walk_from_any(thread, name, callers, |caller, frames| {
                    walk.from(caller, frames)
                });
            }
            None => walk.from(registers, &mut frames),
        };
        frames
    }

    fn trim(&mut self, bytes: usize) -> usize {
        self.known.blobs.trim(bytes / 2) + self.known.methods.trim(bytes / 2)
    }
}

struct Walk<'a> {
    layout: &'a Layout,
    known: &'a mut Known,
    memory: &'a mut Memory,
    stack: &'a StackCopy,
    code: &'a CodeRanges,
}

fn of_size(frame_size: u64) -> PlainRule {
    HOST.frame_of_size(frame_size.saturating_sub(8).min(1 << 30) as i32)
}

impl Walk<'_> {
    /// Returns whether the frames lead to native code.
    fn from(&mut self, start: Registers, frames: &mut Vec<Walked>) -> bool {
        let mut callee = None;
        walk_from((start, false), frames, |registers, _| {
            let ip = registers.ip().ok()?;
            self.layout.heap_of(ip)?;
            let (name, step) = self.in_call(ip, registers, callee).unwrap_or_else(Miss::ending);
            callee = Some(ip);
            Some((name, step.map(|step| self.checked(ip, registers, step))))
        })
    }

    /// Only `call_stub`, and the stubs that native code calls, return to anything but the code cache.
    fn checked(&mut self, ip: u64, registers: &Registers, step: Step) -> Step {
        let Step::Call(caller) = step else { return step };
        let is_upwards = caller.sp().ok() > registers.sp().ok();
        let to = caller.ip().unwrap_or(0);
        let is_expected =
            self.layout.heap_of(to).is_some() || (self.code.contains(to) && self.is_stub(ip));
        if is_upwards && is_expected { step } else { Step::Lost }
    }

    fn is_stub(&mut self, ip: u64) -> bool {
        let blob =
            self.known.blobs.get(ip, self.memory, |memory| Blob::read(ip, self.layout, memory));
        blob.is_ok_and(|blob| matches!(blob.kind, Kind::Stubs(..)))
    }

    /// Leaves a frame whose code returns to `ip`, from `callee` if that is in the code cache too.
    fn in_call(
        &mut self,
        ip: u64,
        registers: &Registers,
        callee: Option<u64>,
    ) -> Result<Leaving, Miss> {
        let (layout, stack) = (self.layout, self.stack);
        let by_frame_pointer = by_frame_pointer();
        let Known { blobs, methods, .. } = &mut *self.known;
        let blob = blobs.get(ip, self.memory, |memory| Blob::read(ip, layout, memory))?;
        let (site, rule) = match &mut blob.kind {
            Kind::Interpreter => return self.interpreted(registers),
            Kind::Compiled(compiled) => {
                // A wrapper's size leaves out what a continuation has put below it.
                let rule =
                    if compiled.is_wrapper { by_frame_pointer } else { of_size(blob.frame_size) };
                if let Some(site) = compiled.calls.get(&ip) {
                    return Ok((
                        Name::Site(site.clone()),
                        rule.apply(registers, stack).map(Step::Call),
                    ));
                }
                let mut scopes = Scopes { compiled, layout, methods, memory: self.memory };
                let site = match scopes.at_call(ip) {
                    // A frame that awaits deoptimization returns to a handler, and has kept its true address.
                    Err(Miss::Nothing) if scopes.is_past_calls(ip) => {
                        let slot = registers.sp().map(|sp| sp.wrapping_add(compiled.original_pc));
                        let original = slot.and_then(|slot| stack.word(slot)).unwrap_or(0);
                        let site = scopes.at_call(original).or_else(|_| scopes.outermost())?;
                        return Ok((
                            Name::Site(site),
                            rule.apply(registers, stack).map(Step::Call),
                        ));
                    }
                    // Calls that cannot come to a safepoint are not described.
                    Err(Miss::Nothing) => scopes.near(ip)?,
                    exact => exact?,
                };
                compiled.calls.insert(ip, site.clone());
                (site, rule)
            }
            Kind::Stubs(name, _) => {
                let rule =
                    if blob.frame_size > 0 { of_size(blob.frame_size) } else { by_frame_pointer };
                let is_barrier = name.contains("ontinuation")
                    && callee.is_some_and(|it| !blob.range.contains(&it));
                if is_barrier {
                    (Site::note(FROZEN), by_frame_pointer)
                } else if ip == self.known.call_stub_return {
                    return Ok((
                        Name::Hidden,
                        by_frame_pointer.apply(registers, stack).map(Step::Call),
                    ));
                } else {
                    // The barrier at a method's entry pushes a word before it builds its frame.
                    let returns_home = |rule: &PlainRule| {
                        rule.apply(registers, stack)
                            .and_then(|it| it.ip())
                            .is_ok_and(|ip| layout.heap_of(ip).is_some())
                    };
                    let pushed = PlainRule {
                        saved: by_frame_pointer.saved.map(|at| at / 2 * 3),
                        ..by_frame_pointer.after_pushing(1)
                    };
                    (
                        self.stub(ip)?.site,
                        [rule, pushed].into_iter().find(returns_home).unwrap_or(rule),
                    )
                }
            }
        };
        Ok((Name::Site(site), rule.apply(registers, stack).map(Step::Call)))
    }

    fn interpreted(&mut self, registers: &Registers) -> Result<Leaving, Miss> {
        let frame = match InterpretedFrame::read(CPU, registers, self.stack, self.layout.version) {
            Ok(frame) => frame,
            Err(error) if registers.fp().ok() > registers.sp().ok() => {
                return Ok((Name::Unknown, Err(error)));
            }
            Err(_) => return Err(Miss::Nothing),
        };
        let method = self.method(frame.method)?;
        let bytecode = &method.bytecode;
        let current = frame.bytecode.into_iter().find(|address| bytecode.contains(address));
        // A native method has no bytecode. Any other frame's is of its own method.
        if current.is_none() && !bytecode.is_empty() {
            return Err(Miss::Nothing);
        }
        let line = current.and_then(|address| method.line_at(address - bytecode.start));
        Ok((Name::Site(Site::new(&method.function, line)), Ok(Step::Call(frame.caller))))
    }

    fn method(&mut self, address: u64) -> Result<&mut Method, Miss> {
        self.known
            .methods
            .get(address, self.memory, |memory| Method::read(address, self.layout, memory))
    }

    /// The name and the possible callers of an interrupted frame. `None` if it can be left like any other.
    fn interrupted(&mut self, registers: &Registers) -> Option<(Name, Vec<Registers>)> {
        let (layout, stack, ip) = (self.layout, self.stack, registers.ip().ok()?);
        let Known { blobs, methods, .. } = &mut *self.known;
        let blob = blobs.get(ip, self.memory, |memory| Blob::read(ip, layout, memory)).ok()?;
        let (whole, frameless) = (of_size(blob.frame_size), of_size(0));
        let apply = |rules: &[PlainRule]| -> Vec<Registers> {
            rules.iter().filter_map(|rule| rule.apply(registers, stack).ok()).collect()
        };
        match &mut blob.kind {
            Kind::Interpreter => self.interrupted_interpreter(ip, registers),
            Kind::Compiled(compiled) => {
                if !compiled.interruptions.contains_key(&ip) {
                    let rule = match &compiled.prologue {
                        prologue if ip <= prologue.start || blob.frame_size == 0 => Some(frameless),
                        prologue if ip < prologue.end => {
                            let rest = self
                                .memory
                                .bytes(ip, ((prologue.end - ip) as usize).min(4 * SHORT_CODE));
                            rest.and_then(|rest| HOST.follow(&rest, Some(whole)))
                        }
                        _ => self
                            .memory
                            .bytes(ip, SHORT_CODE)
                            .and_then(|code| HOST.follow(&code, None)),
                    };
                    let mut scopes = Scopes { compiled, layout, methods, memory: self.memory };
                    let site = if ip < compiled.prologue.end {
                        scopes.outermost()
                    } else {
                        scopes.near(ip)
                    };
                    let Ok(site) = site else {
                        return Some((Name::Unknown, apply(&[rule.unwrap_or(whole)])));
                    };
                    compiled.interruptions.insert(ip, (site, rule));
                }
                let (site, rule) = compiled.interruptions.get(&ip)?;
                // A few instructions push something, and a few are out of line with no frame.

                let last =
                    if compiled.is_wrapper { by_frame_pointer() } else { whole.after_pushing(1) };
                Some((Name::Site(site.clone()), apply(&[rule.unwrap_or(whole), frameless, last])))
            }
            Kind::Stubs(name, _) => {
                let is_adapter = name.contains("adapter");
                let Stub { site, rules } = self.stub(ip).ok()?;
                let moved =
                    if is_adapter { CPU.callers_of_adapter(registers, stack) } else { Vec::new() };
                let callers = [moved, apply(&rules)].concat();
                // Native code calls a few stubs.
                let is_own = |it: &Registers| it.ip().is_ok_and(|ip| layout.heap_of(ip).is_some());
                callers.iter().any(is_own).then_some((Name::Site(site), callers))
            }
        }
    }

    /// The frame is unfinished in a method's first and last instructions.
    fn interrupted_interpreter(
        &mut self,
        ip: u64,
        registers: &Registers,
    ) -> Option<(Name, Vec<Registers>)> {
        const ENTRY_CODE: u64 = 1024;
        let (sp, fp) = (registers.sp().ok()?, registers.fp().ok()?);
        if let Some(caller) = CPU.leaving(&self.memory.bytes(ip, 8)?, registers, self.stack) {
            return Some((Name::Hidden, vec![caller]));
        }
        let codelets = &self.known.codelets;
        let codelet = codelets.get(codelets.partition_point(|it| it.end <= ip))?.clone();
        let code = self
            .memory
            .bytes(codelet.start, (codelet.end - codelet.start).min(ENTRY_CODE) as usize)?;
        let has_entered = ip >= codelet.start + CPU.end_of_enter(&code)?;
        if has_entered && fp.wrapping_sub(sp) >= CPU.bytecode_slot(self.layout.version) {
            return None;
        }
        let (method, callers) = CPU.entering(registers, self.stack, has_entered)?;
        Some((Name::Site(Site::new(&self.method(method).ok()?.function, None)), callers))
    }

    fn stub(&mut self, ip: u64) -> Result<Stub, Miss> {
        let (layout, Known { blobs, stubs: named, .. }) = (self.layout, &mut *self.known);
        let blob = blobs.get(ip, self.memory, |memory| Blob::read(ip, layout, memory))?;
        let Kind::Stubs(blob_name, stubs) = &mut blob.kind else { return Err(Miss::Gone) };
        if let Some(stub) = stubs.get(&ip) {
            return Ok(stub.clone());
        }
        // Some are generated late.
        if blob_name.starts_with("StubRoutines")
            && !named.iter().any(|(range, _)| range.contains(&ip))
        {
            *named = blobs::named_stubs(layout, self.memory);
        }
        let own = named.iter().find(|(range, _)| range.contains(&ip));
        let site = Site::note(&format!("[stub: {}]", own.map_or(&*blob_name, |(_, name)| name)));

        let start = own.map(|(range, _)| range.start);
        let has_entered = start.is_some_and(|start| {
            let len = CPU.stub_enter().len();
            ip >= start + len as u64
                && self.memory.bytes(start, len).is_some_and(|it| it == CPU.stub_enter())
        });
        let reach = ip.saturating_sub(STUB_REACH).max(blob.range.start)
            ..(ip + STUB_REACH).min(blob.range.end);
        let code =
            self.memory.bytes(reach.start, (reach.end - reach.start) as usize).unwrap_or_default();
        let code_at = |address: u64| code.get(address.checked_sub(reach.start)? as usize..);
        let scanned = match HOST.scan(ip, false, &code_at) {
            Finding::Certain(rule) | Finding::Doubtful(rule) => Some(rule),
            _ => None,
        };
        let by_frame_pointer = by_frame_pointer();
        let epilogue =
            code_at(ip).and_then(|code| HOST.follow(&code[..code.len().min(SHORT_CODE)], None));
        let rules = [
            epilogue,
            has_entered.then_some(by_frame_pointer),
            scanned,
            Some(of_size(0)),
            (blob.frame_size > 0).then(|| of_size(blob.frame_size)),
        ];
        Ok(stubs
            .entry(ip)
            .or_insert(Stub { site, rules: rules.into_iter().flatten().collect() })
            .clone())
    }
}
