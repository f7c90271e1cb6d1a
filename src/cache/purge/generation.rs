//! The purges of one stretch of time, at about ten bytes a name. They are forgotten together.
//!
//! A record is one word: 45 bits of a name's hash, then the epoch of its latest purge. Two names that share those
//! bits are purged together, which costs a load about once in a hundred million checks.

use hashbrown::HashTable;

use super::log::{Marks, Scope};
use crate::cache::maps::PrefixHasher;
use crate::cache::types::{Epoch, Instant, Strength};

const EPOCH_BITS: u32 = 19;
const EPOCH_MASK: u64 = (1 << EPOCH_BITS) - 1;
/// A prefix also leaves a record of its stems: its first 4 bytes, its first 8, and so on. A search ends at the first
/// stem that is missing, so prefixes that a key has little in common with cost it nothing.
const SHORTEST_STEM: usize = 4;
/// For the stems of one prefix.
const SPARE_RECORDS: usize = 10;

#[derive(Clone, Copy)]
enum Kind {
    Name(Scope, Strength),
    Stem,
}

pub struct Generation {
    records: HashTable<u64>,
    first: Epoch,
    /// The first epoch of each millisecond that had a purge, packed as a record is.
    timeline: Vec<u64>,
    /// Those of its prefixes and their stems, in order.
    lengths: Vec<u16>,
    pub latest: [Marks<Epoch>; 2],
    pub last: Epoch,
    pub names: usize,
}

fn id_of(hash: u64, kind: Kind) -> u64 {
    let number = match kind {
        Kind::Name(scope, strength) => 2 * scope as u64 + strength as u64,
        Kind::Stem => 4,
    };
    (hash >> EPOCH_BITS) ^ number
}

/// The table wants good bits at both ends.
fn spread(id: u64) -> u64 {
    id.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn is_stem(length: usize) -> bool {
    length >= SHORTEST_STEM && length.is_power_of_two()
}

impl Generation {
    pub fn new(first: Epoch) -> Self {
        let (records, timeline, lengths, latest) = Default::default();
        Self { records, first, timeline, lengths, latest, last: first, names: 0 }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.records.allocation_size() + 8 * self.timeline.capacity() + 2 * self.lengths.capacity()
    }

    /// Whether a purge of this many names fits, without a table that doubles to past `most_bytes`.
    pub fn has_room(&self, epoch: Epoch, names: usize, most_bytes: usize) -> bool {
        let must_grow = self.records.len() + names + SPARE_RECORDS > self.records.capacity();
        let growth = if must_grow { self.records.allocation_size() } else { 0 };
        epoch.0 - self.first.0 <= EPOCH_MASK && self.bytes() + growth <= most_bytes
    }

    pub fn first_at(&self) -> Instant {
        Instant(self.timeline[0] >> EPOCH_BITS)
    }

    pub fn last_at(&self) -> Instant {
        Instant(self.timeline[self.timeline.len() - 1] >> EPOCH_BITS)
    }

    fn epoch_in(&self, word: u64) -> Epoch {
        Epoch(self.first.0 + (word & EPOCH_MASK))
    }

    /// Its first purge at that time or later.
    pub fn first_since(&self, since: Instant) -> Option<Epoch> {
        let index = self.timeline.partition_point(|word| word >> EPOCH_BITS < since.0);
        self.timeline.get(index).map(|word| self.epoch_in(*word))
    }

    /// `None` for an epoch before its first.
    pub fn time_of(&self, epoch: Epoch) -> Option<Instant> {
        let after = self.timeline.partition_point(|word| self.epoch_in(*word) <= epoch);
        Some(Instant(self.timeline[after.checked_sub(1)?] >> EPOCH_BITS))
    }

    /// Starts a purge, which the names that are added next belong to.
    pub fn begin(&mut self, epoch: Epoch, now: Instant) {
        self.last = epoch;
        if self.timeline.is_empty() || self.last_at() < now {
            self.timeline.push(now.0 << EPOCH_BITS | (epoch.0 - self.first.0));
        }
    }

    /// Says whether the record is new.
    fn put(&mut self, hash: u64, kind: Kind) -> bool {
        let id = id_of(hash, kind);
        let count = self.records.len();
        self.records
            .entry(spread(id), |record| record >> EPOCH_BITS == id, |record| spread(record >> EPOCH_BITS))
            .insert(id << EPOCH_BITS | (self.last.0 - self.first.0));
        self.records.len() > count
    }

    #[inline(always)]
    fn get(&self, hash: u64, kind: Kind) -> Epoch {
        let id = id_of(hash, kind);
        let record = self.records.find(spread(id), |record| record >> EPOCH_BITS == id);
        record.map(|record| self.epoch_in(*record)).unwrap_or_default()
    }

    pub fn add(&mut self, scope: Scope, hash: u64, strength: Strength) {
        self.names += usize::from(self.put(hash, Kind::Name(scope, strength)));
        *self.latest[scope as usize].of(strength) = self.last;
    }

    pub fn add_prefix(&mut self, mut prefix: PrefixHasher<'_>, strength: Strength) {
        let stems = std::iter::successors(Some(SHORTEST_STEM), |length| Some(2 * length));
        for length in stems.take_while(|length| *length < prefix.name.len()) {
            self.put(prefix.up_to(length), Kind::Stem);
            self.add_length(length);
        }
        self.add(Scope::Prefix, prefix.up_to(prefix.name.len()), strength);
        self.add_length(prefix.name.len());
    }

    fn add_length(&mut self, length: usize) {
        if let Err(index) = self.lengths.binary_search(&(length as u16)) {
            self.lengths.insert(index, length as u16);
        }
    }

    /// Raises `found` to the name's latest purges, as far as those came after `seen`.
    #[inline(always)]
    pub fn find(&self, scope: Scope, hash: u64, seen: Epoch, found: &mut Marks<Epoch>) {
        let latest = &self.latest[scope as usize];
        if latest.hard > seen {
            found.hard = found.hard.max(self.get(hash, Kind::Name(scope, Strength::Hard)));
        }
        if latest.soft > seen {
            found.soft = found.soft.max(self.get(hash, Kind::Name(scope, Strength::Soft)));
        }
    }

    /// The same for every prefix of a key.
    #[inline]
    pub fn find_prefixes(&self, mut key: PrefixHasher<'_>, seen: Epoch, found: &mut Marks<Epoch>) {
        let whole = key.name.len();
        for length in self.lengths.iter().map(|length| usize::from(*length)).take_while(|length| *length <= whole) {
            let hash = key.up_to(length);
            self.find(Scope::Prefix, hash, seen, found);
            if is_stem(length) && self.get(hash, Kind::Stem) <= seen {
                break;
            }
        }
    }
}
