//! Failover and resharding in a cluster.

use std::sync::atomic::Ordering::SeqCst;

use testkit::{Cluster, slot};

use super::Injector;
use super::deployment::Pair;
use crate::history::{Edge, now};
use crate::source::Key;

impl Injector<'_> {
    pub(super) fn cluster(&self) -> &Cluster {
        self.deployment.cluster().expect("a cluster")
    }

    pub(super) fn cluster_failover(&mut self) {
        let old = self.next_pair();
        let since = self.catch_up(old);
        self.cluster().failover(old.replica);
        let new = self.promoted(old, since);
        // A paused primary still hears purges over the bus, and cannot pass them on.
        let node = self.deployment.port(old.primary);
        self.opened(Edge::Loses { node, since }, since);
        self.recover(new, since);
    }

    pub(super) fn cluster_takeover(&mut self) {
        self.usurp(Self::take_over);
    }

    pub(super) fn cluster_crash(&mut self) {
        self.crash(Self::take_over);
    }

    fn take_over(&self, old: Pair) {
        self.cluster().takeover(old.replica);
    }

    /// The slot of one of the busiest keys, and a primary that does not serve it.
    fn slot_to_move(&mut self) -> (u16, usize) {
        let slot = slot(Key(self.rng.u16(..6)).name());
        (slot, self.other_primary(slot))
    }

    pub(super) fn other_primary(&mut self, slot: u16) -> usize {
        let (owner, mut others) = (self.cluster().owner(slot), self.cluster().primaries());
        others.retain(|&node| node != owner);
        self.rng.choice(others).expect("another primary")
    }

    pub(super) fn migrate(&mut self) {
        let ((slot, to), from) = (self.slot_to_move(), now());
        let migration = self.cluster().begin_migration(slot, to);
        for _ in 0..3 {
            self.amid_purges(|cluster| (0..25).for_each(|_| _ = cluster.move_keys(migration, 4)));
            self.dwell();
        }
        self.cluster().finish_migration(migration);
        self.handed_over(from, now());
    }

    pub(super) fn migrate_atomically(&mut self) {
        let ((slot, to), from) = (self.slot_to_move(), now());
        self.amid_purges(|cluster| cluster.migrate_atomically(slot..=slot, to));
        self.handed_over(from, now());
    }

    fn amid_purges(&self, moving: impl FnOnce(&Cluster)) {
        self.world.purge_often.store(true, SeqCst);
        moving(self.cluster());
        self.world.purge_often.store(false, SeqCst);
    }
}
