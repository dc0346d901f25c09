//! Shows the unwinder one process's code, and takes its frames.

use std::{rc::Rc, sync::Arc};

use profiler_cpu::StepError;
use profiler_process::{AddressSpace, Catalog, MappedFile, Resolved};
use profiler_runtimes::{StackFrame, Visit};
use profiler_sample::{Frame, Module};
use profiler_unwind::{Code, Cursor, MachineFrame, Process, Step};

const MAX_CODE_BYTES: u64 = 64 << 10;

pub struct Walk<'a, 'visit, 'sample> {
    pub catalog: &'a mut Catalog,
    pub runtimes: &'a mut Visit<'visit, 'sample>,
    pub space: &'a AddressSpace,
    pub tid: u32,
    pub may_wait: bool,
    /// See [`RawSample::lacks_registers`](profiler_capture::RawSample::lacks_registers).
    pub lacks_registers: bool,
    pub signal_marker: &'a Arc<Module>,
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    /// Neighbouring frames are mostly in one binary.
    pub last: Option<(&'a Rc<MappedFile>, Resolved)>,
}

impl Process for Walk<'_, '_, '_> {
    type Module = Arc<Module>;

    fn find(&mut self, address: u64) -> Code<Arc<Module>> {
        let Some(file) = self.space.find(address) else { return Code::Unmapped };
        self.last.take_if(|(last, _)| !Rc::ptr_eq(last, file));
        let resolve = || (file, self.catalog.resolve(file, self.space, self.tid));
        let (_, resolved) = self.last.get_or_insert_with(resolve);
        let file_offset = file.file_offset(address);
        match resolved {
            Resolved::Binary { module, identity, unwind } => {
                match identity.layout.address_of(file_offset) {
                    Some(address) => {
                        Code::Binary { module: module.clone(), info: unwind.clone(), address }
                    }
                    None => Code::Unmapped,
                }
            }
            Resolved::Generated(module) => {
                Code::Generated { module: module.clone(), start: file.region.start }
            }
            Resolved::Unreadable(module) => {
                Code::Unreadable { module: module.clone(), file_offset }
            }
            Resolved::Pending if self.may_wait => Code::Pending,
            Resolved::Pending => Code::Unreadable { module: Catalog::give_up(file), file_offset },
        }
    }

    fn is_code(&self, address: u64) -> bool {
        self.space.find(address).is_some()
    }

    fn read_code(&self, addresses: std::ops::Range<u64>) -> Option<Vec<u8>> {
        let len = addresses.end.checked_sub(addresses.start)?;
        let mut code =
            (self.lacks_registers && len <= MAX_CODE_BYTES).then(|| vec![0; len as usize])?;
        let read = profiler_sys::read_process_memory(self.tid, addresses.start, &mut code).ok()?;
        (read == code.len()).then_some(code)
    }

    fn visit(
        &mut self,
        frame: MachineFrame<Arc<Module>>,
        cursor: &Cursor<'_>,
    ) -> Option<Result<Step, StepError>> {
        let MachineFrame { module, address, entry, ip, sp, is_signal_return } = frame;
        let mut frame = StackFrame::new(Frame::new(module, address, entry), ip, sp);
        let mut step = None;
        if is_signal_return {
            frame.frame = Frame::whole(self.signal_marker);
        } else if !frame.frame.module.is_plain_native() {
            step = self.runtimes.step(&mut frame, cursor);
        }
        self.frames.push(frame);
        step
    }
}
