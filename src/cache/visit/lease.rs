//! Ending a load without a value: RELEASE and FAIL. And EXTEND and CHECK, which do not end it.

use super::Visit;
use crate::cache::entry::Tags;
use crate::cache::loads::{Ending, Load};
use crate::cache::types::{Millis, Token};

/// However short the policy's back-off is.
const SHORTEST_OPEN: Millis = 1000;

impl Visit<'_, '_> {
    pub(super) fn end(&mut self, token: Token, ending: Ending) -> Option<Load> {
        self.cache.loads.end(&mut self.loads, token, ending, &self.cache.settings, self.now)
    }

    fn is_live(&self, token: Token) -> bool {
        self.cache.loads.is_live(&self.loads, token, self.now)
    }

    /// Says whether the token was known.
    pub fn release(&mut self, token: Token) -> bool {
        self.end(token, Ending::Released).is_some()
    }

    /// The same, and opens the key, unless a later load has taken over or the source is failing.
    pub fn release_all(&mut self, token: Token) -> bool {
        let has_no_successor = self.loads.live().is_none() && self.cache.loads.is_running(&self.loads, token, self.now);
        if (self.is_live(token) || has_no_successor) && !self.is_backing_off() {
            self.loads.open(self.now + self.policy.backoff.max(SHORTEST_OPEN));
        }
        self.release(token)
    }

    /// Says whether the token was known.
    pub fn fail(&mut self, token: Token, backoff: Option<Millis>) -> bool {
        if self.is_live(token) {
            self.loads.start_backoff(self.now + backoff.unwrap_or(self.policy.backoff), self.cache.purges.epoch());
        }
        self.end(token, Ending::Failed).is_some()
    }

    /// Says whether the token is known, and nothing has overtaken its load of a value with these tags. Its holder
    /// serves itself a copy by that, so `max-lag-ms` binds it too.
    pub fn check(&self, token: Token, tags: Tags<'_>) -> bool {
        let load = self.cache.loads.load(&self.loads, token, &self.cache.settings, self.now);
        load.is_some_and(|load| {
            self.cache.purges.of_tags_after(load.seen, tags).is_none()
                && self.cache.followers.is_within(self.policy.bound(), self.key, load.granted_at, self.now)
        }) && self.loads.overtaken(token).is_none()
    }

    /// Gives the lease's new length, if it was live.
    pub fn extend(&mut self, token: Token, length: Option<Millis>) -> Option<Millis> {
        if !self.is_live(token) {
            return None;
        }
        let length = length.unwrap_or(self.policy.lease);
        self.cache.loads.extend(&mut self.loads, token, self.now + length, &self.cache.settings);
        self.renew_expiry();
        Some(length)
    }
}
