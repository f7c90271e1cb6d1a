//! One stage of the run: a topology on one server binary, under load, through a list of faults.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use testkit::eventually;

use crate::faults::{Deployment, Injector, Kind, Topology, can_fake_clock};
use crate::history::{Content, Edge, History, Outcome, Status, Told};
use crate::workload::{self, Habits, World};

pub struct Stage {
    pub topology: Topology,
    pub server: PathBuf,
    pub seed: u64,
    pub operations: u64,
    pub short: bool,
    pub habits: Habits,
    pub faults: Selection,
}

/// Which faults to inject, by the start of their names.
#[derive(Clone, Default)]
pub struct Selection {
    /// Empty means all.
    pub only: Vec<String>,
    pub except: Vec<String>,
}

impl Selection {
    pub fn none() -> Self {
        Self { only: Vec::new(), except: vec![String::new()] }
    }

    fn has(&self, kind: Kind) -> bool {
        let is_in = |names: &[String]| names.iter().any(|name| format!("{kind:?}").starts_with(name));
        (self.only.is_empty() || is_in(&self.only)) && !is_in(&self.except)
    }
}

pub struct Record {
    pub history: History,
    pub operations: u64,
}

/// Stops the clients even if a fault fails, so that the failure is reported.
struct Curtain<'w>(&'w World);

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, SeqCst);
    }
}

impl Stage {
    /// Panics if a server crashes or a fault does not take.
    pub fn run(&self, libfaketime: Option<&Path>) -> Record {
        let mut rng = Rng::with_seed(self.seed);
        if libfaketime.is_some_and(|library| !can_fake_clock(&self.server, library)) {
            println!("  This server does not run with libfaketime, so its clock will not jump");
            return self.run(None);
        }
        let deployment = Deployment::start(self.topology, &self.server, libfaketime);
        let mut plan = self.plan(&deployment, &mut rng);
        plan.retain(|kind| libfaketime.is_some() || !matches!(kind, Kind::ClockForward | Kind::ClockBack));
        plan.retain(|&kind| self.faults.has(kind));
        let world = World::new(deployment.seeds(), self.habits);
        let mut injector = Injector::new(deployment, &world, rng.fork());
        injector.history.sharded = world.routes.is_cluster();
        thread::scope(|threads| {
            let clients = workload::spawn(threads, &world, &mut rng);
            let curtain = Curtain(&world);
            self.inject_all(&plan, &mut injector, &world);
            drop(curtain);
            for client in clients {
                let history = client.join().expect("a client's history");
                injector.history.merge(history);
            }
        });
        for node in injector.deployment.nodes() {
            eventually("no waiter outlives its client", || {
                let info = node.info("everything");
                info.int("blocked_clients") + info.int("cacheaside_waiters") == 0
            });
        }
        injector.deployment.shut_down();
        Record { history: injector.history, operations: world.operations() }
    }

    /// Spreads the faults evenly over the operations.
    fn inject_all(&self, plan: &[Kind], injector: &mut Injector, world: &World) {
        let share = self.operations.div_ceil(plan.len() as u64 + 1);
        let mut waits = Vec::new();
        for nth in 0..=plan.len() {
            let recovered = Instant::now();
            injector.await_filter();
            waits.push(recovered.elapsed());
            // What a fault breaks often shows only after it.
            thread::sleep(Duration::from_millis(150).saturating_sub(recovered.elapsed()));
            injector.await_operations(share * (nth as u64 + 1));
            if let Some(&kind) = plan.get(nth).filter(|_| !world.stop.load(SeqCst)) {
                let done = world.operations();
                eprintln!("  {:>2}/{} at {done:>7}: {kind:?}", nth + 1, plan.len());
                injector.inject(kind);
            }
        }
        let (all, longest) = (waits.iter().sum::<Duration>(), waits.iter().max().expect("a wait"));
        eprintln!("  Waited {all:.1?} for the filter to answer, and {longest:.1?} at the longest");
    }

    /// Clock jumps come late: a handover after one leaves only promises 1 and 2 to check.
    fn plan(&self, deployment: &Deployment, rng: &mut Rng) -> Vec<Kind> {
        use Kind::*;
        let mut own = match self.topology {
            Topology::Threaded => return vec![MalformedCommands, Trespass, PersistEntries],
            Topology::Handover => return vec![KillKeeper, SentinelHandover],
            Topology::Standalone => {
                vec![RestartFromRdb, RestartFromAof, RestartFromAofWithPreamble]
            }
            Topology::Replica => vec![PartialResync, FullResync, DisklessLoad, Failover, CrashAndPromote],
            Topology::Sentinel => vec![SentinelFailover, SentinelCrash],
            Topology::Cluster => vec![ClusterFailover, ClusterTakeover, ClusterCrash, Migrate],
        };
        let mut light_moves = Vec::new();
        if let Some(cluster) = deployment.cluster() {
            light_moves.extend([MigrateAndBack, MigrateAndAbandon(150)]);
            if cluster.has_atomic_migration() {
                own.push(AtomicMigration);
                light_moves.extend([AtomicMigrationAndBack, AtomicMigrationCancelled]);
            }
        }
        let mut early = vec![KillLoaders, KillWriters, KillConnections, Flush, PauseWrites];
        early.extend(own.iter().chain(&light_moves));
        match self.topology {
            Topology::Standalone => early.extend([PurgeBurstAndReplay, HoardLeases]),
            Topology::Replica => early.extend([PurgeBurstWhileLagging, EvictAndFailOver]),
            _ => {}
        }
        let mut late = vec![ClockForward, ClockBack];
        rng.shuffle(&mut late);
        rng.shuffle(&mut own);
        if !self.short {
            early.extend(memory_policies().map(Evict));
            // The filter is then gone for 10 s, which a short run can spare only in the handover.
            early.push(KillKeeper);
            early.extend(light_moves.repeat(3));
            if self.topology == Topology::Cluster {
                early.extend([Migrate, PartialResync, DisklessLoad, MigrateAndAbandon(30), MigrateAndAbandon(500)]);
            }
            late.extend(own);
        } else if self.topology == Topology::Standalone {
            early.extend(memory_policies().map(Evict));
            late.push(own[0]);
        } else {
            early.extend(rng.choice(memory_policies().collect::<Vec<_>>()).map(Evict));
            late.clear();
        }
        rng.shuffle(&mut early);
        [early, late].concat()
    }
}

/// How often each thing that the checker judges came up. A stage in which one never did is void.
pub fn coverage(history: &History) -> BTreeMap<&'static str, usize> {
    let reads = |status| history.reads.iter().filter(|r| r.status == status).count();
    let writes = |outcome| {
        let writes = history.loads.iter().filter_map(|load| load.write);
        writes.filter(|write| write.outcome == outcome).count()
    };
    let answered = history
        .reads
        .iter()
        .filter(|read| read.blocking.is_some() && read.status == Status::Hit && read.content != Content::Nil);
    let viewed = |is_put, outcome| {
        let loads = history.loads.iter().filter(|load| load.backdated && load.is_put() == is_put);
        loads.filter(|load| load.write.is_some_and(|write| write.outcome == outcome)).count()
    };
    let inserts = || history.filter.inserts.iter();
    let in_build = inserts().filter(|insert| history.filter.builds.iter().any(|b| b.overlaps(insert.call.span())));
    let mut seen = BTreeMap::from([
        ("hit", reads(Status::Hit)),
        ("stale", reads(Status::Stale)),
        ("miss", reads(Status::Miss)),
        ("blocking hit", answered.count()),
        ("stored", writes(Outcome::Stored)),
        ("fenced", writes(Outcome::Fenced)),
        ("backdated stored", viewed(false, Outcome::Stored)),
        ("backdated fenced", viewed(false, Outcome::Fenced)),
        ("put stored", viewed(true, Outcome::Stored)),
        ("release all", history.openings.len()),
        ("invalidation", history.invalidations.len()),
        ("hold", history.holds.len()),
        ("filter build", history.filter.builds.len()),
        ("filter's answer", history.filter.denials.len()),
        ("insert in a build", in_build.count()),
        ("insert under a hold", inserts().filter(|insert| matches!(insert.told, Told::ByHold { .. })).count()),
    ]);
    let handovers = history.faults.iter().filter(|fault| fault.name == format!("{:?}", Kind::SentinelHandover));
    for (edge, span) in handovers.flat_map(|fault| &fault.edges) {
        if let Edge::Promoted(node) = *edge {
            let missed = history.invalidations.iter().filter(|i| i.call.node != node && i.call.sent > span.to);
            seen.insert("invalidation at a replaced primary", missed.count());
        }
    }
    seen
}

fn memory_policies() -> impl Iterator<Item = &'static str> {
    testkit::EVICTION_POLICIES.into_iter().chain(["noeviction"])
}
