//! The faults. Each shows that it took effect, and mends what it broke.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use clap::ValueEnum;
use followkit::follower::Follower;
use testkit::{SIGCONT, SIGSTOP, eventually};

use crate::cache::{Cache, Topology};
use crate::history::{Failover, now};
use crate::schema::{Key, MAX_LAG, Row};
use crate::stage::Stage;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    KillFollower,
    KillFollowerWithStandby,
    FreezeFollower,
    FreezeFollowerWithStandby,
    CutConnections,
    RestartRedis,
    SwitchRedis,
    FailOverRedis,
    MoveSlot,
    RestartDatabase,
    FailOverDatabase,
    StallCommits,
    GapDuringStall,
    LoseLog,
}

use Fault::*;

impl Fault {
    pub fn suits(self, topology: Topology) -> bool {
        self != MoveSlot || topology == Topology::Cluster
    }

    pub fn is_of_database(self) -> bool {
        matches!(self, RestartDatabase | FailOverDatabase | StallCommits | GapDuringStall | LoseLog)
    }

    /// Whether the follower must, or must not, purge everything. A needless purge would hide what it had missed.
    fn is_gap(self) -> Option<bool> {
        match self {
            FailOverDatabase | GapDuringStall | LoseLog => Some(true),
            RestartRedis | SwitchRedis | FailOverRedis | RestartDatabase => None,
            _ => Some(false),
        }
    }
}

impl Stage<'_> {
    /// Returns once the follower has caught up, and every key has been looked at.
    pub fn suffer(&mut self, fault: Fault) {
        self.fill();
        let mut gaps = self.follower.metric("gaps_total");
        self.world.history().faults.push((now(), format!("{fault:?}")));
        let pid = self.follower.pid();
        self.inject(fault);
        if self.follower.pid() != pid {
            gaps = 0.0;
        }
        self.inspect();
        if let Some(expected) = fault.is_gap() {
            assert_eq!(self.follower.metric("gaps_total") > gaps, expected, "whether {fault:?} led to a purge");
        }
        self.world.writers_rest.store(false, SeqCst);
    }

    fn inject(&mut self, fault: Fault) {
        let key = Key::random(&mut self.rng);
        let shard = self.cache.shard_of(key);
        match fault {
            KillFollower => {
                self.follower.kill();
                self.outlast_bound();
                self.follower.respawn();
            }
            KillFollowerWithStandby => {
                self.follower = self.start_standby();
                self.outlast_bound();
            }
            FreezeFollower => {
                self.follower.signal(SIGSTOP);
                self.outlast_bound();
                self.follower.signal(SIGCONT);
            }
            FreezeFollowerWithStandby => {
                let standby = self.start_standby();
                let frozen = std::mem::replace(&mut self.follower, standby);
                frozen.signal(SIGSTOP);
                self.inspect();
                // It wakes with an old batch, an old checkpoint and an old instant.
                frozen.signal(SIGCONT);
                eventually("the thawed follower stands by", || frozen.metric("standby") == 1.0);
            }
            CutConnections => {
                self.database.reroute();
                self.inspect();
                self.cache.cut_connections(shard);
            }
            RestartRedis => {
                self.cache.save(shard);
                self.outlast_bound();
                self.world.history().rollbacks.push(now());
                self.cache.crash_and_restart(shard);
            }
            SwitchRedis => self.cache.switch_over(shard),
            FailOverRedis => {
                self.cache.cut_replica_off(shard);
                self.outlast_bound();
                self.world.history().rollbacks.push(now());
                self.cache.fail_over(shard);
            }
            MoveSlot => {
                // The first row of a table is hot.
                let key = Key { row: Row(key.row.0 - key.row.id()), ..key };
                self.cache.move_slot(key, || self.outlast_bound());
            }
            RestartDatabase => self.database.crash_and_restart(),
            FailOverDatabase => self.fail_over_database(),
            StallCommits => self.stall_commits(|_| {}),
            // The log is opened anew, past commits that are not yet visible.
            GapDuringStall => self.stall_commits(|cache| cache.drop_checkpoint(shard)),
            LoseLog => {
                self.follower.kill();
                self.outlast_bound();
                self.database.lose_log();
                self.follower.respawn();
            }
        }
        *self.world.redis.lock().unwrap() = self.cache.ports();
    }

    fn start_standby(&self) -> Follower {
        let standby = Follower::spawn(self.rules());
        eventually("the second follower stands by", || standby.metric("standby") == 1.0);
        standby
    }

    /// Lets the clients work until some commits are further back than `max-lag-ms`.
    fn outlast_bound(&self) {
        let enough = self.world.commits.load(SeqCst) + 20;
        eventually("the writers commit", || self.world.commits.load(SeqCst) >= enough);
        sleep(MAX_LAG * 3 / 2);
    }

    /// The cache holds commits that the new primary never had.
    fn fail_over_database(&mut self) {
        self.database.cut_replica_off();
        self.outlast_bound();
        self.fill();
        self.database.fail_over();
        let mut session = self.database.address().connect().unwrap();
        let kept = Row::all().map(|row| session.version(row).unwrap()).collect();
        let failover = Failover { at: now(), last_version: self.world.last_version.load(SeqCst), kept };
        let mut history = self.world.history();
        assert!(
            history.reads.iter().any(|read| failover.lost(read.key.row, read.version)),
            "no cached commit was lost"
        );
        history.failover = Some(failover);
        *self.world.database.lock().unwrap() = self.database.address();
        self.database.reroute();
    }

    /// A follower that invalidates on seeing a stalled commit has the old row loaded again.
    fn stall_commits(&mut self, meanwhile: impl FnOnce(&mut Cache)) {
        self.database.stall();
        meanwhile(&mut self.cache);
        sleep(MAX_LAG * 3 / 2);
        self.fill();
        // Another write to those rows would remove the evidence.
        self.world.writers_rest.store(true, SeqCst);
        self.database.end_stall();
        self.world.wait_for_writers();
        sleep(MAX_LAG + Duration::from_millis(50));
    }
}
