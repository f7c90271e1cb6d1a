//! Purges by tag and prefix, and inheritance, recorded in constant time and applied lazily.
//!
//! Each purge takes the next epoch. An entry or lease carries the epoch that it has `seen`, and is hit by any later
//! purge that matches it. A sweep brings every entry up to date, after which the record can go.
//!
//! Forgetting a record always raises a floor below which everything counts as purged. After a sweep nothing is below
//! it. Before one (a memory cap), or for an entry that the sweep could not see, the floor keeps the promise.
//!
//! Sets of keys for each tag were turned down: they leak, cannot cross slots, and miss a load that is still running.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::entry::Tags;
use super::error::{Result, check_prefix, refuse};
use super::maps::NameMap;
use super::types::{Db, Epoch, Instant, Key, Millis, Strength};

/// A record's share of the maps, beside its name.
const RECORD_BYTES: usize = 200;
/// The time that a purge may take to reach a node, plus how far two nodes' clocks may differ.
const JOURNEY_MARGIN: Millis = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Purge<'a> {
    pub tags: Vec<&'a [u8]>,
    pub prefixes: Vec<&'a [u8]>,
    pub strength: Strength,
}

impl Purge<'_> {
    pub fn check(&self) -> Result<()> {
        if self.tags.is_empty() && self.prefixes.is_empty() {
            refuse!("PURGE needs at least one TAG or PREFIX");
        }
        if self.prefixes.iter().any(|prefix| prefix.is_empty()) {
            refuse!("an empty PREFIX would purge every entry: name a prefix, or use FLUSHALL");
        }
        self.tags.iter().try_for_each(|tag| Tags::check(tag))?;
        self.prefixes.iter().try_for_each(|prefix| check_prefix(prefix))
    }
}

/// What happened to an entry since it was last looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    pub purge: Option<Strength>,
    pub inheritance: Option<Strength>,
}

/// The latest of something, for each strength.
#[derive(Clone, Copy, Default, PartialEq)]
struct Marks<T> {
    soft: T,
    hard: T,
}

impl<T: PartialOrd> Marks<T> {
    fn of(&mut self, strength: Strength) -> &mut T {
        match strength {
            Strength::Soft => &mut self.soft,
            Strength::Hard => &mut self.hard,
        }
    }

    fn after(&self, point: T) -> Option<Strength> {
        if self.hard > point { Some(Strength::Hard) } else { (self.soft > point).then_some(Strength::Soft) }
    }
}

#[derive(Clone, Copy)]
enum Scope {
    Tag,
    Prefix,
}

struct Record {
    scope: Scope,
    name: Rc<[u8]>,
    strength: Strength,
    at: Instant,
}

#[derive(Default)]
pub struct Purges {
    epoch: Epoch,
    log: BTreeMap<Epoch, Record>,
    tags: NameMap<Marks<Epoch>>,
    prefixes: NameMap<Marks<Epoch>>,
    floor: Marks<Epoch>,
    /// An entry saved elsewhere before this may have missed a purge that is now forgotten.
    horizon: Marks<Instant>,
    /// For one database, or for all.
    inherited: BTreeMap<Option<Db>, Marks<Epoch>>,
    needs_sweep_through: Epoch,
    swept_through: Epoch,
    bytes: usize,
}

impl Purges {
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Makes every entry be looked at again.
    pub fn advance(&mut self) -> Epoch {
        self.epoch.0 += 1;
        self.epoch
    }

    pub fn remembered(&self) -> usize {
        self.log.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// About how much of that is still waiting for a sweep.
    pub fn unswept_bytes(&self) -> usize {
        let records = ((self.epoch.0 - self.swept_through.0) as usize).min(self.log.len());
        self.bytes / self.log.len().max(1) * records
    }

    fn names(&mut self, scope: Scope) -> &mut NameMap<Marks<Epoch>> {
        match scope {
            Scope::Tag => &mut self.tags,
            Scope::Prefix => &mut self.prefixes,
        }
    }

    pub fn record(&mut self, purge: &Purge<'_>, now: Instant) {
        let tags = purge.tags.iter().map(|tag| (Scope::Tag, tag));
        for (scope, &name) in tags.chain(purge.prefixes.iter().map(|prefix| (Scope::Prefix, prefix))) {
            let epoch = self.advance();
            let record = Record { scope, name: name.into(), strength: purge.strength, at: now };
            let names = self.names(scope);
            let earlier = if let Some(marks) = names.get_mut(name) {
                std::mem::replace(marks.of(purge.strength), epoch)
            } else {
                let mut marks = Marks::default();
                *marks.of(purge.strength) = epoch;
                names.insert(&record.name, marks);
                Epoch::default()
            };
            if self.log.remove(&earlier).is_none() {
                self.bytes += RECORD_BYTES + name.len();
            }
            self.log.insert(epoch, record);
        }
        self.needs_sweep_through = self.epoch;
    }

    pub fn inherit(&mut self, db: Option<Db>, strength: Option<Strength>) {
        self.needs_sweep_through = self.advance();
        if let Some(strength) = strength {
            *self.inherited.entry(db).or_default().of(strength) = self.epoch;
        }
    }

    fn remembered_after(&self, seen: Epoch, name: &[u8], tags: Tags<'_>) -> Option<Strength> {
        if self.log.is_empty() {
            return None;
        }
        let by_tag = tags.iter().filter_map(|tag| self.tags.get(tag));
        by_tag.chain(self.prefixes.prefixes_of(name)).filter_map(|marks| marks.after(seen)).max()
    }

    /// The strongest purge of this key or these tags after `seen`.
    pub fn after(&self, seen: Epoch, name: &[u8], tags: Tags<'_>) -> Option<Strength> {
        if seen == self.epoch { None } else { self.floor.after(seen).max(self.remembered_after(seen, name, tags)) }
    }

    pub fn missed(&self, key: Key<'_>, seen: Epoch, tags: Tags<'_>) -> Missed {
        if seen == self.epoch {
            return Missed::default();
        }
        let inherited = |scope| self.inherited.get(&scope)?.after(seen);
        Missed { purge: self.after(seen, key.name, tags), inheritance: inherited(None).max(inherited(Some(key.db))) }
    }

    /// The same for an entry saved by another process, whose epochs mean nothing here: any purge that matches may
    /// have raced it.
    pub fn raced(&self, saved_at: Instant, name: &[u8], tags: Tags<'_>) -> Option<Strength> {
        self.horizon.after(saved_at).max(self.remembered_after(Epoch::default(), name, tags))
    }

    /// The epoch that a sweep starting now would cover, if one is needed.
    pub fn wanted_sweep(&self) -> Option<Epoch> {
        (self.swept_through < self.needs_sweep_through).then_some(self.epoch)
    }

    pub fn swept(&mut self, through: Epoch) {
        self.swept_through = through;
    }

    /// Whether forgetting the oldest record would cost no entry and no lease.
    pub fn oldest_is_spent(&self, oldest_lease: Option<Epoch>, remember: Millis, now: Instant) -> bool {
        self.log.first_key_value().is_some_and(|(epoch, record)| {
            *epoch <= self.swept_through
                && oldest_lease.is_none_or(|seen| *epoch <= seen)
                && record.at + remember <= now
        })
    }

    pub fn forget_oldest(&mut self) {
        let Some((epoch, record)) = self.log.pop_first() else { return };
        *self.floor.of(record.strength) = epoch;
        *self.horizon.of(record.strength) = record.at + JOURNEY_MARGIN;
        self.bytes -= RECORD_BYTES + record.name.len();
        let names = self.names(record.scope);
        if let Some(marks) = names.get_mut(&record.name) {
            *marks.of(record.strength) = Epoch::default();
            if *marks == Marks::default() {
                names.remove(&record.name);
            }
        }
    }
}
