//! What a `perf.data` says besides the kernel's records: the events, and the binaries' build IDs.
//!
//! A file has these in sections before and after the records. What perf writes to a pipe has them as records of its own.

use std::io::{ErrorKind, Read};

use profiler_perf_record::{Fields, Record};
use rustc_hash::FxHashMap;

use crate::{FormatError, expansion_limit};

const FILE_HEADER_LEN: u64 = 104;
const PIPE_HEADER_LEN: u64 = 16;
const HAS_BUILD_ID_LEN: u16 = 1 << 15;
const MAX_IDS: usize = 1 << 22;

/// The numbers of the sections that follow the records.
mod feature {
    pub const BUILD_IDS: u64 = 2;
    pub const EVENT_NAMES: u64 = 12;
    pub const SPLIT_INTO_FILES: u64 = 24;
}

/// The kinds of perf's own records.
mod own {
    pub const ATTRIBUTES: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const TRACE_DATA: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED_WITH_LEN: u32 = 83;
}

pub fn cut_off() -> FormatError {
    FormatError::Damaged("not valid perf.data: a record ends too early".into())
}

/// From a `perf_event_attr`.
pub struct Event {
    pub name: String,
    /// For samples that do not state theirs.
    pub period: u64,
    /// Which fields a sample has.
    pub fields: u64,
    pub flags: u64,
}

#[derive(Default)]
pub struct Header<'a> {
    /// Runs of records as they are in the file.
    plain: Vec<&'a [u8]>,
    /// Those that were compressed.
    expanded: Vec<u8>,
    /// There is at least one.
    pub events: Vec<Event>,
    /// An event has an ID on each CPU.
    pub events_by_id: FxHashMap<u64, usize>,
    /// By path.
    pub build_ids: FxHashMap<String, &'a [u8]>,
    /// Whether it was piped or compressed, for which perf makes no list of build IDs.
    pub is_streamed: bool,
}

/// The part of `file` that the next offset and length stand for.
fn section<'a>(fields: &mut Fields<'_>, mut file: Fields<'a>) -> Option<Fields<'a>> {
    file.bytes(fields.u64()?)?;
    file.bytes(fields.u64()?).map(Fields)
}

/// perf flushes its stream, and never ends it.
fn expand(compressed: &[u8]) -> Result<Vec<u8>, FormatError> {
    let (limit, mut expanded) = (expansion_limit(compressed.len()), Vec::new());
    let read = zstd::Decoder::with_buffer(compressed)
        .and_then(|decoder| decoder.take(limit + 1).read_to_end(&mut expanded));
    match read {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
            Err(FormatError::Damaged(format!("not valid perf.data: {error}")))
        }
        _ if expanded.len() as u64 > limit => Err(FormatError::TooLarge(limit)),
        _ => Ok(expanded),
    }
}

impl<'a> Header<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, FormatError> {
        let (mut header, mut fields) = (Self::default(), Fields(bytes));
        let records = match fields.u64().and(fields.u64()) {
            Some(PIPE_HEADER_LEN) => {
                header.is_streamed = true;
                fields
            }
            Some(FILE_HEADER_LEN) => header.read_sections(fields, Fields(bytes))?,
            _ => return Err(cut_off()),
        };
        header.read_own_records(records)?;
        if header.events.is_empty() { Err(cut_off()) } else { Ok(header) }
    }

    /// Runs of whole records.
    pub fn records(&self) -> impl Iterator<Item = Fields<'_>> {
        self.plain.iter().copied().chain([&self.expanded[..]]).map(Fields)
    }

    /// Returns the records.
    fn read_sections(
        &mut self,
        mut fields: Fields<'a>,
        file: Fields<'a>,
    ) -> Result<Fields<'a>, FormatError> {
        let mut read_fixed = || {
            let (event_len, events) = (fields.u64()?, section(&mut fields, file)?);
            let (start, records) = (fields.words().next()?, section(&mut fields, file)?);
            let after = Fields(file.0.get(start as usize + records.0.len()..)?);
            Some((event_len, events, records, fields.words().nth(2)?, after))
        };
        let (event_len, mut events, records, features, mut sections) =
            read_fixed().ok_or_else(cut_off)?;
        if records.0.is_empty() {
            return Err(FormatError::Damaged("perf did not finish writing it".into()));
        } else if features & 1 << feature::SPLIT_INTO_FILES != 0 {
            return Err(FormatError::Foreign(
                "from `perf record --threads`: convert it with `perf script -i FILE`",
            ));
        }
        while !events.0.is_empty() {
            let attributes = events.bytes(event_len.saturating_sub(16));
            let (attributes, ids) =
                attributes.zip(section(&mut events, file)).ok_or_else(cut_off)?;
            self.add_event(Fields(attributes), ids)?;
        }
        for number in (0..=feature::EVENT_NAMES).filter(|number| features & 1 << number != 0) {
            let contents = section(&mut sections, file);
            contents.and_then(|it| self.add_feature(number, it)).ok_or_else(cut_off)?;
        }
        Ok(records)
    }

    fn read_own_records(&mut self, mut rest: Fields<'a>) -> Result<(), FormatError> {
        let (mut run, mut compressed) = (rest.0, Vec::new());
        while !rest.0.is_empty() {
            let record = Record::take(&mut rest).ok_or_else(cut_off)?;
            let mut body = record.body;
            let is_whole = match record.kind {
                own::ATTRIBUTES => {
                    let len = body.words().next().map(|type_and_len| type_and_len >> 32);
                    let attributes = len.and_then(|len| body.bytes(len)).ok_or_else(cut_off)?;
                    Some(self.add_event(Fields(attributes), body)?)
                }
                own::FEATURE => body.u64().and_then(|number| self.add_feature(number, body)),
                own::BUILD_ID => self.add_build_id(record),
                own::COMPRESSED => {
                    compressed.extend(body.0);
                    Some(())
                }
                own::COMPRESSED_WITH_LEN => {
                    body.u64().and_then(|len| body.bytes(len)).map(|it| compressed.extend(it))
                }
                // Its bytes follow the record.
                own::TRACING_DATA => {
                    self.plain.push(&run[..run.len() - rest.0.len()]);
                    body.u32().and_then(|len| rest.bytes(len.into())).map(|_| run = rest.0)
                }
                own::TRACE_DATA => {
                    return Err(FormatError::Foreign(
                        "perf's hardware trace: convert it with `perf script -i FILE`",
                    ));
                }
                _ => Some(()),
            };
            is_whole.ok_or_else(cut_off)?;
        }
        self.plain.push(run);
        if !compressed.is_empty() {
            (self.expanded, self.is_streamed) = (expand(&compressed)?, true);
        }
        Ok(())
    }

    fn add_event(&mut self, attributes: Fields<'_>, ids: Fields<'_>) -> Result<(), FormatError> {
        if self.events.len() >= super::MAX_EVENTS
            || self.events_by_id.len() + ids.0.len() / 8 > MAX_IDS
        {
            return Err(FormatError::Damaged("not valid perf.data: it has too many events".into()));
        }
        let words = Vec::from_iter(attributes.words().take(6));
        let [type_and_len, config, period, fields, _, flags] = words[..] else {
            return Err(cut_off());
        };
        self.events_by_id.extend(ids.words().map(|id| (id, self.events.len())));
        let name = format!("event {}/{config:#x}", type_and_len as u32);
        self.events.push(Event { name, period, fields, flags });
        Ok(())
    }

    fn add_feature(&mut self, number: u64, mut contents: Fields<'a>) -> Option<()> {
        while number == feature::BUILD_IDS && !contents.0.is_empty() {
            self.add_build_id(Record::take(&mut contents)?)?;
        }
        if number == feature::EVENT_NAMES { self.name_events(contents) } else { Some(()) }
    }

    fn add_build_id(&mut self, Record { flags, mut body, .. }: Record<'a>) -> Option<()> {
        let (_pid, id) = (body.u32()?, body.bytes(24)?);
        let len = if flags & HAS_BUILD_ID_LEN == 0 { 20 } else { id[20].min(20) };
        self.build_ids.insert(body.text(), &id[..len.into()]);
        Some(())
    }

    fn name_events(&mut self, mut contents: Fields<'_>) -> Option<()> {
        let (count, attributes_len) = (contents.u32()?, contents.u32()?);
        for event in self.events.iter_mut().take(count as usize) {
            contents.bytes(attributes_len.into())?;
            let (ids, name_len) = (contents.u32()?, contents.u32()?);
            event.name = Fields(contents.bytes(name_len.into())?).text();
            contents.bytes(8 * u64::from(ids))?;
        }
        Some(())
    }
}
