//! Makes the kernel frames of a sample.

use std::sync::Arc;

use profiler_capture::{Accounted, RawSample};
use profiler_profile::{Event, FrameKind};
use profiler_sample::{Frame, Module, ModuleInfo, Naming};
use profiler_sys as sys;

use crate::kernel_symbols::{KernelSymbols, loaded_modules};

pub struct KernelFrames {
    pub symbols: KernelSymbols,
    modules: String,
    /// When those were listed, on the monotonic clock.
    modules_listed: u64,
    /// For time of which only the amount is known.
    whole: Arc<Module>,
}

fn whole_kernel() -> Arc<Module> {
    const NAME: &str = "[kernel]";
    Module::new(ModuleInfo::named(NAME, FrameKind::Kernel), Naming::Fixed(NAME.into()))
}

impl KernelFrames {
    pub fn of_running_kernel() -> Self {
        Self {
            modules_listed: sys::monotonic_nanos(),
            modules: loaded_modules(),
            symbols: KernelSymbols::read(),
            whole: whole_kernel(),
        }
    }

    /// With symbols that never change.
    pub fn of(kallsyms: &str) -> Self {
        Self {
            symbols: KernelSymbols::parse(kallsyms.as_bytes(), ""),
            modules: String::new(),
            modules_listed: u64::MAX,
            whole: whole_kernel(),
        }
    }

    /// Loading a module sends no event, so the list is checked whenever one may have been sampled.
    pub fn refresh(&mut self, samples: &[RawSample]) {
        let unchecked = samples.iter().filter(|sample| sample.header.time > self.modules_listed);
        let mut addresses = unchecked.flat_map(|sample| &sample.kernel_frames);
        if addresses.any(|address| self.symbols.is_beyond_core(*address)) {
            self.modules_listed = sys::monotonic_nanos();
            if loaded_modules() != self.modules {
                *self = Self::of_running_kernel();
            }
        }
    }

    /// Outermost first.
    pub fn frames(&self, raw: &RawSample, event: Event) -> Vec<Frame> {
        if let Some(Accounted::Kernel | Accounted::KernelOfChildren) = raw.accounted {
            return vec![Frame::whole(&self.whole)];
        }
        // All but the first are return addresses, which may lie past the end of their function.
        let addresses = raw
            .kernel_frames
            .iter()
            .enumerate()
            .map(|(depth, it)| it.wrapping_sub((depth > 0).into()));
        let shown = if self.symbols.are_hidden() { 1 } else { usize::MAX };
        let mut frames: Vec<Frame> =
            addresses.rev().take(shown).map(|address| self.symbols.frame(address)).collect();
        // Every block ends in the scheduler and this profiler. What called those is what waits.
        if [Event::OFF_CPU, Event::RUN_QUEUE].contains(&event)
            && !raw.has_flag(profiler_common::sample_flag::RELEASER)
            && let Some(at) = frames.iter().position(is_scheduler)
        {
            frames.truncate(at);
        }
        frames
    }
}

fn is_scheduler(frame: &Frame) -> bool {
    let Naming::Table(table) = &frame.module.naming else { return false };
    matches!(table.name(frame.address), Some("schedule" | "__schedule"))
}
