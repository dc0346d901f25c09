//! The records of perf events, as the kernel writes them into a ring and `perf record` into a file.
//!
//! The layouts and constants are those of `linux/perf_event.h`. Nothing here allocates, and what ends too early is `None`.

#![forbid(unsafe_code)]

mod fields;
mod sample;

pub use self::{
    fields::Fields,
    sample::{Sample, context, field},
};

pub const HEADER_LEN: usize = 8;

pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const KSYMBOL: u32 = 17;
}

const MODE_MASK: u16 = 7;
/// On a new name it means an `exec`, and on a fork that perf made up from `/proc`, that it was none.
const EXEC: u16 = 1 << 13;
const HAS_BUILD_ID: u16 = 1 << 14;
const SYMBOL_IS_REMOVED: u16 = 1;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub flags: u16,
    pub body: Fields<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Kernel,
    User,
    /// In a guest or a hypervisor.
    Other,
}

/// What a record that is no sample says.
pub enum Sideband<'a> {
    Map(Map<'a>),
    Name {
        pid: u32,
        tid: u32,
        name: &'a [u8],
        is_exec: bool,
    },
    /// With `is_synthesized`, it is a task that was there when the recording began.
    Fork {
        task: Task,
        is_synthesized: bool,
    },
    Exit(Task),
    KernelSymbol {
        address: u64,
        len: u32,
        name: &'a [u8],
        is_removed: bool,
    },
    Lost {
        count: u64,
    },
}

pub struct Task {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
}

pub struct Map<'a> {
    pub pid: u32,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub path: &'a [u8],
    /// Empty in the older kind of record.
    identity: &'a [u8],
    flags: u16,
}

impl<'a> Map<'a> {
    /// The device's major and minor number, the inode and its generation. It is meaningless if the event asked for build IDs.
    pub fn file(&self) -> Option<([u32; 2], [u64; 2])> {
        let mut fields = Fields(self.identity);
        Some(([fields.u32()?, fields.u32()?], [fields.u64()?, fields.u64()?]))
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        let len = self.identity.first().filter(|_| self.flags & HAS_BUILD_ID != 0)?;
        self.identity.get(4..4 + usize::from(*len))
    }
}

/// Up to the first that is cut off.
pub fn records(bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let mut rest = Fields(bytes);
    std::iter::from_fn(move || Record::take(&mut rest))
}

impl<'a> Record<'a> {
    pub fn take(from: &mut Fields<'a>) -> Option<Self> {
        let (kind, flags, len) = (from.u32()?, from.u16()?, from.u16()?);
        let body = Fields(from.bytes(u64::from(len).checked_sub(HEADER_LEN as u64)?)?);
        Some(Self { kind, flags, body })
    }

    pub fn mode(self) -> Mode {
        match self.flags & MODE_MASK {
            1 => Mode::Kernel,
            2 => Mode::User,
            _ => Mode::Other,
        }
    }

    /// Of a record that is no sample, if its event has `sample_id_all`. `fields` are those of the event's samples.
    pub fn time(self, fields: u64) -> Option<u64> {
        let later = fields & (field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER);
        let word = self.body.words().nth_back(later.count_ones() as usize);
        word.filter(|_| fields & field::TIME != 0)
    }

    /// `None` also for other kinds.
    pub fn sideband(self) -> Option<Sideband<'a>> {
        let Self { kind, flags, mut body } = self;
        let task = || {
            let mut body = self.body;
            Some(Task {
                pid: body.u32()?,
                parent_pid: body.u32()?,
                tid: body.u32()?,
                parent_tid: body.u32()?,
            })
        };
        Some(match kind {
            kind::MMAP | kind::MMAP2 => {
                let (pid, _tid) = (body.u32()?, body.u32()?);
                let (start, len, offset) = (body.u64()?, body.u64()?, body.u64()?);
                let identity = body.bytes(if kind == kind::MMAP2 { 32 } else { 0 })?;
                let path = body.c_string();
                Sideband::Map(Map { pid, start, len, offset, path, identity, flags })
            }
            kind::COMM => {
                let (pid, tid) = (body.u32()?, body.u32()?);
                Sideband::Name { pid, tid, name: body.c_string(), is_exec: flags & EXEC != 0 }
            }
            kind::FORK => Sideband::Fork { task: task()?, is_synthesized: flags & EXEC != 0 },
            kind::EXIT => Sideband::Exit(task()?),
            kind::KSYMBOL => {
                let (address, len, _type) = (body.u64()?, body.u32()?, body.u16()?);
                let is_removed = body.u16()? & SYMBOL_IS_REMOVED != 0;
                Sideband::KernelSymbol { address, len, name: body.c_string(), is_removed }
            }
            kind::LOST => Sideband::Lost { count: body.words().nth(1)? },
            _ => return None,
        })
    }
}
