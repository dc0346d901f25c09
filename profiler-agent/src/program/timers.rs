//! A timer on each thread's CPU time.
//!
//! Its signal must never interrupt a system call. From Linux 5.10 the kernel raises it only on the way back to the
//! program's code. On older kernels the timer counts only the ticks that find the thread in that code.

use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::*};

use profiler_agent::SIGNAL;
use profiler_common::mix;

use super::{
    process::{self, SETTINGS},
    system::{self, SECOND, address_of, clock, error, number},
};

const MAX_THREADS: usize = 1 << 15;
/// No hook tells of a thread's end, so a new thread looks at this many others for a timer that is no longer needed.
const LOOKS: u32 = 4;

pub struct Timer {
    tid: AtomicU32,
    /// One more than the kernel's ID, or 0.
    id: AtomicI32,
    /// For signals, or 0. The next thread takes it over.
    stack: AtomicU64,
    /// Whether a sample has found its stack large.
    pub was_large: AtomicBool,
    /// Set until the thread's first tick.
    is_new: AtomicBool,
    /// When the thread began or ran `exec`, on the monotonic clock.
    pub born: AtomicU64,
    /// Its CPU time then.
    cpu_at_birth: AtomicU64,
    /// What an interpreter's walk program remembers of the thread.
    pub memo: AtomicU64,
    /// The time that the scheduler's ticks had found it in the kernel, at its last sample.
    pub kernel_nanos: AtomicU64,
}

static TIMERS: [Timer; MAX_THREADS] = [const {
    Timer {
        tid: AtomicU32::new(0),
        id: AtomicI32::new(0),
        stack: AtomicU64::new(0),
        was_large: AtomicBool::new(false),
        is_new: AtomicBool::new(false),
        born: AtomicU64::new(0),
        cpu_at_birth: AtomicU64::new(0),
        memo: AtomicU64::new(0),
        kernel_nanos: AtomicU64::new(0),
    }
}; MAX_THREADS];
static USED: AtomicU32 = AtomicU32::new(0);
static NEXT_LOOK: AtomicU32 = AtomicU32::new(0);

fn used() -> &'static [Timer] {
    TIMERS.get(..USED.load(SeqCst) as usize).unwrap_or(&TIMERS)
}

/// By the value of its signal.
pub fn find(value: u64) -> Option<&'static Timer> {
    TIMERS.get(value.wrapping_sub(address_of(&TIMERS)) as usize / size_of::<Timer>())
}

fn part_of_period() -> u64 {
    mix(0, system::nanos(clock::MONOTONIC)).checked_rem(SETTINGS.get().period).unwrap_or(0)
}

/// Rounded up or down by chance, so that the mean is right.
pub fn periods_in(nanos: u64) -> u64 {
    (nanos + part_of_period()).checked_div(SETTINGS.get().period).unwrap_or(0)
}

/// Each timer counts against the user's limit of pending signals, most of which is left to the program.
fn max_timers() -> u32 {
    const PENDING_SIGNALS: u64 = 11;
    let mut limits = [0_u64; 2];
    // SAFETY: the call fills two words.
    unsafe { system::call(number::GETRLIMIT, [PENDING_SIGNALS, &raw mut limits as u64]) };
    (limits[0] / 4).min(MAX_THREADS as u64) as u32
}

impl Timer {
    pub fn stop(&self) {
        if let id @ 1.. = self.id.swap(0, SeqCst) {
            system::plain(number::TIMER_DELETE, [(id - 1) as u64]);
        }
    }

    fn set(&self, first: u64, period: u64) {
        let times = [period / SECOND, period % SECOND, first / SECOND, first % SECOND];
        if let id @ 1.. = self.id.load(SeqCst) {
            system::plain(number::TIMER_SETTIME, [(id - 1) as u64, 0, address_of(&times)]);
        }
    }

    /// Beginning at a random part of a period, a thread's samples stand for its time on average.
    fn repeat(&self) {
        self.set(1 + part_of_period(), SETTINGS.get().period);
    }

    /// If this is the thread's first tick: the nanoseconds that it stands for.
    ///
    /// A timer is looked at only at ticks, so the time before a thread's first and after its last would never be sampled,
    /// and that is all of a brief one's. The two are one tick long on average, and the first tick stands for them.
    /// In a long system call its signal comes only at the return, and stands for all the time until then.
    pub fn take_first_tick(&self) -> Option<u64> {
        self.is_new.swap(false, Relaxed).then(|| {
            self.repeat();
            let mut length = [0_u64; 2];
            // SAFETY: the call fills two words.
            unsafe {
                system::call(
                    number::CLOCK_GETRES,
                    [clock::ALL_TICKS as u64, &raw mut length as u64],
                )
            };
            let used = system::nanos(clock::THREAD).wrapping_sub(self.cpu_at_birth.load(Relaxed));
            if used / 2 > length[1] { used } else { length[1] }
        })
    }

    fn take_if_ended(&self, tid: u32) -> bool {
        let (pid, owner) = (process::PID.load(Relaxed), self.tid.load(Relaxed));
        let has_ended = owner == tid
            || system::plain(number::TGKILL, [pid.into(), owner.into(), 0]) == error::ESRCH;
        has_ended && self.tid.compare_exchange(owner, tid, SeqCst, Relaxed).is_ok()
    }
}

fn acquire(tid: u32) -> Option<&'static Timer> {
    let used = used();
    for _ in 0..LOOKS.min(used.len() as u32) {
        let timer =
            used.get((NEXT_LOOK.fetch_add(1, Relaxed) as usize).checked_rem(used.len())?)?;
        if timer.take_if_ended(tid) {
            timer.stop();
            return Some(timer);
        }
    }
    let most = max_timers();
    let index = USED.fetch_update(SeqCst, SeqCst, |it| (it < most).then_some(it + 1));
    let timer = TIMERS.get(index.ok()? as usize)?;
    timer.id.store(0, Relaxed);
    timer.tid.store(tid, SeqCst);
    Some(timer)
}

/// For the calling thread.
#[inline(never)]
pub fn start(born: u64) {
    const TO_THREAD: u64 = 4;
    let (settings, tid) = (SETTINGS.get(), system::tid());
    let Some(timer) = (settings.period != 0).then(|| acquire(tid)).flatten() else { return };
    super::signal_stack::provide(&timer.stack);
    timer.was_large.store(false, Relaxed);
    timer.born.store(born, Relaxed);
    timer.cpu_at_birth.store(system::nanos(clock::THREAD), Relaxed);
    timer.memo.store(0, Relaxed);
    timer.kernel_nanos.store(0, Relaxed);
    let clock = if settings.times_kernel != 0 { clock::THREAD } else { clock::USER_TICKS };
    let event = [address_of(timer), SIGNAL as u64 | TO_THREAD << 32, tid.into(), 0, 0, 0, 0, 0];
    let mut id = 0_i32;
    let arguments = [clock as u64, address_of(&event), &raw mut id as u64];
    // SAFETY: the call fills the ID.
    if unsafe { system::call(number::TIMER_CREATE, arguments) } == 0 {
        timer.id.store(id.wrapping_add(1), SeqCst);
        timer.is_new.store(settings.times_kernel != 0, Relaxed);
        if settings.times_kernel != 0 { timer.set(1, 0) } else { timer.repeat() }
    }
}

pub fn stop_all() {
    used().iter().for_each(Timer::stop);
}

/// A forked child has none.
pub fn forget_all() {
    USED.store(0, SeqCst);
}
