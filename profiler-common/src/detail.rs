//! What a [`Sample`] has only because of its event. Each kind is a type, and all share one word of the record.

use bytemuck::{Pod, Zeroable};

use crate::{
    Sample,
    event::{ALLOC_SPACE, MEMORY, OFF_CPU, RESIDENT},
    sample_flag::{ASLEEP, RELEASER},
};

/// A type of eight bytes, with the event and the flags of the samples that have it.
pub trait Detail: Pod {
    const EVENT: u64;
    const FLAGS: u32;

    #[inline(always)]
    fn pack(self) -> Packed {
        bytemuck::cast(self)
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Packed(u64);

impl Packed {
    pub const NONE: Self = Self(0);
}

impl Sample {
    /// `None` for a sample of another kind.
    pub fn detail<T: Detail>(&self) -> Option<T> {
        let has_it = self.event == T::EVENT && self.flags & T::FLAGS == T::FLAGS;
        has_it.then(|| bytemuck::cast(self.packed))
    }
}

macro_rules! details {
    ($($(#[$doc:meta])* $name:ident { $field:ident } of $event:expr, $flags:expr;)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
        pub struct $name {
            pub $field: u64,
        }

        impl Detail for $name {
            const EVENT: u64 = $event;
            const FLAGS: u32 = $flags;
        }
    )*};
}

details! {
    /// How many times its weight a process has grown by.
    Growth { units } of MEMORY, 0;
    Resident { bytes } of RESIDENT, 0;
    Allocation { address } of ALLOC_SPACE, 0;
    /// The thread that the sampled one wakes.
    Released { tid } of OFF_CPU, RELEASER;
    /// Of a thread that the census has found asleep.
    Sleeper { thread_pointer } of OFF_CPU, ASLEEP;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_is_read_only_from_its_own_kind_of_sample() {
        let packed = Released { tid: 7 }.pack();
        let releaser = Sample { event: OFF_CPU, flags: RELEASER, packed, ..Sample::zeroed() };
        assert_eq!(releaser.detail(), Some(Released { tid: 7 }));
        assert_eq!((releaser.detail::<Sleeper>(), releaser.detail::<Growth>()), (None, None));
    }
}
