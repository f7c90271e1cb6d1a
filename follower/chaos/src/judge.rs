//! Finds the reads that broke a promise.
//!
//! No client knows when a commit became visible, only a time by which it had. A version is *replaced* from the first
//! time by which anyone had seen a higher one, or from the failover that lost it, and only that counts against a read.

use std::fmt;
use std::time::Duration;

use crate::history::{Failover, History, Read, Sighting, Time};
use crate::schema::{MAX_LAG, Row};

/// The module counts in whole milliseconds, at both ends of a lag.
const ROUNDING: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    /// Once the follower has caught up, no value that was replaced before then is given out, even as `stale`.
    NoOldValue,
    /// Under `max-lag-ms`, no `hit` was replaced longer than that before it was asked for.
    BoundedLag,
}

pub struct Violation {
    pub promise: Promise,
    pub read: Read,
    replaced: Time,
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// The furthest that a `hit` under `max-lag-ms` was known to be behind.
    pub worst_lag: Duration,
}

pub fn judge(history: &History) -> Verdict {
    let is_lost = |row, version| history.failover.as_ref().is_some_and(|failover| failover.lost(row, version));
    let before = Versions::of(history.sightings.iter());
    let after = Versions::of(history.sightings.iter().filter(|seen| !is_lost(seen.row, seen.version)));
    let mut verdict = Verdict::default();
    for &read in &history.reads {
        let (row, version) = (read.key.row, read.version);
        let replaced = match history.failover {
            Some(Failover { at, .. }) if read.answered >= at && is_lost(row, version) => Some(at),
            Some(Failover { at, .. }) if read.answered >= at => after.replaced(row, version),
            _ => before.replaced(row, version),
        };
        let Some(replaced) = replaced else { continue };
        if caught_up_to(history, &read).is_some_and(|instant| replaced < instant) {
            verdict.violations.push(Violation { promise: Promise::NoOldValue, read, replaced });
        }
        if read.is_hit && read.key.is_bounded {
            let lag = read.asked.saturating_sub(replaced);
            verdict.worst_lag = verdict.worst_lag.max(lag);
            if lag > MAX_LAG + ROUNDING {
                verdict.violations.push(Violation { promise: Promise::BoundedLag, read, replaced });
            }
        }
    }
    verdict
}

/// A rollback of Redis brings old values back, until the follower has caught up again.
fn caught_up_to(history: &History, read: &Read) -> Option<Time> {
    let last = history.catch_ups.iter().rfind(|catch_up| catch_up.ended <= read.asked)?;
    (!history.rollbacks.iter().any(|at| (last.began..=read.answered).contains(at))).then_some(last.began)
}

/// For each row, its versions in order, each with the first time by which it or a higher one had been seen.
struct Versions(Vec<Vec<(u64, Time)>>);

impl Versions {
    fn of<'a>(sightings: impl Iterator<Item = &'a Sighting>) -> Self {
        let mut rows = vec![Vec::new(); Row::COUNT];
        sightings.for_each(|seen| rows[seen.row.0].push((seen.version, seen.by)));
        for versions in &mut rows {
            versions.sort_unstable();
            let mut first = Time::MAX;
            for (_, by) in versions.iter_mut().rev() {
                first = first.min(*by);
                *by = first;
            }
        }
        Self(rows)
    }

    fn replaced(&self, row: Row, version: u64) -> Option<Time> {
        let versions = &self.0[row.0];
        versions.get(versions.partition_point(|&(other, _)| other <= version)).map(|&(_, by)| by)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { promise, read: Read { key, version, is_hit, age, asked, .. }, replaced } = self;
        let status = if *is_hit { "hit" } else { "stale" };
        write!(f, "{promise:?}: {key}, asked for at {asked:.3?}, was a {status} of version {version} aged {age:?}")?;
        write!(f, ", which was replaced by {replaced:.3?}")
    }
}

#[cfg(test)]
mod tests {
    use super::Promise::*;
    use super::*;
    use crate::history::CatchUp;
    use crate::schema::Key;

    fn ms(count: u64) -> Time {
        Time::from_millis(count)
    }

    /// Version 1 is seen at 100 ms, and version 2 at 1,000.
    fn history() -> History {
        let sightings =
            [(2, 3000), (1, 100), (2, 1000)].map(|(version, by)| Sighting { row: Row(0), version, by: ms(by) });
        History { sightings: sightings.into(), ..History::default() }
    }

    fn hit(is_bounded: bool, version: u64, asked: u64) -> Read {
        let key = Key { row: Row(0), is_bounded };
        Read { key, version, is_hit: true, age: ms(0), asked: ms(asked), answered: ms(asked + 10) }
    }

    fn broken(history: &mut History, read: Read) -> Vec<Promise> {
        history.reads = vec![read];
        judge(history).violations.iter().map(|violation| violation.promise).collect()
    }

    #[test]
    fn lag_runs_from_the_first_sighting_to_the_request() {
        let history = &mut history();
        assert_eq!(broken(history, hit(true, 1, 1503)), [BoundedLag]);
        assert_eq!(broken(history, Read { answered: ms(9000), ..hit(true, 1, 1500) }), []);
        assert_eq!(broken(history, Read { is_hit: false, ..hit(true, 1, 9000) }), []);
        assert_eq!(broken(history, hit(false, 1, 9000)), []);
        assert_eq!(broken(history, hit(true, 2, 9000)), []);
    }

    #[test]
    fn a_catch_up_covers_what_came_before_it_until_redis_rolls_back() {
        let catch_ups =
            [(900, 1100), (2000, 2100)].map(|(began, ended)| CatchUp { began: ms(began), ended: ms(ended) });
        let history = &mut History { catch_ups: catch_ups.into(), rollbacks: vec![ms(1500), ms(3000)], ..history() };
        assert_eq!(broken(history, hit(false, 0, 1200)), [NoOldValue]);
        assert_eq!(broken(history, hit(false, 1, 1200)), []);
        assert_eq!(broken(history, hit(false, 0, 2050)), []);
        assert_eq!(broken(history, Read { is_hit: false, ..hit(false, 1, 2200) }), [NoOldValue]);
        assert_eq!(broken(history, hit(false, 1, 2995)), []);
        assert_eq!(broken(history, hit(true, 1, 4000)), [BoundedLag]);
    }

    #[test]
    fn a_lost_commit_is_replaced_by_the_failover_and_replaces_nothing_after_it() {
        let failover = Some(Failover { at: ms(4000), last_version: 2, kept: vec![1] });
        let history = &mut History { failover, ..history() };
        assert_eq!(broken(history, hit(true, 1, 3000)), [BoundedLag]);
        assert_eq!(broken(history, hit(true, 1, 9000)), []);
        assert_eq!(broken(history, hit(true, 2, 4500)), []);
        assert_eq!(broken(history, hit(true, 2, 4600)), [BoundedLag]);
        assert_eq!(broken(history, hit(true, 3, 9000)), []);
    }
}
