//! What a segment's blobs hold. No type from outside this module is ever written to disk.

mod branches;
mod column;
mod convert;
mod counts;
mod label_sets;
pub mod messages;
mod parity;
pub mod v1;

use prost::Message;

use self::messages::{Code, NameList, NamesOfModule};
pub use self::{
    branches::Branches,
    counts::{Conditions, Counts, Key},
    label_sets::LabelSets,
};
use crate::error::SegmentError;

const MAX_BLOB: u64 = 256 << 20;
/// For what is written every few seconds, and for what is written once.
pub const QUICK: i32 = 1;
const THOROUGH: i32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One = 1,
    Two = 2,
}

impl Version {
    pub const CURRENT: Self = Self::Two;

    pub fn of(number: u32) -> Option<Self> {
        [Self::One, Self::Two].into_iter().find(|version| *version as u32 == number)
    }

    /// The tables whose rows are lists of records, and only ever appended to.
    pub fn logs(self) -> &'static [&'static str] {
        match self {
            Self::One => &["dictionary", "names"],
            Self::Two => &["contexts", "stacks", "names"],
        }
    }

    pub fn decode_counts(self, blob: &[u8]) -> Result<Counts, SegmentError> {
        match self {
            Self::One => v1::decode_counts(&decompress(blob)?),
            Self::Two => Counts::unpack(decode(&decompress(blob)?)?),
        }
    }

    pub fn decode_code(self, blob: &[u8]) -> Result<Code, SegmentError> {
        match self {
            Self::One => v1::decode_code(&decompress(blob)?),
            Self::Two => decode(&decompress(blob)?),
        }
    }
}

pub fn encode_counts(counts: &Counts) -> Result<Vec<u8>, SegmentError> {
    encode(&counts.pack()?)
}

/// Each list comes with its module.
pub fn encode_names(lists: &[(u32, NameList)]) -> Result<Vec<u8>, SegmentError> {
    let wrap = |(module, list): &(u32, NameList)| NamesOfModule {
        module: *module,
        list: list.encode_to_vec(),
    };
    encode_records(&Vec::from_iter(lists.iter().map(wrap)), THOROUGH)
}

pub fn compress(plain: &[u8], level: i32) -> Result<Vec<u8>, SegmentError> {
    let compress = || {
        let mut compressor = zstd::bulk::Compressor::new(level)?;
        compressor.include_checksum(true)?;
        compressor.compress(plain)
    };
    let mut blob = compress().map_err(SegmentError::unavailable)?;
    parity::append(&mut blob);
    Ok(blob)
}

pub fn decompress(blob: &[u8]) -> Result<Vec<u8>, SegmentError> {
    decompress_as_it_is(blob).or_else(|error| {
        parity::mend(blob).and_then(|it| decompress_as_it_is(&it).ok()).ok_or(error)
    })
}

fn decompress_as_it_is(blob: &[u8]) -> Result<Vec<u8>, SegmentError> {
    let size = zstd::zstd_safe::get_frame_content_size(blob)
        .ok()
        .flatten()
        .filter(|size| *size <= MAX_BLOB);
    let size = size.ok_or_else(|| SegmentError::damaged("a blob has no valid header"))?;
    let mut decompressor = zstd::bulk::Decompressor::new().map_err(SegmentError::unavailable)?;
    decompressor.decompress(blob, size as usize).map_err(SegmentError::damaged)
}

pub fn encode(message: &impl Message) -> Result<Vec<u8>, SegmentError> {
    compress(&message.encode_to_vec(), QUICK)
}

pub fn decode<T: Message + Default>(plain: &[u8]) -> Result<T, SegmentError> {
    T::decode(plain).map_err(SegmentError::damaged)
}

/// Makes one blob of some that follow each other in a log.
pub fn join<'a>(log: &str, blobs: impl Iterator<Item = &'a [u8]>) -> Result<Vec<u8>, SegmentError> {
    let mut plain = blobs.map(decompress).collect::<Result<Vec<_>, _>>()?.concat();
    if log == "stacks"
        && let Some(all) = Branches::join(&plain)?
    {
        plain = all.encode()?;
    }
    compress(&plain, THOROUGH)
}

/// Each record follows its length.
pub fn encode_records(records: &[impl Message], level: i32) -> Result<Vec<u8>, SegmentError> {
    let plain: Vec<u8> = records.iter().flat_map(Message::encode_length_delimited_to_vec).collect();
    compress(&plain, level)
}

/// Splits a row into its records, without decoding them.
pub fn records(mut plain: &[u8]) -> impl Iterator<Item = Result<&[u8], SegmentError>> {
    std::iter::from_fn(move || {
        plain.first()?;
        let split = prost::decode_length_delimiter(&mut plain)
            .ok()
            .and_then(|len| plain.split_at_checked(len));
        plain = split.map_or(&[], |(_, rest)| rest);
        Some(
            split
                .map(|(record, _)| record)
                .ok_or_else(|| SegmentError::damaged("a record is cut off")),
        )
    })
}
