//! Names the functions that compilers make of OpenMP constructs: `relax [omp solver.c:12]`.

use rustc_hash::FxHashMap;

use crate::{
    Profile,
    names::Spellings,
    parallel::{Part, outlined_from},
    profile::{Function, FunctionId, ModuleId},
};

/// One function has a [`Function`] for each file that its lines are in.
type Key<'a> = (ModuleId, &'a str, u32);

pub struct Outlined<'a> {
    profile: &'a Profile,
    names: FxHashMap<Key<'a>, Spellings>,
}

impl<'a> Outlined<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let is_outlined: Vec<bool> =
            profile.functions.iter().map(|it| outlined_from(&it.name).is_some()).collect();
        let mut found: FxHashMap<Key<'a>, (&Function, Option<FunctionId>)> = FxHashMap::default();
        if is_outlined.contains(&true) {
            // Where the name does not tell the parent, the nearest of the user's callers is it. Stacks
            // may disagree, and then the one wins that begins closest above the construct.
            let parts = profile.map_locations(|location| profile.part(location));
            profile.fold_stacks(None, |mut caller, at| {
                let location = profile.location(at);
                for line in location.lines.iter().rev().filter(|_| parts[at.index()] == Part::User)
                {
                    let function = profile.function(line.function);
                    if is_outlined[line.function.index()] {
                        let key = (location.module, function.name.as_str(), function.start_line);
                        let (_, parent) = found.entry(key).or_insert((function, None));
                        let rank = |caller: Option<FunctionId>| {
                            let Function { file, start_line, .. } = profile.function(caller?);
                            let is_above =
                                *file == function.file && *start_line <= function.start_line;
                            Some(is_above.then_some(start_line))
                        };
                        if rank(caller) > rank(*parent) {
                            *parent = caller;
                        }
                    } else {
                        caller = Some(line.function);
                    }
                }
                caller
            });
        }
        let names = found.into_iter().map(|(key, (function, caller))| {
            (key, spell(function, caller.map_or("", |caller| &profile.function(caller).name)))
        });
        Self { profile, names: names.collect() }
    }

    pub fn name(&self, module: ModuleId, function: FunctionId) -> Option<Spellings> {
        let Function { name, start_line, .. } = self.profile.function(function);
        self.names.get(&(module, name, *start_line)).cloned()
    }
}

fn spell(function: &Function, caller: &str) -> Spellings {
    let parent = outlined_from(&function.name).filter(|it| !it.is_empty()).unwrap_or(caller);
    let place = if function.start_line == 0 {
        let number = function.name.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        format!("#{number:0>1}")
    } else {
        format!("{}:{}", function.file_name(), function.start_line)
    };
    let Spellings { short, with_parameters, full } = Spellings::of(parent);
    let [short, with_parameters, full] = [short, with_parameters, full]
        .map(|name| format!("{name} [omp {place}]").trim_start().into());
    Spellings { short, with_parameters, full }
}
