//! Folded stacks: `main;solve;relax 42`, outermost frame first, with a count of samples.

use std::io::{self, Write};

use profiler_profile::{
    Labels, LocationId, Meta, Module, Profile, ProfileBuilder, ReadError, Sample, StackId, Unit,
    marker::{NO_STACK, is_marker},
    symbols::NamedProfile,
};
use rustc_hash::FxHashMap;

use crate::{
    FormatError,
    name_tree::{NameTree, below},
};

const SAMPLE_TYPE: &str = "samples";
/// Each line repeats its callers, so the text grows with the square of the depth.
const MAX_BYTES: u64 = 4 << 30;

/// A node's own line, or the lines that go on from it.
#[derive(Clone, Copy)]
struct Entry {
    node: u32,
    goes_on: bool,
}

pub fn write(named: &NamedProfile) -> Vec<u8> {
    crate::in_memory(|out| write_to(named, out))
}

/// The lines are sorted. Only one is in memory at a time.
pub fn write_to(named: &NamedProfile, out: &mut dyn Write) -> io::Result<()> {
    let (mut tree, meta) = (NameTree::default(), &named.profile.meta);
    let samples = tree.add(named)?;
    let (sums, entries) = (tree.sums(&samples), sorted_entries(&tree, &samples));
    check_size(&tree, &entries)?;

    let entries_below = |node: usize| below(&entries, node, |it| tree.parent(it.node as usize));
    // For each frame of the line: the entries that are left at its depth, and where its name begins.
    let (mut pending, mut line) = (vec![(entries_below(0), 0)], String::new());
    while let Some((siblings, start)) = pending.last_mut() {
        let Some(Entry { node, goes_on }) = siblings.next().map(|index| entries[index]) else {
            pending.pop();
            continue;
        };
        let node = node as usize;
        line.truncate(*start);
        line.push_str(&tree.names[tree.name_of(node)]);
        if goes_on {
            line.push(';');
            pending.push((entries_below(node), line.len()));
        } else if meta.is_fractional {
            writeln!(out, "{line} {}", meta.present(sums[node]))?;
        } else {
            writeln!(out, "{line} {}", sums[node])?;
        }
    }
    Ok(())
}

/// By parent, and then in the order of their text.
fn sorted_entries(tree: &NameTree, samples: &[(usize, i64)]) -> Vec<Entry> {
    let (mut has_line, mut goes_on) = (vec![false; tree.len()], vec![false; tree.len()]);
    samples.iter().for_each(|(node, _)| has_line[*node] = true);
    let mut entries = Vec::new();
    for node in (1..tree.len()).rev() {
        goes_on[tree.parent(node)] |= has_line[node] || goes_on[node];
        let entry = |goes_on: bool| Entry { node: node as u32, goes_on };
        entries.extend(has_line[node].then(|| entry(false)));
        entries.extend(goes_on[node].then(|| entry(true)));
    }
    let parent = |entry: &Entry| tree.parent(entry.node as usize);
    let text = |entry: &Entry| {
        let name = &tree.names[tree.name_of(entry.node as usize)];
        name.bytes().chain(entry.goes_on.then_some(b';'))
    };
    entries.sort_unstable_by(|a, b| parent(a).cmp(&parent(b)).then_with(|| text(a).cmp(text(b))));
    entries
}

fn check_size(tree: &NameTree, entries: &[Entry]) -> Result<(), ReadError> {
    let mut lengths = vec![0_u64; tree.len()];
    for node in 1..tree.len() {
        lengths[node] =
            lengths[tree.parent(node)] + tree.names[tree.name_of(node)].len() as u64 + 1;
    }
    let lines = entries.iter().filter(|it| !it.goes_on).map(|it| lengths[it.node as usize]);
    if lines.fold(0, u64::saturating_add) > MAX_BYTES {
        Err(ReadError::TooLong("4 GiB"))
    } else {
        Ok(())
    }
}

pub fn read(bytes: &[u8], sample_type: Option<&str>) -> Result<Profile, FormatError> {
    FormatError::unless_among(sample_type, &[SAMPLE_TYPE])?;
    let text = String::from_utf8_lossy(bytes);
    let Lines { stacks, stray } = Lines::split(&text)?;
    let mut meta = Meta::new(SAMPLE_TYPE, Unit::Count);
    meta.is_fractional = stacks.iter().any(|(_, count)| matches!(count, Count::Fraction(_)));
    meta.counts_samples = !meta.is_fractional;
    meta.warnings.extend(stray.first().map(|(number, _)| match stray.len() {
        1 => format!("skipped 1 line that is not a stack with a count: line {number}"),
        lines => format!(
            "skipped {lines} lines that are not stacks with counts, the first being line {number}"
        ),
    }));

    meta.warnings.extend(possible_title(&stacks).map(|title| {
format!("the first line, {title:.40?}, was counted as a stack of one frame: if it is a title, begin it with #")
}));

    let mut builder = ProfileBuilder::default();
    let labels = builder.dictionary.add_labels(Labels::default());
    let mut locations: FxHashMap<&str, LocationId> = FxHashMap::default();
    for (frames, count) in stacks {
        let frames = if frames.is_empty() { NO_STACK } else { frames };
        let mut stack = StackId::EMPTY;
        for name in frames.split(';').map(str::trim).filter(|name| !name.is_empty()) {
            let location = *locations.entry(name).or_insert_with(|| {
                if is_marker(name) {
                    builder.dictionary.add_marker(name)
                } else {
                    builder.dictionary.add_named_location(Module::default(), name)
                }
            });
            stack = builder.stack(stack, location);
        }
        let (count, value) = match count {
            Count::Whole(count) if meta.is_fractional => {
                (count.unsigned_abs(), count.saturating_mul(Meta::FRACTIONS))
            }
            Count::Whole(count) => (count.unsigned_abs(), count),
            Count::Fraction(count) => (
                (count.abs().round() as u64).max(1),
                (count * Meta::FRACTIONS as f64).round() as i64,
            ),
        };
        builder.sample(Sample { stack, labels, count, value, step: 0 });
    }
    builder.finish(meta).ok_or(FormatError::Overflow)
}

#[derive(Clone, Copy)]
enum Count {
    Whole(i64),
    Fraction(f64),
}

impl Count {
    fn parse(text: &str) -> Option<Self> {
        let whole = text.strip_suffix(".0").unwrap_or(text).parse().ok().map(Self::Whole);
        whole.or_else(|| {
            text.parse().ok().filter(|count: &f64| count.is_finite()).map(Self::Fraction)
        })
    }
}

/// The text before a line's last word, and that word.
fn last_word(line: &str) -> (&str, &str) {
    line.rsplit_once(char::is_whitespace).map_or(("", line), |(rest, word)| (rest.trim_end(), word))
}

/// Whether a number may have its thousands set apart, like `1.000`.
fn has_groups(word: &str) -> bool {
    let groups: Vec<&str> = word.split(['.', ',', '\'', '_']).collect();
    let is_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
    let are_threes =
        (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    groups.len() > 1 && is_digits && are_threes && !word.starts_with('0')
}

/// Words that end in a number could be either. A real outermost frame mostly begins other stacks too.
fn possible_title<'a>(stacks: &[(&'a str, Count)]) -> Option<&'a str> {
    let ((first, _), others) = stacks.split_first()?;
    let is_words = first.contains(' ') && !first.contains([';', '(', '[', '<']);
    let mut roots =
        others.iter().filter_map(|(frames, _)| Some(frames.split_once(';')?.0)).peekable();
    (is_words && roots.peek().is_some() && roots.all(|root| root != *first)).then_some(first)
}

#[derive(Default)]
struct Lines<'a> {
    stacks: Vec<(&'a str, Count)>,
    /// Those without a count, such as a tool's banner, each with its number.
    stray: Vec<(usize, &'a str)>,
}

impl<'a> Lines<'a> {
    /// Fails if the text is of another kind, or if a count could be misread.
    fn split(text: &'a str) -> Result<Self, FormatError> {
        let bad_line = |line: usize, word: &str, cause: &str| {
            let excerpt: String = word.chars().take(40).collect();
            FormatError::BadLine { line, cause: format!("it ends in {excerpt:?}, {cause}") }
        };
        let ambiguous = |line: usize, word: &str| {
            bad_line(
                line,
                word,
                "which may have a fraction or a separator of thousands: write 1000 or 1.5",
            )
        };
        let mut lines = Self::default();
        let (mut first_with_groups, mut has_fractions) = (None, false);
        for (line, number) in crate::lines::lines(text) {
            let (frames, word) = last_word(line);
            match Count::parse(word) {
                // Such as `Total samples: 100`.
                _ if frames.ends_with([':', '=']) && !frames.contains(';') => {
                    lines.stray.push((number, line))
                }
                Some(count) if has_groups(word) => {
                    first_with_groups.get_or_insert((number, word));
                    lines.stacks.push((frames, count));
                }
                Some(count) => {
                    has_fractions |= word.contains('.');
                    lines.stacks.push((frames, count));
                }
                None if has_groups(word) || Count::parse(&word.replacen(',', ".", 1)).is_some() => {
                    return Err(ambiguous(number, word));
                }
                None => lines.stray.push((number, line)),
            }
        }
        if let Some((number, line)) = lines
            .stray
            .first()
            .filter(|_| lines.stacks.is_empty() || lines.stray.len() > lines.stacks.len().max(2))
        {
            return Err(bad_line(*number, last_word(line).1, "not in a number"));
        }
        if let Some((number, word)) = first_with_groups.filter(|_| !has_fractions) {
            return Err(ambiguous(number, word));
        }
        lines.check_kind().map(|()| lines)
    }

    fn check_kind(&self) -> Result<(), FormatError> {
        let ends_in_count = |frames: &str| matches!(last_word(frames), (rest, word) if !rest.is_empty() && Count::parse(word).is_some());
        let mut all_frames = self.stacks.iter().map(|(frames, _)| *frames);
        if self.stacks.is_empty() {
            Err(FormatError::Empty)
        } else if all_frames.clone().all(str::is_empty) {
            Err(FormatError::Foreign("a list of numbers: folded stacks have frames before each"))
        } else if self.stacks.len() > 1 && all_frames.all(ends_in_count) {
            Err(FormatError::Foreign(
                "a difference with two counts a line: give `diff` the two profiles",
            ))
        } else {
            Ok(())
        }
    }
}
