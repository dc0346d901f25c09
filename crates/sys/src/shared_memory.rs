//! System V shared memory. Another process attaches it by a number, and needs no descriptor and no file for that.

use std::{io, ops::Deref, ptr::NonNull, sync::atomic::AtomicU64};

use profiler_agent::pool::{Pool, Slot};

/// Zeroed memory that the processes of this user can attach. It goes with the last of them.
pub struct Segment {
    pub id: i32,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the memory is handed out only as types that any thread may share.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: these calls touch no memory that exists, and Linux lets a removed segment be attached.
        unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, len, libc::SHM_NORESERVE | 0o600);
            if id < 0 {
                return Err(io::Error::last_os_error());
            }
            let (start, error) = (libc::shmat(id, std::ptr::null(), 0), io::Error::last_os_error());
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            let start = NonNull::new(start.cast()).filter(|_| start as isize != -1).ok_or(error)?;
            Ok(Self { id, start, len })
        }
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned to a page, and any bytes are valid.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len / 8) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: all references to the memory borrow `self`.
        unsafe { libc::shmdt(self.start.as_ptr().cast()) };
    }
}

/// What a recorder shares with its agents.
pub struct SharedPool {
    segment: Segment,
    slots: usize,
}

impl SharedPool {
    pub fn new(slots: usize) -> io::Result<Self> {
        Ok(Self { segment: Segment::new(size_of::<Pool>() + slots * size_of::<Slot>())?, slots })
    }

    pub fn id(&self) -> i32 {
        self.segment.id
    }

    pub fn slots(&self) -> &[Slot] {
        let first = self.segment.start.as_ptr().cast::<Pool>().wrapping_add(1);
        // SAFETY: the segment has room for them after the header. They consist of cells, and any bytes are valid.
        unsafe { std::slice::from_raw_parts(first.cast(), self.slots) }
    }
}

impl Deref for SharedPool {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        // SAFETY: as for the slots.
        unsafe { self.segment.start.cast().as_ref() }
    }
}
