//! Unconfirmed news, and the writers that wait for it.
//!
//! All the news in one answer was made under one lease, so it is one *delivery*, with one deadline. Deliveries are
//! numbered as they begin, and a writer waits for those up to the latest. So only the oldest ever needs watching.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use super::{NEAR_LEASE, NearWakeup, WatcherId};
use crate::cache::types::{ClientId, Instant, Millis, Token};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delivery(u64);

type Waiter = (ClientId, Token);

#[derive(Default)]
pub struct Syncs {
    /// Each with the end of the lease in which its watcher may still use what it ends.
    unconfirmed: BTreeMap<Delivery, (WatcherId, Instant)>,
    latest: Delivery,
    last_deadline: Instant,
    for_news: VecDeque<(Delivery, Waiter)>,
    for_lease: VecDeque<(Instant, Waiter)>,
    pub woken: Vec<NearWakeup>,
    pub waits: u64,
    pub waits_expired: u64,
    pub takeover_waits: u64,
    /// The last watcher whose lease a writer had to wait out.
    pub waited_out: Option<WatcherId>,
}

impl Syncs {
    pub fn begin(&mut self, watcher: WatcherId, deadline: Instant) -> Delivery {
        self.latest.0 += 1;
        self.last_deadline = self.last_deadline.max(deadline);
        self.unconfirmed.insert(self.latest, (watcher, deadline));
        self.latest
    }

    /// `settle` must follow.
    pub fn confirm(&mut self, delivery: Option<Delivery>) {
        delivery.map(|delivery| self.unconfirmed.remove(&delivery));
    }

    pub fn latest(&self) -> Delivery {
        self.latest
    }

    pub fn watchers_after(&self, delivery: Delivery) -> impl Iterator<Item = WatcherId> {
        self.unconfirmed.range((Excluded(delivery), Unbounded)).map(|(_, (watcher, _))| *watcher)
    }

    /// Gives the longest that the wait can be. `settle` must come first.
    pub fn await_news(&mut self, waiter: Option<Waiter>, now: Instant) -> Millis {
        if self.unconfirmed.is_empty() {
            return 0;
        }
        self.waits += u64::from(waiter.is_some());
        self.for_news.extend(waiter.map(|waiter| (self.latest, waiter)));
        // A whole lease means a takeover. A watcher stops well before its end.
        self.last_deadline.since(now).min(NEAR_LEASE - 1)
    }

    pub fn await_lease(&mut self, waiter: Option<Waiter>, now: Instant) -> Millis {
        self.takeover_waits += 1;
        self.for_lease.extend(waiter.map(|waiter| (now + NEAR_LEASE, waiter)));
        NEAR_LEASE
    }

    /// Wakes the writers that have nothing left to wait for.
    pub fn settle(&mut self, now: Instant) {
        self.wake_confirmed();
        let before = self.woken.len();
        while let Some(oldest) = self.unconfirmed.first_entry().filter(|oldest| oldest.get().1 <= now) {
            let (delivery, (watcher, _)) = oldest.remove_entry();
            if self.for_news.back().is_some_and(|(through, _)| delivery <= *through) {
                self.waited_out = Some(watcher);
            }
        }
        self.wake_confirmed();
        self.waits_expired += (self.woken.len() - before) as u64;
        while let Some(&(_, (client, ticket))) = self.for_lease.front().filter(|(until, _)| *until <= now) {
            self.for_lease.pop_front();
            self.woken.push(NearWakeup::Sync(client, ticket));
        }
    }

    fn wake_confirmed(&mut self) {
        let is_clear = |through| self.unconfirmed.first_key_value().is_none_or(|(oldest, _)| through < *oldest);
        while let Some(&(_, (client, ticket))) = self.for_news.front().filter(|(through, _)| is_clear(*through)) {
            self.for_news.pop_front();
            self.woken.push(NearWakeup::Sync(client, ticket));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let oldest = self.for_news.front().and_then(|_| self.unconfirmed.first_key_value());
        oldest.map(|(_, (_, deadline))| *deadline).into_iter().chain(self.for_lease.front().map(|(at, _)| *at)).min()
    }

    /// Gives back what a crowd of writers took.
    pub fn shrink(&mut self) {
        self.for_news.shrink_to_fit();
        self.for_lease.shrink_to_fit();
    }
}
