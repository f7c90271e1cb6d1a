//! A visit to one key: catch up with what happened to it, apply a command, serve its waiters, say what to store.
//!
//! An unfenced lease always has an entry standing for it, marked as leased. If a visit finds no such entry then the
//! key was deleted, evicted, flushed, replaced or purged, and its leases are fenced. So fencing rests on no callback;
//! callbacks only wake waiters sooner.

pub mod invalidate;
pub mod read;
pub mod write;

use std::rc::Rc;

use crate::cache::Cache;
use crate::cache::entry::Entry;
use crate::cache::entry::layout::{self, EntryBytes};
use crate::cache::loads::key_loads::KeyLoads;
use crate::cache::loads::slots::Pool;
use crate::cache::policy::Policy;
use crate::cache::stats::Counter;
use crate::cache::types::{Instant, Key, Memory, Millis, OwnedKey, Strength};

/// An entry outlasts its leases by this much, so that we remove it, a slice at a time. The server would expire a
/// flood of them in pauses of up to 25 ms.
const TIME_TO_CLEAN_UP: Millis = 3000;

/// Why a key changed, if subscribers should hear of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Set,
    Invalidate,
    Hold,
    Purged,
    Apply,
}

/// What the server must do to the key, and pass on to replicas.
#[derive(Debug)]
pub enum Change {
    None,
    /// The entry was changed in place, or its expiry moved.
    Updated {
        keep_until: Instant,
    },
    Replace {
        envelope: EntryBytes<Box<[u8]>>,
        keep_until: Instant,
    },
    Remove {
        /// Replicas must be told, or they would take the hold for evicted.
        ends_hold: bool,
    },
}

pub struct Visit<'c, 'a> {
    pub(in crate::cache) cache: &'c mut Cache,
    pub(in crate::cache) key: Key<'a>,
    pub(in crate::cache) now: Instant,
    pub(in crate::cache) memory: Memory,
    pub(in crate::cache) policy: Rc<Policy>,
    pub(in crate::cache) entry: Entry<'a>,
    pub(in crate::cache) line: Box<KeyLoads>,
    pub(in crate::cache) event: Option<Event>,
    /// The pool that last had no room for a load.
    pub(in crate::cache) full_pool: Option<Rc<Pool>>,
    policy_index: usize,
    owned_key: Option<OwnedKey>,
    stored: Option<EntryBytes<&'a [u8]>>,
    kept_until: Instant,
}

/// The key as the server has it.
pub struct KeyInput<'a> {
    pub key: Key<'a>,
    pub stored: Option<EntryBytes<&'a mut [u8]>>,
    pub memory: Memory,
    pub now: Instant,
}

/// A visit's effect, less the meta, which waits in the cache's scratch space.
pub struct Draft {
    change: Change,
    event: Option<Event>,
    overwrites_meta: bool,
}

impl Draft {
    /// Ends the visit, once nothing borrows from the stored bytes.
    pub fn settle(self, cache: &Cache, stored: Option<EntryBytes<&mut [u8]>>) -> (Change, Option<Event>) {
        match stored {
            Some(stored) if self.overwrites_meta => stored.0[..cache.scratch.len()].copy_from_slice(&cache.scratch),
            Some(mut stored) if matches!(self.change, Change::Remove { .. }) => stored.empty(),
            _ => {}
        }
        (self.change, self.event)
    }
}

impl Cache {
    /// Marks an entry with the purges that it has missed, and finds the key's policy. For an entry that is up to date
    /// this is one comparison, however many purges and policies there are.
    #[inline(always)]
    pub(in crate::cache) fn check_entry<'a>(
        &mut self,
        key: Key<'_>,
        stored: Option<EntryBytes<&'a mut [u8]>>,
    ) -> (Option<EntryBytes<&'a [u8]>>, usize) {
        let Some(mut stored) = stored else { return (None, self.policies.index_of(key.name)) };
        let policy = match stored.policy() {
            Some(policy) if stored.seen() == self.purges.epoch() => policy,
            _ => self.catch_up(key, &mut stored, !self.is_forked),
        };
        (Some(EntryBytes(stored.0)), policy)
    }

    pub fn visit<'c, 'a>(&'c mut self, site: KeyInput<'a>) -> Visit<'c, 'a> {
        let KeyInput { key, stored, memory, now } = site;
        // A slot whose lease has run out should be free even if the timer is late.
        let may_be_late = self.pass_lease_deadline(now);
        let (stored, policy_index) = self.check_entry(key, stored);
        let (owned_key, mut line) = self.lines.take(key).map(|(key, line)| (Some(key), line)).unwrap_or_default();
        let mut entry = stored.and_then(EntryBytes::entry).unwrap_or_default();
        let kept_until = entry.keep_until().max(line.needs_entry_until());

        if now < line.backoff_until {
            let tags = stored.map(EntryBytes::tags).unwrap_or_default();
            if self.purges.after(line.backoff_seen, key.name, tags) == Some(Strength::Hard) {
                line.backoff_until = Instant::NEVER_SET;
            }
        }
        if let Some(guards) = self.evicted.take(key) {
            guards.restore(&mut entry);
            line.fence();
        }
        let hold_ran_out = entry.age(now, self.settings.remember);
        if let Some(at) = hold_ran_out {
            self.changes.note(key, at);
            self.filters.note(key);
        }
        if hold_ran_out.is_some() || !stored.is_some_and(|stored| stored.is_leased()) {
            line.fence();
        } else if stored.is_some_and(|stored| stored.is_softened()) {
            line.soften();
        }
        let is_over = |cache: &Self, token| cache.leases.running.get(&token).is_some_and(|lease| lease.deadline <= now);
        while let Some(token) = line.running.newest().filter(|token| may_be_late && is_over(self, *token)) {
            self.run_out(token, &mut line, Counter::RanOut, now);
        }

        let event = stored.is_some_and(|stored| stored.is_dropped()).then_some(Event::Purged);
        let policy = self.policies.all[policy_index].clone();
        Visit {
            cache: self,
            key,
            now,
            memory,
            policy,
            entry,
            line,
            event,
            full_pool: None,
            policy_index,
            owned_key,
            stored,
            kept_until,
        }
    }
}

impl<'a> Visit<'_, 'a> {
    pub(in crate::cache) fn owned_key(&mut self) -> OwnedKey {
        self.owned_key.get_or_insert_with(|| self.key.into()).clone()
    }

    pub(in crate::cache) fn has_entry(&self) -> bool {
        self.stored.is_some()
    }

    pub(in crate::cache) fn keep_entry_for_lease(&mut self, length: Millis) {
        let until = self.now + length + self.cache.settings.remember + TIME_TO_CLEAN_UP;
        self.line.leases_need_entry_until = self.line.needs_entry_until().max(until);
        // EXPIRE or a step of the clock may have brought the key's real expiry forward, so it is always set again.
        self.kept_until = Instant::NEVER_SET;
    }

    /// Puts an entry from elsewhere in place of the key's own. `Cache::receive` has been over it.
    pub fn adopt(&mut self, arrival: EntryBytes<&'a [u8]>) {
        self.entry = arrival.entry().unwrap_or_default();
        self.entry.age(self.now, self.cache.settings.remember);
        self.cache.changes.note(self.key, self.now);
        self.cache.filters.note(self.key);
        self.line.fence();
        self.line.has_new_value = true;
        self.event = Some(Event::Apply);
    }

    /// Has the entry's expiry set and the entry replicated, even if nothing changes. It is kept no longer than `limit`.
    pub fn republish(&mut self, limit: Option<Instant>) {
        self.kept_until = Instant::NEVER_SET;
        if let (Some(value), Some(limit)) = (&mut self.entry.value, limit) {
            value.gone_at = value.gone_at.min(limit);
        }
    }

    pub fn finish(mut self) -> Draft {
        self.serve_waiters();
        let Self { cache, now, entry, mut line, event, stored, .. } = self;
        let is_leased = line.has_unfenced_leases();
        let keep_until = entry.keep_until().max(line.needs_entry_until());
        if let Some(key) = &self.owned_key {
            line.next_hold_end = entry.holds.iter().map(|hold| hold.until).min();
            if !line.waiters.is_empty() {
                cache.waited.insert(key, entry.value.map(|value| value.tags).unwrap_or_default());
            }
            cache.put_back(key, line, now);
            cache.trim_leases(now);
        }
        if keep_until <= now {
            return Draft {
                change: stored.map_or(Change::None, |stored| Change::Remove { ends_hold: stored.is_held() }),
                event,
                overwrites_meta: false,
            };
        }

        let mut meta = layout::encode_meta(&entry, &mut cache.scratch);
        meta.stamp(cache.purges.epoch(), Some(self.policy_index));
        if is_leased {
            meta.mark_leased();
        }
        let has_new_value = matches!(event, Some(Event::Set | Event::Apply));
        let fits = |stored: &EntryBytes<&[u8]>| {
            !has_new_value && (stored.meta_len(), stored.value_len()) == (meta.meta_len(), meta.value_len())
        };
        let change = match stored.filter(fits) {
            Some(stored) if stored.shared_meta() == meta.shared_meta() && keep_until == self.kept_until => Change::None,
            Some(_) => Change::Updated { keep_until },
            None => {
                let bytes = entry.value.and_then(|value| value.bytes).unwrap_or_default();
                Change::Replace { envelope: EntryBytes::join(meta.0, bytes), keep_until }
            }
        };
        Draft { overwrites_meta: !matches!(change, Change::Replace { .. }), change, event }
    }
}
