//! The faults. Each checks that it really happened, and records the edges that it opens.

mod acl;
mod clock;
mod cluster;
mod deployment;
mod filter;
mod malformed;
mod node;
mod pressure;
mod replication;

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use testkit::{Conn, eventually};

use crate::history::{Call, Edge, FOREVER, Fault, History, Span, Time, Trouble, now};
use crate::workload::World;
pub use clock::can_fake_clock;
pub use deployment::{Deployment, Topology};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    KillLoaders,
    KillWriters,
    KillKeeper,
    KillConnections,
    Evict(&'static str),
    EvictAndFailOver,
    PersistEntries,
    HoardLeases,
    PurgeBurstAndReplay,
    PurgeBurstWhileLagging,
    MalformedCommands,
    Trespass,
    Flush,
    PauseWrites,
    ClockForward,
    ClockBack,
    RestartFromRdb,
    RestartFromAof,
    RestartFromAofWithPreamble,
    PartialResync,
    FullResync,
    DisklessLoad,
    Failover,
    CrashAndPromote,
    SentinelFailover,
    SentinelCrash,
    SentinelHandover,
    ClusterFailover,
    ClusterTakeover,
    ClusterCrash,
    Migrate,
    MigrateAndBack,
    /// After this many milliseconds.
    MigrateAndAbandon(u64),
    AtomicMigration,
    AtomicMigrationAndBack,
    AtomicMigrationCancelled,
}

pub struct Injector<'w> {
    pub deployment: Deployment,
    pub history: History,
    world: &'w World,
    rng: Rng,
    /// Those of the fault under way.
    edges: Vec<(Edge, Span)>,
    /// Rises with each fault that needs a shard, as a cluster resists repeated failovers of one.
    turn: usize,
    clock_has_jumped: bool,
    /// When a replica may last have loaded a snapshot, which has no notes of evicted entries.
    resynced: Time,
}

impl<'w> Injector<'w> {
    pub fn new(deployment: Deployment, world: &'w World, rng: Rng) -> Self {
        Self {
            deployment,
            history: History::default(),
            world,
            rng,
            edges: Vec::new(),
            turn: 0,
            clock_has_jumped: false,
            resynced: 0,
        }
    }

    /// Returns once the servers have recovered.
    pub fn inject(&mut self, kind: Kind) {
        let from = now();
        match kind {
            Kind::KillLoaders => drop(self.world.loader_kills.fetch_add(1, SeqCst)),
            Kind::KillWriters => drop(self.world.writer_kills.fetch_add(1, SeqCst)),
            Kind::KillKeeper => self.kill_keeper(),
            Kind::KillConnections => self.kill_connections(),
            Kind::Evict(policy) => self.evict(policy),
            Kind::EvictAndFailOver => {
                self.evict("allkeys-random");
                self.failover();
            }
            Kind::PersistEntries => self.persist_entries(),
            Kind::HoardLeases => self.hoard_leases(),
            Kind::PurgeBurstAndReplay => self.purge_burst_and_replay(),
            Kind::PurgeBurstWhileLagging => self.purge_burst_while_lagging(),
            Kind::MalformedCommands => self.send_malformed_commands(),
            Kind::Trespass => self.trespass(),
            Kind::Flush => self.flush(),
            Kind::PauseWrites => self.pause_writes(),
            Kind::ClockForward => self.jump_clock(1),
            Kind::ClockBack => self.jump_clock(-1),
            Kind::RestartFromRdb => self.restart_from_rdb(),
            Kind::RestartFromAof => self.restart_from_aof("no"),
            Kind::RestartFromAofWithPreamble => self.restart_from_aof("yes"),
            Kind::PartialResync => self.partial_resync(),
            Kind::FullResync => self.full_resync("disabled"),
            Kind::DisklessLoad => self.full_resync("swapdb"),
            Kind::Failover => self.failover(),
            Kind::CrashAndPromote => self.crash_and_promote(),
            Kind::SentinelFailover => self.sentinel_failover(),
            Kind::SentinelCrash => self.sentinel_crash(),
            Kind::SentinelHandover => self.sentinel_handover(),
            Kind::ClusterFailover => self.cluster_failover(),
            Kind::ClusterTakeover => self.cluster_takeover(),
            Kind::ClusterCrash => self.cluster_crash(),
            Kind::Migrate => self.migrate(),
            Kind::MigrateAndBack => self.migrate_and_back(),
            Kind::MigrateAndAbandon(after_ms) => self.abandon_migration(after_ms),
            Kind::AtomicMigration => self.migrate_atomically(),
            Kind::AtomicMigrationAndBack => self.migrate_atomically_and_back(),
            Kind::AtomicMigrationCancelled => self.cancel_atomic_migration(),
        }
        self.history.faults.push(Fault {
            name: format!("{kind:?}"),
            span: Span::new(from, now()),
            edges: std::mem::take(&mut self.edges),
        });
    }

    /// Records that an edge has applied since `from`.
    fn opened(&mut self, edge: Edge, from: Time) {
        self.edges.push((edge, Span::new(from, now())));
    }

    /// Records what a fault saw go wrong on a node, just now.
    fn complain(&mut self, node: usize, trouble: Trouble) {
        let call = Call { node: self.deployment.port(node), sent: now(), done: now() };
        self.history.troubles.push((call, trouble));
    }

    /// Records that, since `from`, entries have passed to another process, as they were at `copied`.
    fn handed_over(&mut self, from: Time, copied: Time) {
        self.opened(Edge::EndsLeases, from);
        self.opened(Edge::LosesNotes { before: copied }, from);
        if self.clock_has_jumped {
            let for_good = Span::new(from, FOREVER);
            self.edges.push((Edge::ClocksDiffer, for_good));
        }
    }

    fn connect(&self, node: usize) -> Conn {
        self.deployment.nodes()[node].connect()
    }

    fn counter(&self, node: usize, name: &str) -> i64 {
        self.deployment.nodes()[node].info("everything").int(name)
    }

    /// Lets the clients work for a moment.
    fn dwell(&mut self) {
        let before = self.world.operations();
        thread::sleep(Duration::from_millis(self.rng.u64(80..250)));
        self.await_operations(before + 100);
    }

    /// Waits until the clients have done this many, for as long as they make headway.
    pub fn await_operations(&self, total: u64) {
        let mut done = self.world.operations();
        while done < total && !self.world.stop.load(SeqCst) {
            eventually("the clients make headway", || self.world.operations() > done || self.world.stop.load(SeqCst));
            done = self.world.operations();
        }
    }
}
