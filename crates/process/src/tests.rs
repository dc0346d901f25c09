//! The table and the catalog, on a clock and workers that the test runs by hand.

use std::path::Path;

use profiler_binary::elf::Elf;
use profiler_sample::Recognition;
use profiler_sys::{
    SECOND,
    proc::{FileId, Region, Scanner, Snapshot},
    workers::Workers,
};

use super::{AddressSpace, Catalog, Loader, Loaders, ProcessTable, Resolved};

fn anonymous(start: u64, end: u64) -> Region {
    Region { start, end, offset: 0, file: FileId::default(), path: Path::new("//anon").into() }
}

#[test]
fn a_child_inherits_its_mappings_until_it_runs_another_program() {
    let mut table = ProcessTable::new(Some((1, 1)));
    table.fork((2, 2), (1, 1), 10);
    table.map(2, anonymous(0x1000, 0x2000), 11);
    table.fork((3, 3), (2, 2), 12);
    table.map(2, anonymous(0x3000, 0x4000), 13);
    let before = table.key(3, 0);
    assert_eq!([2, 3].map(|pid| table.get(pid).unwrap().is_launching), [true, false]);
    assert_eq!([2, 3].map(|pid| table.get(pid).unwrap().space.len()), [2, 1]);
    table.exec(3, 14);
    let child = table.get(3).unwrap();
    assert!(child.space.is_empty() && child.followed && !table.is_running(before));
}

#[test]
fn a_snapshot_does_not_undo_a_later_exec() {
    let mut table = ProcessTable::default();
    table.exec(5, 20);
    table.merge(Snapshot {
        pid: 5,
        parent: 1,
        time: 19,
        threads: vec![5],
        regions: vec![anonymous(0x1000, 0x2000)],
    });
    assert!(table.get(5).unwrap().space.is_empty());
}

#[test]
fn a_process_goes_with_its_last_thread_or_when_a_census_misses_it() {
    let mut table = ProcessTable::default();
    for pid in [2, 3, 4] {
        table.fork((pid, pid), (1, 1), 1);
    }
    table.fork((2, 20), (2, 2), 2);
    table.exit(2, 2, 3);
    table.exit(3, 3, 3);
    table.fork((5, 5), (1, 1), 9);
    table.keep_only(&[2].into_iter().collect(), 5);
    table.sweep(3600 * SECOND);
    assert_eq!([2, 3, 4, 5].map(|pid| table.get(pid).is_some()), [true, false, false, true]);
}

#[test]
fn past_the_limit_on_mappings_the_largest_processes_lose_theirs_and_it_is_counted() {
    let mut table = ProcessTable::default();
    for (pid, count) in [(2, 100_000), (3, 130_000), (4, 120_000), (5, 110_000), (6, 105_000)] {
        (0..count).for_each(|page| table.map(pid, anonymous(page << 12, (page + 1) << 12), 1));
    }
    table.sweep(2);
    let emptied = Vec::from_iter(table.iter().filter(|(_, it)| it.space.is_empty()).map(|it| it.0));
    assert_eq!((emptied, table.dropped), (vec![3], 130_000));
}

/// This process's own code, which is in a real binary.
struct Own {
    catalog: Catalog,
    workers: Workers,
    space: AddressSpace,
}

impl Own {
    fn new(loaders: Vec<Box<dyn Loader>>) -> Self {
        let (workers, mut space) = (Workers::manual(), AddressSpace::default());
        let snapshot = Scanner::default().snapshot(std::process::id()).unwrap();
        snapshot.regions.into_iter().for_each(|region| space.insert(region, snapshot.time));
        Self { catalog: Catalog::new(workers.clone(), Loaders(loaders.into()), 0), workers, space }
    }

    fn code() -> u64 {
        (Self::code as fn() -> u64) as usize as u64
    }

    fn resolve(&mut self, address: u64) -> Resolved {
        self.catalog.resolve(self.space.find(address).unwrap(), &self.space, std::process::id())
    }

    /// Lets the workers do what they are asked to.
    fn settle(&mut self, address: u64) -> Resolved {
        while matches!(self.resolve(address), Resolved::Pending) {
            assert!(self.workers.run_queued() > 0 && self.catalog.collect());
        }
        self.resolve(address)
    }
}

#[test]
fn a_binary_is_pending_until_a_worker_has_read_it() {
    let mut own = Own::new(Vec::new());
    assert!(matches!(own.resolve(Own::code()), Resolved::Pending) && !own.catalog.collect());
    let Resolved::Binary { module, .. } = own.settle(Own::code()) else { panic!("it is unread") };
    assert_eq!(Path::new(&module.info.path), std::env::current_exe().unwrap());
}

#[test]
fn a_panic_in_a_parser_costs_one_binary_and_does_not_hang_its_file_system() {
    struct PanicsOnce(std::sync::Once);
    impl Loader for PanicsOnce {
        fn recognize(&self, _: &Elf<'_>) -> Option<Recognition> {
            let mut is_first = false;
            self.0.call_once(|| is_first = true);
            assert!(!is_first, "a bug in a parser");
            None
        }
    }
    let mut own = Own::new(vec![Box::new(PanicsOnce(std::sync::Once::new()))]);
    assert!(matches!(own.settle(Own::code()), Resolved::Unreadable(_)));
    let region = own.space.find(Own::code()).unwrap().region.clone();
    own.space = AddressSpace::default();
    own.catalog.sweep(60 * SECOND);
    own.space.insert(region, profiler_sys::monotonic_nanos());
    assert!(matches!(own.settle(Own::code()), Resolved::Binary { .. }));
}

#[test]
fn anonymous_memory_in_a_files_place_is_that_file_only_if_it_has_its_bytes() {
    let mut own = Own::new(Vec::new());
    let text = own.space.find(Own::code()).unwrap().region.clone();
    let now = profiler_sys::monotonic_nanos();
    own.space.insert(anonymous(text.start, text.end), now);
    assert!(matches!(own.settle(Own::code()), Resolved::Binary { .. }));

    own.space.insert(Region { offset: text.offset + 4096, ..text.clone() }, now);
    own.space.insert(anonymous(text.start, text.end), now);
    assert!(matches!(own.settle(Own::code()), Resolved::Generated(_)));
}

#[test]
fn a_scan_finds_the_file_whose_text_was_moved() {
    let maps = "1000-2000 r--p 00000000 08:01 7 /bin/app\n2000-9000 r-xp 00000000 00:00 0\n9000-a000 rw-p 00008000 08:01 7 /bin/app\na000-b000 rwxp 00000000 00:00 0\n";
    let mut space = AddressSpace::default();
    Scanner::default()
        .parse_maps(maps.as_bytes())
        .into_iter()
        .for_each(|region| space.insert(region, 0));
    let [moved, generated] = [0x2000, 0xa000].map(|address| space.find(address).unwrap());
    assert_eq!(
        (moved.is_copy, moved.file_offset(0x2010), generated.is_copy),
        (true, 0x1010, false)
    );
}
