//! Reading: the one decision behind GET, MGET, PEEK and a woken waiter.

use std::rc::Rc;

use crate::cache::Cache;
use crate::cache::entry::Value;
use crate::cache::entry::layout::EntryBytes;
use crate::cache::error::Result;
use crate::cache::filter::Verdict;
use crate::cache::loads::leases::{Kind, Lease};
use crate::cache::loads::slots::{Batch, Pool};
use crate::cache::stats::Counter;
use crate::cache::types::{ClientId, Instant, Key, Memory, Millis, Token, Version};
use crate::cache::visit::Visit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Hit,
    Stale,
    Miss,
    Wait,
    Unavailable,
}

impl Status {
    pub(in crate::cache) fn counter(self) -> Counter {
        match self {
            Self::Hit => Counter::Hit,
            Self::Stale => Counter::Stale,
            Self::Miss => Counter::Miss,
            Self::Wait => Counter::Wait,
            Self::Unavailable => Counter::Unavailable,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Answer<B> {
    pub status: Status,
    pub value: Option<B>,
    pub token: Option<Token>,
    pub version: Option<Version>,
    pub age: Option<Millis>,
}

impl<B> Answer<B> {
    pub fn bare(status: Status) -> Self {
        Self { status, value: None, token: None, version: None, age: None }
    }
}

impl<'a> Answer<&'a [u8]> {
    #[inline]
    pub(in crate::cache) fn of(value: &Value<'a>, status: Status, now: Instant) -> Self {
        Self { status, value: value.bytes, token: None, version: value.version, age: Some(now.since(value.loaded_at)) }
    }

    /// Copies the value into `copy`, unless an earlier answer has.
    pub(in crate::cache) fn shared(self, copy: &mut Option<Rc<[u8]>>) -> Answer<Rc<[u8]>> {
        let value = self.value.map(|bytes| copy.get_or_insert_with(|| bytes.into()).clone());
        Answer { status: self.status, value, token: self.token, version: self.version, age: self.age }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    pub block: Option<Millis>,
    pub lease: Option<Millis>,
    pub max_age: Option<Millis>,
    pub min_version: Option<Version>,
    pub bound: bool,
    pub no_stale: bool,
    pub early: bool,
    pub reload: bool,
}

impl ReadOptions {
    /// `Hit` or `Stale`, if this reader takes the value.
    #[inline]
    fn judge(&self, value: &Value<'_>, now: Instant) -> Option<Status> {
        if !value.exists(now) || !self.takes_age(now.since(value.loaded_at)) || value.version < self.min_version {
            None
        } else if value.freshness_left(now) > 0 {
            Some(Status::Hit)
        } else {
            (!self.no_stale).then_some(Status::Stale)
        }
    }

    fn takes_age(&self, age: Millis) -> bool {
        self.max_age.is_none_or(|most| age <= most)
    }

    #[inline]
    fn would_refresh(&self, value: &Value<'_>, now: Instant) -> bool {
        let left = value.freshness_left(now);
        left == 0 || self.reload || (self.early && left < 2 * value.load_took && 2 * left < value.ttl)
    }
}

pub struct Reader<'r> {
    pub options: &'r ReadOptions,
    pub client: ClientId,
    /// A waiter's place in the queues.
    pub ticket: Option<Token>,
    pub batch: &'r mut Batch,
}

enum Need {
    Load,
    Refresh,
    /// A load in place of an inherited value. All of those are stale at once, so they take their turns as refreshes.
    Replace,
}

impl Cache {
    /// Answers a read that needs no lease: a plain hit, or a key that a filter rules out. It allocates nothing, and
    /// changes nothing that a replica shares. `None` calls for a visit.
    #[inline(always)]
    pub fn hit<'a>(
        &mut self,
        key: Key<'_>,
        stored: Option<EntryBytes<&'a mut [u8]>>,
        options: &ReadOptions,
        now: Instant,
    ) -> Option<Answer<&'a [u8]>> {
        let (stored, policy) = self.check_entry(key, stored);
        let hot = &self.policies.hot[policy];
        if hot.bypass {
            return None;
        }
        let answer = match stored {
            Some(stored) => {
                let value = stored.value().filter(|value| !options.would_refresh(value, now))?;
                Answer::of(&value, options.judge(&value, now)?, now)
            }
            None => self.ask_filter(key, policy, options, now)?,
        };
        hot.hits.set(hot.hits.get() + 1);
        Some(answer)
    }

    fn ask_filter(
        &self,
        key: Key<'_>,
        policy: usize,
        options: &ReadOptions,
        now: Instant,
    ) -> Option<Answer<&'static [u8]>> {
        if options.reload || options.min_version.is_some() {
            return None;
        }
        let age = match self.filters.ask(key, now)? {
            // The filter hears of its row only when the hold ends.
            Verdict::Absent { as_of } if self.evicted.may_hold(key, as_of) => None,
            Verdict::Absent { as_of } => Some(now.since(as_of)).filter(|age| options.takes_age(*age)),
            Verdict::MayExist => None,
        };
        self.policies.all[policy].stats.count(if age.is_some() {
            Counter::FilterRejected
        } else {
            Counter::FilterPassed
        });
        age.map(|_| Answer { age, ..Answer::bare(Status::Hit) })
    }

    pub fn peek<'a>(
        &mut self,
        key: Key<'_>,
        stored: Option<EntryBytes<&'a mut [u8]>>,
        now: Instant,
    ) -> Answer<&'a [u8]> {
        let options = ReadOptions::default();
        let (stored, index) = self.check_entry(key, stored);
        let policy = &self.policies.all[index];
        let found = match stored {
            _ if policy.bypass => None,
            Some(stored) => stored.value().and_then(|value| Some(Answer::of(&value, options.judge(&value, now)?, now))),
            None => self.ask_filter(key, index, &options, now),
        };
        let answer = found.unwrap_or_else(|| {
            let mut entry = stored.and_then(EntryBytes::entry).unwrap_or_default();
            entry.age(now, self.settings.remember);
            Answer { version: entry.version(), ..Answer::bare(Status::Miss) }
        });
        policy.stats.count(answer.status.counter());
        answer
    }
}

impl<'a> Visit<'_, 'a> {
    /// `None` means that the client now waits. It is answered through `Cache::take_woken`.
    pub fn read(&mut self, reader: &mut Reader<'_>) -> Result<Option<Answer<&'a [u8]>>> {
        // Those who came first go first.
        self.serve_waiters();
        let answer = self.decide(reader)?;
        if let Some(patience) = reader.options.block.filter(|_| self.is_worth_waiting_out(&answer)) {
            self.enqueue(reader.options, reader.client, patience);
            return Ok(None);
        }
        self.policy.stats.count(answer.status.counter());
        Ok(Some(answer))
    }

    pub(in crate::cache) fn is_backing_off(&self) -> bool {
        self.now < self.line.backoff_until
    }

    pub(in crate::cache) fn is_worth_waiting_out(&self, answer: &Answer<&[u8]>) -> bool {
        matches!(answer.status, Status::Wait | Status::Unavailable) && !self.is_backing_off()
    }

    pub(in crate::cache) fn acceptable(&self, options: &ReadOptions) -> Option<(Value<'a>, Status)> {
        let value = self.entry.value.filter(|_| !self.policy.bypass)?;
        Some((value, options.judge(&value, self.now)?))
    }

    fn lease_for(&self, options: &ReadOptions) -> Millis {
        if self.policy.bypass { 0 } else { options.lease.unwrap_or(self.policy.lease) }
    }

    pub(in crate::cache) fn decide(&mut self, reader: &mut Reader<'_>) -> Result<Answer<&'a [u8]>> {
        if let Some((value, status)) = self.acceptable(reader.options) {
            let may_refresh = self.line.live().is_none() && !self.is_backing_off() && self.memory == Memory::Available;
            let token = (may_refresh && reader.options.would_refresh(&value, self.now))
                .then(|| self.grant(reader, Need::Refresh).ok())
                .flatten();
            return Ok(Answer { token, ..Answer::of(&value, status, self.now) });
        }
        if self.is_backing_off() {
            return Ok(Answer::bare(Status::Unavailable));
        }
        if self.line.live().is_some() && self.lease_for(reader.options) > 0 {
            return Ok(Answer::bare(Status::Wait));
        }
        self.check_memory()?;
        let is_inherited =
            self.entry.value.is_some_and(|value| value.is_inherited && value.freshness_left(self.now) == 0);
        // RELOAD is how a cache is warmed, by a caller that sets its own pace.
        let need = if is_inherited && !reader.options.reload { Need::Replace } else { Need::Load };
        Ok(match self.grant(reader, need) {
            Ok(token) => Answer { token: Some(token), version: self.entry.version(), ..Answer::bare(Status::Miss) },
            Err(full) => Answer::bare(self.full_pool.insert(full).refusal()),
        })
    }

    /// Fails with the pool that has no room.
    fn grant(&mut self, reader: &mut Reader<'_>, need: Need) -> std::result::Result<Token, Rc<Pool>> {
        let (length, remember) = (self.lease_for(reader.options), self.cache.settings.remember);
        let group = self.policy.group_of(self.key.name);
        let kind = match length {
            0 => Kind::FenceOnly,
            _ if reader.options.bound => Kind::Bound,
            _ => Kind::Plain,
        };
        let [for_group, refreshes] = match need {
            Need::Load => [None, None],
            Need::Refresh => self.cache.policies.refresh_pools(&self.policy, group),
            Need::Replace => self
                .cache
                .policies
                .refresh_pools(&self.policy, group)
                .map(|pool| pool.filter(|pool| !pool.is_stalled(self.now))),
        };
        let pools = if kind == Kind::FenceOnly {
            [None, None, None]
        } else {
            [self.policy.loads.clone(), for_group, refreshes]
        };
        if let Some(full) = pools.iter().flatten().find(|pool| !reader.batch.is_admitted(pool, reader.ticket)) {
            return Err(full.clone());
        }
        let slots = pools.map(|pool| pool.map(|pool| reader.batch.take(&pool, self.now)));
        let lease = Lease {
            key: self.owned_key(),
            group,
            kind,
            client: reader.client,
            granted_at: self.now,
            deadline: self.now + if kind == Kind::FenceOnly { remember } else { length },
            seen: self.cache.purges.epoch(),
            floor: self.entry.floor(self.now),
            slots,
            stats: self.policy.stats.clone(),
        };
        self.keep_entry_for_lease(length);
        let token = self.cache.next_token(self.now);
        self.cache.leases.add(token, lease, &mut self.line);
        Ok(token)
    }
}
