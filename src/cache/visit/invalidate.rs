//! INVALIDATE and HOLD.

use super::{Event, Visit};
use crate::cache::entry::{Condition, Hold};
use crate::cache::error::{Result, refuse};
use crate::cache::limits;
use crate::cache::stats::Counter;
use crate::cache::types::{Millis, Strength, Token, Version, Writer};

#[derive(Clone, Copy, Debug, Default)]
pub struct Invalidation {
    pub strength: Strength,
    pub version: Option<Version>,
    pub ends_hold: Option<Token>,
    pub by: Option<Writer>,
}

impl Visit<'_, '_> {
    /// Says whether a value or a lease was hit.
    pub fn invalidate(&mut self, invalidation: &Invalidation) -> Result<bool> {
        let Invalidation { strength, version, ends_hold, by } = *invalidation;
        self.policy.stats.count(Counter::Invalidations);
        self.cache.row_changed(self.key, by, self.now);
        self.event = Some(Event::Invalidate);
        let entry = &mut self.entry;
        entry.holds.retain(|hold| Some(hold.token) != ends_hold);

        let is_current = version.is_some() && entry.value.is_some_and(|value| value.version >= version);
        let was_hit = self.loads.has_unfenced_leases() || (entry.value.is_some() && !is_current);
        // A hold invalidates again when it runs out, and nothing may be there to see it.
        let remember_until = self.now.max(entry.held_until()) + self.cache.settings.remember;
        entry.superseded = version.is_none() || (entry.superseded && version <= entry.version());

        match (strength, &mut entry.value) {
            (Strength::Soft, Some(value)) if !is_current => value.condition = Condition::Stale,
            (Strength::Hard, _) if !is_current => entry.drop_value(remember_until),
            _ => {}
        }
        self.loads.overtake(strength);
        if strength == Strength::Hard {
            // The load that failed was of another row than the one that is there now.
            self.loads.end_backoff();
        }
        if let Some(version) = version {
            self.loads.bind(version);
            if self.stored.is_none() {
                self.check_memory()?;
            }
            self.entry.announce(version, self.now + self.cache.settings.remember, remember_until);
        }
        Ok(was_hit)
    }

    pub fn hold(&mut self, length: Millis, by: Option<Writer>) -> Result<Token> {
        if self.entry.holds.len() >= limits::HOLDS {
            refuse!(MaxHolds: "the key already has the limit of {} holds", limits::HOLDS);
        }
        self.invalidate(&Invalidation { by, ..Invalidation::default() })?;
        self.check_memory()?;
        let hold = Hold { token: self.cache.tokens.next(self.now), until: self.now + length };
        self.entry.holds.push(hold);
        self.entry.remember(None, hold.until + self.cache.settings.remember);
        self.policy.stats.count(Counter::Holds);
        self.event = Some(Event::Hold);
        Ok(hold.token)
    }
}
