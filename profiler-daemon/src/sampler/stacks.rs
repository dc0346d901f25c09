//! Makes the frames of one sample: kernel, native, and those of runtimes.

use std::sync::Arc;

use profiler_analysis::profile::Truncation;
use profiler_common::sample_flag;

use super::{KernelRequest, RawSample, Tap, requests::Requests, resolver::Resolver};
use crate::{
    binary::Catalog,
    event::Event,
    kernel::symbols::{KernelSymbols, loaded_modules},
    process::AddressSpace,
    runtime::{self, Runtime, Stack, StackFrame},
    sample::{Frame, Module, Naming},
    sys,
    unwind::{Code, CodeMap, Place, Unwinder, hints::Hints},
};

pub struct Stacks {
    pub catalog: Catalog,
    pub kernel: KernelSymbols,
    kernel_modules: String,
    /// When they were listed.
    modules_checked: u64,
    pub runtimes: Vec<Box<dyn Runtime>>,
    pub from_runtimes: runtime::Output,
    unwinder: Unwinder,
    hints: Hints,
    /// In the order of [`Truncation::ALL`].
    markers: [Arc<Module>; Truncation::ALL.len()],
    tap: Option<Tap>,
}

impl Stacks {
    pub fn new(catalog: Catalog, runtimes: Vec<Box<dyn Runtime>>, tap: Option<Tap>) -> Self {
        Self {
            catalog,
            modules_checked: sys::monotonic_nanos(),
            kernel_modules: loaded_modules(),
            kernel: KernelSymbols::read(),
            runtimes,
            from_runtimes: runtime::Output::default(),
            unwinder: Unwinder::default(),
            hints: Hints::default(),
            markers: Truncation::ALL.map(|reason| Module::marker(&reason.frame_name())),
            tap,
        }
    }

    /// Loading a module sends no event, so the list is checked whenever one may have been sampled.
    pub fn refresh_kernel_symbols(&mut self, samples: &[RawSample]) {
        let unchecked = samples.iter().filter(|sample| sample.header.time > self.modules_checked);
        let mut addresses = unchecked.flat_map(|sample| &sample.kernel_frames);
        if addresses.any(|address| self.kernel.is_beyond_core(*address)) {
            self.modules_checked = sys::monotonic_nanos();
            let modules = loaded_modules();
            if modules != self.kernel_modules {
                (self.kernel, self.kernel_modules) = (KernelSymbols::read(), modules);
            }
        }
    }

    pub fn forget_thread(&mut self, tid: u32, requests: &mut Requests) {
        if self.hints.forget(tid) {
            requests.kernel.push(KernelRequest::Hint { tid, hint: None });
        }
    }

    pub fn sweep(&mut self, now: u64, is_alive: &dyn Fn(u32) -> bool, requests: &mut Requests) {
        self.catalog.sweep(now);
        self.runtimes.iter_mut().for_each(|runtime| runtime.sweep(is_alive));
        let ended = self.hints.sweep(is_alive);
        requests.kernel.extend(ended.map(|tid| KernelRequest::Hint { tid, hint: None }));
    }

    /// Outermost first.
    pub fn kernel_frames(&self, raw: &RawSample, event: Event) -> Vec<Frame> {
        // All but the first are return addresses, which may lie past the end of their function.
        let addresses = (raw.kernel_frames.iter().enumerate())
            .map(|(depth, it)| it.wrapping_sub((depth > 0).into()));
        let shown = if self.kernel.are_hidden() { 1 } else { usize::MAX };
        let mut frames: Vec<Frame> =
            addresses.rev().take(shown).map(|address| self.kernel.frame(address)).collect();
        // Every block ends in the scheduler and this profiler. What called those is what waits.
        let is_scheduler = |frame: &Frame| match &frame.module.naming {
            Naming::Table(table) => {
                matches!(table.name(frame.address), Some("schedule" | "__schedule"))
            }
            _ => false,
        };
        if event == Event::OFF_CPU
            && let Some(at) = frames.iter().position(is_scheduler)
        {
            frames.truncate(at);
        }
        frames
    }

    /// Outermost first, beginning with a marker if truncated. `None` if the sample must wait.
    pub fn user_frames(
        &mut self,
        raw: &RawSample,
        space: &AddressSpace,
        may_wait: bool,
        requests: &mut Requests,
    ) -> Option<(Vec<Frame>, Option<Truncation>)> {
        let Some(mut stack) = self.unwind(raw, space, may_wait, requests) else {
            self.runtimes.iter_mut().for_each(|it| it.glance(raw, space, &mut self.from_runtimes));
            return None;
        };
        for runtime in &mut self.runtimes {
            runtime.weave(raw, space, &mut stack, &mut self.from_runtimes);
        }
        Some(self.flatten(stack, raw.kernel_frames.len()))
    }

    /// The same for a stack that is no sample, and so is not shown to the runtimes.
    pub fn native_frames(
        &mut self,
        raw: &RawSample,
        space: &AddressSpace,
        may_wait: bool,
    ) -> Option<(Vec<Frame>, Option<Truncation>)> {
        let stack = self.unwind(raw, space, may_wait, &mut Requests::default())?;
        Some(self.flatten(stack, 0))
    }

    fn flatten(&self, stack: Stack, room: usize) -> (Vec<Frame>, Option<Truncation>) {
        let mut frames = Vec::with_capacity(stack.frames.len() + room + 1);
        frames.extend(stack.truncation.map(|reason| Frame::whole(&self.markers[reason as usize])));
        frames.extend(stack.frames.into_iter().rev().map(|it| it.frame));
        (frames, stack.truncation)
    }

    fn unwind(
        &mut self,
        raw: &RawSample,
        space: &AddressSpace,
        may_wait: bool,
        requests: &mut Requests,
    ) -> Option<Stack> {
        let header = &raw.header;
        let has = |flag: u32| header.flags & flag != 0;
        if has(sample_flag::NO_USER_STACK) {
            return Some(Stack::default());
        }
        let mut resolver = Resolver::new(&mut self.catalog, space, header.tid, may_wait);
        if header.registers.is_32_bit() {
            let frames = match resolver.find(header.registers.ip) {
                Code::Pending => return None,
                Code::Unreadable { module, file_offset: address } => {
                    vec![StackFrame { frame: Frame::new(module, address, address), ip: 0, sp: 0 }]
                }
                _ => Vec::new(),
            };
            return Some(Stack { frames, truncation: Some(Truncation::Process32Bit) });
        }

        let unwound = self.unwinder.unwind(raw.capture(), &mut resolver)?;
        if let Some(tap) = &mut self.tap {
            tap(raw.capture(), space);
        }
        let (mut truncation, is_partial) = (unwound.truncation, has(sample_flag::PARTIAL_STACK));
        if has(sample_flag::STACK_DROPPED) {
            truncation = truncation.and(Some(Truncation::BufferFull));
        } else if truncation != Some(Truncation::UnknownMapping)
            && let Some(hint) = self.hints.learn(
                (header.pid, header.tid),
                &unwound.usage,
                is_partial,
                header.stack_end,
            )
        {
            requests.kernel.push(KernelRequest::Hint { tid: header.tid, hint: Some(hint) });
        }
        if unwound.places.is_empty() {
            requests.scan_processes.push(header.pid);
        }
        let frames = unwound.places.into_iter().map(|Place { module, address, entry, ip, sp }| {
            StackFrame { frame: Frame::new(module, address, entry), ip, sp }
        });
        Some(Stack { frames: frames.collect(), truncation })
    }
}
