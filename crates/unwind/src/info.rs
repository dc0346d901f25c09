//! Everything that says how to leave the functions of one binary.

use std::sync::atomic::{AtomicU64, Ordering};

use profiler_binary::{ElfAddress, elf::Elf};
use profiler_cpu::{Cpu, Finding, PlainRule};
use serde::{Deserialize, Serialize};

use crate::{bare::BareCode, cfi, exceptions, go};

/// Keys the rule cache. Never 0, and never the same for two sets of rules.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct InfoId(pub u64);

impl Default for InfoId {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnwindInfo {
    #[serde(skip)]
    pub(super) id: InfoId,
    pub(super) tables: Vec<cfi::Table>,
    go: go::Frames,
    bare: BareCode,
}

/// How to get from an address to the caller.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Root,
    /// A root whose first instruction was pushed as a return address, as `makecontext` does.
    Trampoline,
    Plain(PlainRule),
    /// This table has a rule that is too general to be cached.
    Evaluate {
        table: u8,
        is_signal_return: bool,
    },
    SignalReturn,
    /// There is no rule, and this is what the machine code suggests.
    Scanned(Finding),
}

impl Action {
    pub fn plain_rule(self) -> Option<PlainRule> {
        if let Self::Plain(rule) = self { Some(rule) } else { None }
    }

    pub fn finding(self) -> Option<Finding> {
        if let Self::Scanned(finding) = self { Some(finding) } else { None }
    }

    pub fn is_signal_return(self) -> bool {
        matches!(self, Self::SignalReturn | Self::Evaluate { is_signal_return: true, .. })
    }
}

impl UnwindInfo {
    /// Whatever is damaged is left out.
    pub fn read(elf: &Elf<'_>) -> Self {
        let (mut tables, go) = (cfi::Table::read_all(elf), go::Frames::read(elf));
        // Go's `.debug_frame` only repeats its own table.
        tables
            .retain(|table| table.functions().any(|it| go.extent(ElfAddress(it.start)).is_none()));
        let described =
            tables.iter().flat_map(cfi::Table::functions).chain(go.functions()).collect();
        Self { id: InfoId::default(), bare: BareCode::read(elf, described), tables, go }
    }

    /// The memory that it occupies.
    pub fn size(&self) -> usize {
        self.tables.iter().map(cfi::Table::size).sum::<usize>() + self.go.size() + self.bare.size()
    }

    /// The addresses of the function that contains this one.
    pub fn function_extent(&self, address: ElfAddress) -> Option<std::ops::Range<u64>> {
        self.go
            .extent(address)
            .or_else(|| self.tables.iter().find_map(|table| table.extent(address)))
    }

    /// Where exceptions enter the function that contains `address`. `None` if that cannot be told.
    pub fn landing_pads(&self, elf: &Elf<'_>, address: ElfAddress) -> Option<Vec<u64>> {
        let find =
            |table: &cfi::Table| table.exception_table(address).zip(table.function_start(address));
        let Some((table, start)) = self.tables.iter().find_map(find) else {
            return Some(Vec::new());
        };
        let offsets = exceptions::landing_pads(&elf.at_address(table, exceptions::MAX_TABLE)?)?;
        Some(offsets.into_iter().map(|offset| start.0.wrapping_add(offset)).collect())
    }

    /// Whether a frame is already built at `address`, as at the start of a function's cold part.
    pub fn has_frame_at(&self, cpu: &dyn Cpu, address: ElfAddress) -> bool {
        let (_, action) = self.action(cpu, address, false, &mut cfi::Scratch::new());
        action.plain_rule().is_some_and(|rule| rule != cpu.frame_of_size(0))
    }

    /// Returns the function's start, if known, and the action. If `after_call`, then `address` is
    /// the last byte of a call, since what follows a call may belong to another function.
    pub(super) fn action(
        &self,
        cpu: &dyn Cpu,
        address: ElfAddress,
        after_call: bool,
        scratch: &mut cfi::Scratch,
    ) -> (Option<ElfAddress>, Action) {
        if let Some((entry, size)) = self.go.find(address, cpu.abi().instruction_unit) {
            return (Some(entry), Action::Plain(cpu.frame_of_go(size)));
        }
        for (table, index) in self.tables.iter().zip(0..) {
            let action = match table.rule(cpu.abi(), address, scratch) {
                Some(cfi::Rule::Root) => Action::Root,
                Some(cfi::Rule::Plain(rule)) => Action::Plain(rule),
                Some(cfi::Rule::General { is_signal_return }) => {
                    Action::Evaluate { table: index, is_signal_return }
                }
                None => continue,
            };
            return (table.function_start(address), action);
        }
        let next = ElfAddress(address.0.wrapping_add(after_call.into()));
        let code_at = |address: u64| self.bare.at(address);
        if let Some(start) = cpu.signal_return_around(next.0, &code_at) {
            return (Some(ElfAddress(start)), Action::SignalReturn);
        }
        let unit = u64::from(cpu.abi().instruction_unit);
        // Where instructions have one length, the one before can be told.
        let is_padding = |code: &[u8]| {
            unit > 1
                && cpu
                    .decode(0, &code[..code.len().min(unit as usize)])
                    .iter()
                    .any(|it| it.is_padding)
        };
        let follows_padding = || self.bare.at(address.0 - address.0 % unit).is_none_or(is_padding);
        if after_call
            && self.tables.iter().any(|it| it.function_start(next) == Some(next))
            && follows_padding()
        {
            return (Some(next), Action::Trampoline);
        }
        (None, Action::Scanned(cpu.scan(next.0, after_call, &code_at)))
    }

    /// Drops what a walk through these addresses does not need, to keep a recording small.
    pub fn keep_only(&mut self, addresses: &[ElfAddress]) {
        self.tables.iter_mut().for_each(|table| table.keep_only(addresses));
        self.go.keep_only(addresses);
        self.bare.keep_only(addresses);
    }
}
