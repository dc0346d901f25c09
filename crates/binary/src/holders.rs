//! The threads that have a file mapped. While one has, the file's mount is busy whatever the daemon does.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use profiler_sys::proc::Region;

const MAX_HOLDERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder {
    pub tid: u32,
    /// Where it has the file. If that is unknown, it counts for as long as it lives.
    pub range: Option<(u64, u64)>,
}

impl Holder {
    pub fn of(tid: u32, region: &Region) -> Self {
        Self { tid, range: Some((region.start, region.end)) }
    }

    /// The link in `/proc` that is there while the thread holds the file.
    pub fn link(self) -> PathBuf {
        match self.range {
            Some((start, end)) => format!("/proc/{}/map_files/{start:x}-{end:x}", self.tid).into(),
            None => format!("/proc/{}/root", self.tid).into(),
        }
    }

    pub fn is_there(self) -> bool {
        std::fs::read_link(self.link()).is_ok()
    }
}

/// The first that was seen, and then the latest few.
#[derive(Debug)]
pub struct Holders(Mutex<Vec<Holder>>);

impl Holders {
    pub fn new(first: Holder) -> Self {
        Self(Mutex::new(vec![first]))
    }

    pub fn add(&self, holder: Holder) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !all.contains(&holder) {
            all.insert(1, holder);
            all.truncate(MAX_HOLDERS);
        }
    }

    pub fn all(&self) -> Vec<Holder> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
