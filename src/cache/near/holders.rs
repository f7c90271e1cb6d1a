//! Which watchers may hold a copy of each key. Keys go by a 64-bit hash, and a collision only sends needless news.

use super::WatcherId;
use crate::cache::limits;
use crate::cache::maps::Shards;
use crate::cache::types::{Instant, Key};

const SHARE_OF_MAXMEMORY: usize = 16;
/// With the table's empty places, just after it has grown.
const A_KEY: usize = 5 * size_of::<(u64, Held)>() / 2;

pub fn most_bytes(maxmemory: Option<usize>) -> usize {
    maxmemory.map_or(usize::MAX, |most| most / SHARE_OF_MAXMEMORY).min(limits::HOLDER_BYTES)
}

#[derive(Clone, Copy)]
pub struct Holder {
    pub watcher: WatcherId,
    pub until: Instant,
}

struct Held {
    /// In order of watcher.
    holders: Vec<Holder>,
    /// The latest of theirs, so that expiry need not look at them.
    until: Instant,
}

impl Held {
    fn bytes(&self) -> usize {
        A_KEY + self.holders.capacity() * size_of::<Holder>()
    }

    fn add(&mut self, holder: Holder, has_room: bool, now: Instant) -> bool {
        let find = |holders: &[Holder]| holders.binary_search_by_key(&holder.watcher, |held| held.watcher);
        if let Ok(place) = find(&self.holders) {
            self.holders[place].until = holder.until.max(self.holders[place].until);
        } else {
            if self.holders.len() == self.holders.capacity() {
                self.holders.retain(|held| now < held.until);
            }
            if self.holders.len() == self.holders.capacity() && !has_room {
                return false;
            }
            self.holders.insert(find(&self.holders).unwrap_or_else(|place| place), holder);
        }
        self.until = self.until.max(holder.until);
        true
    }
}

#[derive(Default)]
pub struct Holders {
    table: Shards<Held>,
    bytes: usize,
    next_shard: usize,
}

impl Holders {
    pub fn keys(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Says whether there was room. A full table refuses copies, which costs less than ending those that it has.
    pub fn note(
        &mut self,
        key: Key<'_>,
        watcher: WatcherId,
        until: Instant,
        maxmemory: Option<usize>,
        now: Instant,
    ) -> bool {
        let (holder, has_room) = (Holder { watcher, until }, self.bytes < most_bytes(maxmemory));
        if let Some(held) = self.table.find_mut(key, |_| true) {
            let before = held.bytes();
            let is_noted = held.add(holder, has_room, now);
            self.bytes += held.bytes() - before;
            return is_noted;
        }
        if has_room {
            let held = Held { holders: vec![holder], until };
            self.bytes += held.bytes();
            self.table.insert(key, held);
        }
        has_room
    }

    #[inline]
    pub fn take(&mut self, key: Key<'_>) -> Option<Vec<Holder>> {
        let held = self.table.remove(key, |_| true)?;
        self.bytes -= held.bytes();
        Some(held.holders)
    }

    pub fn expire_some(&mut self, now: Instant) {
        self.next_shard = self.next_shard.wrapping_add(1);
        let gone = self.table.remove_in_shard(self.next_shard, |held| held.until <= now);
        self.bytes -= gone.iter().map(Held::bytes).sum::<usize>();
    }
}
