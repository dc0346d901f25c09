//! Gives addr2line one compilation unit at a time. Given a whole file, it parses the abbreviations and the list of
//! files of every unit, which for the C library takes three times the memory of the DWARF itself.

use std::sync::Arc;

use addr2line::Context;
use gimli::{Dwarf, Reader as _, Section as _, UnitHeader};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::dwarf::Reader;

pub struct Contexts {
    dwarf: Arc<Dwarf<Reader>>,
    /// The offset of each address's unit, if `.debug_aranges` lists every unit and no address twice.
    index: Option<RangeMap<u64, usize>>,
    /// By offset. `None` for a unit that cannot be read alone.
    units: FxHashMap<usize, Option<Context<Reader>>>,
    whole: Option<Context<Reader>>,
}

impl Contexts {
    pub fn new(dwarf: Arc<Dwarf<Reader>>) -> gimli::Result<Self> {
        let index = read_index(&dwarf).ok().flatten().filter(|_| dwarf.sup().is_none());
        let whole = index.is_none().then(|| Context::from_arc_dwarf(dwarf.clone())).transpose()?;
        Ok(Self { dwarf, index, units: FxHashMap::default(), whole })
    }

    /// `None` if no unit has the address.
    pub fn at(&mut self, address: u64) -> gimli::Result<Option<&Context<Reader>>> {
        if let Some(index) = &self.index {
            let Some(&offset) = index.get(&address) else { return Ok(None) };
            let read = || read_alone(&self.dwarf, offset).ok().flatten();
            if let Some(context) = self.units.entry(offset).or_insert_with(read) {
                return Ok(Some(context));
            }
        }
        if self.whole.is_none() {
            self.whole = Some(Context::from_arc_dwarf(self.dwarf.clone())?);
        }
        Ok(self.whole.as_ref())
    }
}

fn read_index(dwarf: &Dwarf<Reader>) -> gimli::Result<Option<RangeMap<u64, usize>>> {
    let (mut index, mut listed) = (RangeMap::new(), Vec::new());
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next()? {
        let (offset, mut entries) = (header.debug_info_offset().0, header.entries());
        listed.push(offset);
        while let Some(entry) = entries.next()? {
            let gimli::Range { begin, end } = entry.range();
            if begin < end {
                if index.overlaps(&(begin..end)) {
                    return Ok(None);
                }
                index.insert(begin..end, offset);
            }
        }
    }
    listed.sort_unstable();
    let mut units = dwarf.units();
    while let Some(header) = units.next()? {
        if listed.binary_search(&header.offset().0).is_err() {
            return Ok(None);
        }
    }
    Ok(Some(index))
}

/// `None` if the unit refers to another, as after link-time optimization.
fn read_alone(dwarf: &Dwarf<Reader>, offset: usize) -> gimli::Result<Option<Context<Reader>>> {
    let header = dwarf.debug_info.header_from_offset(gimli::DebugInfoOffset(offset))?;
    if refers_to_others(dwarf, &header)? {
        return Ok(None);
    }
    let mut rest = dwarf.debug_info.reader().clone();
    rest.skip(offset)?;
    let (unit, nothing) = (rest.split(header.length_including_self())?, rest.split(0)?);
    let alone = Dwarf {
        debug_info: unit.into(),
        debug_aranges: nothing.clone().into(),
        debug_abbrev: dwarf.debug_abbrev.clone(),
        debug_addr: dwarf.debug_addr.clone(),
        debug_line: dwarf.debug_line.clone(),
        debug_line_str: dwarf.debug_line_str.clone(),
        debug_str: dwarf.debug_str.clone(),
        debug_str_offsets: dwarf.debug_str_offsets.clone(),
        ranges: dwarf.ranges.clone(),
        ..Dwarf::load(|_| gimli::Result::Ok(nothing.clone()))?
    };
    Context::from_dwarf(alone).map(Some)
}

fn refers_to_others(dwarf: &Dwarf<Reader>, header: &UnitHeader<Reader>) -> gimli::Result<bool> {
    let abbreviations = dwarf.abbreviations(header)?;
    let mut entries = header.entries_raw(&abbreviations, None)?;
    while !entries.is_empty() {
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        let mut forms = abbreviation.attributes().iter().map(|it| it.form());
        if forms.any(|it| matches!(it, gimli::DW_FORM_ref_addr | gimli::DW_FORM_indirect)) {
            return Ok(true);
        }
        entries.skip_attributes(abbreviation.attributes())?;
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::{fs::File, path::Path, process::Command};

    use super::*;
    use crate::helper::{dwarf::sections, mapped::Mapped};

    fn frames(context: Option<&Context<Reader>>, address: u64) -> Vec<String> {
        let Some(context) = context else { return Vec::new() };
        let mut found = context.find_frames(address).skip_all_loads().unwrap();
        let describe = |frame: addr2line::Frame<'_, Reader>| {
            let name = frame.function.map(|it| it.raw_name().unwrap().into_owned());
            format!("{name:?} {:?}", frame.location.map(|it| (it.file, it.line)))
        };
        std::iter::from_fn(|| found.next().unwrap()).map(describe).collect()
    }

    /// Returns the contexts, and how many addresses are in inlined functions.
    fn compare_with_whole(path: &Path, step: usize) -> (Contexts, usize) {
        let file = Mapped::of(File::open(path).expect("THIS TEST CANNOT RUN")).unwrap();
        #[expect(clippy::arc_with_non_send_sync, reason = "addr2line takes an Arc")]
        let dwarf = Arc::new(Dwarf::load(sections(&file, false)).unwrap());
        let whole = Context::from_arc_dwarf(dwarf.clone()).unwrap();
        let (mut contexts, mut inlined) = (Contexts::new(dwarf).unwrap(), 0);
        for code in file.elf().unwrap().code_sections() {
            for address in (code.address..code.address + code.memory_size).step_by(step) {
                let expected = frames(Some(&whole), address);
                assert_eq!(frames(contexts.at(address).unwrap(), address), expected);
                inlined += usize::from(expected.len() > 1);
            }
        }
        (contexts, inlined)
    }

    #[test]
    fn the_c_library_is_never_parsed_whole() {
        let library = format!("/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH);
        let id = Mapped::of(File::open(library).unwrap()).unwrap().elf().unwrap().build_id();
        let path =
            Path::new("/usr/lib/debug").join(crate::debug_files::build_id_path(&id).unwrap());
        let (contexts, inlined) = compare_with_whole(&path, 97);
        assert!(contexts.whole.is_none() && inlined > 1000, "{inlined}");
    }

    #[test]
    fn a_function_that_is_inlined_from_another_unit_keeps_its_name_with_tools() {
        let folder = tempfile::tempdir().unwrap();
        let script = "echo 'int f(int n) { return n * n; }' > a.c
            echo 'int f(int); __attribute__((noinline)) int g(int n) { return f(n) + 1; }' > b.c
            echo 'int g(int); int main(int n) { return g(n) + 1; } ' > c.c
            echo '__attribute__((used)) int kept(void) { return 1; }' >> a.c
            clang -w -O2 -g -gdwarf-aranges -flto -fuse-ld=lld -Wl,-mllvm,-generate-arange-section a.c b.c c.c";
        let built = Command::new("sh").args(["-ec", script]).current_dir(&folder).status();
        assert!(built.unwrap().success(), "THIS TEST CANNOT RUN");
        let (contexts, inlined) = compare_with_whole(&folder.path().join("a.out"), 1);
        assert!(inlined > 0 && contexts.index.is_some() && contexts.whole.is_some());
    }
}
