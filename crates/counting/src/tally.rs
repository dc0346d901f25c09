//! The threads' words, which are in memory that is shared with us, and their sums.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fastrand::Rng;
use profiler_common::PAGE_SIZE;
use profiler_cpu::assembler::ASKING_WORD;
use profiler_profile::counts::{BlockCounts, FunctionCounts, Touched};
use profiler_sys::shared_memory::Segment;

use crate::{
    footprint::{Samples, spans},
    plan::{Plan, Planned},
};

/// The arena, which all processes share, has room for as many threads as fit into this, within the range.
const ARENA_BYTES: u64 = 64 << 20;
const ARENA_THREADS: Range<u64> = 1024..16384;
const MAX_PROCESSES: usize = 1 << 16;

pub fn slot_bytes(plan: &Plan) -> u64 {
    (8 * u64::from(plan.words)).next_multiple_of(PAGE_SIZE)
}

pub fn arena_bytes(plan: &Plan) -> u64 {
    slot_bytes(plan)
        * (ARENA_BYTES / slot_bytes(plan)).clamp(ARENA_THREADS.start, ARENA_THREADS.end)
}

/// One thread's words.
struct Slot {
    offset: u64,
    process: u32,
    /// A thread takes the seat of one that has ended. So seats tell how many threads ran at a time.
    seat: usize,
}

impl Slot {
    fn words<'a>(&self, arena: &'a Segment, words: Range<u32>) -> &'a [AtomicU64] {
        &arena.words()[self.offset as usize / 8..][words.start as usize..words.end as usize]
    }

    /// Leaves zeroes.
    fn take(&self, arena: &Segment, words: Range<u32>) -> Vec<u64> {
        self.words(arena, words).iter().map(|it| it.swap(0, Relaxed)).collect()
    }
}

#[derive(Default)]
struct Sums {
    /// By seat.
    counters: BTreeMap<usize, Vec<u64>>,
    processes: BTreeSet<u32>,
    addresses: Samples,
    was_surprised: bool,
    failure: Option<String>,
}

pub struct Tally {
    plan: Arc<Plan>,
    pub arena: Segment,
    /// By thread.
    slots: BTreeMap<u32, Slot>,
    /// By function.
    sums: Vec<Sums>,
    random: Rng,
    /// Whether some threads had to share their words, so that counts were lost.
    pub has_overflowed: bool,
}

impl Tally {
    pub fn new(plan: Arc<Plan>) -> io::Result<Self> {
        let sums = plan.functions.iter().map(|_| Sums::default()).collect();
        Ok(Self {
            arena: Segment::new(arena_bytes(&plan) as usize)?,
            plan,
            slots: BTreeMap::new(),
            sums,
            random: Rng::with_seed(1),
            has_overflowed: false,
        })
    }

    pub fn threads(&self) -> usize {
        self.slots.len()
    }

    /// Returns the offset of the thread's words in the arena.
    pub fn add_thread(&mut self, thread: u32, process: u32) -> u64 {
        let (offsets, seats): (BTreeSet<u64>, BTreeSet<usize>) = (
            self.slots.values().map(|it| it.offset).collect(),
            self.slots.values().map(|it| it.seat).collect(),
        );
        let mut all_offsets = (0..arena_bytes(&self.plan)).step_by(slot_bytes(&self.plan) as usize);
        let Some(offset) = all_offsets.find(|it| !offsets.contains(it)) else {
            self.has_overflowed = true;
            return 0;
        };
        let seat = (0..seats.len()).find(|it| !seats.contains(it)).unwrap_or(seats.len());
        self.slots.insert(thread, Slot { offset, process, seat });
        offset
    }

    /// Those for which `has_ended` holds, given the thread and its process.
    pub fn end_threads(&mut self, has_ended: impl Fn(u32, u32) -> bool) {
        let ended = self.slots.iter().filter(|(thread, slot)| has_ended(**thread, slot.process));
        Vec::from_iter(ended.map(|(thread, _)| *thread))
            .into_iter()
            .for_each(|it| self.end_thread(it));
    }

    fn end_thread(&mut self, thread: u32) {
        let Some(slot) = self.slots.remove(&thread) else { return };
        let words = slot.take(&self.arena, 0..self.plan.words);
        for (Planned { counted, .. }, sums) in self.plan.functions.iter().zip(&mut self.sums) {
            let own = &words[counted.words.start as usize..counted.words.end as usize];
            if own.iter().any(|it| *it != 0) {
                let counters = sums.counters.entry(slot.seat).or_insert_with(|| vec![0; own.len()]);
                counters.iter_mut().zip(own).for_each(|(sum, more)| *sum = sum.wrapping_add(*more));
                sums.processes
                    .extend((sums.processes.len() < MAX_PROCESSES).then_some(slot.process));
            }
        }
    }

    /// Takes the addresses that the threads have noted, and asks for more.
    pub fn collect_addresses(&mut self) {
        for (thread, slot) in &self.slots {
            let asking = &slot.words(&self.arena, ASKING_WORD..ASKING_WORD + 1)[0];
            let answer = asking.load(Relaxed);
            if answer % 2 == 1 {
                continue;
            }
            let function = ((answer / 2) as usize).wrapping_sub(1);
            if let Some(Planned { counted, .. }) = self.plan.functions.get(function) {
                let noted = counted
                    .noted
                    .iter()
                    .copied()
                    .zip(slot.take(&self.arena, counted.address_words()));
                let record = (*thread, noted.filter(|(_, address)| *address != 0).collect());
                self.sums[function].addresses.add(slot.process, record, &mut self.random);
            }
            asking.store(1, Relaxed);
        }
    }

    /// Control came into a function where none was expected.
    pub fn note_surprise(&mut self, function: usize) {
        self.sums[function].was_surprised = true;
    }

    /// Some process runs these functions without their counters.
    pub fn note_failure(&mut self, functions: Range<usize>, cause: &str) {
        self.sums[functions].iter_mut().for_each(|sums| sums.failure = Some(cause.into()));
    }

    /// Each with the number of its binary.
    pub fn results(&self) -> Vec<(usize, FunctionCounts)> {
        let mut results = self.plan.results.clone();
        for (planned, sums) in self.plan.functions.iter().zip(&self.sums) {
            let (_, counts) = &mut results[planned.result];
            match &sums.failure {
                Some(cause) => counts.refusal = Some(cause.clone()),
                None => sums.fill_in(planned, counts),
            }
        }
        results
    }
}

impl Sums {
    fn fill_in(&self, Planned { counted, .. }: &Planned, counts: &mut FunctionCounts) {
        let offset = |instruction: usize| counted.function.offset_of(instruction) as u32;
        let starts = counted.graph.blocks.iter().map(|block| offset(block.instructions.start));
        counts.blocks =
            starts.map(|offset| BlockCounts { offset, ..BlockCounts::default() }).collect();
        for counters in self.counters.values() {
            let calls = counted.counters.add_up(&counted.graph, counters, &mut counts.blocks);
            counts.calls = counts.calls.map(|it| it.saturating_add(calls));
        }
        let sum = |counter: u32| {
            self.counters.values().fold(0_u64, |sum, it| sum.wrapping_add(it[counter as usize]))
        };
        counts.lanes = counted
            .lanes
            .iter()
            .map(|(instruction, it)| (offset(*instruction), sum(it.counter)))
            .collect();
        let touched = |(instruction, [of_process, of_thread]): (usize, [Vec<u64>; 2])| {
            let effect = &counted.function.effects[instruction];
            let bytes = effect.loaded.max(effect.stored).into();
            let by_process = spans(of_process, bytes)?;
            let by_thread = spans(of_thread, bytes).unwrap_or_else(|| by_process.clone());
            Some(Touched { offset: offset(instruction), by_process, by_thread })
        };
        counts.memory = self.addresses.by_instruction().into_iter().filter_map(touched).collect();
        (counts.processes, counts.is_exact) = (self.processes.len() as u32, !self.was_surprised);
    }
}
