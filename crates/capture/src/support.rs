//! Whether this machine can be profiled, and if not, why.

use std::{fs, io, os::unix::fs::MetadataExt};

use profiler_common::Offsets;
use rustix::thread::CapabilitySet;

use crate::{btf::Btf, offsets};

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("sampling needs root, or the capabilities {0}: run it with sudo")]
    Privileges(&'static str),
    #[error(
        "sampling needs root on the host, and this process is in a user namespace: run it \
         outside the container, or in a privileged one"
    )]
    UserNamespace,
    #[error(
        "the kernel refused {call} ({source}) despite our capabilities: allow that call in the \
         seccomp profile or security policy, and turn kernel lockdown down to `integrity`"
    )]
    Refused { call: &'static str, source: io::Error },
    #[error(
        "the kernel has no BTF ({BTF_PATH}: {0}): mount /sys, or boot a kernel built with \
         CONFIG_DEBUG_INFO_BTF=y, as those of current distributions are"
    )]
    NoBtf(String),
    #[error("Linux {release} is too old ({lacks}): use 5.15 or later")]
    TooOld { release: String, lacks: String },
    #[error(
        "Linux {0} can freeze when a profiler reads a stack (a deadlock in \
         copy_from_user_nofault): use 6.1.36, 6.3.10 or later, or pass --assume-kernel-fixed if \
         your vendor has added the fix"
    )]
    Freezes(String),
    #[error(
        "on Linux {0} with PREEMPT_RT, eBPF's ring buffer can sleep where nothing may (CVE-2024-50138): \
         use 6.1.115, 6.12 or later, or pass --assume-kernel-fixed if your vendor has added the fix"
    )]
    Sleeps(String),
    #[error("this kernel's BTF has no {0}: please report that, with the output of `uname -a`")]
    UnknownLayout(String),
    #[error(
        "/proc does not show this PID namespace: mount it anew, as `unshare --mount-proc` does"
    )]
    ForeignProc,
}

/// The running kernel's release, and the upstream version that it is based on.
pub struct Release {
    pub name: String,
    pub(crate) version: [u32; 3],
    is_real_time: bool,
}

impl Release {
    pub fn running() -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        // `uname` lies under `setarch --uname-2.6`, but is all that there is without `/proc/sys`.
        let release = Some(read("/proc/sys/kernel/osrelease")).filter(|it| !it.is_empty());
        let uname = rustix::system::uname();
        let release = release.unwrap_or_else(|| uname.release().to_string_lossy().into());
        Self::parse(
            release.trim(),
            &uname.version().to_string_lossy(),
            &read("/proc/version_signature"),
        )
    }

    /// Debian and Ubuntu call every patch level `.0`. Debian gives the true one in the build
    /// string, and Ubuntu at the end of its signature.
    fn parse(release: &str, build: &str, signature: &str) -> Self {
        let numbers = |text: &str| {
            let mut parts = text.split(|c: char| !c.is_ascii_digit());
            [(); 3].map(|()| parts.next().and_then(|part| part.parse().ok()).unwrap_or(0))
        };
        let stated = numbers(release);
        let debian = build.split_once("Debian ").map(|(_, rest)| rest);
        let hidden = debian.or(signature.split_whitespace().nth(2)).map(numbers);
        let version = hidden.filter(|hidden| hidden[..2] == stated[..2]).unwrap_or(stated);
        Self { name: release.into(), version, is_real_time: build.contains("PREEMPT_RT") }
    }

    fn can_freeze(&self) -> bool {
        matches!(self.version, [5, 19, _] | [6, 0 | 2, _] | [6, 1, ..36] | [6, 3, ..10])
    }

    /// On these, a probe on a function's return makes a system call that seccomp filters do not know.
    pub fn filters_return_probes(&self) -> bool {
        matches!(self.version, [6, 11, _] | [6, 12, ..14] | [6, 13, ..3])
    }

    pub fn check(&self, assume_fixed: bool) -> Result<(), Unsupported> {
        if self.can_freeze() && !assume_fixed {
            Err(Unsupported::Freezes(self.name.clone()))
        } else if self.is_real_time
            && self.version < [6, 12, 0]
            && !matches!(self.version, [6, 1, 115..=u32::MAX])
            && !assume_fixed
        {
            Err(Unsupported::Sleeps(self.name.clone()))
        } else {
            Ok(())
        }
    }
}

pub fn has_capability(wanted: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(wanted))
}

/// The sysctl `kernel.perf_event_paranoid`, or its default.
pub fn perf_paranoia() -> i32 {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    level.trim().parse().unwrap_or(2)
}

pub fn check_privileges() -> Result<(), Unsupported> {
    if fs::metadata("/proc/self/ns/user").is_ok_and(|it| it.ino() != INITIAL_USER_NAMESPACE) {
        return Err(Unsupported::UserNamespace);
    }

    if has_capability(CapabilitySet::SYS_ADMIN) {
        Ok(())
    } else if perf_paranoia() > 2 {
        Err(Unsupported::Privileges(
            "CAP_SYS_ADMIN (as kernel.perf_event_paranoid is above 2) and CAP_SYS_PTRACE",
        ))
    } else if has_capability(CapabilitySet::BPF | CapabilitySet::PERFMON) {
        Ok(())
    } else {
        Err(Unsupported::Privileges("CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE"))
    }
}

/// The inode that identifies this process's PID namespace.
pub fn pid_namespace() -> Result<u32, Unsupported> {
    let own = fs::read_link("/proc/self")
        .ok()
        .filter(|it| it.as_os_str() == &*std::process::id().to_string());
    let namespace = own.and_then(|_| fs::metadata("/proc/self/ns/pid").ok());
    namespace.map(|it| it.ino() as u32).ok_or(Unsupported::ForeignProc)
}

pub fn read_offsets() -> Result<Offsets, Unsupported> {
    let data = fs::read(BTF_PATH).map_err(|error| Unsupported::NoBtf(error.to_string()))?;
    let btf = Btf::parse(&data).ok_or_else(|| Unsupported::NoBtf("not valid BTF".into()))?;
    // The newest helper that the program calls.
    if btf.enumerator("bpf_func_id", "BPF_FUNC_task_pt_regs").is_none() {
        let lacks = "it lacks the eBPF helper bpf_task_pt_regs".into();
        return Err(Unsupported::TooOld { release: Release::running().name, lacks });
    }
    offsets::find(&btf).map_err(Unsupported::UnknownLayout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_kernels_that_freeze() {
        let freezes =
            |release, build, signature| Release::parse(release, build, signature).can_freeze();
        for release in ["5.19.17", "6.0.0-rc1", "6.1.35", "6.2.16-generic", "6.3.9-arch1-1"] {
            assert!(freezes(release, "#1 SMP", ""), "{release}");
        }
        for release in ["5.15.0", "6.1.36", "6.3.10", "6.4.0", "6.12.3+deb12", "7.0"] {
            assert!(!freezes(release, "#1 SMP", ""), "{release}");
        }
        assert!(freezes(
            "6.1.0-9-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)",
            ""
        ));
        assert!(!freezes(
            "6.1.0-37-amd64",
            "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)",
            ""
        ));
        assert!(!freezes("6.1.0-1036-oem", "#36-Ubuntu", "Ubuntu 6.1.0-1036.36-oem 6.1.79"));
    }

    #[test]
    fn knows_the_real_time_kernels_whose_rings_sleep() {
        let passes = |release, build| Release::parse(release, build, "").check(false).is_ok();
        assert!(!passes("6.1.0-25-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.106-3 (2024-08-26)"));
        assert!(passes("6.1.0-28-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.119-1 (2024-11-22)"));
        assert!(
            !passes("6.8.1-realtime", "#1 SMP PREEMPT_RT") && passes("6.12.1", "#1 SMP PREEMPT_RT")
        );
        assert!(passes("6.8.1", "#1 SMP PREEMPT_DYNAMIC"));
    }

    #[test]
    fn the_override_lets_such_a_kernel_pass() {
        let release = Release::parse("6.2.0", "", "");
        assert!(release.check(false).unwrap_err().to_string().contains("--assume-kernel-fixed"));
        assert!(release.check(true).is_ok());
    }
}
