//! Holds and announced versions whose entry was evicted. They keep old rows out, so they must outlive it.
//!
//! Each is kept as a note under a hash of its key, and goes back into the entry at the key's next visit. Past a memory
//! cap, notes are merged into a fixed table. That cannot tell a group's keys apart, so it only refuses writes.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::rc::Rc;

use crate::cache::entry::{Entry, Hold};
use crate::cache::limits;
use crate::cache::maps::{Hasher, Shards};
use crate::cache::types::{Db, Floor, Group, Instant, Key, Millis, OwnedKey, Token, Version};

/// A note and its share of the table.
const NOTE_BYTES: usize = 48;
const SHARE_OF_MAXMEMORY: usize = 8;
const MERGED_CELLS: usize = 16_384;
/// No version has this bit.
const SUPERSEDED: u64 = limits::NUMBER + 1;

#[derive(Clone, Copy)]
struct Note {
    /// A hold's token, or a version and whether it is `SUPERSEDED`.
    number: u64,
    until: Instant,
}

fn hold_bytes(name: &[u8]) -> usize {
    2 * NOTE_BYTES + name.len()
}

/// What an entry would keep out.
#[derive(Clone, Copy)]
pub struct Guards {
    hold: Option<Note>,
    version: Option<Note>,
}

impl Guards {
    pub fn of(entry: &Entry<'_>, now: Instant) -> Option<Self> {
        // Several holds become one that no token can end.
        let token = if let [only] = entry.holds[..] { only.token } else { Token::default() };
        let announced_until = entry.remembered.map(|remembered| remembered.announced_until).unwrap_or_default();
        let lasting = |number, until| (now < until).then_some(Note { number, until });
        let hold = lasting(token.0, entry.held_until());
        let version = entry
            .version()
            .and_then(|version| lasting(version.0 | if entry.superseded { SUPERSEDED } else { 0 }, announced_until));
        (hold.is_some() || version.is_some()).then_some(Self { hold, version })
    }

    fn bytes(self, name: &[u8]) -> usize {
        self.hold.map_or(0, |_| hold_bytes(name)) + self.version.map_or(0, |_| NOTE_BYTES)
    }

    /// The entry may have some of them already, on a server that took a DEL for an eviction.
    pub fn restore(self, entry: &mut Entry<'_>) {
        if let Some(Note { number, until }) = self.version {
            let version = Version(number & !SUPERSEDED);
            entry.value.take_if(|value| value.version < Some(version));
            entry.announce(version, until, until);
            entry.superseded |= number & SUPERSEDED != 0;
        }
        if let Some(Note { number, until }) = self.hold {
            entry.value = None;
            if entry.holds.len() >= limits::HOLDS {
                entry.holds[0] = Hold { token: Token::default(), until: until.max(entry.holds[0].until) };
            } else if !entry.holds.iter().any(|hold| hold.token.0 == number && until <= hold.until) {
                entry.holds.push(Hold { token: Token(number), until });
            }
        }
    }
}

#[derive(Default)]
struct Notes {
    bytes: usize,
    /// With their keys' names, since the end of a hold must be made known.
    holds: Shards<(Note, Rc<[u8]>)>,
    versions: Shards<Note>,
}

#[derive(Clone, Copy, Default)]
struct Merged {
    held_until: Instant,
    announced_until: Instant,
    version: u64,
}

impl Merged {
    fn add(&mut self, guards: Guards) {
        if let Some(hold) = guards.hold {
            self.held_until = self.held_until.max(hold.until);
        }
        if let Some(version) = guards.version {
            self.announced_until = self.announced_until.max(version.until);
            self.version = self.version.max(version.number & !SUPERSEDED);
        }
    }

    fn until(self) -> Instant {
        self.held_until.max(self.announced_until)
    }
}

#[derive(Default)]
pub struct Evicted {
    hasher: Hasher,
    by_db: BTreeMap<Db, Notes>,
    /// Empty until the cap is reached.
    merged: Vec<Merged>,
    /// The same by group, so that a flood in one costs the others nothing. They outlast the table.
    by_group: BTreeMap<usize, Merged>,
    /// The same for all keys.
    by_all: Merged,
    /// The end of the last note in a table that has been freed.
    forgotten_until: Instant,
    next_shard: usize,
    pub merges: u64,
}

impl Evicted {
    pub fn new(hasher: Hasher) -> Self {
        Self { hasher, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.by_db.values().map(|notes| notes.holds.len() + notes.versions.len()).sum()
    }

    fn note_bytes(&self) -> usize {
        self.by_db.values().map(|notes| notes.bytes).sum()
    }

    pub fn bytes(&self) -> usize {
        self.note_bytes() + size_of_val(self.merged.as_slice())
    }

    pub fn keep(&mut self, key: Key<'_>, mut guards: Guards, maxmemory: Option<usize>) {
        if let Some(earlier) = self.take(key) {
            let both = |a: Option<Note>, b: Option<Note>, number: fn(u64, u64) -> u64| match (a, b) {
                (Some(a), Some(b)) => Some(Note { number: number(a.number, b.number), until: a.until.max(b.until) }),
                _ => a.or(b),
            };
            guards.hold = both(guards.hold, earlier.hold, |a, b| if a == b { a } else { 0 });
            guards.version =
                both(guards.version, earlier.version, |a, b| (a & !SUPERSEDED).max(b & !SUPERSEDED) | SUPERSEDED);
        }
        let most_bytes = maxmemory.map_or(usize::MAX, |most| most / SHARE_OF_MAXMEMORY);
        if self.note_bytes() >= most_bytes.clamp(limits::LEAST_NOTE_BYTES, limits::NOTE_BYTES) {
            return self.merge(key, guards);
        }
        let notes = self.by_db.entry(key.db).or_default();
        notes.bytes += guards.bytes(key.name);
        guards.hold.into_iter().for_each(|note| notes.holds.insert(key.name, (note, key.name.into())));
        guards.version.into_iter().for_each(|note| notes.versions.insert(key.name, note));
    }

    #[inline]
    pub fn take(&mut self, key: Key<'_>) -> Option<Guards> {
        let notes = self.by_db.get_mut(&key.db)?;
        let hold = notes.holds.remove(key.name, |(_, name)| **name == *key.name).map(|(note, _)| note);
        let guards = Guards { hold, version: notes.versions.remove(key.name, |_| true) };
        notes.bytes -= guards.bytes(key.name);
        (hold.is_some() || guards.version.is_some()).then_some(guards)
    }

    /// Whether the key may have had a hold since then that nothing else knows of.
    pub fn may_hold(&self, key: Key<'_>, since: Instant) -> bool {
        let holds = self.by_db.get(&key.db).map(|notes| &notes.holds);
        holds.is_some_and(|holds| holds.find(key.name, |_| true).is_some()) || self.doubts(key, since).0
    }

    /// Its cell and its group's lane. The database is left out, as SWAPDB changes it.
    fn locate(&self, key: Key<'_>) -> (usize, usize) {
        (self.hasher.hash_one(key.name) as usize % MERGED_CELLS, Group::of(key.name, 0).lane())
    }

    fn merge(&mut self, key: Key<'_>, guards: Guards) {
        self.merges += 1;
        self.merged.resize(MERGED_CELLS, Merged::default());
        let (cell, lane) = self.locate(key);
        for merged in [&mut self.merged[cell], self.by_group.entry(lane).or_default(), &mut self.by_all] {
            merged.add(guards);
        }
    }

    /// What the merged notes ask of a load that began then: whether it may have met a hold, and the version to have.
    #[inline]
    pub fn doubts(&self, key: Key<'_>, began: Instant) -> (bool, Floor) {
        if self.by_all.until() < began {
            return (false, Floor::default());
        }
        let (cell, lane) = self.locate(key);
        let group = self.by_group.get(&lane).copied().unwrap_or_default();
        let cell = self.merged.get(cell).copied().filter(|_| self.forgotten_until < began).unwrap_or(group);
        let required = began <= cell.announced_until.min(group.announced_until);
        let version = required.then_some(Version(cell.version.min(group.version)));
        (began <= cell.held_until.min(group.held_until), Floor { version, required })
    }

    /// Frees the merged table once it has long been over, and says when the last hold in it ended.
    pub fn expire_merged(&mut self, remember: Millis, now: Instant) -> Option<Instant> {
        (!self.merged.is_empty() && self.by_all.until() + remember <= now).then(|| {
            (self.merged, self.forgotten_until) = (Vec::new(), self.by_all.until());
            self.by_all.held_until
        })
    }

    /// Notes go with their entries.
    pub fn swap(&mut self, [a, b]: [Db; 2]) {
        let swapped = [(a, self.by_db.remove(&b)), (b, self.by_db.remove(&a))];
        self.by_db.extend(swapped.into_iter().filter_map(|(db, notes)| Some((db, notes?))));
    }

    /// Drops a share of the notes that are over, and gives the key and the end of each hold among them.
    pub fn expire_some(&mut self, now: Instant) -> Vec<(OwnedKey, Instant)> {
        let mut ran_out = Vec::new();
        self.next_shard = self.next_shard.wrapping_add(1);
        self.by_db.retain(|db, Notes { bytes, holds, versions }| {
            *bytes -= NOTE_BYTES * versions.remove_in_shard(self.next_shard, |note| note.until <= now).len();
            for (note, name) in holds.remove_in_shard(self.next_shard, |(note, _)| note.until <= now) {
                *bytes -= hold_bytes(&name);
                ran_out.push((OwnedKey { db: *db, name }, note.until));
            }
            *bytes > 0
        });
        ran_out
    }

    /// `None` stands for every database.
    pub fn flush(&mut self, db: Option<Db>) {
        match db {
            Some(db) => drop(self.by_db.remove(&db)),
            None => *self = Self { merges: self.merges, ..Self::new(self.hasher.clone()) },
        }
    }
}
