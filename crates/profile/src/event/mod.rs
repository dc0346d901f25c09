//! What can be sampled.

mod table;

use std::{fmt, str::FromStr};

use serde::Deserialize;

use self::table::EVENTS;
pub use self::table::{Descriptor, Sum, Trigger};
use crate::Unit;

/// History stores its name. The kernel program knows it by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Event(u8);

const _: () = assert!(EVENTS.len() <= u64::BITS as usize, "a set has a bit for each");

impl Event {
    pub const CPU: Self = Self::known("cpu");
    pub const OFF_CPU: Self = Self::known("off-cpu");
    pub const RUN_QUEUE: Self = Self::known("run-queue");
    pub const WALL: Self = Self::known("wall");
    pub const MEMORY: Self = Self::known("memory");
    pub const HEAP: Self = Self::known("heap");
    pub const RESIDENT: Self = Self::known("resident");
    pub const OOM_KILLS: Self = Self::known("oom-kills");
    pub const IN_USE: Self = Self::known("inuse_space");
    pub const ALLOCATED: Self = Self::known("alloc_space");
    /// The end of a block, which is also time in the run queue.
    pub const WOKEN: Self = Self::known("woken");
    /// The waits of goroutines, which are no thread's time.
    pub const GOROUTINES: Self = Self::known("goroutines");

    /// A name that the table lacks does not compile.
    const fn known(name: &str) -> Self {
        let mut index = 0;
        while !EVENTS[index].name.eq_ignore_ascii_case(name) {
            index += 1;
        }
        Self(index as u8)
    }

    /// Also knows the parts of events.
    pub fn named(name: &str) -> Option<Self> {
        EVENTS.iter().position(|it| it.name == name).map(|index| Self(index as u8))
    }

    pub fn from_index(index: u64) -> Option<Self> {
        (index < EVENTS.len() as u64).then_some(Self(index as u8))
    }

    pub const fn index(self) -> u8 {
        self.0
    }

    pub const fn descriptor(self) -> &'static Descriptor {
        &EVENTS[self.0 as usize]
    }

    pub const fn name(self) -> &'static str {
        self.descriptor().name
    }

    pub fn trigger(self) -> Trigger {
        self.descriptor().trigger
    }

    pub fn unit(self) -> Unit {
        self.descriptor().unit
    }

    fn or_itself(self, names: &[&str]) -> EventSet {
        match names {
            [] => EventSet::of(&[self]),
            _ => names.iter().filter_map(|name| Self::named(name)).collect(),
        }
    }

    /// What is sampled for it, itself included if it has samples of its own.
    pub fn sampled(self) -> EventSet {
        self.or_itself(self.descriptor().sampled)
    }

    /// Those whose samples add up to it.
    pub fn summands(self) -> EventSet {
        self.or_itself(self.descriptor().summands)
    }

    /// Its columns in a file.
    pub fn sample_types(self) -> Vec<Self> {
        let has_values = self.sampled().has(self) || !self.descriptor().summands.is_empty();
        let others = self.sampled().iter().filter(|it| *it != self);
        has_values.then_some(self).into_iter().chain(others).collect()
    }
}

impl Descriptor {
    /// Of a profile's event, which in another tool's file may have any name.
    pub fn of(name: &str) -> &'static Self {
        Event::named(name).map_or(&Self::OTHER, Event::descriptor)
    }
}

/// A bit for each event, by its index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventSet(pub u64);

impl EventSet {
    pub fn all() -> Self {
        Self(u64::MAX).iter().collect()
    }

    pub fn of(events: &[Event]) -> Self {
        events.iter().copied().collect()
    }

    /// All that is sampled for these.
    pub fn sampled_for(events: &[Event]) -> Self {
        events.iter().flat_map(|event| event.sampled().iter()).collect()
    }

    pub fn has(self, event: Event) -> bool {
        self.0 >> event.0 & 1 != 0
    }

    pub fn has_all(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Event> {
        (0..EVENTS.len() as u8).map(Event).filter(move |event| self.has(*event))
    }
}

impl FromIterator<Event> for EventSet {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        Self(events.into_iter().fold(0, |bits, event| bits | 1 << event.0))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Event {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::named(text).filter(|it| it.descriptor().is_selectable).ok_or_else(|| {
            let names =
                Vec::from_iter(EVENTS.iter().filter(|it| it.is_selectable).map(|it| it.name));
            format!("there is no event {text:?}: choose from {}", names.join(", "))
        })
    }
}

impl TryFrom<String> for Event {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_positions_stay_and_every_reference_is_to_an_event() {
        let stored =
            [Event::CPU, Event::OFF_CPU, Event::RUN_QUEUE, Event::MEMORY, Event::GOROUTINES];
        assert_eq!(stored.map(Event::index), [0, 1, 17, 19, 26]);
        for Descriptor { name, sampled, summands, is_selectable, .. } in EVENTS {
            assert!(sampled.iter().chain(*summands).all(|it| Event::named(it).is_some()), "{name}");
            assert_eq!(name.parse::<Event>().is_ok(), *is_selectable, "{name}");
        }
        assert_eq!(Event::HEAP.sample_types(), [Event::IN_USE, Event::ALLOCATED]);
        assert_eq!(Event::WALL.sample_types()[..2], [Event::WALL, Event::CPU]);
    }
}
