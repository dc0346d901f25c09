//! Lets a test put a recording in the place of the monotonic clock and of other processes' memory, on one thread.

use std::{cell::RefCell, io, rc::Rc};

pub trait StandIn {
    fn now(&self) -> u64;
    /// As [`ProcessMemory::read`](crate::memory::ProcessMemory::read), of whichever process.
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<dyn StandIn>>> = const { RefCell::new(None) };
}

pub fn with<T>(stand_in: Rc<dyn StandIn>, work: impl FnOnce() -> T) -> T {
    let before = CURRENT.replace(Some(stand_in));
    let result = work();
    CURRENT.set(before);
    result
}

pub(crate) fn current() -> Option<Rc<dyn StandIn>> {
    CURRENT.try_with(|it| it.borrow().clone()).ok()?
}
