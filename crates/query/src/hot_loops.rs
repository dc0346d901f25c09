//! `top --by loop`.

use profiler_profile::names::Spellings;
use rustc_hash::FxHashMap;

use crate::{
    LoopDetails, Row, View,
    attribute::Cost,
    machine_function::{MachineFunction, SourceRange},
};

pub fn rows(view: &View<'_>) -> Vec<(Row, Cost)> {
    let dictionary = &view.dictionary;
    let mut functions: FxHashMap<_, (MachineFunction<'_>, &str)> = FxHashMap::default();
    let costs = view.attribute(|at, groups| {
        let location = dictionary.location(at);
        let Some(code) = dictionary.code_at(location.module, location.address) else { return };
        let key = (location.module, code.address);
        if !functions.contains_key(&key) && !MachineFunction::has_room(code) {
            return;
        }
        let name = view.symbols.frames(at).first().map_or("", |it| &view.symbols.of(it).name);
        let (function, _) =
            functions.entry(key).or_insert_with(|| (MachineFunction::of(code), name));
        let innermost =
            function.instruction_at(location.address).and_then(|it| function.innermost[it]);
        groups.extend(function.enclosing(innermost).map(|index| (key, index)));
        groups.reverse();
    });
    let row = |(key, index)| {
        describe(&functions[&key], index, dictionary.module(key.0).name(), view.full_names)
    };
    costs
        .into_iter()
        .map(|(key, cost)| (row(key), cost))
        .take_while(|(row, _)| row.has_room())
        .collect()
}

fn describe(
    (machine, name): &(MachineFunction<'_>, &str),
    index: usize,
    module: &str,
    full_names: bool,
) -> Row {
    let ((arithmetic, vector_bits), source) =
        (machine.arithmetic(machine.own(index)), machine.source_range(index));
    let details = LoopDetails {
        last_line: source.map_or(0, |it| it.last),
        depth: machine.enclosing(Some(index)).count(),
        address: machine.address(index),
        parent_address: machine.loops[index].parent.map(|parent| machine.address(parent)),
        arithmetic: arithmetic.into(),
        vector_bits,
        machine_function: (*name).into(),
    };
    let function = source
        .map(|it| Spellings::of(&it.function.name))
        .map(|it| if full_names { it.full } else { it.short });
    let located = source.filter(SourceRange::has_lines);
    Row {
        name: located.map_or_else(|| format!("{module}+{}", details.address), |it| it.name()),
        module: module.into(),
        inlined: source.is_some_and(|it| it.inlining > 0),
        unnamed: located.is_none(),
        function: function.or(Some(format!("{module}+{:#x}", machine.code.address))),
        file: located.map(|it| it.function.file.clone()),
        line: located.map(|it| it.first),
        details: Some(details),
        ..Row::default()
    }
}
