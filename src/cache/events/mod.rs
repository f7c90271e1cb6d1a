//! What happens to entries from outside a visit: journeys, deletions, flushes and changes of role.

use crate::cache::Cache;
use crate::cache::cluster::topology::Topology;
use crate::cache::entry::codec::Decoded;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::error::Result;
use crate::cache::evicted::Guards;
use crate::cache::filter::Stop;
use crate::cache::filter::bloom::{Bloom, Shape};
use crate::cache::purge::Missed;
use crate::cache::stats::Counter;
use crate::cache::tasks::Task;
use crate::cache::types::{ClientId, Db, Instant, Key, Millis, OwnedKey, Strength, Token};

/// Who vouches for a decoded entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// This server's own disk or its primary, which applied every purge that came before it.
    Replicated,
    /// RESTORE, slot migration or a tool: nobody.
    Imported,
}

impl Cache {
    /// Doubts every value, whose invalidations this server may have missed.
    pub fn inherit(&mut self, strength: Option<Strength>, now: Instant) {
        self.purges.inherit(None, strength);
        self.changes.note_all(None, now);
        self.filters.stop(Stop::Failover, now, |_| true);
    }

    /// The old primary may not know yet. `inherit` is called too.
    pub fn promoted(&mut self, now: Instant) {
        self.promoted_at = Some(now);
    }

    /// The time has jumped ahead with the wall clock, so what came just before seems longer ago than it is.
    pub fn clock_jumped(&mut self, by: Millis, now: Instant) {
        self.changes.note_all(None, now);
        self.promoted_at = self.promoted_at.map(|at| at + by);
    }

    /// Frees a share of the notes of evicted entries that are over.
    pub fn expire_notes(&mut self, now: Instant) {
        self.evicted.expire_some(self.settings.remember, now, |key, ran_out_at| {
            self.changes.note(key, ran_out_at);
            self.filters.note(key);
        });
    }

    pub fn saw_topology(&mut self, topology: &Topology, now: Instant) {
        self.slots.get_or_insert_default().update(topology, now);
    }

    pub fn schedule_all_waiters(&mut self) {
        self.tasks.serve_all |= !self.waiters.is_empty();
    }

    /// Makes a decoded entry fit to stand in a key here.
    pub fn receive(&self, key: Key<'_>, decoded: Decoded, provenance: Provenance) -> EntryBytes<Box<[u8]>> {
        let mut envelope = decoded.envelope;
        if provenance == Provenance::Imported {
            let tags = envelope.view().tags();
            let purge = if decoded.origin == self.origin && envelope.seen() <= self.purges.epoch() {
                self.purges.after(envelope.seen(), key.name, tags)
            } else {
                self.purges.raced(decoded.saved_at, key.name, tags)
            };
            envelope.apply_missed(Missed { purge, inheritance: self.settings.inherited });
            envelope.clear_local_state();
        }
        envelope.stamp(self.purges.epoch(), None);
        envelope
    }

    pub fn restored(&mut self, key: Key<'_>, now: Instant) {
        self.changes.note(key, now);
        self.value_may_arrive(key);
        self.tasks.push(key.into(), Task::Republish);
    }

    /// Readies an entry to stand in another key, as RENAME, MOVE and COPY have it do.
    pub fn clear_local_state(&mut self, from: Key<'_>, stored: &mut EntryBytes<&mut [u8]>) {
        let missed = self.missed(from, stored.view());
        stored.apply_missed(Missed { inheritance: missed.inheritance.max(self.settings.inherited), ..missed });
        stored.clear_local_state();
    }

    /// The entry is leaving its key: deleted, expired, evicted, overwritten, renamed or moved. Says whether the key has
    /// waiters to serve.
    ///
    /// A replica and an AOF are told of an eviction by a DEL, so one that `is_replayed` is taken for an eviction.
    pub fn unlinked(
        &mut self,
        key: Key<'_>,
        stored: &mut EntryBytes<&mut [u8]>,
        is_replayed: impl FnOnce() -> bool,
        now: Instant,
    ) -> bool {
        let entry = stored.view().entry().unwrap_or_default();
        if stored.is_leased() || now < entry.keep_until() {
            self.changes.note(key, now);
        }
        if stored.is_held() {
            // Its holds have run out or end with it, and the end of a hold is a change.
            self.changes.note(key, entry.held_until().min(now));
            self.filters.note(key);
        }
        self.last_unlinked = Guards::of(&entry, now).map(|guards| (key.into(), guards));
        if self.last_unlinked.is_some() && is_replayed() {
            self.was_evicted(key);
        }
        self.clear_local_state(key, stored);
        self.value_may_arrive(key)
    }

    /// Comes after `unlinked`.
    pub fn was_evicted(&mut self, key: Key<'_>) {
        if let Some((_, guards)) = self.last_unlinked.take().filter(|(unlinked, _)| unlinked.borrow() == key) {
            self.evicted.keep(key, guards, self.settings.maxmemory);
        }
    }

    fn value_may_arrive(&mut self, key: Key<'_>) -> bool {
        let has_waiters = self.has_waiters_on(key);
        if let Some(line) = has_waiters.then(|| self.lines.get_mut(key)).flatten() {
            line.has_new_value = true;
            self.tasks.serve(key.into());
        }
        has_waiters
    }

    /// `None` stands for every database. A replica may be flushing for a snapshot, which has no notes of the evicted.
    pub fn flushed(&mut self, db: Option<Db>, is_primary: bool, now: Instant) {
        if is_primary {
            self.evicted.flush(db);
        }
        self.changes.note_all(db, now);
        self.filters.stop(Stop::Flush, now, |filter| db.is_none_or(|db| db == filter.db));
        self.schedule_all_waiters();
    }

    /// The entries of each database were out of reach of the other's invalidations, so they are inherited.
    pub fn swapped(&mut self, dbs: [Db; 2], now: Instant) {
        if dbs[0] == dbs[1] {
            return;
        }
        for db in dbs {
            self.purges.inherit(Some(db), self.settings.inherited);
            self.changes.note_all(Some(db), now);
        }
        for (_, line) in self.lines.iter_mut().filter(|(key, _)| dbs.contains(&key.db)) {
            line.fence();
            line.has_new_value = true;
        }
        self.filters.stop(Stop::SwapDb, now, |filter| dbs.contains(&filter.db));
        self.schedule_all_waiters();
    }

    /// A replica has no leases, waiters or filters.
    pub fn demoted(&mut self, now: Instant) {
        let waited_on: Vec<OwnedKey> = self.waited.keys().cloned().collect();
        for key in waited_on {
            self.dismiss_waiters(&key, &Ok(()), now);
        }
        while let Some((_, token)) = self.leases.next_deadline() {
            self.revoke(token, Counter::Demoted, now);
        }
        self.filters.stop(Stop::Failover, now, |_| true);
    }

    pub fn disconnected(&mut self, client: ClientId) {
        if self.leases.first_bound_to(client).is_some() {
            self.tasks.closed.insert(client);
        }
    }

    pub fn begin_filter(&mut self, prefix: Key<'_>, capacity: u64, error_rate: f64, now: Instant) -> Result<Token> {
        let shape = Shape::new(capacity, error_rate);
        self.filters.make_room(prefix, shape, self.settings.maxmemory)?;
        let id = self.next_token(now);
        let (bloom, trusted_until) = (Bloom::new(shape, self.random.u64(..)), self.overlap_limit(now));
        self.filters.begin(id, prefix, capacity, bloom, trusted_until, now);
        Ok(id)
    }
}
