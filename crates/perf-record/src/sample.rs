//! A sample's record, whose fields are those that its event asked for.

use crate::Fields;

/// The bits of an event's `sample_type`.
pub mod field {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The numbers in a call chain that say whose addresses follow.
pub mod context {
    pub const FIRST: u64 = (-4095_i64).cast_unsigned();
    pub const KERNEL: u64 = (-128_i64).cast_unsigned();
    pub const USER: u64 = (-512_i64).cast_unsigned();
}

pub struct Sample<'a> {
    pub identifier: Option<u64>,
    pub ip: Option<u64>,
    /// These two are `u32::MAX` if they were not asked for.
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub period: Option<u64>,
    /// Innermost first.
    pub chain: Fields<'a>,
    /// The fields after the chain, such as registers and the stack.
    pub rest: Fields<'a>,
}

impl<'a> Sample<'a> {
    /// `fields` must not have [`field::READ`], whose length depends on more.
    pub fn parse(fields: u64, mut body: Fields<'a>) -> Option<Self> {
        let mut take = |field: u64| match fields & field {
            0 => Some(None),
            _ => body.u64().map(Some),
        };
        let (identifier, ip) = (take(field::IDENTIFIER)?, take(field::IP)?);
        let (ids, time) = (take(field::TID)?.unwrap_or(u64::MAX), take(field::TIME)?.unwrap_or(0));
        for unused in [field::ADDR, field::ID, field::STREAM_ID, field::CPU] {
            take(unused)?;
        }
        let (period, depth) = (take(field::PERIOD)?, take(field::CALLCHAIN)?.unwrap_or(0));
        let chain = Fields(body.bytes(depth.checked_mul(8)?)?);
        let (pid, tid) = (ids as u32, (ids >> 32) as u32);
        Some(Self { identifier, ip, pid, tid, time, period, chain, rest: body })
    }
}
