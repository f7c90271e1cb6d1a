//! Work that no command asked for: deadlines, caps, and keys that need a visit.
//!
//! It comes in steps of constant cost, so that the server can stop when its time is up.

use super::Cache;
use super::filter::Stop;
use super::types::{Instant, OwnedKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Visit,
    /// The key was made by RESTORE, which may have given it no expiry, and whose replicas judged it for themselves.
    Republish,
    /// Workers wait for a page of the key's buffer.
    Claim,
}

impl Cache {
    /// The next key to visit. Waiters come first.
    pub fn next_task(&mut self, now: Instant) -> Option<(OwnedKey, Task)> {
        if let Some(key) = self.loads.next_to_serve() {
            return Some((key, Task::Visit));
        }
        if let Some((_, key)) = self.buffers.claims.next_look().filter(|(at, _)| *at <= now) {
            return Some((key.clone(), Task::Claim));
        }
        if let Some(key) = self.restored.pop_front() {
            return Some((key, Task::Republish));
        }
        self.restored.shrink_to_fit();
        self.loads.next_to_clean_up().map(|key| (key, Task::Visit))
    }

    /// When there are next keys to visit or sweep, which cannot be done while writes are paused.
    pub fn next_key_work(&self, now: Instant) -> Option<Instant> {
        if self.loads.has_due() || !self.restored.is_empty() {
            return Some(now);
        }
        self.next_sweep(now).into_iter().chain(self.buffers.claims.next_look().map(|(at, _)| *at)).min()
    }

    /// When `step` or the cluster's purges next have something to do, as far as that is urgent.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.loads
            .next_deadline()
            .into_iter()
            .chain(self.cluster_purges.next_retry())
            .chain(self.near.next_deadline())
            .chain(self.buffers.claims.next_deadline())
            .min()
    }

    /// Does one thing that needs no key, and says whether there was one.
    pub fn step(&mut self, now: Instant) -> bool {
        self.near.step(now)
            || self.buffers.claims.step(now)
            || self.loads.step(&self.settings, now)
            || self.trim_purges(now)
            || self.journal.trim(&self.settings, now)
    }

    /// Frees a share of the notes that are over, of evicted entries and of copies.
    pub fn expire_notes(&mut self, now: Instant) {
        self.near.expire(now);
        for (key, ran_out_at) in self.evicted.expire_some(now) {
            self.row_changed(key.borrow(), None, ran_out_at);
        }
        if let Some(held_until) = self.evicted.expire_merged(self.settings.remember, now) {
            // They were never told of the rows of those holds.
            self.filters.stop(Stop::Eviction, now, |filter| filter.began_at <= held_until);
        }
    }
}
