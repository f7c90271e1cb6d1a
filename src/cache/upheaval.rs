//! What happens to entries from outside a visit: purges, journeys, deletions, flushes and changes of role.

use super::Cache;
use super::agenda::Errand;
use super::bloom::{Bloom, Shape};
use super::codec::Decoded;
use super::envelope::Envelope;
use super::error::Result;
use super::filter::Stop;
use super::purge::{Missed, Purge};
use super::stats::Counter;
use super::types::{ClientId, Db, Epoch, Instant, Key, OwnedKey, Strength, Token};

/// Who vouches for a decoded entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// This server's own disk or its primary, which applied every purge that came before it.
    OwnHistory,
    /// RESTORE, slot migration or a tool: nobody.
    Journey,
}

impl Cache {
    pub fn purge(&mut self, purge: &Purge<'_>, now: Instant) {
        self.purges_made += 1;
        self.purges.record(purge, now);
        for _ in 0..2 * (purge.tags.len() + purge.prefixes.len()) {
            if self.purges.bytes() <= self.purge_budget() {
                break;
            }
            self.forget_purge(self.purges.oldest_is_spent(self.leases.oldest_epoch(), 0, now));
        }
        self.filters.stop_overlapping(&purge.prefixes, now);
        self.rouse_all();
    }

    /// Doubts every value, whose invalidations this server may have missed.
    pub fn inherit(&mut self, strength: Option<Strength>, now: Instant) {
        self.purges.inherit(None, strength);
        self.filters.stop(Stop::Failover, now, |_| true);
    }

    pub fn rouse_all(&mut self) {
        self.agenda.serve_all |= !self.waiters.is_empty();
    }

    /// Makes a decoded entry fit to stand in a key here.
    pub fn receive(&self, key: Key<'_>, decoded: Decoded, provenance: Provenance) -> Envelope<Box<[u8]>> {
        let mut envelope = decoded.envelope;
        if provenance == Provenance::Journey {
            let tags = envelope.view().tags();
            let purge = if decoded.origin == self.origin && envelope.seen() <= self.purges.epoch() {
                self.purges.after(envelope.seen(), key.name, tags)
            } else {
                self.purges.raced(decoded.saved_at, key.name, tags)
            };
            envelope.strike(Missed { purge, inheritance: self.settings.inherited });
            envelope.uproot();
        }
        envelope.stamp(self.purges.epoch(), None);
        envelope
    }

    pub fn restored(&mut self, key: Key<'_>) {
        self.value_may_arrive(key);
        self.agenda.send_on(key.into(), Errand::Republish);
    }

    /// Readies an entry to stand in another key, as RENAME, MOVE and COPY have it do.
    pub fn uproot(&self, from: Key<'_>, stored: &mut Envelope<&mut [u8]>) {
        let missed = self.purges.missed(from, stored.seen(), stored.view().tags());
        stored.strike(Missed { inheritance: missed.inheritance.max(self.settings.inherited), ..missed });
        stored.uproot();
    }

    /// The entry is leaving its key: deleted, expired, evicted, overwritten, renamed or moved. Says whether the key has
    /// waiters to serve.
    pub fn unlinked(&mut self, key: Key<'_>, stored: &mut Envelope<&mut [u8]>) -> bool {
        if stored.is_held() {
            // Its holds end with it, and the end of a hold tells the filters.
            self.filters.note(key);
        }
        self.uproot(key, stored);
        self.value_may_arrive(key)
    }

    fn value_may_arrive(&mut self, key: Key<'_>) -> bool {
        let has_waiters = self.has_waiters_on(key);
        if let Some(line) = has_waiters.then(|| self.lines.get_mut(key)).flatten() {
            line.has_news = true;
            self.agenda.serve(key.into());
        }
        has_waiters
    }

    /// `None` stands for every database.
    pub fn flushed(&mut self, db: Option<Db>, now: Instant) {
        self.filters.stop(Stop::Flush, now, |filter| db.is_none_or(|db| db == filter.db));
        self.rouse_all();
    }

    /// The entries of each database were out of reach of the other's invalidations, so they are inherited.
    pub fn swapped(&mut self, dbs: [Db; 2], now: Instant) {
        if dbs[0] == dbs[1] {
            return;
        }
        for db in dbs {
            self.purges.inherit(Some(db), self.settings.inherited);
        }
        for (_, line) in self.lines.iter_mut().filter(|(key, _)| dbs.contains(&key.db)) {
            line.fence();
            line.has_news = true;
        }
        self.filters.stop(Stop::SwapDb, now, |filter| dbs.contains(&filter.db));
        self.rouse_all();
    }

    /// A replica has no leases, waiters or filters.
    pub fn demoted(&mut self, now: Instant) {
        let waited_on: Vec<OwnedKey> = self.waiters.keys().cloned().collect();
        for key in waited_on {
            self.dismiss_waiters(&key, &Ok(()), now);
        }
        while let Some(token) = self.leases.most_expendable() {
            self.revoke(token, Counter::Demoted, now);
        }
        self.filters.stop(Stop::Failover, now, |_| true);
    }

    pub fn disconnected(&mut self, client: ClientId) {
        if self.leases.first_bound_to(client).is_some() {
            self.agenda.closed.insert(client);
        }
    }

    /// The epoch that a sweep starting now would cover, if one is needed.
    pub fn wanted_sweep(&self) -> Option<Epoch> {
        self.purges.wanted_sweep()
    }

    /// Whether purges will soon be dropped unswept, at the price of reloading everything older.
    pub fn is_sweep_urgent(&self) -> bool {
        self.purges.unswept_bytes() > self.purge_budget() / 2
    }

    /// Brings one entry up to date, and says whether a visit would free memory.
    pub fn sweep(&mut self, key: Key<'_>, mut stored: Envelope<&mut [u8]>) -> bool {
        let was_leased = stored.is_leased();
        if stored.seen() != self.purges.epoch() {
            self.catch_up(key, &mut stored);
        }
        stored.is_dropped() || (was_leased && !stored.is_leased())
    }

    pub fn swept(&mut self, through: Epoch) {
        self.purges.swept(through);
    }

    pub fn begin_filter(&mut self, prefix: Key<'_>, capacity: u64, error_rate: f64, now: Instant) -> Result<Token> {
        let shape = Shape::new(capacity, error_rate);
        self.filters.check_room(shape, self.settings.maxmemory)?;
        let id = self.next_token(now);
        self.filters.begin(id, prefix, capacity, Bloom::new(shape, self.random.u64(..)), now);
        Ok(id)
    }
}
