//! One database, one Redis and their follower, from their start to the verdict.

use std::fmt;
use std::ops::AddAssign;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use followkit::follower::Follower;
use testkit::eventually_some;

use crate::cache::{Cache, Topology};
use crate::database::{Database, Kind};
use crate::faults::Fault;
use crate::history::{CatchUp, History, now};
use crate::judge::{Promise, judge};
use crate::schema::{Key, MAX_LAG, RULES, TABLES};
use crate::workload::{Client, READERS, WRITERS, World};

const EXAMPLES_SHOWN: usize = 5;
/// On a busy machine the control's follower may be too slow to do wrong.
const CONTROL_TRIES: usize = 10;

pub struct Plan {
    pub database: Kind,
    pub topology: Topology,
    pub trusts: bool,
    pub faults: Vec<Fault>,
    pub seed: u64,
    pub has_control: bool,
}

pub struct Stage<'a> {
    pub follower: Follower,
    pub database: Database,
    pub cache: Cache,
    pub world: &'a World,
    pub rng: Rng,
}

pub fn run(plan: &Plan) -> Totals {
    let (database, cache) = (Database::start(plan.database), Cache::start(plan.topology, plan.trusts));
    let world = &World::new(database.address(), cache.ports());
    let follower = Follower::start(rules(&database, &cache));
    thread::scope(|scope| {
        let mut stage = Stage { follower, database, cache, world, rng: Rng::with_seed(plan.seed) };
        for writer in 0..WRITERS {
            let client = Client::new(world, stage.rng.u64(..));
            scope.spawn(move || client.keep_writing(writer));
        }
        for _ in 0..READERS {
            let client = Client::new(world, stage.rng.u64(..));
            scope.spawn(move || client.keep_reading());
        }
        plan.faults.iter().for_each(|&fault| stage.suffer(fault));
        let mut totals = stage.report(plan);
        if plan.has_control && !stage.convicts_hasty_follower(plan) {
            totals.failures += 1;
        }
        totals
    })
}

fn rules(database: &Database, cache: &Cache) -> String {
    format!("source = {:?}\nredis = {:?}\n{RULES}", database.url(), cache.urls())
}

impl Stage<'_> {
    pub fn rules(&self) -> String {
        rules(&self.database, &self.cache)
    }

    /// Loads every key that is missing, so that a fault has values to leave behind.
    pub fn fill(&self) {
        let mut client = Client::new(self.world, 0);
        Key::all().for_each(|key| _ = client.get(key, "", Duration::ZERO));
    }

    /// Waits until the follower has caught up, and looks at every key.
    pub fn inspect(&self) {
        let began = now();
        self.follower.catch_up();
        let ended = now();
        self.world.history().catch_ups.push(CatchUp { began, ended });
        let mut client = Client::new(self.world, 0);
        Key::all().for_each(|key| eventually_some("Redis answers", || client.peek(key)));
    }

    fn report(&self, plan: &Plan) -> Totals {
        // What the last fault left to be loaded is judged too, and with no later write to hide it.
        self.fill();
        self.world.writers_rest.store(true, SeqCst);
        self.world.wait_for_writers();
        thread::sleep(MAX_LAG);
        self.inspect();
        self.world.writers_rest.store(false, SeqCst);

        let history = self.world.history();
        let verdict = judge(&history);
        let mut problems = untested(&history);
        for violation in verdict.violations.iter().take(EXAMPLES_SHOWN) {
            let faults = history.faults.iter().filter(|(began, _)| *began <= violation.read.answered);
            let last = String::from_iter(faults.rev().take(2).map(|(began, name)| format!("; {name} at {began:.3?}")));
            problems.push(format!("{violation}{last}"));
        }
        let totals = Totals {
            commits: self.world.commits.load(SeqCst),
            commands: self.world.commands.load(SeqCst),
            hits: history.reads.iter().filter(|read| read.is_hit).count(),
            faults: history.faults.len(),
            worst_lag: verdict.worst_lag,
            violations: verdict.violations.len(),
            failures: problems.len(),
        };
        println!("{plan}: {totals}{}", String::from_iter(problems.iter().map(|problem| format!("\n    {problem}"))));
        if !problems.is_empty() {
            println!("{plan}: the last follower's log:\n{}", self.follower.output());
        }
        totals
    }

    /// The run must be able to fail: a follower that does not wait for visibility has to break both promises.
    fn convicts_hasty_follower(&mut self, plan: &Plan) -> bool {
        self.follower.stop();
        self.follower = Follower::builder(self.rules()).binary(std::env::current_exe().unwrap()).start();
        for _ in 0..CONTROL_TRIES {
            self.world.history().reads.clear();
            self.suffer(Fault::StallCommits);
            let violations = judge(&self.world.history()).violations;
            let count = |promise| violations.iter().filter(|violation| violation.promise == promise).count();
            let [old, behind] = [Promise::NoOldValue, Promise::BoundedLag].map(count);
            if old > 0 && behind > 0 {
                println!("{plan}: control convicted, of {old} old values and {behind} hits past the bound");
                return true;
            }
        }
        println!("{plan}: a follower that does not wait for visibility was NOT convicted");
        false
    }
}

/// The clients stop even if a fault has panicked.
impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.world.is_over.store(true, SeqCst);
    }
}

/// Each kind of key must have had a hit on a row that was written, and so old that only a follower can vouch for it.
fn untested(history: &History) -> Vec<String> {
    let mut old_hits = Vec::from_iter(history.reads.iter().filter(|read| read.is_hit));
    old_hits.retain(|read| read.version > 0 && read.age > MAX_LAG);
    let kinds = TABLES.iter().flat_map(|&table| [(table, true), (table, false)]);
    kinds
        .filter(|&kind| !old_hits.iter().any(|read| (read.key.row.table(), read.key.is_bounded) == kind))
        .map(|(table, is_bounded)| format!("no old hit on {table} came up, where bounded is {is_bounded}"))
        .collect()
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} with {:?}{}", self.database, self.topology, if self.trusts { " under trust" } else { "" })
    }
}

#[derive(Default)]
pub struct Totals {
    pub commits: u64,
    pub commands: u64,
    pub hits: usize,
    pub faults: usize,
    pub worst_lag: Duration,
    pub violations: usize,
    /// Reasons for the run to fail.
    pub failures: usize,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.commits += other.commits;
        self.commands += other.commands;
        self.hits += other.hits;
        self.faults += other.faults;
        self.worst_lag = self.worst_lag.max(other.worst_lag);
        self.violations += other.violations;
        self.failures += other.failures;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { commits, commands, hits, faults, worst_lag, violations, .. } = self;
        write!(f, "{commits} commits, {commands} commands, {hits} hits, {faults} faults, {violations} violations")?;
        write!(f, "; worst lag {} ms of {}", worst_lag.as_millis(), MAX_LAG.as_millis())
    }
}
