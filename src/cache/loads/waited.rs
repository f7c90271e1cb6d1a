//! The keys that have waiters, by name and by tag, so that a purge looks only at those that it hits.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::rc::Rc;

use crate::cache::entry::Tags;
use crate::cache::maps::Hasher;
use crate::cache::purge::Purge;
use crate::cache::types::{Db, OwnedKey};

#[derive(Default)]
pub struct Waited {
    hasher: Hasher,
    /// With the hashes of their values' tags.
    by_name: BTreeMap<OwnedKey, Vec<u64>>,
    by_tag: BTreeSet<(u64, OwnedKey)>,
}

/// The first of all keys that start with this.
fn first_with(prefix: &[u8]) -> OwnedKey {
    OwnedKey { name: Rc::from(prefix), db: Db(i32::MIN) }
}

impl Waited {
    pub fn keys(&self) -> impl Iterator<Item = &OwnedKey> {
        self.by_name.keys()
    }

    pub fn insert(&mut self, key: &OwnedKey, tags: Tags<'_>) {
        let tags: Vec<u64> = tags.iter().map(|tag| self.hasher.hash_one(tag)).collect();
        if self.by_name.get(key) != Some(&tags) {
            self.remove(key);
            self.by_tag.extend(tags.iter().map(|tag| (*tag, key.clone())));
            self.by_name.insert(key.clone(), tags);
        }
    }

    pub fn remove(&mut self, key: &OwnedKey) {
        for tag in self.by_name.remove(key).unwrap_or_default() {
            self.by_tag.remove(&(tag, key.clone()));
        }
    }

    pub fn matching<'w>(&'w self, purge: &'w Purge<'_>) -> impl Iterator<Item = &'w OwnedKey> {
        let by_tag = purge.tags.iter().filter(|_| !self.by_tag.is_empty()).flat_map(|tag| {
            let hash = self.hasher.hash_one(tag);
            self.by_tag.range((hash, first_with(&[]))..).take_while(move |(tag, _)| *tag == hash).map(|(_, key)| key)
        });
        let by_prefix = purge.prefixes.iter().filter(|_| !self.by_name.is_empty()).flat_map(|prefix| {
            self.by_name.range(first_with(prefix)..).map(|(key, _)| key).take_while(|key| key.name.starts_with(prefix))
        });
        by_tag.chain(by_prefix)
    }
}
