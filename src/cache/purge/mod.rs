//! Purges by tag and prefix, and inheritance, recorded in constant time and applied lazily.
//!
//! Each purge takes the next epoch. An entry or lease carries the epoch that it has `seen`, and is hit by any later
//! purge that matches it. A sweep brings every entry up to date, after which the record can go.
//!
//! Sets of keys for each tag were turned down: they leak, cannot cross slots, and miss a load that is still running.

mod generation;
mod log;
mod pacing;
mod sweep;

pub use log::{Log, Missed};
pub use pacing::SweepWork;
pub use sweep::{Pass, Sweeper};

use crate::cache::Cache;
use crate::cache::entry::Tags;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::error::{Result, check_prefix, refuse};
use crate::cache::stats::Counter;
use crate::cache::types::{Instant, Key, Strength, Writer};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Purge<'a> {
    pub tags: Vec<&'a [u8]>,
    pub prefixes: Vec<&'a [u8]>,
    pub strength: Strength,
    pub by: Option<Writer>,
}

impl Purge<'_> {
    pub fn check(&self) -> Result<()> {
        if self.names() == 0 {
            refuse!("PURGE needs at least one TAG or PREFIX");
        }
        if self.prefixes.iter().any(|prefix| prefix.is_empty()) {
            refuse!("an empty PREFIX would purge every entry: name a prefix, or use FLUSHALL");
        }
        self.tags.iter().try_for_each(|tag| Tags::check(tag))?;
        self.prefixes.iter().try_for_each(|prefix| check_prefix(prefix))
    }

    fn names(&self) -> usize {
        self.tags.len() + self.prefixes.len()
    }
}

impl Cache {
    /// Says how many keys the caller must sweep for it.
    pub fn purge(&mut self, purge: &Purge<'_>, now: Instant) -> usize {
        self.purges_made += 1;
        self.purges.record(purge, self.generation_bytes(), self.settings.remember / 4, now);
        self.journal.note_purge(purge.by, self.purges.epoch());
        while self.trim_purges(now) {}
        self.filters.stop_overlapping(&purge.prefixes, now);
        self.loads.purged(purge);
        self.near.purged(purge, now);
        self.sweep_share(purge.names())
    }

    /// Finds an entry's policy, and marks it with the purges that it has missed.
    ///
    /// Unless `must_stamp`, one that has missed nothing is left as it is, to be checked again.
    #[inline(never)]
    pub(in crate::cache) fn catch_up(
        &mut self,
        key: Key<'_>,
        stored: &mut EntryBytes<&mut [u8]>,
        must_stamp: bool,
    ) -> usize {
        self.notice_move(key, stored);
        let policy = stored.policy().filter(|_| stored.seen() >= self.policies_since);
        let policy = policy.unwrap_or_else(|| self.policies.index_of(key.name));
        let missed = self.missed(key, stored.view());
        if missed != Missed::default() {
            self.count_purged(key, stored.view(), missed, policy);
            stored.apply_missed(missed);
        } else if !must_stamp {
            return policy;
        }
        stored.stamp(self.purges.epoch(), Some(policy));
        policy
    }

    /// What an entry has missed. A purge among that is a change to its key.
    #[inline]
    pub(in crate::cache) fn missed(&mut self, key: Key<'_>, stored: EntryBytes<&[u8]>) -> Missed {
        let (seen, tags) = (stored.seen(), stored.tags());
        let latest = self.purges.remembered_after(seen, key.name, tags).and(self.purges.forgotten(tags));
        let purge = latest.after(seen);
        if purge.is_some() {
            self.changes.note(key, self.purges.time_of(latest.soft.max(latest.hard)));
        }
        Missed { purge, ..self.purges.inheritance_after(seen, key.db) }
    }

    fn count_purged(&mut self, key: Key<'_>, stored: EntryBytes<&[u8]>, missed: Missed, policy: usize) {
        if missed.purge.is_none() || !stored.has_value() || stored.is_dropped() {
            return;
        }
        self.policies.all[policy].stats.count(Counter::Purged);
        let (seen, tags) = (stored.seen(), stored.tags());
        if self.purges.forgotten(tags).after(seen).is_some() {
            let known = self.purges.remembered_after(seen, key.name, tags).after(seen);
            self.purges_dropped += u64::from(known < missed.purge);
            // That purge may not have named it, and a later DEL would find nothing to tell of.
            self.near.value_ended(key, Instant::NEVER_SET);
        }
    }
}
