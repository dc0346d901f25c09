//! CPython: tells the kernel where a process keeps its frames, and puts those among the native ones.

mod code;
pub mod layout;
pub mod lines;

use std::sync::Arc;

use profiler_analysis::profile::{FrameKind, Truncation};
use profiler_common::{PAGE_SIZE, Sample, python::Layout, sample_flag};
use rustc_hash::FxHashMap;

use self::code::CodeCache;
use super::{Interpreter, Output, Runtime, Stack, StackFrame};
use crate::{
    process::AddressSpace,
    sample::{Module, ModuleInfo, Naming},
    sampler::{KernelRequest, RawSample},
};

const MAX_USERS: usize = 1024;
/// The most mappings that are searched for an interpreter.
const MAX_SEARCHED: usize = 64;

#[derive(Default)]
pub struct Python {
    code: CodeCache,
    /// By user, so that no one's functions can rename another's.
    modules: FxHashMap<u32, Arc<Module>>,
    /// The image that the kernel was last told of. Its earlier samples may still be on their way.
    announced: u64,
}

impl Runtime for Python {
    fn receive(&mut self, record: &[u8], output: &mut Output) {
        self.code.receive(record);
        output.kernel.extend(self.code.make_room().then_some(KernelRequest::ResendCode));
    }

    fn glance(&mut self, of: &RawSample, space: &AddressSpace, output: &mut Output) {
        if of.header.flags & sample_flag::HAS_INTERPRETER == 0 && self.announced != of.header.image
        {
            let mut files = space.files().take(MAX_SEARCHED);
            self.announce(
                &of.header,
                files.find_map(|it| {
                    let Interpreter::Python(layout) = it.interpreter.get()?;
                    Some((it.region.start, layout))
                }),
                output,
            );
        }
    }

    fn weave(&mut self, of: &RawSample, _: &AddressSpace, stack: &mut Stack, output: &mut Output) {
        let header = &of.header;
        if header.flags & sample_flag::HAS_INTERPRETER == 0 {
            let found = stack.frames.iter().find_map(|StackFrame { frame, ip, .. }| {
                let Interpreter::Python(layout) = frame.module.interpreter?;
                let interpreters = layout.interpreters.wrapping_add(ip.wrapping_sub(frame.address));
                Some((*ip, Layout { interpreters, ..layout }))
            });
            return self.announce(header, found, output);
        }
        self.announced = 0;
        if header.flags & sample_flag::INTERPRETER_CUT != 0 {
            stack.truncation.get_or_insert(Truncation::TooDeep);
        }
        if self.modules.len() > MAX_USERS {
            self.modules.clear();
        }
        let module = self.modules.entry(header.uid).or_insert_with(|| {
            let info = ModuleInfo::named("[python]", FrameKind::Interpreted);
            Module::new(ModuleInfo { owner: header.uid, ..info }, Naming::None)
        });
        let native = std::mem::take(&mut stack.frames);
        let (mut rest, mut callers) = (native.as_slice(), Vec::new());
        // Each group is what one native call of the interpreter runs, and goes below that call.
        for group in of.interpreted.split_inclusive(|frame| frame.anchor != 0) {
            let owner = owner(rest, group.last().map_or(0, |frame| frame.anchor));
            rest = &rest[owner..];
            let frames = group.iter().filter_map(|frame| self.code.frame(frame, module));
            callers.extend(frames.map(|frame| (native.len() - rest.len(), frame)));
        }
        let mut callers = callers.into_iter().peekable();
        for (index, native) in native.into_iter().map(Some).chain([None]).enumerate() {
            while let Some((_, frame)) = callers.next_if(|(owner, _)| *owner == index) {
                stack.frames.push(StackFrame { frame, ip: 0, sp: 0 });
            }
            stack.frames.extend(native);
        }
    }
}

/// The native frame in which `anchor` lies. While the interpreter enters or leaves a call, that can
/// be none, and the nearest of its frames stands in.
fn owner(frames: &[StackFrame], anchor: u64) -> usize {
    let is_interpreter = |it: &StackFrame| it.frame.module.info.is_interpreter;
    let holder = frames.windows(2).position(|pair| (pair[0].sp..pair[1].sp).contains(&anchor));
    let holder = holder.filter(|index| is_interpreter(&frames[*index]));
    let is_beyond = frames.last().is_some_and(|last| is_interpreter(last) && anchor >= last.sp);
    let nearest = || frames.iter().position(is_interpreter).filter(|_| !is_beyond);
    holder.or_else(nearest).unwrap_or(frames.len())
}

impl Python {
    /// `found` is an address in the interpreter's code, and its layout in this process.
    fn announce(&mut self, header: &Sample, found: Option<(u64, Layout)>, output: &mut Output) {
        let Some((code, layout)) = found.filter(|_| self.announced != header.image) else { return };
        self.announced = header.image;
        let layout =
            Layout { interpreters: layout.interpreters.wrapping_sub(header.code_start), ..layout };
        // If the interpreter is in the program itself, its next runs are known from their start.
        let is_in_program =
            (header.code_start - header.code_start % PAGE_SIZE..header.code_end).contains(&code);
        let key = if is_in_program { header.program } else { header.image };
        output.kernel.push(KernelRequest::Interpreter { key, layout });
    }
}
