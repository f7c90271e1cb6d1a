//! What is going on at one key, outside its entry: leases, waiters and a back-off.
//!
//! A line outlives its entry, so that a load can still answer waiters after DEL or eviction. Fencing is a watermark,
//! and so costs the same for any number of leases.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::cache::Cache;
use crate::cache::loads::slots::Pool;
use crate::cache::maps::Shards;
use crate::cache::types::{Epoch, Floor, Instant, Key, OwnedKey, Token};

/// A set that allocates nothing for its usual single member.
#[derive(Default)]
pub struct TokenSet {
    newest: Option<Token>,
    older: BTreeSet<Token>,
}

impl TokenSet {
    pub fn newest(&self) -> Option<Token> {
        self.newest
    }

    pub fn count(&self) -> usize {
        self.older.len() + usize::from(self.newest.is_some())
    }

    pub fn push_newest(&mut self, token: Token) {
        self.older.extend(self.newest.replace(token));
    }

    pub fn remove(&mut self, token: Token) {
        if self.newest == Some(token) {
            self.newest = self.older.pop_last();
        } else {
            self.older.remove(&token);
        }
    }
}

#[derive(Default)]
pub struct KeyLoads {
    /// Every lease that has not ended.
    pub leases: TokenSet,
    /// Those that have not run out either.
    pub running: TokenSet,
    pub fenced_through: Token,
    /// Loads up to this one are stored as stale.
    pub softened_through: Token,
    /// An announced version, and the last load that it binds.
    pub binding: (Floor, Token),
    /// The entry must stand until then, or a DEL would find nothing and fence nothing.
    pub leases_need_entry_until: Instant,
    pub backoff_until: Instant,
    /// A hard purge after this one ends the back-off.
    pub backoff_seen: Epoch,
    /// Tickets, oldest first.
    pub waiters: BTreeSet<Token>,
    /// The stored value may suit a waiter that has not looked at it.
    pub has_new_value: bool,
    /// When a hold runs out, which fences the load that waiters stand behind.
    pub next_hold_end: Option<Instant>,
    pub queued: Option<(Rc<Pool>, Token)>,
    alarm: Option<(Instant, Token)>,
}

impl KeyLoads {
    /// Only the newest running lease can be live: another is granted only once it is not.
    pub fn live(&self) -> Option<Token> {
        self.running.newest().filter(|token| *token > self.fenced_through)
    }

    pub fn has_unfenced_leases(&self) -> bool {
        self.leases.newest() > Some(self.fenced_through)
    }

    pub fn fence_through(&mut self, token: Token) {
        self.fenced_through = self.fenced_through.max(token);
    }

    pub fn fence(&mut self) {
        self.fence_through(self.leases.newest().unwrap_or_default());
        self.binding = Default::default();
    }

    pub fn soften(&mut self) {
        self.softened_through = self.leases.newest().unwrap_or_default();
    }

    pub fn needs_entry_until(&self) -> Instant {
        if self.has_unfenced_leases() { self.leases_need_entry_until } else { Instant::NEVER_SET }
    }

    fn is_idle(&self) -> bool {
        self.leases.newest().is_none() && self.waiters.is_empty() && self.alarm.is_none()
    }
}

#[derive(Default)]
pub struct Lines {
    table: Shards<(OwnedKey, Box<KeyLoads>)>,
    /// The ends of back-offs, and for waiters the end of a hold or the stall of their pool.
    pub alarms: BTreeMap<(Instant, Token), OwnedKey>,
    pub bytes: usize,
}

impl Lines {
    fn bytes_of(key: &OwnedKey) -> usize {
        size_of::<KeyLoads>() + 4 * size_of::<OwnedKey>() + key.name.len()
    }

    pub fn get(&self, key: Key<'_>) -> Option<&KeyLoads> {
        self.table.find(key, |(held, _)| held.borrow() == key).map(|(_, line)| &**line)
    }

    pub fn get_mut(&mut self, key: Key<'_>) -> Option<&mut KeyLoads> {
        self.table.find_mut(key, |(held, _)| held.borrow() == key).map(|(_, line)| &mut **line)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut (OwnedKey, Box<KeyLoads>)> {
        self.table.iter_mut()
    }

    /// A line is worked on outside the table, then handed to `Cache::put_back`.
    pub fn take(&mut self, key: Key<'_>) -> Option<(OwnedKey, Box<KeyLoads>)> {
        let (key, line) = self.table.remove(key, |(held, _)| held.borrow() == key)?;
        self.bytes -= Self::bytes_of(&key);
        Some((key, line))
    }
}

impl Cache {
    pub(in crate::cache) fn with_line<T>(
        &mut self,
        key: &OwnedKey,
        now: Instant,
        work: impl FnOnce(&mut Self, &mut KeyLoads) -> T,
    ) -> T {
        let mut line = self.lines.take(key.borrow()).map(|(_, line)| line).unwrap_or_default();
        let result = work(self, &mut line);
        self.put_back(key, line, now);
        result
    }

    /// Puts a line back with the right alarm, or drops it if nothing is going on.
    pub(in crate::cache) fn put_back(&mut self, key: &OwnedKey, mut line: Box<KeyLoads>, now: Instant) {
        let mut ring_at = Some(line.backoff_until).filter(|until| *until > now);
        if !line.waiters.is_empty() {
            let stall = line.queued.as_ref().and_then(|(pool, _)| pool.stalls_at());
            ring_at = ring_at.or(line.next_hold_end.into_iter().chain(stall).filter(|at| *at > now).min());
        } else {
            self.waited.remove(key);
            self.set_queue_place(key, &mut line, None);
        }
        if ring_at != line.alarm.map(|(at, _)| at) {
            if let Some(alarm) = line.alarm {
                self.lines.alarms.remove(&alarm);
            }
            line.alarm = ring_at.map(|at| (at, self.next_token(now)));
            self.lines.alarms.extend(line.alarm.map(|alarm| (alarm, key.clone())));
        }
        if !line.is_idle() {
            self.lines.bytes += Lines::bytes_of(key);
            self.lines.table.insert(key.borrow(), (key.clone(), line));
        }
    }

    /// Rings the earliest alarm. One that a cap rings early wakes nobody, or the visit would only set it again.
    pub(in crate::cache) fn ring_alarm(&mut self, now: Instant) {
        let Some(((at, _), key)) = self.lines.alarms.pop_first() else { return };
        self.with_line(&key, now, |cache, line| {
            line.alarm = None;
            line.backoff_until = Instant::NEVER_SET;
            line.next_hold_end = None;
            if at <= now {
                cache.schedule_waiters(&key, line);
            }
        });
    }

    pub(in crate::cache) fn set_queue_place(
        &mut self,
        key: &OwnedKey,
        line: &mut KeyLoads,
        place: Option<(Rc<Pool>, Token)>,
    ) {
        let left = line.queued.take();
        if let Some((pool, ticket)) = &left {
            pool.queue.borrow_mut().remove(ticket);
        }
        if let Some((pool, ticket)) = &place {
            pool.queue.borrow_mut().insert(*ticket, key.clone());
        }
        line.queued = place;
        if let Some((pool, _)) = left {
            self.offer_slot(&pool);
        }
    }

    pub(in crate::cache) fn offer_slot(&mut self, pool: &Pool) {
        if let Some(key) = pool.next_in_turn() {
            self.tasks.serve(key);
        }
    }

    /// Has the line's waiters served soon, from a place that cannot open their key.
    pub(in crate::cache) fn schedule_waiters(&mut self, key: &OwnedKey, line: &KeyLoads) {
        if !line.waiters.is_empty() {
            self.tasks.serve(key.clone());
        }
    }
}
