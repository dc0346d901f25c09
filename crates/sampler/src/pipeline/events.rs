//! What a process's events change.

use profiler_capture::{
    Inbox,
    sideband::{Change, ProcessEvent},
};
use profiler_common::{event::Runner, sample_flag};
use profiler_profile::{Labels, key};
use profiler_runtimes::Pace;
use profiler_settings::Rules;
use profiler_sys::{SECOND, bytes::text};

use super::{Pipeline, is_admitted};

impl Pipeline {
    pub(super) fn apply(&mut self, ProcessEvent { time, change }: ProcessEvent) {
        let describe = |runner: &Runner| describe_runner(runner, &self.rules, &self.inbox);
        self.ledger.apply(time, &change, &describe);
        match change {
            Change::Map { pid, region } => {
                self.pace().drain_until(Pace::SOON, time + SECOND);
                // Until one of its samples has been seen, the kernel reads no frames of an interpreter.
                if self.stacks.catalog.is_likely_runtime(&region) {
                    self.pace().drain_until(Pace::AT_ONCE, time + SECOND / 10);
                }
                self.processes.map(pid, region, time);
            }
            Change::Exec { pid, .. } => {
                self.processes.exec(pid, time);
                self.stacks.forget_thread(pid, &mut self.requests);
            }
            Change::Fork { pid, tid, parent_pid, parent_tid } => {
                self.processes.fork((pid, tid), (parent_pid, parent_tid), time);
            }
            Change::Exit { pid, tid } => {
                self.processes.exit(pid, tid, time);
                self.stacks.forget_thread(tid, &mut self.requests);
                self.stacks.runtimes.thread_exited(pid, tid, self.now.wall_time_of(time));
            }
            Change::WakeUp { .. }
            | Change::Delay(_)
            | Change::Freed { .. }
            | Change::Rename { .. } => {}
            Change::KernelCodeAdded { address, len, name } => {
                self.kernel.symbols.add_code(address, len, &name)
            }
            Change::KernelCodeRemoved { address } => self.kernel.symbols.remove_code(address),
            Change::Lost { count } => {
                self.health.lost_process_events.add(count);
                self.requests.scan_all = true;
            }
        }
    }
}

/// The labels of a thread that waited behind this one.
fn describe_runner(runner: &Runner, rules: &Rules, inbox: &Inbox) -> Labels {
    let name = match runner {
        Runner { time: 0, .. } => return Labels::default(),
        Runner { pid: 0, .. } => {
            return Labels::default().with(key::BEHIND, "[outside this PID namespace]");
        }
        _ if is_admitted(rules, runner.uid, inbox.cgroup(runner.cgroup).as_ref()) => {
            text(&runner.name)
        }
        _ => return Labels::default().with(key::BEHIND, "[not profiled]"),
    };
    let is_private = runner.flags & u64::from(sample_flag::PRIVATE) != 0;
    Labels::default()
        .with(key::BEHIND, name)
        .with(key::BEHIND_UID, if is_private { 0 } else { runner.uid })
}
