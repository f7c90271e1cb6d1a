//! When each key last changed, for loads whose view of the source is older than their token.
//!
//! The table has a fixed size. A bucket knows its seven latest keys by 20 bits of their hash, and answers for all
//! others with the time of the last one that it let go. So an answer can be too late, which costs a load, and is never
//! too early.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use arrayvec::ArrayVec;

use crate::cache::Cache;
use crate::cache::entry::Tags;
use crate::cache::maps::Hasher;
use crate::cache::types::{Db, Instant, Key};

const BUCKETS: usize = 8192;
const HASH_BITS: u32 = 20;
const HASH_MASK: u64 = (1 << HASH_BITS) - 1;

/// Each word is a time, then a hash. The first word stands for the keys that have been let go.
type Bucket = [u64; 8];

#[derive(Default)]
pub struct Changes {
    hasher: Hasher,
    buckets: Vec<Bucket>,
    /// Words and their buckets. They go in together, so that the waits for memory overlap.
    pending: ArrayVec<(usize, u64), 32>,
    /// For one database, or for all.
    wholesale: BTreeMap<Option<Db>, Instant>,
}

impl Changes {
    pub fn new(hasher: Hasher, now: Instant) -> Self {
        Self { hasher, buckets: vec![[0; 8]; BUCKETS], pending: ArrayVec::new(), wholesale: [(None, now)].into() }
    }

    fn locate(&self, key: Key<'_>) -> (usize, u64) {
        let hash = self.hasher.hash_one(key);
        ((hash >> HASH_BITS) as usize % BUCKETS, hash & HASH_MASK)
    }

    #[inline]
    pub fn note(&mut self, key: Key<'_>, at: Instant) {
        if self.pending.is_full() {
            self.flush();
        }
        let (bucket, hash) = self.locate(key);
        self.pending.push((bucket, at.0.min(u64::MAX >> HASH_BITS) << HASH_BITS | hash));
    }

    fn flush(&mut self) {
        std::hint::black_box(self.pending.iter().fold(0, |read, (bucket, _)| read | self.buckets[*bucket][0]));
        for (bucket, word) in self.pending.drain(..) {
            let [others, keys @ ..] = &mut self.buckets[bucket];
            if let Some(own) = keys.iter_mut().find(|held| (**held ^ word) & HASH_MASK == 0) {
                *own = word.max(*own);
                continue;
            }
            // Leaves the oldest of the eight in hand, with no branch to mispredict.
            let mut oldest = word;
            for held in keys {
                (*held, oldest) = (oldest.max(*held), oldest.min(*held));
            }
            *others = oldest.max(*others);
        }
    }

    /// Any key of the database may have changed. `None` stands for every database.
    pub fn note_all(&mut self, db: Option<Db>, at: Instant) {
        let last = self.wholesale.entry(db).or_default();
        *last = at.max(*last);
    }

    fn last(&mut self, key: Key<'_>) -> Instant {
        self.flush();
        let (bucket, hash) = self.locate(key);
        let [others, keys @ ..] = &self.buckets[bucket];
        let own = keys.iter().find(|held| **held & HASH_MASK == hash);
        let wholesale = [None, Some(key.db)].into_iter().filter_map(|db| self.wholesale.get(&db).copied());
        wholesale.fold(Instant(own.map_or(*others, |own| *own.max(others)) >> HASH_BITS), Instant::max)
    }
}

impl Cache {
    /// Whether anything may have overtaken a view of the source that began then, and that a value with these tags came
    /// from. What happened in that same millisecond may have.
    pub(in crate::cache) fn may_have_changed(&mut self, key: Key<'_>, tags: Tags<'_>, since: Instant) -> bool {
        self.changes.last(key) >= since
            || self.purges.after(self.purges.epoch_before(since), key.name, tags).is_some()
            || !self.has_served(key, since)
    }
}
