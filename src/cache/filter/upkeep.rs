//! When a filter should be built again, and by whom. Many processes ask, and the first to be told builds.

use super::Filter;
use crate::cache::Cache;
use crate::cache::error::{Result, refuse};
use crate::cache::types::{Instant, Key, Millis};

/// A build with no ADD for this long has lost its builder.
const ABANDONED_AFTER: Millis = 10_000;
/// Resharding brings slots one after another, so a rebuild waits for a lull, but not for ever.
const LULL: Millis = 1000;
const LONGEST_RESHARDING: Millis = 30_000;

impl Cache {
    /// Whether the caller should build the prefix's filter now. It is refused if that is being done.
    pub fn is_filter_due(&self, prefix: Key<'_>, now: Instant) -> Result<bool> {
        let ids = self.filters.on_prefix(prefix.db, prefix.name, |filter| filter.bloom_at(now).is_ok());
        let all = || ids.iter().map(|id| &self.filters.all[id]);
        if all().any(|filter| filter.expires_at.is_some_and(|end| !self.needs_rebuilding(filter, end, now))) {
            return Ok(false);
        }
        if all().any(|build| build.expires_at.is_none() && now < build.touched_at + ABANDONED_AFTER) {
            refuse!(Building: "another process is building this filter");
        }
        Ok(true)
    }

    fn needs_rebuilding(&self, filter: &Filter, end: Instant, now: Instant) -> bool {
        let life = end.since(filter.began_at);
        let is_ending = if filter.trusted_until == Some(end) {
            // Until the overlap is over, another would end just as soon.
            self.overlap_end(now).is_none()
        } else {
            // Never before half its life, so that a slow scan is not run without a break.
            end.since(now) <= (life / 5).max(2 * filter.took).min(life / 2)
        };
        let is_lull = || self.ownership.as_ref().is_some_and(|ownership| ownership.last_gain + LULL <= now);
        let is_overdue = filter.began_at + LONGEST_RESHARDING.max(10 * filter.took) <= now;
        is_ending || ((is_overdue || is_lull()) && self.slots_missed(filter) > 0)
    }
}
