//! A `Method`'s name, file and lines.

use std::{ops::Range, sync::Arc};

use profiler_profile::Function;
use profiler_sample::NamedFunction;

use super::{
    encoding::{Numbers, method_name},
    layout::{Layout, MethodFields},
};
use crate::managed::{Canary, Found, Memory, Weigh, identity_of};

const HAS_LINES: u64 = 1;
const MAX_LINES: usize = 1 << 14;
const MAX_NAME: u64 = 2048;

pub struct Method {
    pub function: Arc<NamedFunction>,
    pub bytecode: Range<u64>,
    /// Sorted by bytecode index.
    lines: Box<[(u16, u16)]>,
}

impl Weigh for Method {
    fn bytes(&self) -> usize {
        let Function { name, file, .. } = &*self.function.function;
        200 + name.len() + file.len() + size_of_val(&*self.lines)
    }
}

impl Method {
    /// Any address may be tried: few lead through all these pointers to a well-formed signature.
    pub fn read(address: u64, layout: &Layout, memory: &mut Memory) -> Option<Found<Self>> {
        let (fields, mut canary) = (&layout.method, Canary::default());
        let constant = canary.word(memory, address, fields.const_method)?;
        let pool = canary.word(memory, constant, fields.pool)?;
        let class = canary.word(memory, pool, fields.pool_holder)?;
        let class_symbol = canary.word(memory, class, fields.class_name)?;
        let class_name = symbol(class_symbol, fields, memory)?;
        // A class that replaces one of the same shape gets all the same addresses, even for its name. The
        // first word of that has a random hash.
        canary.word(memory, class_symbol, 0)?;
        let body = class_symbol.wrapping_add(fields.symbol_body);
        canary.word(memory, body, (class_name.len() as u64).saturating_sub(8));
        canary.word(memory, constant, fields.name_index);

        let mut pool_text = |object: u64, index_field: u64| {
            let index = memory.u16(object, index_field).filter(|index| *index != 0)?;
            let entry = memory.pointer(pool.wrapping_add(fields.pool_entries), index * 8)?;
            // Java 8 marks some entries in their lowest bit.
            symbol(entry & !1, fields, memory)
        };
        let name = pool_text(constant, fields.name_index)?;
        let name = method_name(&class_name, &name, &pool_text(constant, fields.signature_index)?)?;
        let (is_in_pool, source_file) = fields.source_file;
        let package = &class_name[..class_name.rfind('/').map_or(0, |slash| slash + 1)];
        let file = pool_text(if is_in_pool { pool } else { class }, source_file);
        let file = file.map(|file| format!("{package}{file}")).unwrap_or_default();

        let start = constant.checked_add(fields.bytecode)?;
        let bytecode = start..start.checked_add(memory.u16(constant, fields.code_size)?)?;
        let has_lines = memory.u16(constant, fields.flags)? & HAS_LINES != 0;
        let table = Numbers::new(memory.stream(bytecode.end), layout.version).lines();
        let mut lines: Box<[_]> = table.take(if has_lines { MAX_LINES } else { 0 }).collect();
        lines.sort_unstable();

        let start_line = lines.iter().map(|(_, line)| u32::from(*line)).min().unwrap_or(0);
        let identity = identity_of((&name, &bytecode));
        let function =
            NamedFunction::new(Function { name, file, start_line, ..Function::default() });
        let (range, value) = (address..address.checked_add(1)?, Self { function, bytecode, lines });
        Some(Found { range, value, canary, identity, is_transient: false })
    }

    pub fn line_at(&self, index: u64) -> Option<u32> {
        let after = self.lines.partition_point(|(start, _)| u64::from(*start) <= index);
        Some(self.lines.get(after.checked_sub(1)?)?.1.into())
    }
}

fn symbol(address: u64, fields: &MethodFields, memory: &mut Memory) -> Option<String> {
    let len =
        memory.u16(address, fields.symbol_length).filter(|len| (1..=MAX_NAME).contains(len))?;
    let bytes = memory.bytes(address.wrapping_add(fields.symbol_body), len as usize)?;
    // Java's form of UTF-8 has no zero byte.
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
