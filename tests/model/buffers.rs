//! Write-behind: seeded histories of slow and dying workers, over a server that loses its last writes.

use std::collections::{BTreeMap, BTreeSet};

use cacheaside::cache::*;
use fastrand::Rng;

use crate::judge::{Verdict, require};
use crate::promises::seeds;
use crate::shorthand::START;

const COUNTERS: usize = 12;
/// A counter's nth write adds 4^n, so its total shows how often each was saved.
const WRITES_A_COUNTER: u32 = 30;
const LEASE: Millis = 40;
/// Sixteen of these fill a page.
static FILLER: [u8; limits::BUFFER_VALUE_BYTES] = [0; limits::BUFFER_VALUE_BYTES];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sabotage {
    KeepNoNames,
    ReplicateWithoutNames,
    AddToInherited,
    ConfirmBeforeSaving,
}

#[derive(Clone)]
enum Logged {
    Add(GenerationName, usize, i64),
    Fill(GenerationName, u64),
    Saved(BatchName),
}

struct Worker {
    batch: BatchName,
    page: Page,
    has_saved: bool,
}

struct World {
    random: Rng,
    sabotage: Option<Sabotage>,
    now: Instant,
    cache: Cache,
    buffer: Buffer,
    /// The replica or the disk: a snapshot, and some of what came after it.
    snapshot: Vec<Vec<u8>>,
    log: Vec<Logged>,
    inherited: Option<GenerationName>,
    workers: Vec<Worker>,
    names: BTreeSet<String>,
    totals: BTreeMap<usize, i64>,
    writes: [u32; COUNTERS],
    /// Each counter's writes, less those that a crash lost.
    survived: [i64; COUNTERS],
    duplicates: u64,
    later_pages: u64,
}

impl World {
    fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let cache = Cache::new(seed, START);
        Self {
            random: Rng::with_seed(seed),
            sabotage,
            now: START,
            buffer: cache.buffers.create(),
            cache,
            snapshot: Vec::new(),
            log: Vec::new(),
            inherited: None,
            workers: Vec::new(),
            names: BTreeSet::new(),
            totals: BTreeMap::new(),
            writes: Default::default(),
            survived: Default::default(),
            duplicates: 0,
            later_pages: 0,
        }
    }

    fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }

    fn write(&mut self, row: Row<'_>) -> GenerationName {
        let inherited = self.inherited.filter(|_| self.is(Sabotage::AddToInherited));
        let reopened = inherited.filter(|name| self.buffer.replay(*name, row).is_ok());
        reopened.unwrap_or_else(|| self.cache.buffer_write(&mut self.buffer, row, || self.now).unwrap())
    }

    fn add(&mut self, counter: usize) {
        if self.writes[counter] < WRITES_A_COUNTER {
            let amount = 4_i64.pow(self.writes[counter]);
            self.writes[counter] += 1;
            self.survived[counter] += amount;
            let name = self.write(Row { id: &[counter as u8], change: Change::Add(amount) });
            self.log.push(Logged::Add(name, counter, amount));
        }
    }

    fn fill(&mut self) {
        for _ in 0..self.random.u8(..12) {
            let id = self.random.u64(..40);
            let name = self.write(Row { id: &id.to_le_bytes(), change: Change::Put(&FILLER) });
            self.log.push(Logged::Fill(name, id));
        }
    }

    fn claim(&mut self) {
        if let Some((batch, page)) = self.cache.claim(&mut self.buffer, LEASE, self.now) {
            self.later_pages += u64::from(batch.place > 0);
            self.workers.push(Worker { batch, page: page.clone(), has_saved: false });
            if self.is(Sabotage::ConfirmBeforeSaving) {
                self.confirm(batch);
            }
        }
    }

    fn confirm(&mut self, batch: BatchName) {
        if self.cache.confirm_saved(&mut self.buffer, BatchName::parse(batch.to_string().as_bytes()).unwrap()) {
            self.log.push(Logged::Saved(batch));
        }
    }

    /// A worker takes its next step.
    fn work(&mut self, index: usize) {
        let worker = self.workers.swap_remove(index);
        if worker.has_saved {
            return self.confirm(worker.batch);
        }
        if self.names.insert(worker.batch.to_string()) || self.is(Sabotage::KeepNoNames) {
            for row in worker.page.rows() {
                if let Change::Add(sum) = row.change {
                    *self.totals.entry(row.id[0].into()).or_default() += sum;
                }
            }
        } else {
            self.duplicates += 1;
        }
        self.workers.push(Worker { has_saved: true, ..worker });
    }

    fn take_snapshot(&mut self) {
        self.snapshot = self.buffer.pages().map(|(batch, page)| page.encode(batch)).collect();
        self.log.clear();
    }

    /// A failover or a restart, to a server whose clock may be behind.
    fn crash(&mut self) {
        for lost in self.log.split_off(self.random.usize(..=self.log.len())) {
            if let Logged::Add(_, counter, amount) = lost {
                self.survived[counter] -= amount;
            }
        }
        self.now = self.now.back(self.random.u64(..50));
        self.cache = Cache::new(self.random.u64(..), self.now);
        self.buffer = self.cache.buffers.create();
        self.snapshot.iter().for_each(|page| self.buffer.append(page).unwrap());
        for logged in self.log.clone() {
            match logged {
                Logged::Add(name, counter, sum) => {
                    self.replay(name, Row { id: &[counter as u8], change: Change::Add(sum) })
                }
                Logged::Fill(name, id) => {
                    self.replay(name, Row { id: &id.to_le_bytes(), change: Change::Put(&FILLER) })
                }
                Logged::Saved(batch) => assert!(self.buffer.discard(batch) || self.sabotage.is_some()),
            }
        }
        self.cache.promoted(self.now);
        self.inherited = self.buffer.pages().last().map(|(batch, _)| batch.generation);
    }

    fn replay(&mut self, name: GenerationName, row: Row<'_>) {
        if self.is(Sabotage::ReplicateWithoutNames) {
            self.write(row);
        } else {
            assert!(self.buffer.replay(name, row).is_ok() || self.sabotage.is_some());
        }
    }

    fn run(&mut self) -> Verdict {
        for _ in 0..300 {
            self.now = self.now + self.random.u64(..8);
            let (counter, worker) = (self.random.usize(..COUNTERS), self.random.choice(0..self.workers.len()));
            match (self.random.u8(..100), worker) {
                (0..55, _) => self.add(counter),
                (55..59, _) => self.fill(),
                (59..72, _) => self.claim(),
                (72..92, Some(worker)) => self.work(worker),
                (92..94, Some(worker)) => drop(self.workers.swap_remove(worker)),
                (94..97, _) => self.take_snapshot(),
                (97.., _) => self.crash(),
                _ => {}
            }
        }
        while !self.buffer.is_empty() || !self.workers.is_empty() {
            self.now = self.now + LEASE;
            self.claim();
            while !self.workers.is_empty() {
                self.work(0);
            }
        }
        let left = self.cache.totals(self.now).into_iter().filter(|(name, _)| name.starts_with("buffered_"));
        require(left.map(|(_, total)| total).sum::<u64>() == 0, "no leak", || "INFO still counts some".into())?;
        (0..COUNTERS).try_for_each(|counter| self.judge(counter))
    }

    fn judge(&self, counter: usize) -> Verdict {
        let (total, survived) = (self.totals.get(&counter).copied().unwrap_or(0), self.survived[counter]);
        let detail = || format!("counter {counter} is {total:b}, and Redis kept {survived:b}");
        require((0..WRITES_A_COUNTER).all(|write| total >> (2 * write) & 2 == 0), "never twice", detail)?;
        require(total & survived == survived, "never dropped", detail)
    }
}

#[test]
fn nothing_is_saved_twice_or_dropped_in_random_histories() {
    let mut reached = [0; 2];
    for seed in 0..seeds() / 2 {
        let mut world = World::new(seed, None);
        assert_eq!(world.run(), Ok(()), "seed {seed}");
        reached = [reached[0] + world.duplicates, reached[1] + world.later_pages];
    }
    assert!(reached.iter().all(|count| *count > 100), "the histories miss a case: {reached:?}");
}

#[test]
fn breaking_a_rule_loses_or_repeats_a_write() {
    for (sabotage, promise) in [
        (Sabotage::KeepNoNames, "never twice"),
        (Sabotage::ReplicateWithoutNames, "never twice"),
        (Sabotage::AddToInherited, "never dropped"),
        (Sabotage::ConfirmBeforeSaving, "never dropped"),
    ] {
        let is_caught = |seed| World::new(seed, Some(sabotage)).run().is_err_and(|(broken, _)| broken == promise);
        assert!((0..200).any(is_caught), "{sabotage:?} did not break \"{promise}\"");
    }
}
