//! Roll-ups, retention and clocks, on a history whose time the test controls.
#![expect(clippy::unwrap_used, reason = "helpers of tests may panic too")]

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use profiler_profile::{
    Event, FrameKind, Keys, Labels, Needs, Profile, cgroup, key, symbols::NamedProfile, time::Span,
};
use profiler_sample::{Batch, Frame, Module, ModuleInfo, Naming, Sample, Task};
use profiler_settings::{Age, Retention, Size};
use profiler_store::{Folder, History, Request};
use profiler_sys::proc::CpuTicks;

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// A midnight.
const START: i64 = 20_000 * DAY;

const ONLY_STACKS: Needs =
    Needs { labels: Keys::Only(Vec::new()), stacks: true, addresses: true, steps: false };

struct Fixture {
    history: History,
    folder: Arc<Folder>,
    directory: tempfile::TempDir,
    /// For each batch.
    cpu_ticks: CpuTicks,
    pending_since: Option<i64>,
    /// By stack.
    own_labels: fn(u64) -> Labels,
}

impl Fixture {
    fn new(retention: Retention) -> Self {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let folder = Arc::new(Folder::open(directory.path()).unwrap());
        Self {
            history: History::open(
                folder.clone(),
                retention,
                "boot",
                START * SECOND,
                Arc::default(),
            ),
            folder,
            directory,
            cpu_ticks: CpuTicks::default(),
            pending_since: None,
            own_labels: |_| Labels::default(),
        }
    }

    /// Adds one sample for each stack, as the service would at the end of `seconds`.
    fn add(&mut self, seconds: Range<i64>, pid: u32, stacks: Range<u64>) {
        let info = ModuleInfo::named(&format!("/bin/program-{pid}"), FrameKind::Native);
        let module = Module::new(info, Naming::Fixed(format!("function_{pid}")));
        let task = Task {
            pid,
            start_time: 1,
            uid: 7,
            private: false,
            labels: Arc::new(
                cgroup::labels("/a.service")
                    .with(key::PROCESS, "p")
                    .with(key::THREAD, "t")
                    .with("rank", pid % 2),
            ),
        };
        let sample = |stack: u64| Sample {
            time: seconds.start * SECOND,
            event: Event::CPU,
            count: 1,
            is_repeat: false,
            labels: (self.own_labels)(stack),
            weight: 1000 + u64::from(pid),
            task: task.clone(),
            tid: pid + stack as u32 % 2,
            frames: [stack % 7, stack.wrapping_mul(0x9e37_79b9) % (1 << 30)]
                .map(|address| Frame::new(module.clone(), address, address))
                .into(),
        };
        let (covered, now) = (seconds.start * SECOND..seconds.end * SECOND, seconds.end * SECOND);
        self.history.add(&Batch {
            covered,
            samples: stacks.map(sample).collect(),
            lost: 1,
            cpu_ticks: self.cpu_ticks,
            pending_since: self.pending_since.map(|it| it * SECOND),
            ..Batch::default()
        });
        assert!(self.history.flush(now));
        if self.history.is_segment_full(now) {
            self.history.begin_segment();
        }
    }

    fn read(&self, seconds: Range<i64>, needs: Needs) -> Profile {
        let [start, end] =
            [seconds.start, seconds.end].map(|it| Timestamp::from_second(it).unwrap());
        let deadline = Instant::now() + Duration::from_secs(600);
        let request = Request {
            range: Span { start, end },
            event: Event::CPU,
            select: &|_| true,
            needs,
            only_user: None,
            now: end,
            deadline,
            symbolizer: None,
            bookmark: None,
            report: &|_| panic!("a segment is damaged"),
        };
        profiler_query::collect(&mut profiler_store::Reader::new(&self.folder, request), usize::MAX)
            .unwrap()
    }

    fn totals(&self, seconds: Range<i64>) -> (u64, i64, u64) {
        let [coarse, fine] = [ONLY_STACKS, Needs::ALL_BUT_STEPS].map(|needs| {
            let profile = self.read(seconds.clone(), needs);
            (profile.part.sample_count(), profile.part.total(), profile.meta.lost_samples)
        });
        assert_eq!(coarse, fine);
        fine
    }
}

#[test]
fn roll_ups_keep_totals_and_every_label_but_the_thread_id() {
    let mut fixture = Fixture::new(Retention::default());
    // Some windows are large enough to be merged early, and some are not.
    for window in 0..130 {
        let start = START + window * 10;
        fixture.add(
            start..start + 10,
            10 + window as u32 % 3,
            0..if window % 30 < 3 { 9000 } else { 20 },
        );
    }
    let (all, part) = (START..START + HOUR, START + 600..START + 1200);
    let (expected, of_part, of_window) = (
        fixture.totals(all.clone()),
        fixture.totals(part.clone()),
        fixture.totals(START + 70..START + 80),
    );
    assert_eq!((expected.0, expected.2, of_window.0), (15 * 9000 + 115 * 20, 130, 20));

    for (age, finest, has_threads) in
        [(HOUR, 10, true), (5 * HOUR, 10, true), (7 * HOUR, 60, false), (3 * DAY, 600, false)]
    {
        fixture.history.maintain((START + age) * SECOND);
        assert_eq!(
            (fixture.totals(all.clone()), fixture.totals(part.clone())),
            (expected, of_part),
            "after {age} s"
        );
        let profile = fixture.read(START + 70..START + 80, Needs::ALL_BUT_STEPS);
        assert_eq!(profile.meta.span.unwrap().duration().as_secs(), finest);
        let labels = profile.labels(profile.part.samples[0].labels);
        assert_eq!(
            (labels.get(key::TID).is_some(), labels.parse(key::UID), labels.get(key::UNIT)),
            (has_threads, Some(7), Some("a.service"))
        );
        assert!(
            labels.get(key::THREAD).and(labels.get("rank")).is_some()
                && profile.part.frames(profile.part.samples[0].stack).count() == 2
        );
    }
}

#[test]
fn what_is_too_old_goes_with_its_stacks_and_names() {
    let mut fixture =
        Fixture::new(Retention { max_age: Age(Duration::from_hours(48)), ..Default::default() });
    for hour in 0..6 * 24 {
        let start = START + hour * HOUR;
        fixture.add(start..start + HOUR, 100 + hour as u32, 0..50);
        fixture.history.maintain((start + HOUR) * SECOND);
    }
    let profile = fixture.read(0..START + 7 * DAY, Needs::ALL_BUT_STEPS);
    assert_eq!(
        (profile.part.sample_count(), profile.meta.span.unwrap().start.as_second()),
        (48 * 50, START + 4 * DAY)
    );
    assert_eq!(profile.meta.gaps, []);
    // Each segment has an eighth of the time retained, so these hold no stacks from long before.
    assert!(fixture.folder.segments().len() <= 9);
}

#[test]
fn the_size_limit_holds_and_the_newest_history_stays() {
    const LIMIT: u64 = 600_000;
    let mut fixture = Fixture::new(Retention { max_size: Size(LIMIT), ..Default::default() });
    for window in 0..200 {
        let start = START + window * 10;
        fixture.add(start..start + 10, 1, window as u64 * 1000..(window as u64 + 1) * 1000);
        fixture.history.maintain((start + 10) * SECOND);
        let used: u64 = fixture
            .directory
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .sum();
        assert!(
            used <= LIMIT && (window < 150 || used > LIMIT / 2),
            "{used} bytes after window {window}"
        );
    }
    assert_eq!(
        (fixture.totals(START..START + 10).0, fixture.totals(START + 1900..START + 2000).0),
        (0, 10_000)
    );
}

#[test]
fn a_clock_that_steps_back_or_a_suspend_loses_and_repeats_nothing() {
    let mut fixture = Fixture::new(Retention::default());
    fixture.add(START..START + 10, 1, 0..15_000);
    fixture.add(START + 10..START + 20, 1, 0..15_000);
    fixture.add(START + 500..START + 510, 2, 0..10);
    fixture.history.maintain((START + 510) * SECOND);
    // The same ten seconds come again, after they have been merged into their minute.
    fixture.add(START + 10..START + 20, 3, 0..7);
    for now in [START + 20, START + HOUR, START + 3 * DAY] {
        fixture.history.maintain(now * SECOND);
        assert_eq!(fixture.totals(START..START + 600).0, 30_017);
    }
    let gaps = fixture.read(START..START + 600, ONLY_STACKS).meta.gaps;
    assert_eq!(
        gaps.iter()
            .map(|gap| (gap.start.as_second() - START, gap.end.as_second() - START))
            .collect::<Vec<_>>(),
        [(20, 500)]
    );
}

#[test]
fn time_that_the_host_stole_is_told_of_in_its_own_range() {
    let mut fixture = Fixture::new(Retention::default());
    for (start, stolen) in [(START, 150), (START + 10, 1)] {
        fixture.cpu_ticks = CpuTicks { busy: 1000, stolen };
        fixture.add(start..start + 10, 1, 0..5);
    }
    let warnings = |start: i64| fixture.read(start..start + 10, ONLY_STACKS).meta.warnings.concat();
    assert!(warnings(START).contains("15% above") && warnings(START + 10).is_empty());
}

#[test]
fn a_damaged_file_counts_towards_the_size_limit_and_goes_first() {
    let mut fixture = Fixture::new(Retention { max_size: Size(600_000), ..Default::default() });
    let damaged = fixture.directory.path().join("history-000000.damaged");
    std::fs::write(&damaged, vec![1; 590_000]).unwrap();
    fixture.add(START..START + 10, 1, 0..5);
    fixture.history.maintain((START + 10) * SECOND);
    assert!(!damaged.exists() && fixture.totals(START..START + 10).0 == 5);
}

#[test]
fn a_segment_that_cannot_be_opened_for_now_is_not_called_damaged() {
    let mut fixture = Fixture::new(Retention::default());
    fixture.add(START..START + 10, 1, 0..5);
    fixture.history.begin_segment();
    let (segment, away) =
        (fixture.folder.segments().remove(0), fixture.directory.path().join("away"));
    std::fs::rename(&segment, &away).unwrap();
    std::fs::create_dir(&segment).unwrap();
    fixture.history.maintain((START + DAY) * SECOND);
    drop(History::open(
        fixture.folder.clone(),
        Retention::default(),
        "boot",
        START * SECOND,
        Arc::default(),
    ));
    assert_eq!(fixture.folder.damaged_files().len(), 0);
    std::fs::remove_dir(&segment).unwrap();
    std::fs::rename(&away, &segment).unwrap();
    assert_eq!(fixture.totals(START..START + 10).0, 5);
}

#[test]
fn a_segment_with_a_bad_header_is_set_aside() {
    let mut fixture = Fixture::new(Retention::default());
    fixture.add(START..START + 10, 1, 0..5);
    fixture.history.begin_segment();
    let segment = fixture.folder.segments().remove(0);
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[47] ^= 0x40;
    std::fs::write(&segment, bytes).unwrap();
    drop(History::open(
        fixture.folder.clone(),
        Retention::default(),
        "boot",
        START * SECOND,
        Arc::default(),
    ));
    assert_eq!(fixture.folder.damaged_files().len(), 1);
}

/// Changes the blobs that a query selects, by table and condition.
fn damage(fixture: &Fixture, table: &str, condition: &str, mut change: impl FnMut(&mut Vec<u8>)) {
    let database = rusqlite::Connection::open(&fixture.folder.segments()[0]).unwrap();
    let mut select =
        database.prepare(&format!("SELECT id, data FROM {table} WHERE {condition}")).unwrap();
    let rows: Vec<(i64, Vec<u8>)> =
        select.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap().flatten().collect();
    assert!(!rows.is_empty());
    for (id, mut blob) in rows {
        change(&mut blob);
        database.execute(&format!("UPDATE {table} SET data = ? WHERE id = ?"), (blob, id)).unwrap();
    }
}

#[test]
fn a_flipped_bit_in_any_blob_costs_nothing() {
    let mut fixture = Fixture::new(Retention::default());
    fixture.add(START..START + 10, 1, 0..40);
    let stacks = || {
        profiler_formats::folded::write(&NamedProfile::new(
            fixture.read(START..START + 10, Needs::ALL_BUT_STEPS),
        ))
    };
    let expected = stacks();
    for bit in (0..2400).step_by(11) {
        let flip = |blob: &mut Vec<u8>| {
            let byte = bit / 8 % blob.len();
            blob[byte] ^= 1 << (bit % 8);
        };
        let flip_all = || {
            ["contexts", "stacks", "names", "windows"]
                .map(|table| damage(&fixture, table, "true", flip))
        };
        flip_all();
        assert_eq!(stacks(), expected, "bit {bit}");
        flip_all();
    }
}

#[test]
fn a_damaged_window_costs_only_its_own_time_and_is_told_of_for_good() {
    let mut fixture = Fixture::new(Retention::default());
    for start in (START..START + 120).step_by(10) {
        fixture.add(start..start + 10, 1, 0..if start < START + 60 { 5 } else { 5000 });
    }
    fixture.history.maintain((START + HOUR) * SECOND);
    // The second minute has been merged, and its own windows are still there.
    damage(&fixture, "windows", &format!("start = {} OR tier > 0", START + 20), |blob| {
        blob[9..].fill(7)
    });
    for age in [HOUR, 7 * HOUR, 3 * DAY] {
        fixture.history.maintain((START + age) * SECOND);
        let Profile { meta, part, .. } = fixture.read(START..START + 120, ONLY_STACKS);
        let gaps = Vec::from_iter(
            meta.gaps
                .iter()
                .map(|gap| (gap.start.as_second() - START, gap.end.as_second() - START)),
        );
        assert_eq!(
            (part.sample_count(), gaps),
            (5 * 5 + 6 * 5000, vec![(20, 30)]),
            "after {age} s"
        );
        assert!(
            meta.warnings.concat().contains("10 s of this time are missing")
                && fixture.folder.damaged_files().is_empty()
        );
    }
}

#[test]
fn a_history_of_format_1_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("history-000001.db"), include_bytes!("data/format-1.db"))
        .unwrap();
    let folder = Arc::new(Folder::open(directory.path()).unwrap());
    let history =
        History::open(folder.clone(), Retention::default(), "boot", START * SECOND, Arc::default());
    let mut fixture = Fixture { history, folder, directory, ..Fixture::new(Retention::default()) };
    for format in [1, 2] {
        // SQLite's header has it at byte 60.
        assert_eq!(std::fs::read(&fixture.folder.segments()[0]).unwrap()[63], format);
        let profile = fixture.read(0..30_000 * DAY, Needs::ALL_BUT_STEPS);
        let folded = profiler_formats::folded::write(&NamedProfile::new(profile));
        assert_eq!(String::from_utf8(folded).unwrap(), include_str!("data/format-1.folded"));
        fixture.history.maintain(START * SECOND);
    }
}

/// The samples that have each value of a label.
fn count_by(fixture: &Fixture, key: &str) -> BTreeMap<String, u64> {
    let needs = Needs { labels: Keys::Only(vec![key.into()]), ..ONLY_STACKS };
    let (profile, mut counts) = (fixture.read(START..START + HOUR, needs), BTreeMap::new());
    for sample in &profile.part.samples {
        let value = profile.labels(sample.labels).get(key).unwrap_or_default();
        *counts.entry(value.into()).or_default() += sample.count;
    }
    counts
}

#[test]
fn a_samples_own_labels_are_kept_but_roll_ups_drop_those_that_never_repeat() {
    let mut fixture = Fixture::new(Retention::default());
    fixture.own_labels = |stack| match stack % 3 {
        0 => Labels::default(),
        rest => Labels::default().with("endpoint", rest).with(key::TRACE_ID, stack),
    };
    // They are enough to be merged early, and each window meets the endpoints in another order.
    for window in 0..6 {
        let (start, first) = (START + 10 * window, 9001 * window as u64);
        fixture.add(start..start + 10, 1, first..first + 9000);
    }
    let endpoints = BTreeMap::from(["", "1", "2"].map(|value| (value.into(), 18_000)));
    for (age, traces) in [(0, 36_000), (HOUR, 36_000), (DAY, 0)] {
        fixture.history.maintain((START + age) * SECOND);
        assert_eq!(count_by(&fixture, "endpoint"), endpoints);
        let by_trace = count_by(&fixture, key::TRACE_ID);
        assert_eq!((by_trace.len() as u64 - 1, by_trace[""]), (traces, 54_000 - traces));
    }
}

#[test]
fn the_watermark_is_the_start_of_the_oldest_window_that_lacks_samples() {
    let mut fixture = Fixture::new(Retention::default());
    let watermarks =
        [(0..15, None), (15..45, Some(27)), (45..50, None)].map(|(seconds, pending)| {
            fixture.pending_since = pending.map(|it| START + it);
            fixture.add(START + seconds.start..START + seconds.end, 1, 0..1);
            fixture.folder.complete_until().as_second() - START
        });
    assert_eq!(watermarks, [10, 20, 50]);
}
