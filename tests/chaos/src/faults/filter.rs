//! What is done to the filter's keepers and its slots, and the wait for its return.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use testkit::{Flavour, Migration, cmd, eventually, slot};

use super::Injector;
use crate::history::{Call, Edge, TICK, now};
use crate::table::{Id, LIGHT_BUCKET, PREFIX, name_in};
use crate::workload::denial_of;

const ROWS_AUDITED: u32 = 500;

impl Injector<'_> {
    /// Waits until a filter rules out a key in each slot that has rows, and so on every primary.
    pub fn await_filter(&mut self) {
        let primaries = self.deployment.primaries();
        let mut conns: Vec<_> = primaries.iter().map(|&node| self.connect(node)).collect();
        let mut silent: Vec<_> = (0..=LIGHT_BUCKET).collect();
        eventually("the filter answers on every primary", || {
            let all_answer = conns.iter_mut().any(|conn| {
                let absent = format!("absent{}", fastrand::u32(..));
                let peeks = silent.iter().map(|&bucket| cmd!("CACHEASIDE.PEEK", name_in(bucket, &absent)));
                let mut replies = conn.pipeline(peeks).into_iter();
                silent.retain(|_| replies.next().is_some_and(|reply| reply.is_error() || reply.read().status != "hit"));
                silent.is_empty()
            });
            all_answer || self.world.stop.load(SeqCst)
        });
        primaries.into_iter().for_each(|node| self.audit_filter(node));
    }

    /// Asks a node for each of the latest rows, as the workload may not before the filter is replaced.
    pub(super) fn audit_filter(&mut self, node: usize) {
        let table = &self.world.table;
        let (taken, sent) = (table.taken(), now());
        let ids = (taken.saturating_sub(ROWS_AUDITED)..=taken).map(Id);
        let replies = self.connect(node).pipeline(ids.clone().map(|id| cmd!("CACHEASIDE.PEEK", id.name())));
        let call = Call { node: self.deployment.port(node), sent, done: now() };
        let denials = ids.zip(replies).filter_map(|(id, reply)| denial_of(table, id, call, &reply));
        self.history.filter.denials.extend(denials);
    }

    /// Waits until a few rows of the light slot have been inserted.
    fn await_inserts(&self) {
        let enough = self.world.table.taken() + 9;
        eventually("rows are inserted", || self.world.table.taken() >= enough || self.world.stop.load(SeqCst));
    }

    /// Leaves a half-done build on every primary, and no filter.
    pub(super) fn kill_keeper(&mut self) {
        self.world.keeper_must_die.store(true, SeqCst);
        for node in self.deployment.primaries() {
            self.connect(node).run(cmd!("CACHEASIDE.FILTER", "DROP", PREFIX)).int();
        }
        eventually("a keeper dies in a build", || !self.world.keeper_must_die.load(SeqCst));
    }

    fn light_slot_to_move(&mut self) -> Migration {
        let slot = slot(name_in(LIGHT_BUCKET, 0));
        Migration { slot, from: self.cluster().owner(slot), to: self.other_primary(slot) }
    }

    fn set_slot(&self, node: usize, slot: u16, state: &str, peer: Option<usize>) {
        let peer = peer.map(|peer| self.cluster().id(peer));
        self.connect(node).run(cmd!("CLUSTER", "SETSLOT", slot, state, peer)).ok();
    }

    fn mark_slot(&self, Migration { slot, from, to }: Migration) {
        self.set_slot(to, slot, "IMPORTING", Some(from));
        self.set_slot(from, slot, "MIGRATING", Some(to));
    }

    /// Does not wait for the other nodes to hear of it, as the testkit's migration does.
    fn migrate_quickly(&self, migration: Migration) {
        let Migration { slot, from, to } = migration;
        self.mark_slot(migration);
        while self.cluster().move_keys(migration, 1_000) > 0 {}
        [to, from].into_iter().for_each(|node| self.set_slot(node, slot, "NODE", Some(to)));
        // Or it would take the slot back under an epoch that loses.
        let epoch = |node, field: &str| {
            let info = self.connect(node).run("CLUSTER INFO").text();
            info.lines().find_map(|line| line.strip_prefix(field)?.parse::<u64>().ok()).expect("an epoch")
        };
        let claimed = epoch(to, "cluster_my_epoch:");
        eventually("the old owner hears of the new epoch", || epoch(from, "cluster_current_epoch:") >= claimed);
    }

    /// The owner's filter is still there when the slot returns, and has missed the inserts in between.
    pub(super) fn migrate_and_back(&mut self) {
        let (there, began) = (self.light_slot_to_move(), now());
        self.migrate_quickly(there);
        self.await_inserts();
        self.migrate_quickly(Migration { from: there.to, to: there.from, ..there });
        self.audit_filter(there.from);
        self.cluster().wait_for_owner(there.slot, there.from);
        self.handed_over(began, now());
    }

    pub(super) fn migrate_atomically_and_back(&mut self) {
        let (Migration { slot, from, to }, began) = (self.light_slot_to_move(), now());
        self.cluster().migrate_atomically(slot..=slot, to);
        self.await_inserts();
        self.cluster().migrate_atomically(slot..=slot, from);
        self.audit_filter(from);
        self.handed_over(began, now());
    }

    /// Meanwhile the inserts go to the other node, which never gets the slot.
    pub(super) fn abandon_migration(&mut self, after_ms: u64) {
        let (migration, began) = (self.light_slot_to_move(), now());
        let Migration { slot, from, to } = migration;
        self.mark_slot(migration);
        let marked = now();
        thread::sleep(Duration::from_millis(after_ms));
        let is_brief = now() - marked < TICK;
        [from, to].into_iter().for_each(|node| self.set_slot(node, slot, "STABLE", None));
        self.audit_filter(from);
        self.delete_stranded(migration);
        self.opened(Edge::StrandsEntries, began);
        if is_brief {
            self.opened(Edge::ImportsUnnoticed(self.deployment.port(to)), began);
        }
    }

    /// Valkey 9.1.0 crashes if it starts an atomic import of a slot in which it has keys.
    fn delete_stranded(&self, Migration { slot, from, to }: Migration) {
        let mut conn = self.connect(to);
        eventually("no key is stranded", || {
            let keys: Vec<String> = conn.run(cmd!("CLUSTER", "GETKEYSINSLOT", slot, 10_000)).to();
            if !keys.is_empty() {
                self.set_slot(to, slot, "IMPORTING", Some(from));
                conn.pipeline(keys.iter().flat_map(|key| [cmd!("ASKING"), cmd!("DEL", key)]));
                self.set_slot(to, slot, "STABLE", None);
            }
            keys.is_empty()
        });
    }

    /// It may be too late to cancel, and then the slot moves.
    pub(super) fn cancel_atomic_migration(&mut self) {
        let (Migration { slot, from, to }, began) = (self.light_slot_to_move(), now());
        self.cluster().begin_atomic_migration(slot..=slot, to);
        thread::sleep(Duration::from_millis(self.rng.u64(..30)));
        let cancel = match self.deployment.nodes()[from].flavour() {
            Flavour::Redis => "CLUSTER MIGRATION CANCEL ALL",
            Flavour::Valkey => "CLUSTER CANCELSLOTMIGRATIONS",
        };
        // Valkey answers an error where there is nothing to cancel.
        [to, from].into_iter().for_each(|node| drop(self.connect(node).run(cancel)));
        self.dwell();
        self.cluster().settle();
        self.handed_over(began, now());
    }
}
