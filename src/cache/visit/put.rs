//! A put: a writer's own new value. It invalidates, and is then stored unless somebody else has changed the key.

use super::{Invalidation, Visit, Write};
use crate::cache::Cache;
use crate::cache::error::Result;
use crate::cache::journal::Moment;
use crate::cache::types::{Instant, Millis, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Put {
    pub since: Token,
    /// A mark that BACKDATE does not reach past.
    pub after: Option<Token>,
    pub ends_hold: Option<Token>,
}

impl Cache {
    /// Names this moment, for puts.
    pub fn mark(&mut self, now: Instant) -> Token {
        let token = self.tokens.next(now);
        self.journal.mark(token, self.purges.epoch(), now, &self.settings);
        token
    }

    /// When a put's view of the source began, if its mark is known.
    fn start_of_view(&self, put: Put, backdate: Option<Millis>) -> Option<Moment> {
        let since = self.journal.find(put.since)?;
        let Some(backdate) = backdate else { return Some(since) };
        let at = since.at.back(backdate);
        let after = put.after.and_then(|after| self.journal.find(after)).unwrap_or_default();
        Some(Moment { at: at.max(after.at), epoch: self.purges.epoch_before(at).max(after.epoch), ..after })
    }
}

impl Visit<'_, '_> {
    /// Invalidates the key. Gives the start of the put's view, unless something may have overtaken that.
    pub(super) fn begin_put(&mut self, put: Put, write: &Write<'_>) -> Result<Option<Instant>> {
        let (cache, key) = (&self.cache, self.key);
        // Before the invalidation, which is a change itself.
        let start = cache.start_of_view(put, write.backdate).filter(|start| {
            !cache.journal.has_change(key, write.by, *start)
                && (cache.journal.last_purge_not_by(write.by) <= start.epoch
                    || cache.purges.after(start.epoch, key.name, write.tags).is_none())
                && cache.has_served(key, start.at)
        });
        self.invalidate(&Invalidation { ends_hold: put.ends_hold, by: write.by, ..Invalidation::default() })?;
        Ok(start.map(|start| start.at))
    }
}
