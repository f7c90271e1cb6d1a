//! The record of purges and inheritance, and what an entry has missed by it.
//!
//! Forgetting a generation always raises a floor, below which everything that it could have matched counts as purged.
//! After a sweep no entry is below it. For one that the sweep could not see, or a slow load, it keeps the promise.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use super::Purge;
use super::generation::Generation;
use crate::cache::entry::Tags;
use crate::cache::maps::{Hasher, PrefixHasher};
use crate::cache::types::{Db, Epoch, Instant, Key, Millis, Strength};

/// The time that a purge may take to reach a node, plus how far two nodes' clocks may differ.
const IMPORT_MARGIN: Millis = 10_000;
/// Each generation is one more probe, so past this many only a full one is followed by another.
const GENERATIONS_BY_AGE: usize = 8;

/// What happened to an entry since it was last looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    pub purge: Option<Strength>,
    pub inheritance: Option<Strength>,
    /// It was inherited, even if that was on trust and so has no strength.
    pub is_foreign: bool,
}

/// The latest of something, for each strength.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Marks<T> {
    pub soft: T,
    pub hard: T,
}

impl<T: Ord + Copy> Marks<T> {
    pub fn of(&mut self, strength: Strength) -> &mut T {
        match strength {
            Strength::Soft => &mut self.soft,
            Strength::Hard => &mut self.hard,
        }
    }

    #[inline]
    pub fn after(&self, point: T) -> Option<Strength> {
        if self.hard > point { Some(Strength::Hard) } else { (self.soft > point).then_some(Strength::Soft) }
    }

    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self { soft: self.soft.max(other.soft), hard: self.hard.max(other.hard) }
    }
}

#[derive(Clone, Copy)]
pub enum Scope {
    Tag,
    Prefix,
}

/// Of marks by scope, those that could concern an entry with these tags.
#[inline]
fn concerning<T: Ord + Copy>(by_scope: &[Marks<T>; 2], tags: Tags<'_>) -> Marks<T> {
    let [by_tag, by_prefix] = *by_scope;
    if tags.0.is_empty() { by_prefix } else { by_prefix.and(by_tag) }
}

/// The latest inheritances.
#[derive(Default)]
struct Inherited {
    by_strength: Marks<Epoch>,
    /// On trust or not.
    any: Epoch,
}

#[derive(Default)]
pub struct Log {
    hasher: Hasher,
    epoch: Epoch,
    generations: VecDeque<Generation>,
    /// The latest purges of each scope, remembered or not.
    latest: [Marks<Epoch>; 2],
    floor: [Marks<Epoch>; 2],
    /// The time of the latest purge that is forgotten.
    forgotten_at: Instant,
    /// An entry saved elsewhere before this may have missed a purge that is now forgotten.
    horizon: [Marks<Instant>; 2],
    /// For one database, or for all.
    inherited: BTreeMap<Option<Db>, Inherited>,
    last_inherited: Epoch,
    needs_sweep_through: Epoch,
    swept_through: Epoch,
    /// The last sweep left entries to free.
    has_leftovers: bool,
    bytes: usize,
}

impl Log {
    pub fn new(hasher: Hasher) -> Self {
        Self { hasher, ..Self::default() }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Makes every entry be looked at again.
    pub fn advance(&mut self) -> Epoch {
        self.epoch.0 += 1;
        self.epoch
    }

    pub fn remembered(&self) -> usize {
        self.generations.iter().map(|generation| generation.names).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How much of that is still waiting for a sweep: in the generation that is open, and in those before it.
    pub fn unswept_bytes(&self) -> (usize, usize) {
        let mut bytes = self.since(self.swept_through).map(Generation::bytes);
        (bytes.next().unwrap_or(0), bytes.sum())
    }

    /// The generations with a purge after `seen`, newest first.
    #[inline]
    fn since(&self, seen: Epoch) -> impl Iterator<Item = &Generation> {
        self.generations.iter().rev().take_while(move |generation| generation.last > seen)
    }

    /// A generation ends before it takes `most_bytes`, or when it is `most_age` old.
    pub fn record(&mut self, purge: &Purge<'_>, most_bytes: usize, most_age: Millis, now: Instant) {
        let epoch = self.advance();
        self.needs_sweep_through = epoch;
        let may_age = self.generations.len() < GENERATIONS_BY_AGE;
        let is_open = |last: &&Generation| {
            last.has_room(epoch, purge.names(), most_bytes) && !(may_age && last.first_at() + most_age <= now)
        };
        match self.generations.back().filter(is_open) {
            Some(open) => self.bytes -= open.bytes(),
            None => self.generations.push_back(Generation::new(epoch)),
        }
        let open = self.generations.back_mut().expect("there is an open generation");
        open.begin(epoch, now);
        for tag in &purge.tags {
            open.add(Scope::Tag, self.hasher.hash_one(tag), purge.strength);
        }
        for prefix in &purge.prefixes {
            open.add_prefix(PrefixHasher::new(&self.hasher, prefix), purge.strength);
        }
        self.latest = [0, 1].map(|scope| self.latest[scope].and(open.latest[scope]));
        self.bytes += open.bytes();
    }

    pub fn inherit(&mut self, db: Option<Db>, strength: Option<Strength>) {
        self.needs_sweep_through = self.advance();
        let inherited = self.inherited.entry(db).or_default();
        (inherited.any, self.last_inherited) = (self.epoch, self.epoch);
        if let Some(strength) = strength {
            *inherited.by_strength.of(strength) = self.epoch;
        }
    }

    /// The latest remembered purges of this key or these tags, as far as they came after `seen`.
    #[inline]
    pub fn remembered_after(&self, seen: Epoch, name: &[u8], tags: Tags<'_>) -> Marks<Epoch> {
        let mut found = Marks::default();
        if self.latest[Scope::Tag as usize].after(seen).is_some() {
            for hash in tags.iter().map(|tag| self.hasher.hash_one(tag)) {
                for generation in self.since(seen) {
                    generation.find(Scope::Tag, hash, seen, &mut found);
                }
            }
        }
        if self.latest[Scope::Prefix as usize].after(seen).is_some() {
            for generation in self.since(seen) {
                generation.find_prefixes(PrefixHasher::new(&self.hasher, name), seen, &mut found);
            }
        }
        found
    }

    /// The latest purges that have been forgotten, and could have matched an entry with these tags.
    #[inline]
    pub fn forgotten(&self, tags: Tags<'_>) -> Marks<Epoch> {
        concerning(&self.floor, tags)
    }

    /// The strongest purge of this key or these tags after `seen`.
    pub fn after(&self, seen: Epoch, name: &[u8], tags: Tags<'_>) -> Option<Strength> {
        self.remembered_after(seen, name, tags).and(self.forgotten(tags)).after(seen)
    }

    /// The same for the tags alone.
    pub fn of_tags_after(&self, seen: Epoch, tags: Tags<'_>) -> Option<Strength> {
        if tags.0.is_empty() {
            return None;
        }
        self.remembered_after(seen, &[], tags).and(self.floor[Scope::Tag as usize]).after(seen)
    }

    /// What an entry has missed, purges aside.
    #[inline]
    pub fn inheritance_after(&self, seen: Epoch, db: Db) -> Missed {
        if seen >= self.last_inherited {
            return Missed::default();
        }
        let scopes = || [None, Some(db)].into_iter().filter_map(|scope| self.inherited.get(&scope));
        Missed {
            purge: None,
            inheritance: scopes().filter_map(|inherited| inherited.by_strength.after(seen)).max(),
            is_foreign: scopes().any(|inherited| inherited.any > seen),
        }
    }

    pub fn missed(&self, key: Key<'_>, seen: Epoch, tags: Tags<'_>) -> Missed {
        Missed { purge: self.after(seen, key.name, tags), ..self.inheritance_after(seen, key.db) }
    }

    /// The same for an entry saved by another process, whose epochs mean nothing here: any purge that matches may
    /// have raced it.
    pub fn raced(&self, saved_at: Instant, name: &[u8], tags: Tags<'_>) -> Option<Strength> {
        let remembered = self.remembered_after(Epoch::default(), name, tags).after(Epoch::default());
        concerning(&self.horizon, tags).after(saved_at).max(remembered)
    }

    /// An epoch that is before every purge at that time or later.
    pub fn epoch_before(&self, instant: Instant) -> Epoch {
        if instant <= self.forgotten_at {
            return Epoch::default();
        }
        let later = self.generations.iter().rev().map_while(|generation| generation.first_since(instant));
        later.last().map_or(self.epoch, |first| Epoch(first.0 - 1))
    }

    /// When a purge came, at the latest.
    pub fn time_of(&self, epoch: Epoch) -> Instant {
        self.generations.iter().rev().find_map(|generation| generation.time_of(epoch)).unwrap_or(self.forgotten_at)
    }

    /// The epoch that a sweep starting now would cover, if one is needed.
    pub fn wanted_sweep(&self) -> Option<Epoch> {
        (self.swept_through < self.needs_sweep_through || self.has_leftovers).then_some(self.epoch)
    }

    pub fn swept(&mut self, through: Epoch, has_leftovers: bool) {
        self.swept_through = self.swept_through.max(through);
        self.has_leftovers = has_leftovers;
    }

    /// Whether forgetting the oldest generation would cost no entry.
    pub fn oldest_is_swept(&self) -> bool {
        self.generations.front().is_some_and(|oldest| oldest.last <= self.swept_through)
    }

    /// Whether it would cost no load either.
    pub fn oldest_is_spent(&self, oldest_lease: Option<Epoch>, remember: Millis, now: Instant) -> bool {
        let is_old = |oldest: &Generation| {
            oldest.last_at() + remember <= now && oldest_lease.is_none_or(|seen| oldest.last <= seen)
        };
        self.oldest_is_swept() && self.generations.front().is_some_and(is_old)
    }

    pub fn forget_oldest(&mut self) {
        let Some(oldest) = self.generations.pop_front() else { return };
        self.bytes -= oldest.bytes();
        self.forgotten_at = oldest.last_at();
        for (scope, latest) in oldest.latest.into_iter().enumerate() {
            let horizon = |epoch| oldest.time_of(epoch).map(|at| at + IMPORT_MARGIN).unwrap_or_default();
            self.floor[scope] = self.floor[scope].and(latest);
            self.horizon[scope] =
                self.horizon[scope].and(Marks { soft: horizon(latest.soft), hard: horizon(latest.hard) });
        }
    }
}
