//! What a process has mapped, where no perf event reports that. Reading it takes far longer than a sample.

use profiler_sys::{
    self as sys,
    proc::{Region, Scanner},
    thread_files::ThreadFiles,
};

/// After a reading, so many times its length pass before the next: if the mappings have surely changed, and if they
/// only may have. Code that takes the place of other code of the same size shows in no other way.
const PAUSES: [u64; 2] = [20, 20_000];
/// The size of the mappings is looked at with one sample in so many.
const SAMPLES_A_CHECK: u64 = 16;

#[derive(Clone, Default)]
pub struct Mappings {
    regions: Vec<Region>,
    pages_besides_data: u64,
    samples: u64,
    /// When they were read, and how long that took.
    reading: (u64, u64),
}

impl Mappings {
    /// The regions that are new, for a sample at `ip`. If the thread waits for this, it `must` be done now.
    pub fn refresh(&mut self, (pid, tid): (u32, u32), ip: u64, must: bool) -> Vec<Region> {
        let now = sys::monotonic_nanos();
        let [may_look, is_due] = PAUSES.map(|pause| now >= self.reading.0 + pause * self.reading.1);
        let pages = || ThreadFiles::new(pid, pid, false).pages_besides_data().unwrap_or(0);
        let is_known = self.regions.iter().any(|it| (it.start..it.end).contains(&ip));
        self.samples += 1;
        let has_grown =
            || self.samples.is_multiple_of(SAMPLES_A_CHECK) && pages() != self.pages_besides_data;
        if !(must || is_due || (may_look && (!is_known || has_grown()))) {
            return Vec::new();
        }
        let (before, pages) = (sys::thread_cpu_nanos(), pages());
        let mut readings = [tid, pid].into_iter().map(|id| Scanner::default().regions(id));
        let Some(regions) = readings.find(|it| !it.is_empty()) else { return Vec::new() };
        let known = std::mem::replace(&mut self.regions, regions);
        (self.reading, self.pages_besides_data) = ((now, sys::thread_cpu_nanos() - before), pages);
        let is_new = |region: &&Region| {
            let from = known.partition_point(|it| it.start < region.start);
            !known[from..].iter().take_while(|it| it.start == region.start).any(|it| it == *region)
        };
        self.regions.iter().filter(is_new).cloned().collect()
    }
}
