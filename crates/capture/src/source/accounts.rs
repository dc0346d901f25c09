//! The CPU time that no sample stands for, from the account that the kernel keeps of each process.
//!
//! Without the agent, that is all the time in the kernel, which a user may not sample. With it, that is what timers
//! miss: an `exec`, an exit, and the last moments of each thread.

use indexmap::IndexMap;
use profiler_sys::{self as sys, SECOND, proc, thread_files::nanos_of_ticks};

use super::{
    Options, Scope,
    agent::Agents,
    queue::{Queue, Sampled},
};
use crate::{Accounted, RawSample, attributes::clock_period, sideband::task_name};

const INTERVAL_NANOS: u64 = SECOND / 10;
/// With many processes, accounts are read less often, so that it takes no more than this part of a CPU.
const COST_DIVISOR: u64 = 1000;
const MAX_PROCESSES: usize = 1 << 14;
const ALL_THREADS: &[u8] = b"[all threads]";
/// Samples may fall short of an account by so many standard deviations before time counts as missed.
const DEVIATIONS: f64 = 3.0;
/// The longest tick of the scheduler, at which timers are looked at.
const TICK_NANOS: u64 = SECOND / 100;

/// Nanoseconds of CPU time.
#[derive(Clone, Copy, Default)]
struct Times {
    all: u64,
    kernel: u64,
}

impl Times {
    fn of_ticks(user: u64, kernel: u64) -> Self {
        Self { all: nanos_of_ticks(user + kernel), kernel: nanos_of_ticks(kernel) }
    }

    fn add(&mut self, more: Self) {
        (self.all, self.kernel) = (self.all + more.all, self.kernel + more.kernel);
    }

    /// Raises these towards what has been `used`, but for `slack` nanoseconds. Returns by how many periods: in the
    /// kernel, and elsewhere.
    fn catch_up(&mut self, used: Self, slack: u64, period: u64, samples_kernel: bool) -> [u64; 2] {
        let all = used.all.saturating_sub(self.all + slack) / period;
        let of_kernel = used.kernel.saturating_sub(self.kernel);
        let kernel = if samples_kernel {
            all.min((of_kernel + period / 2) / period)
        } else {
            of_kernel / period
        };
        let rest = all.saturating_sub(kernel);
        self.add(Self { all: (kernel + rest) * period, kernel: kernel * period });
        [kernel, rest]
    }

    /// That of the sum, in squared nanoseconds, if perf events sample the program's code and the agent the kernel.
    fn variance(self, period: u64) -> f64 {
        let (kernel, own) = (self.kernel as f64, self.all.saturating_sub(self.kernel) as f64);
        2.0 * period as f64 * kernel * own / (kernel + own).max(1.0)
    }
}

/// The time that samples have been made for.
#[derive(Clone, Copy, Default)]
struct Account {
    parent: u32,
    own: Times,
    /// Of the children that it has waited for, whose time the kernel then adds to a second account of the parent.
    children: Times,
    children_variance: f64,
    has_agent: bool,
    /// Set once samples have missed more than chance explains. From then on all that they lack counts.
    falls_short: bool,
    /// What the agent will report when the system calls that are going on have ended.
    in_calls: u64,
}

impl Account {
    /// By how much the samples may fall short of the account by chance.
    fn noise(&self, variance: f64, has_perf: bool) -> u64 {
        if has_perf && !self.falls_short { (DEVIATIONS * variance.sqrt()) as u64 } else { 0 }
    }

    /// The time that does not count as missed yet. Each thread's timer is on its way to the next sample.
    fn slack(&self, threads: u64, period: u64, has_perf: bool) -> u64 {
        threads * (period + TICK_NANOS) + self.noise(self.own.variance(period), has_perf)
    }
}

pub struct Accounts {
    period: u64,
    by_process: IndexMap<u32, Account>,
    next_reading: u64,
    /// False for a process that ran before it was sampled, as its children then did too.
    is_command: bool,
    /// If set, perf events sample the processes' own code.
    has_perf: bool,
    /// If set, they sample the kernel too.
    sees_kernel: bool,
}

impl Accounts {
    pub fn new(options: &Options, has_perf: bool, sees_kernel: bool) -> Self {
        let mut by_process = IndexMap::new();
        if let Scope::Process(pid) = options.scope
            && let Some(stat) = proc::stat(pid)
        {
            let own = Times::of_ticks(stat.utime, stat.stime);
            by_process.insert(pid, Account { own, ..Account::default() });
        }
        Self {
            period: clock_period(options.frequency),
            by_process,
            next_reading: 0,
            is_command: options.scope == Scope::Descendants,
            has_perf,
            sees_kernel,
        }
    }

    fn open(&mut self, pid: u32) -> Option<&mut Account> {
        let has_room = self.by_process.len() < MAX_PROCESSES || self.by_process.contains_key(&pid);
        has_room.then(|| self.by_process.entry(pid).or_default())
    }

    fn pay(&mut self, pid: u32, Sampled { own_code, kernel, has_agent }: Sampled) {
        let [own_code, kernel] =
            [own_code, kernel].map(|it| it.saturating_mul(self.period).min(1 << 48));
        if let Some(account) = self.open(pid) {
            account.own.add(Times { all: own_code + kernel, kernel });
            account.has_agent |= has_agent;
        }
    }

    /// Adds the samples for the time since the last reading, if another is due.
    pub fn settle(&mut self, queue: &Queue, agents: Option<&Agents>, is_last: bool) {
        let (now, cpu_before) = (sys::monotonic_nanos(), sys::thread_cpu_nanos());
        for (pid, parent) in queue.take_new_processes() {
            self.open(pid).into_iter().for_each(|it| it.parent = parent.unwrap_or(it.parent));
        }
        queue.take_sampled().into_iter().for_each(|(pid, sampled)| self.pay(pid, sampled));
        if now < self.next_reading && !is_last {
            return;
        }
        if self.is_command {
            self.find_children(queue);
        }
        // In this order, a child that is still there was not yet in its parent's account.
        let stats: Vec<_> = self.by_process.keys().map(|pid| (*pid, proc::stat(*pid))).collect();
        for (pid, _) in stats.iter().filter(|(_, stat)| stat.is_none()) {
            self.hand_to_ancestor(*pid, |pid| {
                stats.get(pid).is_some_and(|(_, stat)| stat.is_none())
            });
        }
        let mut stats_in_order = stats.iter();
        self.by_process
            .retain(|_, _| stats_in_order.next().is_some_and(|(_, stat)| stat.is_some()));

        let stats = Vec::from_iter(stats.into_iter().filter_map(|(_, stat)| stat));
        let usual = self.period + TICK_NANOS;
        for ((pid, account), stat) in self.by_process.iter_mut().zip(&stats) {
            let slack = account.slack(stat.num_threads.unsigned_abs(), self.period, self.has_perf);
            let lacks_time = nanos_of_ticks(stat.utime + stat.stime) > account.own.all + slack;
            let asked = agents.filter(|_| account.has_agent && lacks_time && !is_last);
            let unreported = asked.into_iter().flat_map(|it| it.unreported_nanos(*pid));
            account.in_calls = unreported.map(|nanos| nanos.saturating_sub(usual)).sum();
        }
        // Some of those calls may have ended meanwhile.
        queue.take_sampled().into_iter().for_each(|(pid, sampled)| self.pay(pid, sampled));

        let mut samples = Vec::new();
        for ((pid, account), stat) in self.by_process.iter_mut().zip(stats) {
            account.parent = stat.ppid.cast_unsigned();
            let threads = if is_last { 0 } else { stat.num_threads.unsigned_abs() };
            let slack = account.slack(threads, self.period, self.has_perf) + account.in_calls;
            let children_noise = account.noise(account.children_variance, self.has_perf);
            let samples_kernel = account.has_agent || self.sees_kernel;
            let used = Times::of_ticks(stat.utime, stat.stime);
            let [kernel, rest] = account.own.catch_up(used, slack, self.period, samples_kernel);
            let used = Times::of_ticks(stat.cutime.unsigned_abs(), stat.cstime.unsigned_abs());
            let [children_kernel, children_rest] =
                account.children.catch_up(used, children_noise, self.period, samples_kernel);
            account.falls_short |= kernel + rest + children_kernel + children_rest > 0;
            let counts = [
                (Accounted::Kernel, kernel, true),
                (Accounted::Missed, rest, self.is_command),
                (Accounted::KernelOfChildren, children_kernel, self.is_command),
                (Accounted::MissedOfChildren, children_rest, self.is_command),
            ];
            for (kind, count, _) in
                counts.into_iter().filter(|(_, count, is_ours)| *count > 0 && *is_ours)
            {
                let tid = if stat.num_threads == 1 { *pid } else { 0 };
                let mut sample = RawSample::accounted(kind, (*pid, tid), self.period, count);
                sample.header.thread_name = task_name(ALL_THREADS);
                samples.push(sample);
            }
        }
        queue.add_now(samples);
        self.next_reading =
            now + INTERVAL_NANOS.max((sys::thread_cpu_nanos() - cpu_before) * COST_DIVISOR);
    }

    /// Those without an agent do not tell of themselves.
    fn find_children(&mut self, queue: &Queue) {
        for parent in Vec::from_iter(self.by_process.keys().copied()) {
            for child in proc::children_of(parent) {
                if !self.by_process.contains_key(&child) {
                    self.open(child).into_iter().for_each(|it| it.parent = parent);
                    queue.learn_name(child);
                }
            }
        }
    }

    /// A process's time has gone to its nearest ancestor that is still there. `has_ended` takes an index.
    fn hand_to_ancestor(&mut self, pid: u32, has_ended: impl Fn(usize) -> bool) {
        let Account { mut parent, mut own, children, children_variance, .. } =
            self.by_process[&pid];
        let variance = children_variance + own.variance(self.period);
        own.add(children);
        // Numbers that have been used again could form a cycle.
        for _ in 0..self.by_process.len() {
            let Some((index, _, account)) = self.by_process.get_full_mut(&parent) else { return };
            if !has_ended(index) {
                account.children_variance += variance;
                return account.children.add(own);
            }
            parent = account.parent;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_that_no_timer_counted_is_made_up() {
        let used = Times { all: 1000, kernel: 400 };
        // By chance, the samples found the process in the kernel less often than it was there.
        assert_eq!(Times { all: 1000, kernel: 300 }.catch_up(used, 0, 10, true), [0, 0]);
        assert_eq!(Times { all: 900, kernel: 370 }.catch_up(used, 20, 10, true), [3, 5]);
        assert_eq!(Times::default().catch_up(used, 0, 10, true), [40, 60]);
        assert_eq!(Times { all: 620, kernel: 0 }.catch_up(used, 0, 10, false), [40, 0]);
    }
}
