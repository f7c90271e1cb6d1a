//! An entry leaves its key: deleted, expired, evicted, overwritten, renamed, moved or copied.

use crate::cache::Cache;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::evicted::Guards;
use crate::cache::purge::Missed;
use crate::cache::types::{Instant, Key};

impl Cache {
    /// Says whether the key has waiters to serve or watchers to tell.
    ///
    /// A replica and an AOF are told of an eviction by a DEL, so one that `is_replayed` is taken for an eviction.
    pub fn unlinked(
        &mut self,
        key: Key<'_>,
        stored: &mut EntryBytes<&mut [u8]>,
        is_replayed: impl FnOnce() -> bool,
        now: impl FnOnce() -> Instant,
    ) -> bool {
        self.last_unlinked = None;
        self.journal.confirm_removal(&self.settings);
        self.notice_move(key, stored);
        if stored.is_empty() {
            stored.clear_local_state();
            return self.loads.entry_changed(key);
        }
        let (entry, now) = (stored.view().entry().unwrap_or_default(), now());
        if stored.is_held() {
            // Its holds have run out, or end with it.
            self.changes.note(key, entry.held_until().min(now));
            self.filters.note(key);
        }
        // For a put, those that still run are no change in themselves, as they outlive an eviction.
        if let Some(ran_out_at) = entry.holds.iter().map(|hold| hold.until).filter(|until| *until <= now).max() {
            self.journal.note(key, None, ran_out_at, &self.settings);
        }
        let is_early = stored.is_leased() || now < entry.keep_until();
        if is_early {
            self.changes.note(key, now);
            self.journal.note_removal(key, now);
        }
        self.last_unlinked = Guards::of(&entry, now).map(|guards| (key.into(), guards));
        if self.last_unlinked.is_some() && is_replayed() {
            self.was_evicted(key);
        }
        self.prepare_for_other_key(key, stored);
        if is_early {
            stored.mark_moved();
        }
        self.near.value_ended(key, now) | self.loads.entry_changed(key)
    }

    /// Comes after `unlinked`.
    pub fn was_evicted(&mut self, key: Key<'_>) {
        self.journal.cancel_removal(key);
        if let Some((_, guards)) = self.last_unlinked.take().filter(|(unlinked, _)| unlinked.borrow() == key) {
            self.evicted.keep(key, guards, self.settings.maxmemory);
        }
    }

    /// `stored` is the copy.
    pub fn copied(&mut self, from: Key<'_>, to: Key<'_>, stored: &mut EntryBytes<&mut [u8]>, now: Instant) {
        self.prepare_for_other_key(from, stored);
        self.arrived(to, now);
    }

    /// RENAME, MOVE and COPY put an entry where its key's invalidations did not reach it, so it is inherited.
    fn prepare_for_other_key(&mut self, from: Key<'_>, stored: &mut EntryBytes<&mut [u8]>) {
        let missed = self.missed(from, stored.view());
        let inheritance = missed.inheritance.max(self.settings.inherited);
        stored.apply_missed(Missed { inheritance, is_foreign: true, ..missed });
        stored.clear_local_state();
    }
}
