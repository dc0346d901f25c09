//! Writes profiles as gzipped pprof.

use std::{
    hash::Hash,
    io::{self, Write},
};

use flate2::{Compression, GzBuilder};
use indexmap::IndexSet;
use pprof::protos as proto;
use profiler_profile::{
    FrameKind, LocationId, Meta, Module, Profile, ReadError, Sample, event::Sum,
    marker::RELEASED_BY, memory, steps, symbols::NamedProfile, time::Span,
};
use prost::Message;
use rustc_hash::FxBuildHasher;

use super::{EXTRAS_PREFIX, Extras, JOURNAL_COMMENT, MappingExtras, SAMPLE_FIELD, TimedSample};

/// Each sample lists all its frames, so a file grows with the square of the depth.
const MAX_FRAMES: u64 = 250_000_000;
/// About what a location or a label takes in the file's tables.
const ENTRY_BYTES: usize = 200;

/// One of the file's lists, of which a beginning has been written.
struct Table<T> {
    entries: IndexSet<T, FxBuildHasher>,
    written: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: IndexSet::default(), written: 0 }
    }
}

impl<T: Hash + Eq> Table<T> {
    /// pprof's IDs begin at 1.
    fn id(&mut self, entry: T) -> u64 {
        self.entries.insert_full(entry).0 as u64 + 1
    }

    /// Each with its ID.
    fn take_new(&mut self) -> impl Iterator<Item = (&T, u64)> {
        let written = std::mem::replace(&mut self.written, self.entries.len());
        self.entries.as_slice()[written..].iter().zip(written as u64 + 1..)
    }
}

impl Table<String> {
    fn index(&mut self, text: &str) -> i64 {
        self.entries.get_index_of(text).unwrap_or_else(|| self.entries.insert_full(text.into()).0)
            as i64
    }
}

/// A mapping, an address, and each line's function and number.
type Location = (u64, u64, Vec<(u64, i64)>);

/// What the parts of one file share.
#[derive(Default)]
struct Writer {
    strings: Table<String>,
    mappings: Table<Module>,
    /// The strings of its name, system name and file, and its first line.
    functions: Table<[i64; 4]>,
    locations: Table<Location>,
    /// The last part's, without mappings.
    extras: Extras,
    has_start: bool,
    /// Whether releasers are part of the stacks that any reader sees.
    shows_releasers: bool,
}

/// Fails if writing it would take too long, or too much memory.
pub fn check_size(NamedProfile { profile, symbols }: &NamedProfile) -> Result<(), ReadError> {
    let locations = profile.locations().iter().map(|it| 1 + it.lines.len());
    let labels = profile.label_sets().iter().map(|it| it.iter().count());
    let entries: usize = locations.chain(labels).sum();
    let texts = symbols.bytes_as_rows() + 3 * profile.text_bytes();
    memory::reserve(texts + ENTRY_BYTES * entries + profile.part.bytes())?;

    let depths = profile.part.fold_stacks(0_u32, |depth, _| depth + 1);
    let mut written = Vec::from_iter(profile.part.samples.iter().map(|it| (it.stack, it.labels)));
    written.sort_unstable();
    written.dedup();
    let frames: u64 = written.iter().map(|(stack, _)| u64::from(depths[stack.index()])).sum();
    if frames > MAX_FRAMES { Err(ReadError::TooLong("250 million frames")) } else { Ok(()) }
}

pub fn write(named: &NamedProfile) -> Vec<u8> {
    crate::in_memory(|out| write_to(named, out))
}

pub fn write_to(named: &NamedProfile, out: &mut dyn Write) -> io::Result<()> {
    compress(
        Writer { shows_releasers: true, ..Writer::default() },
        std::slice::from_ref(named),
        out,
    )
}

/// The profiles are of one recording, and the first one's event is the default.
pub fn write_events(events: &[NamedProfile]) -> Vec<u8> {
    crate::in_memory(|out| compress(Writer::default(), events, out))
}

fn compress(mut writer: Writer, events: &[NamedProfile], out: &mut dyn Write) -> io::Result<()> {
    let mut out = flate2::write::GzEncoder::new(out, Compression::default());
    writer.write(events, &mut out)?;
    out.finish().map(drop)
}

/// Without compression.
pub fn write_plain(named: &NamedProfile, out: &mut Vec<u8>) {
    _ = Writer::default().write(std::slice::from_ref(named), out);
}

/// A file that is whole after each part.
#[derive(Default)]
pub struct Journal {
    writer: Writer,
    /// Of the parts after the first, before compression.
    pub appended_bytes: u64,
}

impl Journal {
    /// The bytes that add these samples to the file. Each part has the same events.
    pub fn next_part(&mut self, events: &[NamedProfile]) -> Vec<u8> {
        let is_first = self.writer.extras.version == 0;
        let mut out =
            GzBuilder::new().comment(JOURNAL_COMMENT).write(Vec::new(), Compression::fast());
        let len = self.writer.write(events, &mut out).unwrap_or_default();
        self.appended_bytes += if is_first { 0 } else { len as u64 };
        out.finish().unwrap_or_default()
    }
}

/// The executable that has the most samples.
fn main_program(profile: &Profile) -> Option<&Module> {
    let is_program = Vec::from_iter(
        profile.modules().iter().map(|it| it.path.starts_with('/') && !it.name().contains(".so")),
    );
    let mut counts = vec![0_u64; is_program.len()];
    let innermost = profile.part.fold_stacks(None, |above, at| {
        Some(profile.location(at).module).filter(|it| is_program[it.index()]).or(above)
    });
    for sample in &profile.part.samples {
        if let Some(program) = innermost[sample.stack.index()] {
            counts[program.index()] = counts[program.index()].saturating_add(sample.count.max(1));
        }
    }
    profile
        .modules()
        .iter()
        .zip(counts)
        .filter(|(_, count)| *count > 0)
        .max_by_key(|(_, count)| *count)
        .map(|(module, _)| module)
}

fn has_count_column(meta: &Meta) -> bool {
    meta.event != "samples" && meta.counts_samples
}

impl Writer {
    /// Returns how many bytes it wrote.
    fn write(&mut self, events: &[NamedProfile], out: &mut impl Write) -> io::Result<usize> {
        let Some(meta) = events.first().map(|it| &it.profile.meta) else { return Ok(0) };
        let mut rest =
            if self.extras.version == 0 { self.begin(events) } else { proto::Profile::default() };

        // A message is the concatenation of its fields, so samples are compressed as they are made.
        let (mut buffer, mut len) = (Vec::new(), 0);
        let first_column = usize::from(has_count_column(meta));
        for (named, column) in events.iter().zip(first_column..) {
            self.for_each_sample(named, |mut sample, [count, value]| {
                sample.value = vec![0; first_column + events.len()];
                (sample.value[0], sample.value[column]) =
                    (if named.profile.meta.counts_samples { count } else { 0 }, value);
                prost::encoding::message::encode(SAMPLE_FIELD, &sample, &mut buffer);
                if buffer.len() > 1 << 16 {
                    out.write_all(&buffer)?;
                    len += buffer.drain(..).len();
                }
                Ok(())
            })?;
        }

        let nanos = |nanos: i128| i64::try_from(nanos).unwrap_or_default();
        if let Some(span) = meta.span {
            // `go tool pprof` refuses a file that states its start twice.
            let has_start = std::mem::replace(&mut self.has_start, true);
            rest.time_nanos = if has_start { 0 } else { nanos(span.start.as_nanosecond()) };
            rest.duration_nanos = nanos(span.duration().as_nanos());
        }
        let mappings = self.add_tables(&mut rest);
        self.add_comments(events, mappings, &mut rest);
        rest.string_table = self.strings.take_new().map(|(text, _)| text.clone()).collect();
        _ = rest.encode(&mut buffer);
        out.write_all(&buffer)?;
        Ok(len + buffer.len())
    }

    /// What only the first part says.
    fn begin(&mut self, events: &[NamedProfile]) -> proto::Profile {
        self.strings.index("");
        let metas = || events.iter().map(|it| &it.profile.meta);
        let mut value_type = |name: &str, unit: &str| proto::ValueType {
            ty: self.strings.index(name),
            unit: self.strings.index(unit),
        };
        let unit = |meta: &Meta| match meta.event.as_str() {
            _ if meta.is_fractional => super::MILLIONTHS,
            _ if meta.sum() == Sum::MeanLevel => super::BYTE_SECONDS,
            _ => meta.unit.name(),
        };
        let mut sample_type: Vec<_> =
            metas().map(|meta| value_type(&meta.event, unit(meta))).collect();
        let (first, first_type) = (&events[0].profile.meta, sample_type[0].clone());
        if has_count_column(first) {
            sample_type.insert(0, value_type("samples", "count"));
        }
        self.extras.version = 1;
        self.extras.first_step =
            metas().map(|it| it.first_step).reduce(|a, b| steps::common(a?, b?)).flatten();
        proto::Profile {
            sample_type,
            default_sample_type: first_type.ty,
            period_type: Some(first_type),
            ..Default::default()
        }
    }

    /// Gives `visit` each stack and set of labels once, with its count and value.
    fn for_each_sample(
        &mut self,
        named: &NamedProfile,
        mut visit: impl FnMut(TimedSample, [i64; 2]) -> io::Result<()>,
    ) -> io::Result<()> {
        let profile = &named.profile;
        let mut sorted = Vec::from_iter(&profile.part.samples);
        sorted.sort_by_key(|it| (it.stack, it.labels, it.step));
        let has_releaser = profile
            .part
            .fold_stacks(false, |above, at| above || profile.marker_at(at) == Some(RELEASED_BY));
        // pprof takes the first mapping for the program.
        main_program(profile).map(|program| self.mappings.id(program.clone()));

        let mut locations: Vec<Option<u64>> = vec![None; profile.locations().len()];
        let mut labels: Vec<Option<Vec<proto::Label>>> = vec![None; profile.label_sets().len()];
        for samples in sorted.chunk_by(|a, b| (a.stack, a.labels) == (b.stack, b.labels)) {
            let (stack, labels_id) = (samples[0].stack, samples[0].labels);
            let label = labels[labels_id.index()].get_or_insert_with(|| {
                let label = |(key, value): (&str, &str)| proto::Label {
                    key: self.strings.index(key),
                    str: self.strings.index(value),
                    ..Default::default()
                };
                profile.labels(labels_id).iter().map(label).collect()
            });
            let id = |at: LocationId| {
                *locations[at.index()].get_or_insert_with(|| self.location(named, at))
            };
            let mut location_id: Vec<u64> = profile.part.frames(stack).map(id).collect();
            let marker = profile
                .part
                .frames(stack)
                .take_while(|_| has_releaser[stack.index()])
                .position(|at| profile.marker_at(at) == Some(RELEASED_BY));
            let releaser = marker
                .filter(|_| !self.shows_releasers)
                .map(|at| location_id.drain(..=at).collect());
            let releaser = releaser.unwrap_or_default();
            let count = samples.iter().fold(0_i64, |sum, it| sum.saturating_add_unsigned(it.count));
            let value = samples.iter().map(|it| it.value).sum();
            let times = profile
                .meta
                .first_step
                .zip(self.extras.first_step)
                .map(|steps| times(samples, steps));
            let times = times.unwrap_or_default();
            visit(
                TimedSample {
                    location_id,
                    value: Vec::new(),
                    label: label.clone(),
                    times,
                    releaser,
                },
                [count, value],
            )?;
        }
        Ok(())
    }

    fn location(&mut self, named: &NamedProfile, at: LocationId) -> u64 {
        let profile = &named.profile;
        let lines = named.symbols.frames(at).iter().rev().map(|frame| {
            let name = self.strings.index(&named.symbols.of(frame).name);
            let function =
                frame.function.map(|id| profile.function(id)).map_or([name, name, 0, 0], |it| {
                    [
                        name,
                        self.strings.index(&it.name),
                        self.strings.index(&it.file),
                        it.start_line.into(),
                    ]
                });
            (self.functions.id(function), frame.line.into())
        });
        let (lines, module) = (lines.collect(), profile.module_at(at));
        let mapping = if module.path.is_empty() { 0 } else { self.mappings.id(module.clone()) };
        self.locations.id((mapping, profile.location(at).address, lines))
    }

    /// Adds the new locations, functions and mappings.
    fn add_tables(&mut self, out: &mut proto::Profile) -> Vec<MappingExtras> {
        for (&(mapping_id, address, ref lines), id) in self.locations.take_new() {
            let line = lines
                .iter()
                .map(|&(function_id, line)| proto::Line { function_id, line })
                .collect();
            out.location.push(proto::Location { id, mapping_id, address, line, is_folded: false });
        }
        for (&[name, system_name, filename, start_line], id) in self.functions.take_new() {
            out.function.push(proto::Function { id, name, system_name, filename, start_line });
        }
        let mut extras = Vec::new();
        for (module, id) in self.mappings.take_new() {
            // Without these flags, pprof looks for the binary and symbolizes again.
            out.mapping.push(proto::Mapping {
                id,
                memory_start: module.code.start,
                memory_limit: module.code.end,
                file_offset: module.code.file_offset,
                filename: self.strings.index(&module.path),
                build_id: self.strings.index(&module.build_id),
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            });
            if module.kind != FrameKind::Native
                || !module.content_hash.is_empty()
                || module.problem.is_some()
                || module.is_interpreter
            {
                extras.push(MappingExtras {
                    id,
                    path: module.path.clone(),
                    build_id: module.build_id.clone(),
                    kind: module.kind,
                    content_hash: module.content_hash.clone(),
                    built: module.built,
                    problem: module.problem.clone(),
                    is_interpreter: module.is_interpreter,
                    language: module.language.clone(),
                });
            }
        }
        extras
    }

    fn add_comments(
        &mut self,
        events: &[NamedProfile],
        mappings: Vec<MappingExtras>,
        out: &mut proto::Profile,
    ) {
        let (extras, first) = (&mut self.extras, &events[0].profile.meta);
        for meta in events.iter().map(|it| &it.profile.meta) {
            for warning in &meta.warnings {
                if !extras.warnings.contains(warning) {
                    extras.warnings.push(warning.clone());
                    out.comment.push(self.strings.index(warning));
                }
            }
            if meta.event != first.event && meta.period != 0 {
                extras.periods.insert(meta.event.clone(), meta.period);
            }
        }
        out.period = first.period;
        extras.lost_samples = extras.lost_samples.saturating_add(first.lost_samples);
        (extras.gaps, extras.is_whole_run, extras.mappings) =
            (first.gaps.clone(), first.is_whole_run, mappings);
        let json = serde_json::to_string(extras).unwrap_or_default();
        out.comment.push(self.strings.index(&format!("{EXTRAS_PREFIX}{json}")));
    }
}

/// See [`TimedSample::times`]. The spans are the first step of the samples, which are in order, and the file's.
fn times(samples: &[&Sample], (own, of_file): (Span, Span)) -> Vec<i64> {
    let (mut times, mut last_step, mut last_value) = (Vec::with_capacity(3 * samples.len()), 0, 0);
    for sample in samples {
        let step = i64::from(steps::convert(sample.step, own, of_file).unwrap_or(0));
        times.extend([
            step - last_step,
            sample.count.cast_signed(),
            sample.value.wrapping_sub(last_value),
        ]);
        (last_step, last_value) = (step, sample.value);
    }
    times
}
