//! What the agent knows of its process, and whether it may still do anything there.

use core::{
    ops::Deref,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::*},
};

use profiler_agent::{
    Installed,
    pool::{Pool, Settings, Shared, Slot},
};

use super::system::{self, number};

/// Null once the agent has left.
pub static POOL: AtomicPtr<Pool> = AtomicPtr::new(core::ptr::null_mut());
static VISITS: AtomicU32 = AtomicU32::new(0);
/// A child that shares this memory, or whose `fork` had no hook, finds another's here.
pub static PID: AtomicU32 = AtomicU32::new(0);
pub static IMAGE: AtomicU64 = AtomicU64::new(0);
pub static FIRST_STACK_END: AtomicU64 = AtomicU64::new(0);
pub static HAS_NEW_MAPPINGS: AtomicBool = AtomicBool::new(false);
// SAFETY: any bytes are valid for both.
pub static SETTINGS: Shared<Settings> = Shared::new(unsafe { core::mem::zeroed() });
// SAFETY: as above.
pub static INSTALLED: Shared<Installed> = Shared::new(unsafe { core::mem::zeroed() });

/// While there is one, the pool stays mapped and no seccomp filter is installed.
pub struct Visit(&'static Pool);

impl Visit {
    /// Makes no system call. `None` if the agent must make none either.
    pub fn begin() -> Option<Self> {
        VISITS.fetch_add(1, SeqCst);
        // SAFETY: it is the pool's address, which stays mapped until the visits have ended.
        let pool = unsafe { POOL.load(SeqCst).as_ref() };
        if pool.is_none() {
            VISITS.fetch_sub(1, SeqCst);
        }
        pool.map(Self)
    }

    /// Closes the pool if the recorder has been killed. Returns whether it has.
    pub fn close_if_orphaned(&self) -> bool {
        let [pid, tid] = self.server.get();
        let is_gone =
            system::plain(number::TGKILL, [pid.into(), tid.into(), 0]) == system::error::ESRCH;
        self.is_closed.fetch_or(is_gone.into(), SeqCst);
        is_gone
    }

    /// `index` must be below the number of slots.
    pub fn slot(&self, index: u32) -> &Slot {
        // SAFETY: the slots follow the header.
        unsafe { &*core::ptr::from_ref(self.0).add(1).cast::<Slot>().add(index as usize) }
    }
}

impl Deref for Visit {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        self.0
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        VISITS.fetch_sub(1, SeqCst);
    }
}

pub fn enter(pool: &'static Pool) {
    const DO_NOT_DUMP: u64 = 16;
    SETTINGS.set(pool.settings.get());
    let len = size_of::<Pool>() + SETTINGS.get().slots as usize * size_of::<Slot>();
    // It has other processes' stacks.
    system::plain(number::MADVISE, [system::address_of(pool), len as u64, DO_NOT_DUMP]);
    PID.store(system::pid(), Relaxed);
    POOL.store(core::ptr::from_ref(pool).cast_mut(), SeqCst);
}

/// In a forked child. Returns its parent.
pub fn fork(pid: u32) -> u32 {
    VISITS.store(0, SeqCst);
    PID.swap(pid, Relaxed)
}

pub fn is_own() -> bool {
    system::pid() == PID.load(Relaxed)
}

/// Ends all visits, and unmaps the pool.
pub fn leave() {
    let (pool, pause) = (POOL.swap(core::ptr::null_mut(), SeqCst), [0, system::SECOND / 1000]);
    // A signal handler that never returned may have left one open.
    for _ in 0..500 {
        if VISITS.load(SeqCst) == 0 {
            system::plain(number::SHMDT, [pool as u64]);
            return;
        }
        system::plain(number::NANOSLEEP, [system::address_of(&pause)]);
    }
}
