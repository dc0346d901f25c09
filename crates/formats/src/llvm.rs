//! LLVM's text sample profile, for `clang -fprofile-sample-use`.
//!
//! Lines count from their function's declaration, and inlined calls nest under their call site.
//! Without branch records, a line's count is that of its most sampled instruction, and a call's is
//! the samples taken beneath it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use profiler_profile::{FrameKind, Function, Line, memory, symbols::NamedProfile};

/// LLVM keeps 16 bits of an offset, so that a line before the declaration wraps around.
const OFFSET_MASK: u32 = 0xffff;

/// About what a line, an inlined call or a callee takes in these tables.
const ENTRY_BYTES: usize = 512;

#[derive(Default)]
struct Body<'a> {
    /// By offset: the count, and the counts of the functions called there.
    lines: BTreeMap<u32, (u64, BTreeMap<&'a str, u64>)>,
    inlined: BTreeMap<(u32, &'a str), Body<'a>>,
}

impl Body<'_> {
    fn total(&self) -> u64 {
        let own = self.lines.values().map(|(count, _)| *count);
        own.chain(self.inlined.values().map(Body::total)).fold(0, u64::saturating_add)
    }

    fn write(&self, indent: usize, out: &mut dyn Write) -> io::Result<()> {
        for (offset, (count, calls)) in &self.lines {
            write!(out, "{:indent$}{offset}: {count}", "")?;
            calls.iter().try_for_each(|(name, count)| write!(out, " {name}:{count}"))?;
            writeln!(out)?;
        }
        for ((offset, name), body) in &self.inlined {
            writeln!(out, "{:indent$}{offset}: {name}:{}", "", body.total())?;
            body.write(indent + 1, out)?;
        }
        Ok(())
    }
}

/// Whether LLVM could know the function, and the format can carry its name.
fn is_usable(function: &Function) -> bool {
    let is_symbol = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
    function.start_line != 0
        && function.name.starts_with(|c: char| !c.is_ascii_digit())
        && function.name.chars().all(is_symbol)
}

/// Returns whether any function has the debug information that it takes to be written.
pub fn write_to(named: &NamedProfile, out: &mut dyn Write) -> io::Result<bool> {
    const MAX_INLINING: usize = 128;
    let profile = &named.profile;
    let (mut own, mut below) =
        (vec![0_u64; profile.locations().len()], vec![0_u64; profile.part.stacks.len()]);
    for sample in profile.part.samples.iter().filter(|sample| sample.stack.index() != 0) {
        let (stack, location) =
            (sample.stack.index(), profile.part.stacks[sample.stack.index()].location.index());
        own[location] = own[location].saturating_add(sample.count);
        below[stack] = below[stack].saturating_add(sample.count);
    }
    let outermost = |location: usize| {
        profile.locations()[location]
            .lines
            .last()
            .map(|it| profile.function(it.function))
            .filter(|it| is_usable(it))
    };
    let mut calls: Vec<BTreeMap<&str, u64>> = vec![BTreeMap::new(); profile.locations().len()];
    for (index, node) in profile.part.stacks.iter().enumerate().skip(1).rev() {
        let (parent, count) = (node.parent.index(), below[index]);
        below[parent] = below[parent].saturating_add(count);
        if let Some(callee) = outermost(node.location.index()).filter(|_| parent != 0 && count > 0)
        {
            memory::reserve(ENTRY_BYTES)?;
            let sum = calls[profile.part.stacks[parent].location.index()]
                .entry(&callee.name)
                .or_default();
            *sum = sum.saturating_add(count);
        }
    }

    let offset = |line: &Line| {
        line.line.wrapping_sub(profile.function(line.function).start_line) & OFFSET_MASK
    };
    let mut functions: BTreeMap<&str, Body<'_>> = BTreeMap::new();
    for (index, (location, calls)) in profile.locations().iter().zip(calls).enumerate() {
        let is_native = profile.module(location.module).kind == FrameKind::Native
            && location.lines.len() <= MAX_INLINING;
        let is_known = location
            .lines
            .iter()
            .all(|it| it.line != 0 && is_usable(profile.function(it.function)));
        let Some(function) = outermost(index)
            .filter(|_| is_native && is_known && (own[index] > 0 || !calls.is_empty()))
        else {
            continue;
        };
        memory::reserve(ENTRY_BYTES * location.lines.len())?;
        let body = location.lines.windows(2).rev().fold(
            functions.entry(&function.name).or_default(),
            |body, pair| {
                body.inlined
                    .entry((offset(&pair[1]), &profile.function(pair[0].function).name))
                    .or_default()
            },
        );
        let (count, targets) = body.lines.entry(offset(&location.lines[0])).or_default();
        // A line that leads to hot code must not look cold.
        *count = calls.values().copied().chain([*count, own[index]]).max().unwrap_or(0);
        for (name, more) in calls {
            let sum = targets.entry(name).or_default();
            *sum = sum.saturating_add(more);
        }
    }
    for (name, body) in &functions {
        writeln!(out, "{name}:{}:0", body.total())?;
        body.write(1, out)?;
    }
    Ok(!functions.is_empty())
}
