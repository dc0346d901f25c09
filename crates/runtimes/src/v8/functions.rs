//! A function's name and script, from its `SharedFunctionInfo`.

use std::sync::Arc;

use profiler_binary::open::Root;
use profiler_common::v8::SCRIPT_ID;
use profiler_profile::Function;
use profiler_sample::NamedFunction;
use profiler_sys::SECOND;

use super::{
    heap::{self, field, field_of_type, small_integer, type_of},
    layout::Layout,
    positions::Position,
};
use crate::managed::{Cache, Canary, Found, Memory, Weigh, identity_of};

const SCRIPT_SOURCE: u64 = 8;
const SCRIPT_NAME: u64 = 16;
const SCRIPT_FIRST_LINE: u64 = 24;
const MAX_LINES: usize = 500_000;
/// A scope with this many variables keeps their names in a table of their own.
const MAX_NAMES_IN_SCOPE: u64 = 75;

struct Script {
    file: String,
    /// `None` if its source could not be read.
    line_starts: Option<Vec<u32>>,
    first_line: u32,
    /// Code that is made from a string may be meant to run once. That is ruled out when it has lasted.
    transient_until: u64,
}

impl Weigh for Script {
    fn bytes(&self) -> usize {
        self.file.len() + self.line_starts.as_ref().map_or(0, |it| 4 * it.len())
    }
}

impl Script {
    fn read(address: u64, memory: &mut Memory) -> Option<Found<Self>> {
        let mut canary = Canary::default();
        canary.word(memory, address, 0)?;
        let identity = canary.word(memory, address, SCRIPT_ID)?;
        let name = field(memory, address, SCRIPT_NAME)
            .and_then(|it| heap::name(memory, it))
            .unwrap_or_default();
        let file = match name.strip_prefix("file://") {
            Some(path) => {
                percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned()
            }
            None => name,
        };
        // Code from a string may be given any name.
        let exists =
            || Root::of_thread(memory.pid).is_some_and(|it| it.open(file.as_ref()).is_ok());
        let is_file = file.starts_with("node:") || (file.starts_with('/') && exists());
        let source = field(memory, address, SCRIPT_SOURCE);
        let value = Self {
            file,
            line_starts: source.and_then(|source| heap::line_starts(memory, source, MAX_LINES)),
            first_line: ((memory.word(address, SCRIPT_FIRST_LINE)? >> 32) as u32).wrapping_add(1),
            transient_until: if is_file { 0 } else { memory.now() + SECOND },
        };
        Some(Found { range: address..address + 8, value, canary, identity, is_transient: false })
    }

    fn line_at(&self, offset: u64) -> Option<u32> {
        let before =
            self.line_starts.as_ref()?.partition_point(|start| u64::from(*start) <= offset);
        Some(self.first_line.wrapping_add(before as u32))
    }
}

#[derive(Clone)]
pub struct Shared {
    pub function: Arc<NamedFunction>,
    script: u64,
    /// The same for as long as the function lives, wherever it is moved.
    pub identity: u64,
    transient_until: u64,
}

impl Weigh for Shared {
    fn bytes(&self) -> usize {
        200 + self.function.function.name.len() + self.function.function.file.len()
    }
}

impl Shared {
    pub fn is_transient(&self, memory: &Memory) -> bool {
        memory.now() < self.transient_until
    }

    pub fn is_made_from_string(&self) -> bool {
        self.transient_until != 0
    }
}

#[derive(Default)]
pub struct Functions {
    shared: Cache<Shared>,
    scripts: Cache<Script>,
}

impl Functions {
    pub fn trim(&mut self, bytes: usize) -> usize {
        let scripts = self.scripts.trim(bytes / 3 * 2);
        scripts + self.shared.trim(bytes - scripts)
    }

    /// Adds to `canary` what shows that the function is still there.
    pub fn canary(
        address: u64,
        layout: &Layout,
        canary: &mut Canary,
        memory: &mut Memory,
    ) -> Option<u64> {
        canary.word(memory, address, layout.shared_name)?;
        let mut script = heap::object(canary.word(memory, address, layout.shared_script)?)?;
        // In version 11, a debugger or a tool for coverage puts a record of its own in between.
        if type_of(memory, script)? != layout.types.script {
            script = (2..5)
                .find_map(|slot| field_of_type(memory, script, slot * 8, layout.types.script))?;
        }
        canary.word(memory, script, SCRIPT_ID).map(|_| script)
    }

    /// For a `SharedFunctionInfo` that a frame's code refers to.
    pub fn get(&mut self, address: u64, layout: &Layout, memory: &mut Memory) -> Option<Shared> {
        let read = |memory: &mut Memory| {
            type_of(memory, address).filter(|it| *it == layout.types.shared)?;
            let mut canary = Canary::default();
            let script_address = Self::canary(address, layout, &mut canary, memory)?;
            let literal = memory.u32(address, layout.shared_literal_id)?;
            let identity = identity_of((memory.word(script_address, SCRIPT_ID)?, literal));
            let scope =
                field_of_type(memory, address, layout.shared_name, layout.types.scope_info)?;
            let (name, start) = match literal {
                0 => ("(top level)".into(), Some(0)),
                _ => name_and_start(scope, layout, memory)?,
            };
            let script = self
                .scripts
                .get_held(script_address, memory, |it| Script::read(script_address, it))?;
            let function = NamedFunction::new(Function {
                name: if name.is_empty() { "(anonymous)".into() } else { name },
                file: script.file.clone(),
                start_line: start.and_then(|start| script.line_at(start)).unwrap_or(0),
                ..Function::default()
            });
            let value = Shared {
                function,
                script: script_address,
                identity,
                transient_until: script.transient_until,
            };
            Some(Found {
                range: address..address + 8,
                value,
                canary,
                identity,
                is_transient: false,
            })
        };
        self.shared.get_held(address, memory, read).cloned()
    }

    pub fn line_at(
        &mut self,
        shared: &Shared,
        position: Position,
        memory: &mut Memory,
    ) -> Option<u32> {
        let script =
            self.scripts.get_held(shared.script, memory, |it| Script::read(shared.script, it))?;
        script.line_at(position.offset()?)
    }
}

/// After a function's variables come its own name, a slot number, and the name that was inferred from
/// where it stands, such as `exports.total`. Its position is before or after all that.
fn name_and_start(
    scope: u64,
    layout: &Layout,
    memory: &mut Memory,
) -> Option<(String, Option<u64>)> {
    const COUNT: u64 = 2;
    let slot = |index: u64| 8 + index * 8;
    let count = small_integer(memory.word(scope, slot(COUNT))?)?;
    let own = layout.scope_variables + count + if count < MAX_NAMES_IN_SCOPE { count } else { 1 };
    let mut name =
        |index: u64| field(memory, scope, slot(index)).and_then(|it| heap::name(memory, it));
    let name = name(own).filter(|it| !it.is_empty()).or_else(|| name(own + 2)).unwrap_or_default();
    let start = if layout.scope_variables > COUNT + 1 { COUNT + 1 } else { own + 3 };
    Some((name, small_integer(memory.word(scope, slot(start))?)))
}
