//! Hash maps that never pause the server for long, and that give their memory back.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

const SHARDS: usize = 32;
/// A shard this small is not worth shrinking.
const KEPT_CAPACITY: usize = 16;

/// A table in shards, so that a resize moves only a small part of it.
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

    pub fn find(&self, key: impl Hash, is: impl Fn(&T) -> bool) -> Option<&T> {
        if self.is_empty() {
            return None;
        }
        let (shard, hash) = self.locate(key);
        self.shards[shard].find(hash, |(_, item)| is(item)).map(|(_, item)| item)
    }

    pub fn find_mut(&mut self, key: impl Hash, is: impl Fn(&T) -> bool) -> Option<&mut T> {
        let (shard, hash) = self.locate(key);
        self.shards[shard].find_mut(hash, |(_, item)| is(item)).map(|(_, item)| item)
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
        let ((_, item), _) = shard.find_entry(hash, |(_, item)| is(item)).ok()?.remove();
        self.len -= 1;
        if shard.capacity() > KEPT_CAPACITY.max(shard.len() * 8) {
            shard.shrink_to(shard.len() * 2, |(hash, _)| *hash);
        }
        Some(item)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.shards.iter_mut().flatten().map(|(_, item)| item)
    }
}

/// A map from byte strings, which can also find those that a key starts with.
pub struct NameMap<V> {
    items: Shards<(Rc<[u8]>, V)>,
    /// How many names have each length. A prefix search probes once a length.
    lengths: BTreeMap<usize, usize>,
}

impl<V> Default for NameMap<V> {
    fn default() -> Self {
        Self { items: Shards::default(), lengths: BTreeMap::new() }
    }
}

impl<V> NameMap<V> {
    pub fn get(&self, name: &[u8]) -> Option<&V> {
        self.items.find(name, |(held, _)| **held == *name).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, name: &[u8]) -> Option<&mut V> {
        self.items.find_mut(name, |(held, _)| **held == *name).map(|(_, value)| value)
    }

    /// The name must not be in the map.
    pub fn insert(&mut self, name: &Rc<[u8]>, value: V) {
        *self.lengths.entry(name.len()).or_default() += 1;
        self.items.insert(&**name, (name.clone(), value));
    }

    pub fn remove(&mut self, name: &[u8]) -> Option<V> {
        let (_, value) = self.items.remove(name, |(held, _)| **held == *name)?;
        match self.lengths.get_mut(&name.len()) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.lengths.remove(&name.len())),
        }
        Some(value)
    }

    /// The values whose name `key` starts with, longest name first.
    pub fn prefixes_of<'m>(&'m self, key: &[u8]) -> impl Iterator<Item = &'m V> {
        self.lengths.range(..=key.len()).rev().filter_map(|(length, _)| self.get(&key[..*length]))
    }
}
