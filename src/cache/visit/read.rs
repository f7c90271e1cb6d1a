//! The one decision behind GET, MGET and a woken waiter, once a read is more than a hit.

use std::rc::Rc;

use super::Visit;
use crate::cache::answer::{Answer, Freshness, ReadOptions, Status};
use crate::cache::entry::Value;
use crate::cache::error::Result;
use crate::cache::loads::{Batch, Grant, Load, Need, Pool};
use crate::cache::stats::Counter;
use crate::cache::types::{ClientId, Group, Memory, Millis, Token};

pub struct Reader<'r> {
    pub options: &'r ReadOptions,
    pub client: ClientId,
    pub batch: &'r mut Batch,
}

impl<'a> Visit<'_, 'a> {
    /// `None` means that the client now waits. It is answered through `Loads::take_woken`.
    pub fn read(&mut self, reader: &mut Reader<'_>) -> Result<Option<Answer<&'a [u8]>>> {
        // Those who came first go first.
        self.serve_waiters();
        if self.is_lagging() {
            self.policy.stats.count(Counter::Lagging);
        }
        let answer = self.decide(reader, None)?;
        if let Some(patience) = reader.options.block.filter(|_| self.is_worth_waiting_out(&answer)) {
            self.enqueue(reader, patience);
            return Ok(None);
        }
        self.policy.stats.count(answer.status.counter());
        Ok(Some(answer))
    }

    pub(super) fn is_backing_off(&self) -> bool {
        self.loads.backoff(self.now).is_some()
    }

    pub(super) fn is_worth_waiting_out(&self, answer: &Answer<&[u8]>) -> bool {
        matches!(answer.status, Status::Wait | Status::Unavailable) && !self.is_backing_off()
    }

    pub(super) fn acceptable(&self, options: &ReadOptions) -> Option<(Value<'a>, Status)> {
        let value = self.entry.value.filter(|_| !self.policy.bypass)?;
        Some((value, options.judge(&value, self.freshness(&value), self.now)?))
    }

    pub(super) fn freshness(&self, value: &Value<'_>) -> Freshness {
        self.cache.freshness(self.key, &self.policy, value, self.now)
    }

    fn is_lagging(&self) -> bool {
        self.cache.is_lagging(self.key, &self.policy, self.entry.value, self.now)
    }

    fn lease_for(&self, options: &ReadOptions) -> Millis {
        if self.policy.bypass { 0 } else { options.lease.unwrap_or(self.policy.lease) }
    }

    /// `ticket` is a waiter's place in the queues.
    pub(super) fn decide(&mut self, reader: &mut Reader<'_>, ticket: Option<Token>) -> Result<Answer<&'a [u8]>> {
        if let Some((value, status)) = self.acceptable(reader.options) {
            let may_refresh = self.loads.live().is_none() && !self.is_backing_off() && self.memory == Memory::Available;
            let token = (may_refresh && reader.options.would_refresh(self.freshness(&value)))
                .then(|| self.grant(reader, ticket, Need::Refresh).ok())
                .flatten();
            return Ok(Answer { token, ..Answer::of(&value, status, self.now) });
        }
        if self.is_backing_off() {
            return Ok(Answer::bare(Status::Unavailable));
        }
        if self.loads.live().is_some() && self.lease_for(reader.options) > 0 && !self.loads.is_open(self.now) {
            return Ok(Answer::bare(Status::Wait));
        }
        self.check_memory()?;
        let is_inherited =
            self.entry.value.is_some_and(|value| value.is_inherited && value.freshness_left(self.now) == 0);
        // RELOAD is how a cache is warmed, by a caller that sets its own pace.
        let need =
            if (is_inherited || self.is_lagging()) && !reader.options.reload { Need::Replace } else { Need::Load };
        Ok(match self.grant(reader, ticket, need) {
            Ok(token) => Answer { token: Some(token), version: self.entry.version(), ..Answer::bare(Status::Miss) },
            Err(full) => Answer::bare(self.full_pool.insert(full).refusal()),
        })
    }

    /// Fails with the pool that has no room.
    fn grant(
        &mut self,
        reader: &mut Reader<'_>,
        ticket: Option<Token>,
        need: Need,
    ) -> std::result::Result<Token, Rc<Pool>> {
        let (length, group) = (self.lease_for(reader.options), Group::of(self.key.name, self.policy.prefix.len()));
        let slots = match length {
            0 => Default::default(),
            _ => self.cache.loads.take_slots(
                &self.loads,
                &self.policy.limits,
                (group, need),
                reader.batch,
                ticket,
                self.now,
            )?,
        };
        let load = Load {
            granted_at: self.now,
            seen: self.cache.purges.epoch(),
            floor: self.entry.floor(self.now),
            stats: self.policy.stats.clone(),
        };
        let token = self.cache.tokens.next(self.now);
        let grant = Grant { token, load, group, client: reader.client, length, is_bound: reader.options.bound, slots };
        self.cache.loads.grant(&mut self.loads, grant, &self.cache.settings);
        self.renew_expiry();
        Ok(token)
    }
}
