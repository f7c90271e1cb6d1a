//! Hash maps that never pause the server for long, and that give their memory back.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use foldhash::quality::{FixedState, RandomState};
use hashbrown::HashTable;

const SHARDS: usize = 32;
/// A shard this small is not worth shrinking.
const KEPT_CAPACITY: usize = 16;

pub type Hasher = FixedState;

/// Hashes ever longer prefixes of one name, each in constant time.
pub struct PrefixHasher<'a> {
    hasher: &'a Hasher,
    pub name: &'a [u8],
    /// How many bytes are in `state`.
    done: usize,
    state: u64,
}

impl<'a> PrefixHasher<'a> {
    const BLOCK: usize = 16;

    #[inline]
    pub fn new(hasher: &'a Hasher, name: &'a [u8]) -> Self {
        Self { hasher, name, done: 0, state: 0 }
    }

    /// Lengths must not fall.
    #[inline]
    pub fn up_to(&mut self, length: usize) -> u64 {
        while self.done + Self::BLOCK < length {
            self.state = self.hasher.hash_one((self.state, &self.name[self.done..][..Self::BLOCK]));
            self.done += Self::BLOCK;
        }
        self.hasher.hash_one((self.state, &self.name[self.done..length]))
    }
}

/// A table in shards, so that a resize moves only a small part of it.
///
/// It keeps each key's 64-bit hash. An item that need not be sure can leave its key out, and go by that alone.
pub struct Shards<T> {
    shards: Vec<HashTable<(u64, T)>>,
    hasher: RandomState,
    len: usize,
}

impl<T> Default for Shards<T> {
    fn default() -> Self {
        Self { shards: (0..SHARDS).map(|_| HashTable::new()).collect(), hasher: RandomState::default(), len: 0 }
    }
}

impl<T> Shards<T> {
    fn locate(&self, key: impl Hash) -> (usize, u64) {
        let hash = self.hasher.hash_one(key);
        // The table itself uses the lowest and the highest bits.
        ((hash >> 32) as usize % SHARDS, hash)
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn find(&self, key: impl Hash, is: impl Fn(&T) -> bool) -> Option<&T> {
        if self.is_empty() {
            return None;
        }
        let (shard, hash) = self.locate(key);
        self.shards[shard].find(hash, |(held, item)| *held == hash && is(item)).map(|(_, item)| item)
    }

    pub fn find_mut(&mut self, key: impl Hash, is: impl Fn(&T) -> bool) -> Option<&mut T> {
        let (shard, hash) = self.locate(key);
        self.shards[shard].find_mut(hash, |(held, item)| *held == hash && is(item)).map(|(_, item)| item)
    }

    /// The key must not be in the table.
    pub fn insert(&mut self, key: impl Hash, item: T) {
        let (shard, hash) = self.locate(key);
        self.shards[shard].insert_unique(hash, (hash, item), |(hash, _)| *hash);
        self.len += 1;
    }

    pub fn remove(&mut self, key: impl Hash, is: impl Fn(&T) -> bool) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let (shard, hash) = self.locate(key);
        let shard = &mut self.shards[shard];
        let ((_, item), _) = shard.find_entry(hash, |(held, item)| *held == hash && is(item)).ok()?.remove();
        self.len -= 1;
        Self::shrink(shard);
        Some(item)
    }

    /// Any number names a shard.
    pub fn remove_in_shard(&mut self, shard: usize, goes: impl Fn(&T) -> bool) -> Vec<T> {
        let shard = &mut self.shards[shard % SHARDS];
        let gone: Vec<T> = shard.extract_if(|(_, item)| goes(item)).map(|(_, item)| item).collect();
        self.len -= gone.len();
        Self::shrink(shard);
        gone
    }

    fn shrink(shard: &mut HashTable<(u64, T)>) {
        if shard.capacity() > KEPT_CAPACITY.max(shard.len() * 8) {
            shard.shrink_to(shard.len() * 2, |(hash, _)| *hash);
        }
    }

    pub fn bytes(&self) -> usize {
        table_bytes(&self.shards)
    }

    pub fn into_scrap(self) -> Scrap<T> {
        Scrap(self.shards)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.shards.iter_mut().flatten().map(|(_, item)| item)
    }
}

fn table_bytes<T>(shards: &[HashTable<T>]) -> usize {
    size_of_val(shards) + shards.iter().map(HashTable::allocation_size).sum::<usize>()
}

/// A table that is no longer needed, to be freed a shard at a time.
#[derive(Default)]
pub struct Scrap<T>(Vec<HashTable<(u64, T)>>);

impl<T> Scrap<T> {
    pub fn bytes(&self) -> usize {
        table_bytes(&self.0)
    }

    pub fn free_some(&mut self) {
        self.0.pop();
    }
}

/// A map from byte strings, which can also find those that a key starts with.
pub struct NameMap<V> {
    hasher: Hasher,
    items: Shards<(Rc<[u8]>, V)>,
    /// How many names have each length. A prefix search probes once a length.
    lengths: BTreeMap<usize, usize>,
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self { hasher: Hasher::with_seed(fastrand::u64(..)), items: Shards::default(), lengths: BTreeMap::new() }
    }
}

impl<V> NameMap<V> {
    fn hash(&self, name: &[u8]) -> u64 {
        PrefixHasher::new(&self.hasher, name).up_to(name.len())
    }

    pub fn get(&self, name: &[u8]) -> Option<&V> {
        self.find(self.hash(name), name)
    }

    fn find(&self, hash: u64, name: &[u8]) -> Option<&V> {
        self.items.find(hash, |(held, _)| **held == *name).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, name: &[u8]) -> Option<&mut V> {
        self.items.find_mut(self.hash(name), |(held, _)| **held == *name).map(|(_, value)| value)
    }

    /// The name must not be in the map.
    pub fn insert(&mut self, name: &Rc<[u8]>, value: V) {
        *self.lengths.entry(name.len()).or_default() += 1;
        self.items.insert(self.hash(name), (name.clone(), value));
    }

    pub fn remove(&mut self, name: &[u8]) -> Option<V> {
        let (_, value) = self.items.remove(self.hash(name), |(held, _)| **held == *name)?;
        match self.lengths.get_mut(&name.len()) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.lengths.remove(&name.len())),
        }
        Some(value)
    }

    /// The values whose name `key` starts with, shortest name first.
    pub fn prefixes_of<'m>(&'m self, key: &'m [u8]) -> impl Iterator<Item = &'m V> {
        let mut hasher = PrefixHasher::new(&self.hasher, key);
        self.lengths
            .range(..=key.len())
            .filter_map(move |(length, _)| self.find(hasher.up_to(*length), &key[..*length]))
    }
}
