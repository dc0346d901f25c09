//! A process whose agent waits for an answer: its memory, and system calls in it.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use profiler_agent::Installed;
use profiler_common::PAGE_SIZE;
use profiler_sys::proc::{Region, Scanner};

use crate::slots::Request;

const LOWEST_ADDRESS: u64 = 1 << 16;
/// What is left for a heap to grow, if code must go above its binary.
const HEAP_ROOM: u64 = 1 << 30;
const MAX_ATTEMPTS: usize = 8;

/// It can write to code.
pub(crate) fn memory_of(tid: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))
}

pub struct Remote<'a> {
    request: &'a mut Request,
    memory: File,
    /// Those that are executable.
    pub regions: Vec<Region>,
    /// A copy, which [`Self::save`] writes back.
    pub installed: Installed,
}

impl<'a> Remote<'a> {
    pub(crate) fn new(request: &'a mut Request) -> io::Result<Self> {
        let (tid, mut installed) = (request.message.tid, Installed::zeroed());
        let memory = memory_of(tid)?;
        memory.read_exact_at(bytes_of_mut(&mut installed), request.message.arguments[0])?;
        Ok(Self { request, memory, regions: Scanner::default().regions(tid), installed })
    }

    pub fn tid(&self) -> u32 {
        self.request.message.tid
    }

    pub fn read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.memory.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    /// The agent goes by it from now on.
    pub fn save(&self) -> io::Result<()> {
        self.write(self.request.message.arguments[0], bytes_of(&self.installed))
    }

    pub fn call(&mut self, number: i64, arguments: [u64; 6]) -> io::Result<u64> {
        self.request.call(number, arguments)
    }

    /// Maps `len` bytes for code as near to `binary` as can be, at the first place for which `code_at` gives some.
    /// Returns that place, and what else `code_at` gave.
    pub fn map_code_near<T>(
        &mut self,
        binary: u64,
        len: u64,
        code_at: impl Fn(u64) -> Option<(Vec<u8>, T)>,
    ) -> io::Result<(u64, T)> {
        let taken = Scanner::default().ranges(self.tid()).unwrap_or_default();
        for address in free_places(&taken, binary, len.next_multiple_of(PAGE_SIZE)) {
            let Some((code, rest)) = code_at(address) else { continue };
            let (access, flags) =
                (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let mapped = self
                .call(libc::SYS_mmap, [address, len, access as u64, flags as u64, u64::MAX, 0])?;
            if mapped == address {
                return self.write(address, &code).map(|()| (address, rest));
            }
            // Another thread has taken the place meanwhile.
            self.call(libc::SYS_munmap, [mapped, len, 0, 0, 0, 0])?;
        }
        Err(io::Error::other("there is no free memory near it"))
    }
}

/// Free places for `len` bytes, the best first: just below the binary, and then above it.
fn free_places(taken: &[Range<u64>], binary: u64, len: u64) -> impl Iterator<Item = u64> {
    let starts = [LOWEST_ADDRESS].into_iter().chain(taken.iter().map(|it| it.end));
    let gaps: Vec<Range<u64>> = starts
        .zip(taken)
        .map(|(start, next)| start..next.start)
        .filter(|it| it.start + len <= it.end)
        .collect();
    let (below, above): (Vec<_>, Vec<_>) = gaps.into_iter().partition(|gap| gap.end <= binary);
    let nearest_below =
        below.into_iter().rev().take(MAX_ATTEMPTS / 2).map(move |gap| gap.end - len);
    nearest_below
        .chain(
            above.into_iter().map(move |gap| (binary + HEAP_ROOM).clamp(gap.start, gap.end - len)),
        )
        .take(MAX_ATTEMPTS)
}
