//! Functions as the user sees them: demangled, merged where they are one, distinct where not.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Shaping, outlined::Outlined};
use crate::{
    Profile,
    names::Spellings,
    profile::{FrameKind, Function, FunctionId, LocationId, ModuleId},
};

pub struct Symbol {
    /// The shortest spelling that no other function of the module shares.
    pub name: String,
    pub spellings: Spellings,
    /// One of the modules with this file name; builds of one binary share their symbols.
    pub module: ModuleId,
    pub kind: FrameKind,
}

/// One function's part in a location.
#[derive(Clone, Copy)]
pub struct Frame {
    pub symbol: u32,
    /// `None` for code without a name.
    pub function: Option<FunctionId>,
    pub line: u32,
    pub inlined: bool,
}

pub struct Symbols {
    pub all: Vec<Symbol>,
    frames: Vec<Frame>,
    /// Location `n` has the frames from `starts[n]` to `starts[n + 1]`.
    starts: Vec<usize>,
}

impl Symbols {
    /// Covers the locations that samples use. The others have no frames.
    pub fn new(profile: &Profile, shaping: &Shaping) -> Self {
        let used = used_locations(profile);
        let mut symbols: IndexMap<(&str, String), Symbol, FxBuildHasher> = IndexMap::default();
        let mut intern = |module: ModuleId, spellings: Spellings| {
            let (file, kind) = (profile.module(module).name(), profile.module(module).kind);
            let entry = symbols.entry((file, spellings.full.clone()));
            let index = entry.index() as u32;
            entry.or_insert(Symbol { name: String::new(), spellings, module, kind });
            index
        };
        let outlined = Outlined::new(profile);
        let declarations = declarations_by_name(profile, &used);
        let has_namesake = |module: ModuleId, function: &Function| {
            declarations.get(&(module, function.name.as_str())).is_some_and(Option::is_none)
                && function.start_line != 0
        };
        let mut known: FxHashMap<(ModuleId, FunctionId), u32> = FxHashMap::default();
        let (mut frames, mut starts) = (Vec::new(), vec![0]);
        for (location, used) in profile.locations.iter().zip(used) {
            if used && location.lines.is_empty() {
                let symbol = intern(location.module, Spellings::of(&profile.placeholder(location)));
                frames.push(Frame { symbol, function: None, line: 0, inlined: false });
            }
            let shown = if !used {
                0
            } else if shaping.no_inline {
                1
            } else {
                usize::MAX
            };
            for (depth, line) in location.lines.iter().rev().take(shown).enumerate() {
                let symbol = *known.entry((location.module, line.function)).or_insert_with(|| {
                    let function = profile.function(line.function);
                    let spellings = match outlined.name(location.module, line.function) {
                        Some(spellings) => spellings,
                        None if has_namesake(location.module, function) => {
                            Spellings::of(&with_declaration(function))
                        }
                        None => Spellings::of(&function.name),
                    };
                    intern(location.module, spellings)
                });
                let function = Some(line.function);
                frames.push(Frame { symbol, function, line: line.line, inlined: depth > 0 });
            }
            starts.push(frames.len());
        }
        let mut all: Vec<Symbol> = symbols.into_values().collect();
        choose_names(&mut all, profile, shaping.full_names);
        Self { all, frames, starts }
    }

    /// Outermost first.
    pub fn frames(&self, location: LocationId) -> &[Frame] {
        &self.frames[self.starts[location.index()]..self.starts[location.index() + 1]]
    }

    pub fn of(&self, frame: &Frame) -> &Symbol {
        &self.all[frame.symbol as usize]
    }
}

/// Where each unmangled name is declared, or `None` if in several places. Such functions are
/// `static` ones in C, and inlined local overloads and lambdas in C++.
fn declarations_by_name<'a>(
    profile: &'a Profile,
    used: &[bool],
) -> FxHashMap<(ModuleId, &'a str), Option<(u32, &'a str)>> {
    let mut lines = FxHashMap::default();
    let mut visited = FxHashSet::default();
    for (location, _) in profile.locations.iter().zip(used).filter(|(_, used)| **used) {
        for line in
            location.lines.iter().filter(|it| visited.insert((location.module, it.function)))
        {
            let Function { name, start_line, file } = profile.function(line.function);
            // A native function's file is that of the line, which a macro can put elsewhere.
            let is_native = profile.module(location.module).kind == FrameKind::Native;
            let place = (*start_line, if is_native { "" } else { file.as_str() });
            // Go gives a wrapper the name of the function that it wraps.
            if *start_line != 0
                && file != "<autogenerated>"
                && !name.starts_with("_Z")
                && !name.starts_with("_R")
            {
                let known = lines.entry((location.module, name.as_str())).or_insert(Some(place));
                *known = known.filter(|known| *known == place);
            }
        }
    }
    lines
}

fn with_declaration(function: &Function) -> String {
    // Every Python package has a file of this name.
    let depth = if function.file_name() == "__init__.py" { 1 } else { 0 };
    let start = function.file.rmatch_indices('/').nth(depth).map_or(0, |(at, _)| at + 1);
    format!("{} ({}:{})", function.name, &function.file[start..], function.start_line)
}

fn used_locations(profile: &Profile) -> Vec<bool> {
    let mut stacks = vec![false; profile.stacks.len()];
    let mut locations = vec![false; profile.locations.len()];
    for sample in &profile.samples {
        stacks[sample.stack.index()] = true;
    }
    for (index, node) in profile.stacks.iter().enumerate().skip(1).rev() {
        if stacks[index] {
            stacks[node.parent.index()] = true;
            locations[node.location.index()] = true;
        }
    }
    locations
}

fn choose_names(symbols: &mut [Symbol], profile: &Profile, full_names: bool) {
    fn candidates(symbol: &Symbol) -> [&str; 2] {
        [&symbol.spellings.short, &symbol.spellings.with_parameters]
    }
    let module = |symbol: &Symbol| profile.module(symbol.module).name();
    let mut uses: FxHashMap<(usize, &str, &str), u32> = FxHashMap::default();
    for symbol in symbols.iter() {
        for (length, name) in candidates(symbol).into_iter().enumerate() {
            *uses.entry((length, module(symbol), name)).or_default() += 1;
        }
    }
    let choose = |symbol: &Symbol| {
        let mut shorter = candidates(symbol).into_iter().enumerate().filter(|_| !full_names);
        let unique = shorter.find(|(length, name)| uses[&(*length, module(symbol), *name)] == 1);
        unique.map_or(symbol.spellings.full.as_str(), |(_, name)| name).to_owned()
    };
    let names: Vec<String> = symbols.iter().map(choose).collect();
    for (symbol, name) in symbols.iter_mut().zip(names) {
        symbol.name = name;
    }
}
