//! Reads that need no visit: a hit, PEEK, and a key that a filter rules out.

use super::Cache;
use super::answer::{Answer, ReadOptions, Status};
use super::entry::layout::EntryBytes;
use super::filter::Verdict;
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
