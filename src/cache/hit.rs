//! Reads that need no visit: a hit, PEEK, and a key that a filter rules out.

use super::Cache;
use super::answer::{Answer, Freshness, ReadOptions, Status};
use super::entry::Value;
use super::entry::layout::EntryBytes;
use super::filter::Verdict;
use super::policy::Policy;
use super::stats::Counter;
use super::types::{Instant, Key};

impl Cache {
    /// Marks an entry with the purges that it has missed, and finds the key's policy. For an entry that is up to date
    /// this is one comparison, however many purges and policies there are.
    #[inline(always)]
    pub(super) fn check_entry<'a>(
        &mut self,
        key: Key<'_>,
        stored: Option<EntryBytes<&'a mut [u8]>>,
    ) -> (Option<EntryBytes<&'a [u8]>>, usize) {
        let Some(mut stored) = stored else { return (None, self.policies.index_of(key.name)) };
        let policy = match stored.policy() {
            Some(policy) if stored.seen() == self.purges.epoch() => policy,
            _ => self.catch_up(key, &mut stored, !self.is_forked),
        };
        (Some(EntryBytes(stored.0)), policy)
    }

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
        let answer = match stored {
            Some(stored) => {
                let value = stored.value()?;
                let freshness = Freshness::by_ttl(&value, now);
                if options.would_refresh(freshness)
                    || (hot.has_conditions && !self.meets_conditions(key, &value, policy, options, now))
                {
                    return None;
                }
                Answer::of(&value, options.judge(&value, freshness, now)?, now)
            }
            None => self.ask_filter(key, policy, options, now)?,
        };
        hot.hits.set(hot.hits.get() + 1);
        Some(answer)
    }

    /// Whether `bypass` and `max-lag-ms` allow a plain hit.
    #[inline(always)]
    fn meets_conditions(
        &self,
        key: Key<'_>,
        value: &Value<'_>,
        policy: usize,
        options: &ReadOptions,
        now: Instant,
    ) -> bool {
        let policy = &self.policies.all[policy];
        let bound = policy.bound().filter(|_| !policy.bypass);
        bound.is_some_and(|bound| !options.would_refresh(self.followers.freshness(bound, key, value, now)))
    }

    /// By its TTL and by `max-lag-ms`.
    pub(super) fn freshness(&self, key: Key<'_>, policy: &Policy, value: &Value<'_>, now: Instant) -> Freshness {
        let by_ttl = Freshness::by_ttl(value, now);
        policy.bound().map_or(by_ttl, |bound| by_ttl.and(self.followers.freshness(bound, key, value, now)))
    }

    /// Whether `max-lag-ms` alone keeps the key's value, or else a filter's "no such row", from being a hit.
    pub(super) fn is_lagging(&self, key: Key<'_>, policy: &Policy, value: Option<Value<'_>>, now: Instant) -> bool {
        let Some(bound) = policy.bound().filter(|_| !policy.bypass) else { return false };
        match value {
            Some(value) => value.freshness_left(now) > 0 && self.followers.freshness(bound, key, &value, now).left == 0,
            None => matches!(
                self.filters.ask(key, self.ownership.as_ref(), now),
                Some(Verdict::Absent { as_of }) if !self.followers.is_within(Some(bound), key, as_of, now)
            ),
        }
    }

    /// Whether a read of a key with no entry could be answered by a filter.
    #[inline]
    pub fn has_filters(&self) -> bool {
        !self.filters.all.is_empty()
    }

    /// Whether that answer also rests on the slots being as last read.
    #[inline]
    pub fn has_filters_in_cluster(&self) -> bool {
        self.ownership.is_some() && self.has_filters()
    }

    fn ask_filter(
        &self,
        key: Key<'_>,
        policy: usize,
        options: &ReadOptions,
        now: Instant,
    ) -> Option<Answer<&'static [u8]>> {
        let policy = &self.policies.all[policy];
        if policy.bypass || options.reload || options.min_version.is_some() || self.is_paused {
            return None;
        }
        let age = match self.filters.ask(key, self.ownership.as_ref(), now)? {
            // The filter hears of its row only when the hold ends.
            Verdict::Absent { as_of } if self.evicted.may_hold(key, as_of) => None,
            Verdict::Absent { as_of } if !self.followers.is_within(policy.bound(), key, as_of, now) => None,
            Verdict::Absent { as_of } => Some(now.since(as_of)).filter(|age| options.takes_age(*age)),
            Verdict::MayExist => None,
        };
        policy.stats.count(if age.is_some() { Counter::FilterRejected } else { Counter::FilterPassed });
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
        let value = stored.and_then(EntryBytes::value);
        let found = match stored {
            _ if policy.bypass => None,
            Some(_) => value.and_then(|value| {
                let status = options.judge(&value, self.freshness(key, policy, &value, now), now)?;
                Some(Answer::of(&value, status, now))
            }),
            None => self.ask_filter(key, index, &options, now),
        };
        let answer = found.unwrap_or_else(|| {
            let mut entry = stored.and_then(EntryBytes::entry).unwrap_or_default();
            entry.age(now, self.settings.remember);
            Answer { version: entry.version(), ..Answer::bare(Status::Miss) }
        });
        if answer.status != Status::Hit && self.is_lagging(key, policy, value, now) {
            policy.stats.count(Counter::Lagging);
        }
        policy.stats.count(answer.status.counter());
        answer
    }
}
