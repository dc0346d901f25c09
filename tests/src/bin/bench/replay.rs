//! The samples of a 256-core host at 49 Hz, through everything that the daemon does with them.
//!
//! The kernel's records are kept from a few seconds of PostgreSQL under pgbench, and fed in again at
//! that rate. So the eBPF program's own time is not in the figure; it is on the sampled CPUs.

use std::{os::fd::BorrowedFd, sync::Arc, thread::sleep, time::Duration};

use profiler_capture::{
    Inbox, KernelRequest, RawSample, Scope,
    source::{Counts, Drained, Source},
};
use profiler_daemon::config::Config;
use profiler_health::Health;
use profiler_profile::{Event, EventSet};
use profiler_sampler::{Options, Sampler};
use profiler_store::{Folder, Store};
use profiler_symbolize::Symbolizer;
use profiler_sys::monotonic_nanos;
use profiler_tests::Scratch;

use crate::{meter, report, work::Database};

const RATE: u64 = 256 * 49;
const SECONDS: u64 = 20;

const KEPT: usize = 8000;
/// About as many as one drain takes from a ring.
const AT_A_TIME: u64 = 12;

struct Replay {
    real: Box<dyn Source>,
    kept: Vec<RawSample>,
    began: u64,
    fed: u64,
}

impl Source for Replay {
    fn choose(&mut self, wanted: EventSet) -> Vec<(Event, anyhow::Error)> {
        self.real.choose(wanted)
    }

    fn start(&mut self, frequency: u32) -> anyhow::Result<bool> {
        if self.began == 0 { self.real.start(frequency) } else { Ok(false) }
    }

    fn stop(&mut self) {
        self.real.stop();
    }

    fn fds(&self) -> Vec<BorrowedFd<'_>> {
        self.real.fds()
    }

    fn drain(&mut self, inbox: &mut Inbox) -> Drained {
        let before = inbox.samples.len();
        let drained = self.real.drain(inbox);
        if self.kept.len() < KEPT {
            self.kept.extend_from_slice(&inbox.samples[before..]);
            return drained;
        } else if self.began == 0 {
            self.real.stop();
            self.began = monotonic_nanos();
        }
        let time_of = |sample: u64| self.began + sample * 1_000_000_000 / RATE;
        // A millisecond back, since the loop has noted its time already.
        let due = (monotonic_nanos() - self.began).saturating_sub(1_000_000) * RATE / 1_000_000_000;
        let end = due.min(self.fed + AT_A_TIME);
        for number in std::mem::replace(&mut self.fed, end)..end {
            let mut sample = self.kept[number as usize % self.kept.len()].clone();
            sample.header.time = time_of(number);
            inbox.samples.push(sample);
        }
        if end < due { Drained::Until(time_of(end)) } else { Drained::Everything }
    }

    fn request(&mut self, request: KernelRequest) {
        self.real.request(request);
    }

    fn counts(&mut self) -> Counts {
        self.real.counts()
    }
}

pub fn run() {
    let (scratch, config, health) =
        (Scratch::default(), Config::default(), Arc::<Health>::default());
    let _database = Database::start(&scratch);
    let symbolizer =
        Symbolizer::start(config.symbols, scratch.path("cache"), health.clone()).unwrap();
    let folder = Arc::new(Folder::open(&scratch.path("data")).unwrap());
    let store = Store::start(folder, config.retention, symbolizer, health.clone()).unwrap();
    let sink = store.handle.clone();
    let options = Options {
        filter: Some(Box::new(|real| {
            Box::new(Replay { real, kept: Vec::new(), began: 0, fed: 0 })
        })),
        ..Options::new(997, Scope::All)
    };
    let _sampler = Sampler::start(
        options,
        Box::new(move |batch, wait| sink.offer(batch, wait)),
        health.clone(),
    )
    .unwrap();
    sleep(Duration::from_secs(12));
    let reading = || {
        store.handle.sync();
        (meter::cpu(std::process::id())[1], health.stored.get() as f64)
    };
    let before = reading();
    sleep(Duration::from_secs(SECONDS));
    let after = reading();
    report("samples stored a second", (after.1 - before.1) / SECONDS as f64, "", None);
    report("CPU, of one core", 100.0 * (after.0 - before.0) / SECONDS as f64, "%", Some(25.0));
    report("samples lost", health.overflows() as f64, "", Some(0.0));
}
