//! The names under which a library exports its functions. glibc's debug information calls `malloc`
//! `__libc_malloc`, which is not what anyone looks for.

use std::collections::HashMap;

use object::{Object, ObjectSymbol, SymbolKind, read::elf::ElfFile64};

/// By address. Read when first needed.
#[derive(Default)]
pub struct Exports(Option<HashMap<u64, String>>);

impl Exports {
    /// The plainest name of the function that begins at `address`.
    pub fn at(&mut self, binary: &[u8], address: u64) -> Option<&str> {
        self.0
            .get_or_insert_with(|| read(binary).unwrap_or_default())
            .get(&address)
            .map(String::as_str)
    }
}

fn read(binary: &[u8]) -> Option<HashMap<u64, String>> {
    let file = ElfFile64::<object::LittleEndian>::parse(binary).ok()?;
    let functions =
        file.dynamic_symbols().filter(|it| it.is_definition() && it.kind() == SymbolKind::Text);
    let mut names: Vec<(u64, &str)> =
        functions.filter_map(|it| Some((it.address(), it.name().ok()?))).collect();
    // The last of each address stays.
    names.retain(|(_, name)| !name.starts_with("_Z"));
    names.sort_by_key(|(_, name)| std::cmp::Reverse((name.starts_with('_'), name.len(), *name)));
    Some(names.into_iter().map(|(address, name)| (address, name.into())).collect())
}
