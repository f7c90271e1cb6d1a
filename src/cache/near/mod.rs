//! Near caches: copies of values inside clients' processes, which must end before a write returns.
//!
//! A process is a *watcher*. It polls for *news* of its copies, and each answer lets it use them until one lease after
//! it sent that poll. Three rules make that safe:
//!
//! 1. A watcher that is allowed a copy is noted, and is told of whatever ends or replaces the value.
//! 2. An answer carries all the news so far, and renews from no later than when the node was sure of its slots.
//! 3. A writer waits until all news so far is confirmed, or the lease that was running when it was made is over.
//!
//! Pub/Sub and client tracking were turned down: they confirm nothing, and a silent connection looks like a quiet one.
//! Nothing here is replicated or saved. So a node that is new to a slot waits out whatever leases its last owner gave.

mod holders;
mod news;
mod syncs;
mod watchers;

use std::hash::BuildHasher;
use std::mem;

pub use news::{News, Purged};
pub use watchers::{Owner, Polled, WatcherId, no_watcher};

use crate::cache::Cache;
use crate::cache::answer::{Answer, ReadOptions};
use crate::cache::entry::Value;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::error::{Result, refuse};
use crate::cache::maps::Hasher;
use crate::cache::purge::Purge;
use crate::cache::types::{ClientId, Db, Instant, Key, Millis, Token};
use holders::Holders;
use syncs::Syncs;
use watchers::Watchers;

/// A constant, so that nodes cannot disagree.
pub const NEAR_LEASE: Millis = 500;
/// Reading copies again is most of what a near cache costs the server.
const LONGEST_COPY: Millis = 30_000;
/// When memory is short. A copy's hits do not refresh the key's LRU data, and its note takes room.
const SHORT_COPY: Millis = 5000;

/// An answer for a blocked client.
pub enum NearWakeup {
    Poll(ClientId, WatcherId, Result<Polled>),
    Sync(ClientId, Token),
}

/// Leave to keep a copy.
pub struct Keep {
    /// From when the read was sent.
    pub length: Millis,
    pub tags: Vec<u64>,
}

/// What a writer has changed.
#[derive(Clone, Copy)]
pub enum Written<'a> {
    Key(Key<'a>),
    /// With how many primaries the writer is asking, if it says.
    Purge {
        primaries: Option<usize>,
    },
}

#[derive(Default)]
pub struct Near {
    hasher: Hasher,
    watchers: Watchers,
    holders: Holders,
    syncs: Syncs,
    /// How far the time has jumped ahead. Instants in here are less that, as no jump shortens a client's lease.
    jumped: Millis,
    primary_since: Instant,
    /// In a cluster, when the node was last known to serve the slots that it believes it has.
    sure_of_slots_at: Instant,
    copies: u64,
    refused: u64,
}

impl Near {
    pub(super) fn new(hasher: Hasher, now: Instant) -> Self {
        Self { hasher, primary_since: now, ..Self::default() }
    }

    fn steady(&self, now: Instant) -> Instant {
        now.back(self.jumped)
    }

    pub fn has_watchers(&self) -> bool {
        self.watchers.len() > 0
    }

    pub fn open(&mut self, id: WatcherId, db: Db, owner: Owner, client: ClientId, now: Instant) -> Result<()> {
        self.watchers.open(id, db, owner, client, self.steady(now))
    }

    /// Says whether there was such a watcher.
    pub fn close(&mut self, id: WatcherId, now: Instant) -> bool {
        let was_known = self.watchers.close(id, &mut self.syncs);
        self.syncs.settle(self.steady(now));
        was_known
    }

    /// The last that writers have had to wait out since this was called.
    pub fn take_waited_out(&mut self) -> Option<&Owner> {
        self.watchers.owner(self.syncs.waited_out.take()?)
    }

    /// A tag's name in replies and news. It is short, and shows nobody another user's tags.
    fn tag_number(&self, tag: &[u8]) -> u64 {
        self.hasher.hash_one(tag) >> 1
    }

    /// The key's value has ended or been replaced. Says whether anybody is to be told.
    #[inline]
    pub(super) fn value_ended(&mut self, key: Key<'_>, now: Instant) -> bool {
        let Some(holders) = self.holders.take(key) else { return false };
        let (name, now) = (key.name.into(), self.steady(now));
        for holder in holders.into_iter().filter(|holder| now < holder.until) {
            self.watchers.tell_key(holder.watcher, &name, &mut self.syncs);
        }
        true
    }

    pub(super) fn purged(&mut self, purge: &Purge<'_>, now: Instant) {
        if self.has_watchers() {
            let tags = purge.tags.iter().map(|tag| self.tag_number(tag)).collect();
            let prefixes = purge.prefixes.iter().map(|prefix| (*prefix).into()).collect();
            let now = self.steady(now);
            self.watchers.tell_purge(Purged { tags, prefixes }, &mut self.syncs, now);
        }
    }

    /// `None` stands for every database.
    pub(super) fn drop_all(&mut self, db: Option<Db>) {
        self.watchers.tell_drop_all(db, &mut self.syncs);
    }

    pub(super) fn promoted(&mut self, now: Instant) {
        self.primary_since = self.steady(now);
    }

    pub(super) fn demoted(&mut self) {
        self.watchers.forget_all();
    }

    pub(super) fn clock_jumped(&mut self, by: Millis) {
        self.jumped += by;
    }

    pub(super) fn saw_slots(&mut self, now: Instant) {
        self.sure_of_slots_at = self.steady(now);
    }

    /// Does one thing that is due, and says whether there was one.
    pub(super) fn step(&mut self, now: Instant) -> bool {
        let now = self.steady(now);
        self.syncs.settle(now);
        self.watchers.step(&self.syncs, now)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let next = self.watchers.next_deadline(&self.syncs).into_iter().chain(self.syncs.next_deadline()).min();
        next.map(|at| at + self.jumped)
    }

    /// Forgets the watchers that have stopped polling, and a share of the notes that are over.
    pub(super) fn expire(&mut self, now: Instant) {
        let now = self.steady(now);
        self.watchers.forget_idle(now);
        self.holders.expire_some(now);
        self.syncs.shrink();
    }

    #[inline]
    pub fn take_woken(&mut self) -> Vec<NearWakeup> {
        if !self.syncs.woken.is_empty() {
            self.watchers.woken.extend(mem::take(&mut self.syncs.woken));
        }
        mem::take(&mut self.watchers.woken)
    }

    pub(super) fn list(&self, db: Db, now: Instant) -> impl Iterator<Item = watchers::Status<'_>> {
        self.watchers.list(db, self.steady(now))
    }

    pub(super) fn bytes(&self) -> usize {
        self.holders.bytes() + self.watchers.bytes()
    }

    pub(super) fn totals(&self) -> [(&'static str, u64); 8] {
        [
            ("near_watchers", self.watchers.len() as u64),
            ("near_keys", self.holders.keys() as u64),
            ("near_copies", self.copies),
            ("near_refused", self.refused),
            ("near_resets", self.watchers.resets()),
            ("near_waits", self.syncs.waits),
            ("near_waits_expired", self.syncs.waits_expired),
            ("near_takeover_waits", self.syncs.takeover_waits),
        ]
    }
}

impl Cache {
    /// A `hit` for a watcher, which is noted if it may keep the value.
    pub fn near_hit<'a>(
        &mut self,
        key: Key<'_>,
        mut stored: Option<EntryBytes<&'a mut [u8]>>,
        options: &ReadOptions,
        id: WatcherId,
        now: Instant,
    ) -> Option<(Answer<&'a [u8]>, Option<Keep>)> {
        let lent = stored.as_mut().map(|stored| EntryBytes(&mut *stored.0));
        let Answer { status, token, version, age, .. } = self.hit(key, lent, options, now)?;
        let (stored, policy) = self.check_entry(key, stored);
        let value = stored.and_then(EntryBytes::value);
        let keep = value.and_then(|value| self.allow_copy(id, key, &value, policy, now));
        Some((Answer { status, value: value.and_then(|value| value.bytes), token, version, age }, keep))
    }

    fn longest_copy(&self) -> Millis {
        let may_evict_soon = self.settings.maxmemory.is_some_and(|most| self.free_memory < most / 8);
        let is_crowded = self.near.holders.bytes() > holders::most_bytes(self.settings.maxmemory) / 4;
        if may_evict_soon || is_crowded { SHORT_COPY } else { LONGEST_COPY }
    }

    fn allow_copy(
        &mut self,
        id: WatcherId,
        key: Key<'_>,
        value: &Value<'_>,
        policy: usize,
        now: Instant,
    ) -> Option<Keep> {
        let length = self.freshness(key, &self.policies.all[policy], value, now).before_ending.min(self.longest_copy());
        // Less a share for the client's clock, and a little for the rounding of ours.
        let granted = (length - length / 100).checked_sub(2).filter(|granted| *granted > 0)?;
        // A slot that came and went within a lease could go unnoticed by the node that takes it back.
        if !self.has_served(key, now.back(NEAR_LEASE)) {
            return None;
        }
        let near = &mut self.near;
        let now = near.steady(now);
        near.watchers.expect_copy(id, key.db, now + length, !value.tags.0.is_empty())?;
        if !near.holders.note(key, id, now + length, self.settings.maxmemory, now) {
            near.refused += 1;
            return None;
        }
        near.copies += 1;
        Some(Keep { length: granted, tags: value.tags.iter().map(|tag| near.tag_number(tag)).collect() })
    }

    /// `applied` is how many answers the watcher confirms. `None` means that the client now waits.
    pub fn poll(
        &mut self,
        id: WatcherId,
        applied: u64,
        client: ClientId,
        may_wait: bool,
        now: Instant,
    ) -> Result<Option<Polled>> {
        let (near, in_cluster) = (&mut self.near, self.ownership.is_some());
        let now = near.steady(now);
        let renews_from = if in_cluster { near.sure_of_slots_at.min(now) } else { now };
        let poll = watchers::Poll { client, came_at: now, renews_from };
        let answer = near.watchers.poll(id, applied, poll, may_wait, &mut near.syncs);
        near.syncs.settle(now);
        answer
    }

    /// The longest that a copy from before the write can still be used.
    ///
    /// If that is not 0, `waiter` is queued, and is woken once it is.
    pub fn sync(&mut self, written: Written<'_>, waiter: Option<(ClientId, Token)>, now: Instant) -> Result<Millis> {
        let a_lease_ago = now.back(NEAR_LEASE);
        let has_served = match (written, &self.ownership) {
            (Written::Key(key), _) => self.has_served(key, a_lease_ago),
            (Written::Purge { primaries: Some(asked) }, Some(known)) if known.outnumbers(asked) => {
                refuse!(Unconfirmed: "your {asked} primaries are not all those with slots: read the slots again")
            }
            (Written::Purge { .. }, known) => known.as_ref().is_none_or(|known| known.last_gain < a_lease_ago),
        };
        let near = &mut self.near;
        let now = near.steady(now);
        near.syncs.settle(now);
        near.watchers.hurry(&near.syncs, now);
        let is_settled = has_served && near.primary_since + NEAR_LEASE < now;
        Ok(if is_settled { near.syncs.await_news(waiter, now) } else { near.syncs.await_lease(waiter, now) })
    }
}
