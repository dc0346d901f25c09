//! Makes the user frames of one sample: native ones, and those of runtimes.

use std::{rc::Rc, sync::Arc};

use profiler_capture::{Accounted, KernelRequest, RawSample};
use profiler_common::sample_flag;
use profiler_process::{AddressSpace, Catalog, ProcessKey};
use profiler_profile::{Labels, Truncation, marker};
use profiler_runtimes::{Context, Output, Runtimes, Stack, StackFrame};
use profiler_sample::{Frame, Module};
use profiler_unwind::{Code, Process, Unwinder, Unwound, hints::Hints};

use crate::{Tap, requests::Requests, walk::Walk};

/// A stack to be unwound, with what was known of its process at the time.
pub struct Job {
    pub raw: RawSample,
    pub process: ProcessKey,
    pub space: Rc<AddressSpace>,
    /// The thread through which the process's files are reached: its first while that lives, as others may be brief.
    pub lasting_thread: u32,
    /// False for a sleeping thread, whose stack is only evidence for a runtime.
    pub is_sample: bool,
}

/// What a job comes to.
#[derive(Default)]
pub struct UserStack {
    /// Outermost first, beginning with a marker if truncated.
    pub frames: Vec<Frame>,
    pub truncation: Option<Truncation>,
    pub labels: Labels,
}

pub struct Stacks {
    pub catalog: Catalog,
    pub runtimes: Runtimes,
    pub from_runtimes: Output,
    pub tap: Option<Tap>,
    unwinder: Unwinder,
    hints: Hints,
    /// In the order of [`Truncation::ALL`].
    truncation_markers: [Arc<Module>; Truncation::ALL.len()],
    signal_marker: Arc<Module>,
    children_marker: Arc<Module>,
    no_stack_marker: Arc<Module>,
}

impl Stacks {
    pub fn new(catalog: Catalog, runtimes: Runtimes) -> Self {
        Self {
            catalog,
            runtimes,
            from_runtimes: Output::default(),
            tap: None,
            unwinder: Unwinder::default(),
            hints: Hints::default(),
            truncation_markers: Truncation::ALL.map(|reason| Module::marker(&reason.frame_name())),
            signal_marker: Module::marker(marker::SIGNAL),
            children_marker: Module::marker(marker::EXITED_CHILDREN),
            no_stack_marker: Module::marker(marker::NO_STACK),
        }
    }

    pub fn forget_thread(&mut self, tid: u32, requests: &mut Requests) {
        if self.hints.forget(tid) {
            requests.kernel.push(KernelRequest::Hint { tid, hint: None });
        }
    }

    pub fn sweep_hints(&mut self, is_alive: impl Fn(u32) -> bool, requests: &mut Requests) {
        let ended = self.hints.sweep(is_alive);
        requests.kernel.extend(ended.map(|tid| KernelRequest::Hint { tid, hint: None }));
    }

    /// `None` if the job must wait.
    pub fn frames(
        &mut self,
        job: &Job,
        may_wait: bool,
        requests: &mut Requests,
    ) -> Option<UserStack> {
        if job.raw.has_flag(sample_flag::NO_USER_STACK) {
            let notes = match job.raw.accounted {
                Some(Accounted::KernelOfChildren) => vec![&self.children_marker],
                Some(Accounted::MissedOfChildren) => {
                    vec![&self.children_marker, &self.no_stack_marker]
                }
                Some(Accounted::Missed) => vec![&self.no_stack_marker],
                _ => Vec::new(),
            };
            let frames = notes.into_iter().map(Frame::whole).collect();
            return Some(UserStack { frames, ..UserStack::default() });
        }
        let (Stack { frames: user_frames, truncation, labels }, unwound) =
            self.unwind(job, may_wait)?;
        if let Some(unwound) = unwound.filter(|_| job.is_sample) {
            self.learn(job, &unwound, requests);
            requests.scan_processes.extend(user_frames.is_empty().then_some(job.process.pid));
        }
        let mut frames = Vec::with_capacity(1 + user_frames.len() + job.raw.kernel_frames.len());
        frames.extend(
            truncation.map(|reason| Frame::whole(&self.truncation_markers[reason as usize])),
        );
        frames.extend(user_frames.into_iter().rev().map(|it| it.frame));
        Some(UserStack { frames, truncation, labels })
    }

    fn unwind(&mut self, job: &Job, may_wait: bool) -> Option<(Stack, Option<Unwound>)> {
        let Job { raw, process, space, lasting_thread, is_sample } = job;
        let Self { catalog, runtimes, from_runtimes, unwinder, signal_marker, .. } = self;
        let context = Context {
            process: *process,
            sample: raw,
            space,
            may_wait: may_wait && *is_sample,
            output: from_runtimes,
        };
        runtimes.visit(context, *is_sample, |runtimes| {
            if *is_sample && !runtimes.is_ready() && may_wait {
                return None;
            }
            let frames = Vec::with_capacity(32);
            let mut walk = Walk {
                catalog,
                runtimes,
                space,
                tid: *lasting_thread,
                may_wait,
                lacks_registers: raw.lacks_registers,
                signal_marker,
                frames,
                last: None,
            };
            if let Some(recorded) = &raw.recorded {
                return Some((recorded_frames(&mut walk, &recorded.callers)?, None));
            } else if raw.header.registers.is_32_bit() {
                return Some((innermost_frame_only(&mut walk, raw.header.registers.ip)?, None));
            }
            let Some(unwound) = unwinder.unwind(raw.capture(), &mut walk) else {
                runtimes.attach_early();
                return None;
            };
            let mut stack =
                Stack { frames: walk.frames, truncation: unwound.truncation, ..Stack::default() };
            if raw.has_flag(sample_flag::STACK_DROPPED) {
                stack.truncation = stack.truncation.and(Some(Truncation::BufferFull));
            }
            if *is_sample {
                runtimes.complete(&mut stack);
            }
            Some((stack, Some(unwound)))
        })
    }

    /// Tells the kernel which parts of a large stack are worth copying.
    fn learn(&mut self, Job { raw, space, .. }: &Job, unwound: &Unwound, requests: &mut Requests) {
        if let Some(tap) = &mut self.tap {
            tap(raw, space);
        }
        let is_evidence = raw.has_flag(sample_flag::PARTIAL_STACK)
            && !raw.has_flag(sample_flag::STACK_DROPPED | sample_flag::ASLEEP)
            && unwound.truncation != Some(Truncation::UnknownMapping);
        let profiler_common::Sample { pid, tid, stack_end, .. } = raw.header;
        if unwound.truncation == Some(Truncation::StackNotCopied)
            && raw.header.stack_end == 0
            && !is_evidence
        {
            requests.kernel.push(KernelRequest::StackCut { pid });
        }
        if is_evidence && let Some(hint) = self.hints.learn((pid, tid), &unwound.usage, stack_end) {
            requests.kernel.push(KernelRequest::Hint { tid, hint: Some(hint) });
        }
    }
}

fn recorded_frames(walk: &mut Walk<'_, '_, '_>, callers: &[u64]) -> Option<Stack> {
    let mut stack = Stack::default();
    for caller in callers {
        match walk.find(caller.wrapping_sub(1)) {
            Code::Pending => return None,
            Code::Binary { module, address, .. } => {
                stack.frames.push(StackFrame::new(Frame::new(module, address.0, address.0), 0, 0))
            }
            _ => return Some(Stack { truncation: Some(Truncation::UnknownMapping), ..stack }),
        }
    }
    Some(stack)
}

/// The callers in a 32-bit process are not unwound.
fn innermost_frame_only(walk: &mut Walk<'_, '_, '_>, ip: u64) -> Option<Stack> {
    let frames = match walk.find(ip) {
        Code::Pending => return None,
        Code::Unreadable { module, file_offset } => {
            vec![StackFrame::new(Frame::new(module, file_offset, file_offset), 0, 0)]
        }
        _ => Vec::new(),
    };
    Some(Stack { frames, truncation: Some(Truncation::Process32Bit), ..Stack::default() })
}
