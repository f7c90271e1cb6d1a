//! How much memory the purge log may take, and how fast the sweep must go to keep it there.
//!
//! The sweep idles along until most of the budget awaits it. From then on each purge pays for a share of it, which grows
//! with the backlog. So purges cannot outrun it, even where no timer runs, as while an AOF is replayed.

use crate::cache::types::{Instant, Millis};
use crate::cache::{Cache, limits};

/// In a full cache the log takes the place of entries, so it keeps well under 1% of `maxmemory`.
const SHARE_WHEN_FULL: usize = 160;
const SHARE_WITH_ROOM: usize = 16;
const LEAST_BUDGET: usize = 128 << 10;
/// Growing a larger table would be a pause.
const GENERATION_BYTES: usize = 1300 << 10;
const GENERATIONS_A_BUDGET: usize = 4;

const LEAST_KEYS_A_NAME: usize = 16;
const MOST_KEYS_A_NAME: usize = 256;
const MOST_KEYS_A_PURGE: usize = 16_384;

/// An idling sweep rests this many times as long as it works.
const REST_FACTOR: u64 = 32;
/// However much purges have made it work.
const LONGEST_REST: Millis = 30_000;
/// After a long rest it may work this long without one, which is enough for a small server.
const BURST_MICROS: u64 = 50_000;
/// Each entry that it frees earns it this many keys of scanning without a rest.
const KEYS_A_FREED_ENTRY: usize = 16;

/// One stretch of the sweep's work.
#[derive(Clone, Copy, Default)]
pub struct SweepWork {
    pub micros: u64,
    pub met: usize,
    pub freed: usize,
}

impl Cache {
    fn budget_with(&self, room: impl FnOnce(usize) -> usize) -> usize {
        self.settings.maxmemory.map_or(usize::MAX, room).clamp(LEAST_BUDGET, limits::PURGE_BYTES / 2)
    }

    fn purge_budget(&self) -> usize {
        let half_of_free = (self.free_memory + self.purges.bytes()) / 2;
        self.budget_with(|most| half_of_free.clamp(most / SHARE_WHEN_FULL, most / SHARE_WITH_ROOM))
    }

    pub(super) fn generation_bytes(&self) -> usize {
        (self.purge_budget() / GENERATIONS_A_BUDGET).min(GENERATION_BYTES)
    }

    /// Forgets the oldest purges if nothing needs them or memory demands it, and says whether it did.
    pub(in crate::cache) fn trim_purges(&mut self, now: Instant) -> bool {
        let (bytes, is_swept) = (self.purges.bytes(), self.purges.oldest_is_swept());
        let most = if is_swept { self.purge_budget() } else { 2 * self.budget_with(|most| most / SHARE_WITH_ROOM) };
        let is_spent = || self.purges.oldest_is_spent(self.loads.oldest_epoch(), self.settings.remember, now);
        if bytes <= most && !(is_swept && is_spent()) {
            return false;
        }
        self.purges.forget_oldest();
        if !is_swept {
            self.loads.schedule_all_waiters();
        }
        true
    }

    /// How many keys a purge of this many names must sweep before it is answered.
    pub(super) fn sweep_share(&self, names: usize) -> usize {
        let budget = self.purge_budget();
        // So a pass starts just as a generation ends, and all before it can then go.
        let (open, closed) = self.purges.unswept_bytes();
        let start = budget * if self.is_forked { 7 } else { 5 } / 8;
        let Some(excess) = closed.checked_sub(start) else { return 0 };
        let keys = (LEAST_KEYS_A_NAME + MOST_KEYS_A_NAME * (excess + open) / budget).min(MOST_KEYS_A_NAME);
        (names * keys).min(MOST_KEYS_A_PURGE)
    }

    /// When the sweep should next work. It writes to every entry, which would make a forked child's pages be copied, so
    /// it waits for one if it can.
    pub fn next_sweep(&self, now: Instant) -> Option<Instant> {
        self.purges.wanted_sweep()?;
        let (_, closed) = self.purges.unswept_bytes();
        if closed > self.purge_budget() { Some(now) } else { (!self.is_forked).then_some(self.sweep_rests_until) }
    }

    /// Has the sweep rest for what it did in vain.
    pub fn rest_sweep(&mut self, SweepWork { micros, met, freed }: SweepWork, now: Instant) {
        let in_vain = micros * met.saturating_sub(freed * KEYS_A_FREED_ENTRY) as u64 / met.max(1) as u64;
        let rested_since = Instant(now.0.saturating_sub(BURST_MICROS * REST_FACTOR / 1000));
        self.sweep_owes_micros += in_vain * REST_FACTOR;
        let until = self.sweep_rests_until.max(rested_since) + self.sweep_owes_micros / 1000;
        self.sweep_owes_micros %= 1000;
        self.sweep_rests_until = until.min(now + LONGEST_REST);
    }
}
