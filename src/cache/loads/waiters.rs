//! The table of blocked readers. Which of them is answered, and with what, is decided in `visit::serve`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use super::Loads;
use super::key_loads::KeyLoads;
use crate::cache::answer::{Answer, ReadOptions, Status};
use crate::cache::error::Result;
use crate::cache::stats::{Counter, PolicyStats};
use crate::cache::types::{ClientId, Instant, OwnedKey, Token, Version};

/// An answer for a blocked client. Those woken together share one copy of the value.
pub type Wakeup = (ClientId, Result<Answer<Rc<[u8]>>>);

pub struct Waiter {
    pub options: ReadOptions,
    pub client: ClientId,
    /// The lowest version of a load's result that it may be handed.
    pub needs: Option<Version>,
    pub deadline: Instant,
    pub stats: Rc<PolicyStats>,
}

#[derive(Default)]
pub(super) struct Waiters {
    by_ticket: BTreeMap<Token, Waiter>,
    by_client: BTreeMap<ClientId, (Token, OwnedKey)>,
    deadlines: BTreeSet<(Instant, Token)>,
    woken: Vec<Wakeup>,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.by_ticket.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.by_ticket.len() * 2 * size_of::<(Waiter, [OwnedKey; 2], [Token; 8])>()
    }

    pub fn next_deadline(&self) -> Option<(Instant, Token)> {
        self.deadlines.first().copied()
    }

    /// Counts its answer, if it has one.
    fn remove(&mut self, loads: &mut KeyLoads<'_>, ticket: Token, status: Option<Status>) -> Option<ClientId> {
        loads.state.waiters.remove(&ticket);
        let waiter = self.by_ticket.remove(&ticket)?;
        self.by_client.remove(&waiter.client);
        self.deadlines.remove(&(waiter.deadline, ticket));
        waiter.stats.add(Counter::Waiters, -1);
        status.into_iter().for_each(|status| waiter.stats.count(status.counter()));
        Some(waiter.client)
    }
}

impl KeyLoads<'_> {
    /// Oldest first.
    pub fn tickets(&self) -> impl Iterator<Item = Token> {
        self.state.waiters.iter().copied()
    }

    /// The oldest waiter that no running load will answer, unless a lease is live. At an open key, the oldest of all.
    pub fn next_to_load(&self, now: Instant) -> Option<Token> {
        if self.is_open(now) {
            return self.tickets().next();
        }
        let covered_through = self.state.running.newest().unwrap_or_default();
        self.state
            .waiters
            .range((Excluded(covered_through), Unbounded))
            .next()
            .copied()
            .filter(|_| self.live().is_none())
    }
}

impl Loads {
    pub fn waiter(&self, ticket: Token) -> &Waiter {
        &self.waiters.by_ticket[&ticket]
    }

    pub fn add_waiter(&mut self, loads: &mut KeyLoads<'_>, ticket: Token, waiter: Waiter) {
        waiter.stats.count(Counter::Blocked);
        waiter.stats.count(Counter::Waiters);
        loads.state.waiters.insert(ticket);
        self.waiters.by_client.insert(waiter.client, (ticket, loads.owned_key()));
        self.waiters.deadlines.insert((waiter.deadline, ticket));
        self.waiters.by_ticket.insert(ticket, waiter);
    }

    pub fn wake(&mut self, loads: &mut KeyLoads<'_>, ticket: Token, answer: Result<Answer<Rc<[u8]>>>) {
        let status = answer.as_ref().ok().map(|answer| answer.status);
        if let Some(client) = self.waiters.remove(loads, ticket, status) {
            self.waiters.woken.push((client, answer));
        }
    }

    /// The answers for blocked clients since the last call.
    pub fn take_woken(&mut self) -> Vec<Wakeup> {
        std::mem::take(&mut self.waiters.woken)
    }

    /// Takes a client out of its queue, and gives the answer for one that has waited in vain.
    pub fn stop_waiting(&mut self, client: ClientId, now: Instant) -> Option<Answer<Rc<[u8]>>> {
        let (ticket, key) = self.waiters.by_client.get(&client)?.clone();
        self.with_key(&key, now, |all, loads| {
            let status = loads.state.queued.as_ref().map_or(Status::Wait, |(pool, _)| pool.refusal());
            all.waiters.remove(loads, ticket, Some(status))?;
            if loads.state.queued.as_ref().is_some_and(|(_, queued)| *queued == ticket) {
                all.schedule_waiters(loads);
            }
            Some(Answer::bare(status))
        })
    }

    pub(super) fn time_out_one_waiter(&mut self, now: Instant) -> bool {
        let Some((_, ticket)) = self.waiters.next_deadline().filter(|(at, _)| *at <= now) else { return false };
        let client = self.waiter(ticket).client;
        let answer = self.stop_waiting(client, now);
        self.waiters.woken.extend(answer.map(|answer| (client, Ok(answer))));
        true
    }

    /// Answers a key's waiters when the key cannot be visited. `Ok` has them ask again.
    pub fn dismiss_waiters(&mut self, key: &OwnedKey, why: &Result<()>, now: Instant) {
        self.with_key(key, now, |all, loads| {
            while let Some(ticket) = loads.state.waiters.first().copied() {
                all.wake(loads, ticket, why.clone().map(|()| Answer::bare(Status::Wait)));
            }
        });
    }

    /// Has the key's waiters served soon.
    pub(super) fn schedule_waiters(&mut self, loads: &mut KeyLoads<'_>) {
        if loads.has_waiters() {
            self.due.serve(loads.owned_key());
        }
    }
}
