//! What this machine and this user allow.

use anyhow::{Result, bail};
pub use profiler_capture::support::{BTF_PATH, check_privileges};
use profiler_capture::{Method, Scope, attributes, support, support::Release};
use profiler_profile::{Event, event::Trigger};
use profiler_query::{QueryError, Selection};
use profiler_sys::{proc, users};

/// Fails, with the cause and the remedy, if this process cannot sample this machine with eBPF.
pub fn check(assume_kernel_fixed: bool) -> Result<()> {
    check_kernel(assume_kernel_fixed)?;
    check_for_perf()
}

/// The same for plain perf events.
pub fn check_for_perf() -> Result<()> {
    check_privileges()?;
    support::pid_namespace()?;
    Ok(())
}

/// Returns the kernel's release.
pub fn check_kernel(assume_fixed: bool) -> Result<String> {
    let release = Release::running();
    release.check(assume_fixed)?;
    Ok(release.name)
}

pub fn check_btf() -> Result<()> {
    Ok(support::read_offsets().map(drop)?)
}

/// Fails if `record --counts` cannot work on this processor.
pub fn check_counting() -> Result<()> {
    let cpu = profiler_cpu::HOST;
    if cpu.assembler().is_none() {
        bail!(
            "--counts works only on x86-64, and this is {}: without it, `profctl loops` still gives each loop's time",
            cpu.name()
        );
    }
    Ok(())
}

/// Whether any user may sample their own processes with plain perf events.
pub fn allows_own_processes() -> bool {
    support::perf_paranoia() <= 2
}

/// The methods that may do the job, the best first. With one that is `wanted`, it is the only one.
pub fn methods(
    scope: Scope,
    events: &[Event],
    wanted: Option<Method>,
    assume_kernel_fixed: bool,
) -> Result<Vec<Method>> {
    events.iter().try_for_each(|event| attributes::check(*event))?;
    let can_do = |method: &Method| match method {
        Method::Ebpf => true,
        Method::Perf => {
            (scope != Scope::All || check_privileges().is_ok())
                && events.iter().all(|it| !matches!(it.trigger(), Trigger::Traced))
        }
        Method::Trace => {
            scope == Scope::Descendants
                && profiler_capture::HAS_AGENT
                && events.iter().all(|it| [Event::CPU, Event::OFF_CPU].contains(it))
        }
    };
    let mut methods = wanted.map_or_else(
        || [Method::Ebpf, Method::Perf, Method::Trace].into_iter().filter(can_do).collect(),
        |it| vec![it],
    );
    if methods.contains(&Method::Ebpf)
        && let Err(error) = check(assume_kernel_fixed).and_then(|()| check_btf())
    {
        methods.retain(|method| *method != Method::Ebpf);
        let needs_kernel = events
            .iter()
            .find(|it| **it != Event::OFF_CPU && matches!(it.trigger(), Trigger::Traced));
        if let Some(event) = needs_kernel {
            bail!("{event} is sampled only with eBPF, and {error}");
        } else if methods.is_empty() && wanted.is_none() && scope == Scope::Descendants {
            bail!("{error}, or record off-cpu apart from the counters");
        } else if methods.is_empty() {
            return Err(error);
        }
        match scope {
            Scope::All => log::warn!("eBPF cannot be used: {error}"),
            _ => log::debug!("eBPF cannot be used: {error}"),
        }
    }
    if scope == Scope::All {
        check_privileges()?;
    }
    support::pid_namespace()?;
    Ok(methods)
}

/// Fails unless `pid` is a running process.
pub fn check_process(pid: u32) -> Result<()> {
    match proc::status(pid).map(|status| status.tgid.unsigned_abs()) {
        None => bail!("no process has PID {pid}: find the right one with ps or pgrep"),
        Some(process) if process != pid => {
            bail!("{pid} is a thread of process {process}: use --pid {process}")
        }
        Some(_) => Ok(()),
    }
}

/// 0 if its leader is outside this PID namespace.
pub fn group_of(pid: u32) -> Option<u32> {
    proc::stat(pid).map(|it| it.pgrp.cast_unsigned())
}

/// Whether a process is in the group that has its terminal.
pub fn is_in_foreground(pid: u32) -> bool {
    proc::stat(pid).is_some_and(|it| it.pgrp > 0 && it.tpgid == it.pgrp)
}

/// Whether job control has suspended a process.
pub fn is_suspended(pid: u32) -> bool {
    proc::stat(pid).is_some_and(|it| it.state == 'T')
}

/// Replaces the name of a user of this machine by its number.
pub fn resolve_user(selection: &mut Selection) -> Result<(), QueryError> {
    if let Some(name) = selection.user.as_mut().filter(|name| !name.starts_with('[')) {
        *name = users::user_id(name).map_err(QueryError::Usage)?.to_string();
    }
    Ok(())
}
