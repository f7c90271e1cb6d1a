//! One pass over every key. The server does the scanning, and this says what becomes of each entry.

use crate::cache::Cache;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::types::{Epoch, Key, OwnedKey};

/// So that a small database takes one pass.
const FREED_AT_ONCE: usize = 64;

/// Who is doing the pass just now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sweeper {
    Timer,
    /// It may open no key, so it leaves the freeing to a later pass.
    Command,
    /// It only marks its entries. Its primary sends the deletions.
    Replica,
}

pub struct Pass {
    through: Epoch,
    to_free: Vec<OwnedKey>,
    has_leftovers: bool,
    /// In this database.
    met: usize,
    freed: usize,
}

impl Pass {
    /// A visit frees it.
    pub fn next_to_free(&mut self) -> Option<OwnedKey> {
        self.to_free.pop()
    }

    pub fn next_database(&mut self) {
        (self.met, self.freed) = (0, 0);
    }
}

impl Cache {
    /// `None` if no sweep is needed.
    pub fn begin_pass(&self) -> Option<Pass> {
        let through = self.purges.wanted_sweep()?;
        Some(Pass { through, to_free: Vec::new(), has_leftovers: false, met: 0, freed: 0 })
    }

    /// Brings a key up to date. `stored` is `None` for one of another type.
    pub fn sweep(&mut self, pass: &mut Pass, sweeper: Sweeper, key: Key<'_>, stored: Option<EntryBytes<&mut [u8]>>) {
        pass.met += 1;
        let Some(mut stored) = stored else { return };
        let was_leased = stored.is_leased();
        if stored.seen() != self.purges.epoch() {
            self.catch_up(key, &mut stored, true);
        }
        if !(stored.is_dropped() || (was_leased && !stored.is_leased())) {
            return;
        }
        // The scan goes in hash order. Deleting every key in that order would crowd the rest into a few long chains as
        // the server shrinks its table, and a single lookup would take milliseconds. So a quarter are left for later.
        if sweeper == Sweeper::Timer && pass.freed < FREED_AT_ONCE + pass.met * 3 / 4 {
            pass.freed += 1;
            pass.to_free.push(key.into());
        } else {
            pass.has_leftovers |= sweeper != Sweeper::Replica;
        }
    }

    /// Every key has been met. Entries that are still to be freed call for another pass.
    pub fn end_pass(&mut self, pass: &Pass) {
        self.purges.swept(pass.through, pass.has_leftovers || !pass.to_free.is_empty());
    }
}
