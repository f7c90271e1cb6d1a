//! Existence filters. One that could have missed an addition stops answering, and says why.

mod bloom;
mod upkeep;

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::cache::Cache;
use crate::cache::cluster::topology::{Look, Ownership};
use crate::cache::error::{Result, quoted, refuse};
use crate::cache::events::OVERLAP_SPREAD;
use crate::cache::filter::bloom::{Bloom, Shape};
use crate::cache::limits::{self, HOUR};
use crate::cache::maps::NameMap;
use crate::cache::types::{Db, Instant, Key, Millis, Token};

/// Every write adds to each build, so past this many on one prefix the oldest is dropped.
const BUILDS_A_PREFIX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Expired,
    Flush,
    SwapDb,
    Purge,
    Failover,
    Eviction,
}

impl Stop {
    pub fn word(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Flush => "flush",
            Self::SwapDb => "swapdb",
            Self::Purge => "purge",
            Self::Failover => "failover",
            Self::Eviction => "eviction",
        }
    }
}

pub struct Filter {
    pub db: Db,
    pub prefix: Rc<[u8]>,
    pub capacity: u64,
    pub began_at: Instant,
    /// In a cluster it answers only for the slots that the node has had since this look, as it hears of no others.
    look: Look,
    pub bloom: std::result::Result<Bloom, Stop>,
    /// Set by COMMIT.
    pub expires_at: Option<Instant>,
    /// COMMIT cannot make it last longer.
    trusted_until: Option<Instant>,
    /// An idle build, or the notice of a stopped filter, is dropped an hour after this.
    touched_at: Instant,
    /// From BEGIN to COMMIT.
    took: Millis,
}

impl Filter {
    fn bytes(&self) -> usize {
        self.bloom.as_ref().map_or(0, Bloom::bytes)
    }

    /// Its bits, or why it does not answer.
    pub fn bloom_at(&self, now: Instant) -> std::result::Result<&Bloom, Stop> {
        let bloom = self.bloom.as_ref().map_err(|stop| *stop)?;
        if self.expires_at.is_some_and(|end| end <= now) { Err(Stop::Expired) } else { Ok(bloom) }
    }
}

pub enum Verdict {
    Absent { as_of: Instant },
    MayExist,
}

#[derive(Default)]
pub struct Filters {
    pub all: BTreeMap<Token, Filter>,
    /// Oldest first, over all databases.
    by_prefix: NameMap<Vec<Token>>,
    bytes: usize,
}

impl Filters {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn on_prefix(&self, db: Db, prefix: &[u8], is_wanted: impl Fn(&Filter) -> bool) -> Vec<Token> {
        let ids = self.by_prefix.get(prefix).into_iter().flatten().copied();
        ids.filter(|id| self.all[id].db == db && is_wanted(&self.all[id])).collect()
    }

    /// Refuses a build that would not fit even in the place of its prefix's earlier ones. Otherwise it discards as many
    /// of those as it must, oldest first: their builders may have died.
    fn make_room(&mut self, prefix: Key<'_>, shape: Shape, maxmemory: Option<usize>) -> Result<()> {
        let (most_bytes, limit) = match maxmemory {
            Some(maxmemory) if maxmemory / 2 < limits::FILTER_BYTES => (maxmemory / 2, "half of maxmemory"),
            _ => (limits::FILTER_BYTES, "1 GiB"),
        };
        let builds = self.on_prefix(prefix.db, prefix.name, |filter| filter.expires_at.is_none());
        let in_builds: usize = builds.iter().map(|id| self.all[id].bytes()).sum();
        let needed = shape.bytes();
        if (self.bytes - in_builds).saturating_add(needed) > most_bytes {
            refuse!(FilterFull: "this capacity needs {needed} bytes, which would take all filters past the limit of {limit}");
        }
        if self.all.len() - builds.len() >= limits::FILTERS {
            refuse!(FilterFull: "more filters and builds than the limit of {}", limits::FILTERS);
        }
        for (older, id) in builds.iter().enumerate() {
            let is_crowded = builds.len() - older >= BUILDS_A_PREFIX || self.all.len() >= limits::FILTERS;
            if is_crowded || self.bytes + needed > most_bytes {
                self.remove(*id);
            }
        }
        Ok(())
    }

    fn insert(&mut self, id: Token, filter: Filter) {
        self.bytes += filter.bytes();
        match self.by_prefix.get_mut(&filter.prefix) {
            Some(ids) => ids.push(id),
            None => self.by_prefix.insert(&filter.prefix, vec![id]),
        }
        self.all.insert(id, filter);
    }

    fn build(&mut self, db: Db, id: Token, now: Instant) -> Result<&mut Filter> {
        let build = self.all.get_mut(&id).filter(|filter| filter.db == db && filter.expires_at.is_none());
        let Some(build) = build else {
            refuse!(NoBuild: "unknown build id in this database: start again with FILTER BEGIN");
        };
        if let Err(stop) = build.bloom {
            refuse!(NoBuild: "the build may have missed a key ({}): start again with FILTER BEGIN", stop.word());
        }
        build.touched_at = now;
        Ok(build)
    }

    pub fn add(&mut self, db: Db, id: Token, keys: &[&[u8]], now: Instant) -> Result<()> {
        let build = self.build(db, id, now)?;
        if let Some(stray) = keys.iter().find(|key| !key.starts_with(&build.prefix)) {
            refuse!("key {} is outside the build's prefix {}; give whole keys", quoted(stray), quoted(&build.prefix));
        }
        if let Ok(bloom) = &mut build.bloom {
            keys.iter().for_each(|key| bloom.add(key));
        }
        Ok(())
    }

    /// The TTL counts from BEGIN, as a value's does from the start of its load.
    pub fn commit(&mut self, db: Db, id: Token, ttl: Millis, now: Instant) -> Result<()> {
        let build = self.build(db, id, now)?;
        build.expires_at = build.trusted_until.into_iter().chain([build.began_at + ttl]).min();
        build.took = now.since(build.began_at);
        let prefix = build.prefix.clone();
        for old in self.on_prefix(db, &prefix, |filter| filter.expires_at.is_some()) {
            if old != id {
                self.remove(old);
            }
        }
        Ok(())
    }

    /// Says whether there was such a build.
    pub fn abort(&mut self, db: Db, id: Token) -> bool {
        let is_build = self.all.get(&id).is_some_and(|filter| filter.db == db && filter.expires_at.is_none());
        if is_build {
            self.remove(id);
        }
        is_build
    }

    /// Drops the prefix's filter and its builds, and says whether there was any.
    pub fn drop_prefix(&mut self, prefix: Key<'_>) -> bool {
        let ids = self.on_prefix(prefix.db, prefix.name, |_| true);
        ids.iter().for_each(|id| self.remove(*id));
        !ids.is_empty()
    }

    fn remove(&mut self, id: Token) {
        let Some(filter) = self.all.remove(&id) else { return };
        self.bytes -= filter.bytes();
        if let Some(ids) = self.by_prefix.get_mut(&filter.prefix) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                self.by_prefix.remove(&filter.prefix);
            }
        }
    }

    /// Tells every filter and build over the key that its row may exist.
    #[inline]
    pub fn note(&mut self, key: Key<'_>) {
        if self.all.is_empty() {
            return;
        }
        for id in self.by_prefix.prefixes_of(key.name).flatten() {
            if let Some(Filter { bloom: Ok(bloom), .. }) = self.all.get_mut(id).filter(|filter| filter.db == key.db) {
                bloom.add(key.name);
            }
        }
    }

    /// Asks the committed filter with the longest prefix, if it still answers.
    pub fn ask(&self, key: Key<'_>, ownership: Option<&Ownership>, now: Instant) -> Option<Verdict> {
        if self.all.is_empty() {
            return None;
        }
        let over_key = self.by_prefix.prefixes_of(key.name).flatten().map(|id| &self.all[id]);
        let filter = over_key.filter(|filter| filter.db == key.db && filter.expires_at.is_some()).last()?;
        if ownership.is_some_and(|ownership| !ownership.has_served_from(key.name, filter.look)) {
            return None;
        }
        let may_exist = filter.bloom_at(now).ok()?.may_contain(key.name);
        Some(if may_exist { Verdict::MayExist } else { Verdict::Absent { as_of: filter.began_at } })
    }

    pub fn stop(&mut self, why: Stop, now: Instant, is_hit: impl Fn(&Filter) -> bool) {
        for filter in self.all.values_mut().filter(|filter| filter.bloom.is_ok() && is_hit(filter)) {
            self.bytes -= filter.bytes();
            filter.bloom = Err(why);
            filter.touched_at = now;
        }
    }

    pub fn stop_overlapping(&mut self, prefixes: &[&[u8]], now: Instant) {
        if self.all.is_empty() || prefixes.is_empty() {
            return;
        }
        let mut sorted = prefixes.to_vec();
        sorted.sort_unstable();
        // With the covered ones gone, only a filter's two neighbours in the order can overlap it.
        sorted.dedup_by(|longer, shorter| longer.starts_with(shorter));
        self.stop(Stop::Purge, now, |filter| {
            let at = sorted.partition_point(|prefix| **prefix < *filter.prefix);
            sorted.get(at).is_some_and(|after| after.starts_with(&filter.prefix))
                || sorted[..at].last().is_some_and(|before| filter.prefix.starts_with(before))
        });
    }

    /// Frees the bits of expired filters, and drops what has been idle for an hour.
    pub fn expire(&mut self, now: Instant) {
        self.stop(Stop::Expired, now, |filter| filter.bloom_at(now).is_err());
        let is_idle =
            |filter: &Filter| (filter.expires_at.is_none() || filter.bloom.is_err()) && filter.touched_at + HOUR <= now;
        let idle: Vec<Token> = self.all.iter().filter(|(_, filter)| is_idle(filter)).map(|(id, _)| *id).collect();
        idle.into_iter().for_each(|id| self.remove(id));
    }
}

impl Cache {
    pub fn begin_filter(&mut self, prefix: Key<'_>, capacity: u64, error_rate: f64, now: Instant) -> Result<Token> {
        let shape = Shape::new(capacity, error_rate);
        self.filters.make_room(prefix, shape, self.settings.maxmemory)?;
        let id = self.tokens.next(now);
        let filter = Filter {
            db: prefix.db,
            prefix: prefix.name.into(),
            capacity,
            began_at: now,
            look: self.ownership.as_ref().map(Ownership::last_look).unwrap_or_default(),
            bloom: Ok(Bloom::new(shape, self.random.u64(..))),
            expires_at: None,
            trusted_until: self.overlap_end(now).map(|end| end + OVERLAP_SPREAD),
            touched_at: now,
            took: 0,
        };
        self.filters.insert(id, filter);
        Ok(id)
    }

    /// The node's slots that the filter does not answer for.
    pub(super) fn slots_missed(&self, filter: &Filter) -> usize {
        self.ownership.as_ref().map_or(0, |ownership| ownership.slots_gained_after(filter.look))
    }
}
