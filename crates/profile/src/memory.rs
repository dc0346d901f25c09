//! Lets the caller of a query bound its memory.
//!
//! Work that grows with its input [reserves](reserve) the memory first. Once a reservation is refused, all later ones are too.
//! So code that cannot fail may just stop early, provided that its result passes a [`check`] before it is used.

use std::cell::RefCell;

use crate::ReadError;

struct Guard {
    grants: Box<dyn FnMut(usize) -> bool>,
    has_refused: bool,
}

thread_local! {
    static GUARD: RefCell<Option<Guard>> = const { RefCell::new(None) };
}

/// While `work` runs, `grants` decides on this thread's reservations. Elsewhere every reservation is granted.
pub fn guarded<T>(grants: impl FnMut(usize) -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Guard>);
    impl Drop for Restore {
        fn drop(&mut self) {
            GUARD.set(self.0.take());
        }
    }
    let _outer =
        Restore(GUARD.replace(Some(Guard { grants: Box::new(grants), has_refused: false })));
    work()
}

/// Asks whether about so many more bytes may be allocated.
pub fn reserve(bytes: usize) -> Result<(), ReadError> {
    GUARD.with_borrow_mut(|guard| {
        let Some(guard) = guard else { return Ok(()) };
        guard.has_refused = guard.has_refused || !(guard.grants)(bytes);
        if guard.has_refused { Err(ReadError::OutOfMemory) } else { Ok(()) }
    })
}

/// Fails if a reservation has been refused.
pub fn check() -> Result<(), ReadError> {
    reserve(0)
}
