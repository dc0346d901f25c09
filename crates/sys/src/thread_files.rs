//! What `/proc` says of one thread, for those who ask many times a second.

use std::{fs, fs::File, os::unix::fs::FileExt};

use procfs::{
    FromRead,
    process::{Schedstat, Stat},
};

use crate::SECOND;

/// Enough for either file.
const MAX_BYTES: usize = 1024;

pub struct ThreadFiles {
    folder: String,
    /// `schedstat` and `stat`, if they are kept open.
    open: [Option<File>; 2],
}

/// What the scheduler has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Runs {
    /// Of a running thread, this is as of the kernel's last tick.
    pub cpu_nanos: u64,
    /// How long it has waited for a CPU.
    pub delay_nanos: u64,
    /// How often it was given a CPU.
    pub count: u64,
}

/// Where a thread is that does not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    /// -1 if it is in no system call.
    pub call: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub ip: u64,
}

pub fn nanos_of_ticks(ticks: u64) -> u64 {
    ticks.saturating_mul(SECOND / procfs::ticks_per_second())
}

impl ThreadFiles {
    pub fn new(pid: u32, tid: u32, stay_open: bool) -> Self {
        let folder = format!("/proc/{pid}/task/{tid}");
        let open = ["schedstat", "stat"]
            .map(|name| stay_open.then(|| File::open(format!("{folder}/{name}")).ok())?);
        Self { folder, open }
    }

    fn read<T: FromRead>(&self, open: Option<&File>, name: &str) -> Option<T> {
        let mut bytes = [0; MAX_BYTES];
        let len = match open {
            Some(file) => file.read_at(&mut bytes, 0),
            None => File::open(format!("{}/{name}", self.folder)).ok()?.read_at(&mut bytes, 0),
        };
        T::from_read(&bytes[..len.ok()?]).ok()
    }

    pub fn runs(&self) -> Option<Runs> {
        let Schedstat { sum_exec_runtime, run_delay, pcount, .. } =
            self.read(self.open[0].as_ref(), "schedstat")?;
        Some(Runs { cpu_nanos: sum_exec_runtime, delay_nanos: run_delay, count: pcount })
    }

    pub fn stat(&self) -> Option<Stat> {
        self.read(self.open[1].as_ref(), "stat")
    }

    /// `None` if it runs.
    pub fn blocked(&self) -> Option<Blocked> {
        let text = fs::read_to_string(format!("{}/syscall", self.folder)).ok()?;
        let mut words = text.split_whitespace();
        let call = words.next()?.parse().ok()?;
        let mut numbers =
            words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (ip, sp) = (numbers.next_back()?, numbers.next_back()?);
        Some(Blocked { call, arguments: [(); 6].map(|()| numbers.next().unwrap_or(0)), sp, ip })
    }

    /// What a descriptor is open on: a path, or a text such as `pipe:[1234]`.
    pub fn target_of(&self, descriptor: u64) -> Option<String> {
        let target = fs::read_link(format!("{}/fd/{}", self.folder, descriptor as u32)).ok()?;
        Some(target.to_string_lossy().into_owned())
    }

    /// The pages that its process has mapped, but for those of data. Mapping a binary changes it.
    pub fn pages_besides_data(&self) -> Option<u64> {
        let pages: procfs::process::StatM = self.read(None, "statm")?;
        Some(pages.size.saturating_sub(pages.data))
    }
}

impl Blocked {
    /// Only the stack and instruction pointers are known, and the call with its first arguments.
    pub fn registers(&self) -> profiler_common::UserRegisters {
        let [first, second, third, ..] = self.arguments;
        profiler_common::UserRegisters::asleep(self.ip, self.sp, self.call, [first, second, third])
    }
}
