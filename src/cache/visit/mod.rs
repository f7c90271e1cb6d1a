//! A visit to one key: catch up with what happened to it, apply a command, serve its waiters, and return the effects.
//!
//! An unfenced lease always has an entry standing for it, marked as leased. If a visit finds no such entry then the
//! key was deleted, evicted, flushed, replaced or purged, and its leases are fenced. So fencing rests on no callback;
//! callbacks only wake waiters sooner.

mod effects;
mod invalidate;
mod lease;
mod put;
mod read;
mod serve;
mod write;

use std::rc::Rc;

pub use effects::{Effects, Event, Replicate, Store};
pub use invalidate::Invalidation;
pub use put::Put;
pub use read::Reader;
pub use write::{Authority, Outcome, Write};

use crate::cache::Cache;
use crate::cache::entry::Entry;
use crate::cache::entry::layout::{self, EntryBytes};
use crate::cache::error::{Error, Result};
use crate::cache::loads::{KeyLoads, Pool};
use crate::cache::policy::Policy;
use crate::cache::stats::Counter;
use crate::cache::types::{Instant, Key, Memory, Strength};

/// The key as the server has it.
pub struct KeyInput<'a> {
    pub key: Key<'a>,
    pub stored: Option<EntryBytes<&'a mut [u8]>>,
    pub memory: Memory,
    pub now: Instant,
}

pub struct Visit<'c, 'a> {
    cache: &'c mut Cache,
    key: Key<'a>,
    now: Instant,
    memory: Memory,
    policy: Rc<Policy>,
    policy_index: usize,
    stored: Option<EntryBytes<&'a [u8]>>,
    entry: Entry<'a>,
    loads: KeyLoads<'a>,
    /// The key's expiry. `None` if it must be set again in any case.
    kept_until: Option<Instant>,
    /// The value's bytes are no longer the stored ones.
    has_new_bytes: bool,
    event: Option<Event>,
    /// The pool that last had no room for a load.
    full_pool: Option<Rc<Pool>>,
}

/// What becomes of the stored bytes, which cannot be written to while the visit reads from them.
enum Rewrite {
    /// The new meta is in the cache's scratch space.
    InPlace(Effects),
    Elsewhere(Effects),
    Remove(Option<Event>),
}

impl Cache {
    /// Lets `work` act on a key. `input` is lent to it, so that it may store from that without a copy.
    #[inline]
    pub fn visit<I: ?Sized, T>(
        &mut self,
        KeyInput { key, mut stored, memory, now }: KeyInput<'_>,
        input: &I,
        work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T,
    ) -> (T, Effects) {
        let lent = stored.as_mut().map(|stored| EntryBytes(&mut *stored.0));
        let mut visit = Visit::begin(self, KeyInput { key, stored: lent, memory, now });
        visit.catch_up();
        let result = work(&mut visit, input);
        let effects = match (visit.finish(), stored) {
            (Rewrite::InPlace(effects), Some(mut stored)) => {
                stored.overwrite_meta(&self.scratch);
                effects
            }
            (Rewrite::InPlace(effects) | Rewrite::Elsewhere(effects), _) => effects,
            (Rewrite::Remove(event), stored) => {
                stored.map(|stored| Effects::removal(stored, event)).unwrap_or_default()
            }
        };
        (result, effects)
    }
}

impl<'c, 'a> Visit<'c, 'a> {
    #[inline(always)]
    fn begin(cache: &'c mut Cache, KeyInput { key, stored, memory, now }: KeyInput<'a>) -> Self {
        let (stored, policy_index) = cache.check_entry(key, stored);
        let loads = cache.loads.take(key, &cache.settings, now);
        let entry = stored.and_then(EntryBytes::entry).unwrap_or_default();
        Self {
            policy: cache.policies.all[policy_index].clone(),
            kept_until: Some(entry.keep_until().max(loads.needs_entry_until())),
            has_new_bytes: false,
            event: stored.is_some_and(|stored| stored.is_dropped()).then_some(Event::Purged),
            full_pool: None,
            cache,
            key,
            now,
            memory,
            policy_index,
            stored,
            entry,
            loads,
        }
    }

    /// Acts on what has happened since the last visit: purges, eviction, deletion and time.
    #[inline]
    fn catch_up(&mut self) {
        let Self { cache, key, now, stored, entry, loads, .. } = self;
        if let Some(seen) = loads.backoff(*now) {
            let tags = stored.map(EntryBytes::tags).unwrap_or_default();
            if cache.purges.after(seen, key.name, tags) == Some(Strength::Hard) {
                loads.end_backoff();
            }
        }
        let restored = cache.evicted.take(*key).map(|guards| guards.restore(entry));
        let hold_ran_out = entry.age(*now, cache.settings.remember);
        if let Some(at) = hold_ran_out {
            cache.row_changed(*key, None, at);
        }
        if restored.is_some() || hold_ran_out.is_some() || !stored.is_some_and(|stored| stored.is_leased()) {
            loads.overtake(Strength::Hard);
        } else if stored.is_some_and(|stored| stored.is_softened()) {
            loads.overtake(Strength::Soft);
        }
    }

    fn check_memory(&self) -> Result<()> {
        if self.memory == Memory::Full {
            self.policy.stats.count(Counter::OutOfMemory);
            return Err(Error::OutOfMemory);
        }
        Ok(())
    }

    /// EXPIRE or a step of the clock may have brought the key's real expiry forward of a lease's end.
    fn renew_expiry(&mut self) {
        self.kept_until = None;
    }

    /// Puts an entry from elsewhere in place of the key's own. `Cache::receive` has been over it.
    pub(in crate::cache) fn adopt(&mut self, arrival: EntryBytes<&'a [u8]>) {
        self.entry = arrival.entry().unwrap_or_default();
        self.entry.age(self.now, self.cache.settings.remember);
        self.cache.row_changed(self.key, None, self.now);
        self.loads.overtake(Strength::Hard);
        self.loads.mark_new_value();
        if self.entry.value.is_some() {
            self.loads.close();
        }
        (self.has_new_bytes, self.event) = (true, Some(Event::Apply));
    }

    /// Has the entry's expiry set and the entry replicated, even if nothing changes. It is kept no longer than `limit`.
    pub fn republish(&mut self, limit: Option<Instant>) {
        self.renew_expiry();
        if let (Some(value), Some(limit)) = (&mut self.entry.value, limit) {
            value.gone_at = value.gone_at.min(limit);
        }
    }

    #[inline(always)]
    fn finish(mut self) -> Rewrite {
        self.serve_waiters();
        let Self { cache, key, now, entry, loads, event, .. } = self;
        // Watchers heard of a purge when it was made.
        if event.is_some_and(|event| event != Event::Purged) {
            cache.near.value_ended(key, now);
        }
        let is_leased = loads.has_unfenced_leases();
        let keep_until = entry.keep_until().max(loads.needs_entry_until());
        cache.loads.put_back(loads, &entry, &cache.settings, now);
        if keep_until <= now {
            return Rewrite::Remove(event);
        }

        let mut meta = layout::encode_meta(&entry, &mut cache.scratch);
        meta.stamp(cache.purges.epoch(), Some(self.policy_index));
        if is_leased {
            meta.mark_leased();
        }
        let replicate = if self.has_new_bytes { Replicate::HeaderAndValue } else { Replicate::Header };
        match self.stored.filter(|stored| !self.has_new_bytes && stored.has_shape_of(&meta)) {
            // Only fields that are local to this process differ, if any, and subscribers are promised no event for that.
            Some(stored) if stored.shared_meta() == meta.shared_meta() && self.kept_until == Some(keep_until) => {
                Rewrite::InPlace(Effects::default())
            }
            Some(_) => Rewrite::InPlace(Effects { store: Store::Expiry(keep_until), replicate, announce: event }),
            None => {
                let bytes = EntryBytes::join(meta.0, entry.value.and_then(|value| value.bytes).unwrap_or_default());
                Rewrite::Elsewhere(Effects { store: Store::Entry(bytes, keep_until), replicate, announce: event })
            }
        }
    }
}
