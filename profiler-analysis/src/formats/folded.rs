//! Folded stacks: `main;solve;relax 42`, outermost frame first, with a count of samples.

use std::{collections::BTreeMap, fmt::Write};

use rustc_hash::FxHashMap;

use super::{FormatError, NO_STACK, is_marker};
use crate::{
    Profile,
    profile::{Labels, LocationId, Meta, Module, ProfileBuilder, Sample, StackId, Unit},
    query::View,
    text::printable,
};

const SAMPLE_TYPE: &str = "samples";

/// Each stack as it is written, with its count.
pub(super) fn stacks(view: &View) -> BTreeMap<String, i64> {
    let mut by_stack: FxHashMap<StackId, i64> = FxHashMap::default();
    for sample in view.profile.samples() {
        let value = view.profile.meta.width(sample);
        let sum = by_stack.entry(sample.stack).or_default();
        *sum = sum.saturating_add(value);
    }
    let mut lines: BTreeMap<String, i64> = BTreeMap::new();
    for (stack, value) in by_stack {
        let names = view.names(stack).into_iter().map(|name| printable(name).replace(';', ":"));
        let line = names.reduce(|line, name| line + ";" + &name);
        let sum = lines.entry(line.unwrap_or_else(|| NO_STACK.into())).or_default();
        *sum = sum.saturating_add(value);
    }
    lines
}

pub fn write(view: &View) -> Vec<u8> {
    let mut text = String::new();
    for (line, value) in stacks(view) {
        _ = writeln!(text, "{line} {value}");
    }
    text.into_bytes()
}

pub fn read(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, FormatError> {
    if let Some(wanted) = sample_type.filter(|wanted| *wanted != SAMPLE_TYPE) {
        let available = vec![SAMPLE_TYPE.into()];
        return Err(FormatError::NoSuchSampleType { wanted: wanted.into(), available });
    }
    let text = String::from_utf8_lossy(bytes);
    let mut builder = ProfileBuilder::default();
    let labels = builder.labels(Labels::default());
    let mut locations: FxHashMap<&str, LocationId> = FxHashMap::default();
    let (mut lines, mut with_frames, mut with_two_counts) = (0, 0, 0);
    for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
        // Concatenated files have a byte order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (frames, count) =
            split_count(line).map_err(|cause| FormatError::BadLine { line: index + 1, cause })?;
        lines += 1;
        with_frames += usize::from(!frames.is_empty());
        with_two_counts +=
            usize::from(split_count(frames.trim_end()).is_ok_and(|(rest, _)| !rest.is_empty()));
        let frames = if frames.is_empty() { NO_STACK } else { frames };
        let mut stack = StackId::EMPTY;
        for name in frames.split(';').map(str::trim).filter(|name| !name.is_empty()) {
            let location = *locations.entry(name).or_insert_with(|| {
                if is_marker(name) {
                    builder.marker(name)
                } else {
                    builder.named_location(Module::default(), name)
                }
            });
            stack = builder.stack(stack, location);
        }
        builder.sample(Sample { stack, labels, count: count.unsigned_abs(), value: count });
    }
    if lines == 0 {
        return Err(FormatError::Empty);
    } else if with_frames == 0 {
        return Err(FormatError::Foreign("a list of numbers"));
    } else if lines > 1 && with_two_counts == lines {
        return Err(FormatError::Foreign(
            "a difference with two counts a line (give `diff` the two profiles)",
        ));
    }
    builder.finish(Meta::new(SAMPLE_TYPE, Unit::Count)).ok_or(FormatError::Overflow)
}

fn split_count(line: &str) -> Result<(&str, i64), String> {
    let excerpt = |text: &str| text.chars().take(40).collect::<String>();
    let (frames, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    // `1.000` could be one or a thousand.
    match count.strip_suffix(".0").unwrap_or(count).parse() {
        Ok(count) => Ok((frames, count)),
        Err(_) => Err(format!("it ends in {:?}, not in a whole number", excerpt(count))),
    }
}
