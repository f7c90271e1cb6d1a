//! Faults between a primary and its replica, with and without Sentinel.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use testkit::{Conn, Protocol, cmd, eventually};

use super::Injector;
use super::deployment::{Pair, SENTINEL_PATIENCE_MS, SERVICE};
use crate::history::{Call, Edge, OVERLAP_STALE_BY, Time, Via, now};
use crate::source::Key;
use crate::workload::read_of;

const KEYS_AUDITED: usize = 2_000;

impl Injector<'_> {
    pub(super) fn next_pair(&mut self) -> Pair {
        self.turn += 1;
        self.deployment.pair(self.turn)
    }

    /// Gives a time before which the replica has missed nothing.
    pub(super) fn catch_up(&self, pair: Pair) -> Time {
        let (nodes, since) = (self.deployment.nodes(), now());
        nodes[pair.replica].wait_for_sync(&nodes[pair.primary]);
        since
    }

    /// Cuts the replica off, by a password that the primary refuses, while the clients go on.
    fn fall_behind(&mut self, pair: Pair) -> Time {
        let since = self.catch_up(pair);
        let mut conn = self.connect(pair.replica);
        conn.run("CONFIG SET masterauth wrong").ok();
        conn.run("CLIENT KILL TYPE master").int();
        self.dwell();
        since
    }

    fn mend_link(&self, replica: usize) {
        let forget = cmd!("CONFIG", "SET", "masterauth", "");
        self.connect(replica).run(forget).ok();
    }

    /// Reads a replica that has caught up, which must know every invalidation made before.
    pub(super) fn audit(&mut self, pair: Pair) {
        let sent = self.catch_up(pair);
        let mut conn = self.connect(pair.replica);
        if self.deployment.cluster().is_some() {
            conn.run("READONLY").ok();
        }
        let keys = || Key::all().take(KEYS_AUDITED);
        let replies = conn.pipeline(keys().map(|key| cmd!("CACHEASIDE.PEEK", key.name())));
        let (node, done) = (self.deployment.port(pair.replica), now());
        for (key, reply) in keys().zip(replies) {
            if !(reply.is_error() && reply.error().starts_with("MOVED")) {
                let call = Call { node, sent, done };
                let read = read_of(key, call, Via::CaughtUpReplica, &reply.read());
                self.history.reads.push(read);
            }
        }
    }

    pub(super) fn partial_resync(&mut self) {
        let pair = self.next_pair();
        self.resync(pair, "sync_partial_ok", |_| {});
    }

    pub(super) fn full_resync(&mut self, diskless_load: &str) {
        let pair = self.next_pair();
        let load = cmd!("CONFIG", "SET", "repl-diskless-load", diskless_load);
        self.connect(pair.replica).run(load).ok();
        self.resync(pair, "sync_full", |this| this.connect(pair.primary).run("DEBUG CHANGE-REPL-ID").ok());
        self.resynced = now();
    }

    pub(super) fn resync(&mut self, pair: Pair, counter: &str, meanwhile: impl FnOnce(&mut Self)) {
        let before = self.counter(pair.primary, counter);
        self.fall_behind(pair);
        meanwhile(self);
        self.mend_link(pair.replica);
        self.audit(pair);
        assert!(self.counter(pair.primary, counter) > before, "no {counter}");
    }

    pub(super) fn await_role(&self, node: usize, role: &str) {
        let wanted = [&format!("role:{role}"), "master_failover_state:no-failover"];
        eventually("the node changes its role", || {
            // Sentinel closes every connection to a node whose role it changes.
            let conn = Conn::open(self.deployment.port(node), Protocol::Resp2);
            let info = conn.and_then(|mut conn| conn.try_run("INFO replication"));
            info.is_ok_and(|info| wanted.iter().all(|line| info.text().contains(line)))
        });
    }

    /// Sends the clients to the new primary, and gives the pair in its new roles.
    pub(super) fn promoted(&mut self, old: Pair, from: Time) -> Pair {
        self.await_role(old.replica, "master");
        self.opened(Edge::Promoted(self.deployment.port(old.replica)), from);
        self.mend_link(old.replica);
        if self.deployment.cluster().is_none() {
            self.deployment.note_promotion(old.replica);
            self.world.routes.point_at(self.deployment.port(old.replica));
        }
        Pair { primary: old.replica, replica: old.primary }
    }

    /// Waits until a replaced primary follows the new one. Until then it was cut off.
    pub(super) fn demote(&mut self, new: Pair, from: Time) {
        match self.deployment.cluster() {
            Some(_) => self.await_role(new.replica, "slave"),
            None => {
                let follow = cmd!("REPLICAOF", "127.0.0.1", self.deployment.port(new.primary));
                self.connect(new.replica).run(follow).status();
            }
        }
        self.opened(Edge::CutOff(self.deployment.port(new.replica)), from);
    }

    /// Ends a failover that began at `from`.
    pub(super) fn recover(&mut self, new: Pair, from: Time) {
        if let Some(cluster) = self.deployment.cluster() {
            cluster.settle();
        }
        self.handed_over(from, self.resynced);
        self.audit(new);
        self.resynced = now();
    }

    /// FAILOVER pauses writes until the replica has them all, so it excuses no lost invalidation.
    pub(super) fn failover(&mut self) {
        let (old, from) = (self.next_pair(), now());
        self.connect(old.primary).run("FAILOVER").ok();
        self.await_role(old.primary, "slave");
        let new = self.promoted(old, from);
        self.opened(Edge::Demoted(self.deployment.port(old.primary)), from);
        self.recover(new, from);
    }

    /// Kills a primary whose replica is behind, has that replaced by `promote`, and restarts it.
    pub(super) fn crash(&mut self, promote: impl Fn(&Self, Pair)) {
        let old = self.next_pair();
        let since = self.fall_behind(old);
        let (node, from) = (self.deployment.port(old.primary), now());
        self.deployment.kill(old.primary);
        promote(self, old);
        let new = self.promoted(old, from);
        self.opened(Edge::Loses { node, since }, from);
        let restarted = now();
        self.deployment.restart(old.primary);
        self.mend_link(old.primary);
        self.demote(new, restarted);
        self.recover(new, from);
    }

    /// Has a running primary replaced by `promote`, behind its back.
    pub(super) fn usurp(&mut self, promote: impl Fn(&Self, Pair)) {
        let old = self.next_pair();
        let since = self.catch_up(old);
        let (node, from) = (self.deployment.port(old.primary), now());
        promote(self, old);
        let new = self.promoted(old, from);
        self.demote(new, from);
        self.opened(Edge::Loses { node, since }, from);
        self.recover(new, from);
    }

    pub(super) fn crash_and_promote(&mut self) {
        self.crash(|this, old| this.connect(old.replica).run("REPLICAOF NO ONE").ok());
    }

    pub(super) fn sentinel_crash(&mut self) {
        self.await_sentinel();
        self.crash(|this, old| {
            let mut sentinel = this.sentinel();
            let patience = |ms| cmd!("SENTINEL", "SET", SERVICE, "down-after-milliseconds", ms);
            sentinel.run(patience(1_000)).ok();
            this.await_switch(old);
            sentinel.run(patience(SENTINEL_PATIENCE_MS)).ok();
        });
    }

    pub(super) fn sentinel_failover(&mut self) {
        self.await_sentinel();
        self.usurp(|this, old| {
            this.ask_for_failover();
            this.await_switch(old);
        });
    }

    /// Leaves it to Sentinel to demote the old primary, which until then confirms invalidations that
    /// the new one never hears of. Then waits until nothing that was loaded meanwhile may be fresh.
    pub(super) fn sentinel_handover(&mut self) {
        self.await_sentinel();
        let old = self.next_pair();
        let since = self.catch_up(old);
        let (node, from) = (self.deployment.port(old.primary), now());
        self.ask_for_failover();
        let new = self.promoted(old, from);
        let stale_by = now() + OVERLAP_STALE_BY;
        self.handed_over(from, self.resynced);
        self.await_role(old.primary, "slave");
        self.opened(Edge::CutOff(node), from);
        self.opened(Edge::Loses { node, since }, from);
        // A filter that was begun in the overlap has to end by itself, so nobody replaces it.
        self.await_filter();
        self.world.keepers_away.store(true, SeqCst);
        thread::sleep(Duration::from_nanos((stale_by - now()).max(0) as u64));
        self.await_operations(self.world.operations() + 2_000);
        self.world.keepers_away.store(false, SeqCst);
        self.audit(new);
    }

    fn ask_for_failover(&self) {
        let mut sentinel = self.sentinel();
        eventually("Sentinel starts a failover", || !sentinel.run(cmd!("SENTINEL", "FAILOVER", SERVICE)).is_error());
    }

    fn sentinel(&self) -> Conn {
        let sentinel = self.deployment.sentinel.as_ref();
        sentinel.expect("a Sentinel").connect()
    }

    /// Waits until Sentinel knows of a replica that it could promote.
    fn await_sentinel(&self) {
        let mut sentinel = self.sentinel();
        eventually("Sentinel sees a healthy replica", || {
            let replicas = sentinel.run(cmd!("SENTINEL", "REPLICAS", SERVICE)).items();
            replicas
                .iter()
                .map(|replica| replica.map())
                .any(|replica| replica["flags"].text() == "slave" && replica["master-link-status"].text() == "ok")
        });
    }

    fn await_switch(&self, old: Pair) {
        let mut sentinel = self.sentinel();
        eventually("Sentinel ends its failover", || {
            let primary = sentinel.run(cmd!("SENTINEL", "MASTER", SERVICE)).map();
            primary["port"].to::<u16>() == self.deployment.port(old.replica)
        });
    }
}
