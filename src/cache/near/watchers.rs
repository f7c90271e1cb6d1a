//! The watchers, their news and their polls.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::rc::Rc;

use super::news::{Item, News, Purged};
use super::syncs::{Delivery, Syncs};
use super::{NEAR_LEASE, NearWakeup};
use crate::cache::error::{Code, Error, Result, refuse};
use crate::cache::limits;
use crate::cache::types::{ClientId, Db, Instant, Millis};

/// Two of these, and their round trips, must fit into a lease.
const LONGEST_POLL: Millis = 100;
/// News that no writer waits for is sent this often, so that a stream of it cannot keep every watcher polling flat out.
/// Idle polls end on the same beat, and share a timer.
const BEAT: Millis = 10;
/// What a watcher is not told of its lease, for the drift and rounding of two clocks.
const MARGIN: Millis = 20;
const FORGOTTEN_AFTER: Millis = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatcherId(pub u64);

#[derive(Clone, Copy)]
pub struct Poll {
    pub client: ClientId,
    pub came_at: Instant,
    pub renews_from: Instant,
}

impl Poll {
    fn due_at(&self) -> Instant {
        Instant((self.came_at.0 + LONGEST_POLL) / BEAT * BEAT)
    }
}

/// The answer to a poll.
pub struct Polled {
    /// From when the poll was sent.
    pub lease: Millis,
    pub news: News,
}

/// Who a watcher is.
#[derive(Default)]
pub struct Owner {
    /// Whether its user may read every key.
    pub sees_all: bool,
    pub address: String,
    pub name: Box<[u8]>,
}

pub struct Status<'a> {
    pub owner: &'a Owner,
    pub client: ClientId,
    pub idle: Millis,
    pub lease_left: Millis,
    pub is_behind: bool,
}

struct Watcher {
    db: Db,
    owner: Owner,
    last_poll: Poll,
    is_waiting: bool,
    answers: u64,
    lease_ends: Instant,
    /// When the last of its copies ends, and the last of those with tags.
    holds_until: Instant,
    holds_tags_until: Instant,
    news: News,
    unsent: Option<Delivery>,
    sent: Option<Delivery>,
}

/// What all watchers' news comes to.
#[derive(Default)]
struct Totals {
    bytes: usize,
    resets: u64,
}

impl Watcher {
    fn tell(&mut self, id: WatcherId, item: &Item<'_>, totals: &mut Totals, syncs: &mut Syncs) {
        let (others, dropped_all) = (totals.bytes - self.news.bytes, self.news.drops_all);
        self.news.add(item, limits::NEWS_BYTES.min(limits::ALL_NEWS_BYTES - others));
        totals.bytes = others + self.news.bytes;
        totals.resets += u64::from(self.news.drops_all && !dropped_all);
        self.unsent.get_or_insert_with(|| syncs.begin(id, self.lease_ends));
    }

    fn answer(&mut self, totals: &mut Totals) -> Polled {
        let ends = self.last_poll.renews_from + NEAR_LEASE;
        (self.is_waiting, self.answers, self.lease_ends) = (false, self.answers + 1, self.lease_ends.max(ends));
        self.sent = self.unsent.take();
        totals.bytes -= self.news.bytes;
        Polled { lease: ends.since(self.last_poll.came_at + MARGIN), news: mem::take(&mut self.news) }
    }
}

#[derive(Default)]
pub struct Watchers {
    all: BTreeMap<WatcherId, Watcher>,
    waiting: BTreeSet<(Instant, WatcherId)>,
    /// Deliveries up to this one go out as soon as there is a poll to answer.
    hurried: Delivery,
    next_beat: Instant,
    totals: Totals,
    pub woken: Vec<NearWakeup>,
}

pub fn no_watcher(why: &str) -> Error {
    Error::Coded(Code::NoWatcher, format!("{why}: drop its copies, and start again with NEAR OPEN"))
}

impl Watchers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn bytes(&self) -> usize {
        self.totals.bytes + self.len() * (2 * size_of::<(WatcherId, Watcher)>() + limits::WATCHER_NAME_BYTES)
    }

    pub fn owner(&self, id: WatcherId) -> Option<&Owner> {
        self.all.get(&id).map(|watcher| &watcher.owner)
    }

    pub fn resets(&self) -> u64 {
        self.totals.resets
    }

    pub fn open(&mut self, id: WatcherId, db: Db, owner: Owner, client: ClientId, now: Instant) -> Result<()> {
        if self.len() >= limits::WATCHERS {
            refuse!(MaxWatchers: "the server already has the limit of {} watchers", limits::WATCHERS);
        }
        let watcher = Watcher {
            db,
            owner,
            last_poll: Poll { client, came_at: now, renews_from: Instant::NEVER_SET },
            is_waiting: false,
            answers: 0,
            lease_ends: Instant::NEVER_SET,
            holds_until: Instant::NEVER_SET,
            holds_tags_until: Instant::NEVER_SET,
            news: News::default(),
            unsent: None,
            sent: None,
        };
        self.all.insert(id, watcher);
        Ok(())
    }

    /// `None` if it may not have one.
    pub fn expect_copy(&mut self, id: WatcherId, db: Db, until: Instant, has_tags: bool) -> Option<()> {
        let watcher = self.all.get_mut(&id).filter(|watcher| watcher.db == db)?;
        watcher.holds_until = watcher.holds_until.max(until);
        if has_tags {
            watcher.holds_tags_until = watcher.holds_tags_until.max(until);
        }
        Some(())
    }

    pub fn tell_key(&mut self, id: WatcherId, name: &Rc<[u8]>, syncs: &mut Syncs) {
        if let Some(watcher) = self.all.get_mut(&id) {
            watcher.tell(id, &Item::Key(name), &mut self.totals, syncs);
        }
    }

    pub fn tell_purge(&mut self, purged: Purged, syncs: &mut Syncs, now: Instant) {
        let (has_prefixes, bytes, purged) = (!purged.prefixes.is_empty(), purged.bytes(), Rc::new(purged));
        for (id, watcher) in &mut self.all {
            if now < if has_prefixes { watcher.holds_until } else { watcher.holds_tags_until } {
                // The prefix may be another user's.
                let item =
                    if has_prefixes && !watcher.owner.sees_all { Item::DropAll } else { Item::Purge(&purged, bytes) };
                watcher.tell(*id, &item, &mut self.totals, syncs);
            }
        }
    }

    pub fn tell_drop_all(&mut self, db: Option<Db>, syncs: &mut Syncs) {
        for (id, watcher) in self.all.iter_mut().filter(|(_, watcher)| db.is_none_or(|db| db == watcher.db)) {
            watcher.tell(*id, &Item::DropAll, &mut self.totals, syncs);
        }
    }

    pub fn poll(
        &mut self,
        id: WatcherId,
        applied: u64,
        poll: Poll,
        may_wait: bool,
        syncs: &mut Syncs,
    ) -> Result<Option<Polled>> {
        let watcher = self.all.get_mut(&id).ok_or_else(|| no_watcher("the watcher is not known here"))?;
        // Libraries send a command again when its connection breaks, and the lost answer may have had news.
        if watcher.is_waiting || applied != watcher.answers {
            return Err(no_watcher("the watcher's polls are out of step"));
        }
        syncs.confirm(watcher.sent.take());
        watcher.last_poll = poll;
        if !may_wait || applied == 0 || watcher.unsent.is_some_and(|unsent| unsent <= self.hurried) {
            return Ok(Some(watcher.answer(&mut self.totals)));
        }
        watcher.is_waiting = true;
        self.waiting.insert((poll.due_at(), id));
        Ok(None)
    }

    fn answer_if_waiting(&mut self, id: WatcherId) {
        if let Some(watcher) = self.all.get_mut(&id).filter(|watcher| watcher.is_waiting) {
            self.waiting.remove(&(watcher.last_poll.due_at(), id));
            self.woken.push(NearWakeup::Poll(watcher.last_poll.client, id, Ok(watcher.answer(&mut self.totals))));
        }
    }

    /// Sends all the news so far.
    pub fn hurry(&mut self, syncs: &Syncs, now: Instant) {
        if self.hurried < syncs.latest() {
            syncs.watchers_after(self.hurried).for_each(|id| self.answer_if_waiting(id));
            (self.hurried, self.next_beat) = (syncs.latest(), now + BEAT);
        }
    }

    /// Does one thing that is due, and says whether there may be more.
    pub fn step(&mut self, syncs: &Syncs, now: Instant) -> bool {
        if self.next_beat <= now {
            self.hurry(syncs, now);
        }
        let due = self.waiting.first().copied().filter(|(at, _)| *at <= now);
        due.inspect(|(_, id)| self.answer_if_waiting(*id)).is_some()
    }

    pub fn next_deadline(&self, syncs: &Syncs) -> Option<Instant> {
        let beat = (self.hurried < syncs.latest()).then_some(self.next_beat);
        self.waiting.first().map(|(at, _)| *at).into_iter().chain(beat).min()
    }

    fn remove(&mut self, id: WatcherId) -> Option<Watcher> {
        let watcher = self.all.remove(&id)?;
        self.totals.bytes -= watcher.news.bytes;
        if watcher.is_waiting {
            self.waiting.remove(&(watcher.last_poll.due_at(), id));
            self.woken.push(NearWakeup::Poll(watcher.last_poll.client, id, Err(no_watcher("the watcher has ended"))));
        }
        Some(watcher)
    }

    /// Says whether there was such a watcher. It has stopped using its copies, which is as good as confirming.
    pub fn close(&mut self, id: WatcherId, syncs: &mut Syncs) -> bool {
        self.remove(id).map(|watcher| [watcher.sent, watcher.unsent].map(|delivery| syncs.confirm(delivery))).is_some()
    }

    /// Their deliveries are left to run out.
    pub fn forget_all(&mut self) {
        while let Some((&id, _)) = self.all.first_key_value() {
            self.remove(id);
        }
    }

    /// Their leases are long over.
    pub fn forget_idle(&mut self, now: Instant) {
        let is_idle = |watcher: &Watcher| !watcher.is_waiting && watcher.last_poll.came_at + FORGOTTEN_AFTER <= now;
        let idle: Vec<_> = self.all.iter().filter(|(_, watcher)| is_idle(watcher)).map(|(id, _)| *id).collect();
        idle.into_iter().for_each(|id| drop(self.remove(id)));
    }

    pub fn list(&self, db: Db, now: Instant) -> impl Iterator<Item = Status<'_>> {
        self.all.values().filter(move |watcher| watcher.db == db).map(move |watcher| Status {
            owner: &watcher.owner,
            client: watcher.last_poll.client,
            idle: now.since(watcher.last_poll.came_at),
            lease_left: watcher.lease_ends.since(now),
            is_behind: watcher.sent.or(watcher.unsent).is_some(),
        })
    }
}
