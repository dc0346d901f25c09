//! Plain perf events, which need no BTF, and on one's own processes no privileges.

pub mod record;
mod rings;

use std::{io, sync::Arc};

use anyhow::{Result, anyhow, bail};
use profiler_profile::Event;
use profiler_sys::{
    perf::{PerfEvent, Subject},
    proc::Scanner,
};

use self::rings::{Reader, Rings};
use super::{Options, Scope, queue::Queue};
use crate::{
    attributes::{self, Attributes},
    support,
};

pub struct Perf {
    events: Vec<PerfEvent>,
    reader: Reader,
    /// A command's events enable themselves when it runs `exec`.
    needs_enabling: bool,
    /// As it may with `kernel.perf_event_paranoid` below 2, or as root.
    pub sees_kernel: bool,
    pub cpus: usize,
}

impl Perf {
    /// `launcher` is the thread that will spawn a command.
    pub fn open(options: &Options, launcher: u32, queue: Arc<Queue>) -> Result<Self> {
        let (threads, is_command) = match options.scope {
            Scope::All => (Vec::new(), false),
            Scope::Process(pid) => {
                (Scanner::default().snapshot(pid).map(|it| it.threads).unwrap_or_default(), false)
            }
            Scope::Descendants => (vec![launcher], true),
        };
        let sees_kernel = PerfEvent::open(attributes::dummy(), Subject::Thread(0), None).is_ok();
        let is_all = options.scope == Scope::All;
        let mut subjects: Vec<Subject> = threads.iter().copied().map(Subject::Thread).collect();
        subjects.extend(is_all.then_some(Subject::Everything));
        let mut rings = Rings::map(if is_all { Subject::Everything } else { Subject::Thread(0) })?;
        let mut events = Vec::new();
        for (index, event) in options.events.iter().enumerate() {
            let mut attributes = attributes_of(event, options.frequency, sees_kernel)?;
            attributes.set_inherit((!is_all).into());
            attributes.set_enable_on_exec(is_command.into());
            if index == 0 {
                attributes::report_processes(&mut attributes);
            }
            for subject in &subjects {
                match rings.open(attributes, event, *subject) {
                    Ok(opened) => events.extend(opened),
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) => return Err(explain(error, !is_command && !is_all)),
                }
            }
        }
        threads.into_iter().for_each(|tid| queue.learn_name(tid));
        Ok(Self {
            events,
            cpus: rings.count(),
            reader: Reader::start(rings, queue)?,
            needs_enabling: !is_command,
            sees_kernel,
        })
    }

    /// Returns whether process events may have been missed.
    pub fn start(&mut self) -> Result<bool> {
        let needs_enabling = std::mem::take(&mut self.needs_enabling);
        self.events.iter().filter(|_| needs_enabling).try_for_each(PerfEvent::enable)?;
        Ok(needs_enabling)
    }

    /// For the whole machine. Events stay dead after their CPU has been offline, however briefly.
    pub fn has_every_cpu(&self) -> bool {
        self.reader.has_every_cpu()
    }

    pub fn stop(&mut self) {
        self.events.clear();
    }

    /// Puts all that the kernel has written by now in the queue.
    pub fn read(&self) {
        self.reader.read();
    }
}

fn attributes_of(event: Event, frequency: u32, sees_kernel: bool) -> Result<Attributes> {
    let Some(mut attributes) = attributes::sampling(event, frequency) else {
        bail!("perf events do not sample {event}");
    };
    record::ask_for_stacks(&mut attributes);

    attributes.set_exclude_kernel((!sees_kernel).into());
    attributes.set_exclude_callchain_kernel((!sees_kernel).into());
    attributes.set_exclude_hv(1);
    Ok(attributes)
}

fn explain(error: io::Error, is_of_other_process: bool) -> anyhow::Error {
    match (error.raw_os_error(), support::perf_paranoia()) {
        (Some(libc::EACCES | libc::EPERM), level @ 3..) => anyhow!(
            "kernel.perf_event_paranoid is {level}, which forbids users to profile: run it with \
             sudo, or have it set to 2 (sudo sysctl kernel.perf_event_paranoid=2)"
        ),
        (Some(libc::EACCES | libc::EPERM), _) if is_of_other_process => {
            anyhow!("that process is another user's, setuid or not dumpable: run it with sudo")
        }
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), _) => anyhow!(
            "the kernel refused perf_event_open ({error}), though kernel.perf_event_paranoid allows \
             it: allow that call in the seccomp profile or security policy"
        ),
        (Some(libc::EMFILE), _) => {
            anyhow!("each thread needs a file for each CPU: raise `ulimit -n`, or run it with sudo")
        }
        _ => anyhow!("perf_event_open failed: {error}"),
    }
}
