//! Blocked readers, and the three rules that answer them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

use crate::cache::Cache;
use crate::cache::error::Result;
use crate::cache::loads::key_loads::KeyLoads;
use crate::cache::loads::slots::Batch;
use crate::cache::stats::{Counter, PolicyStats};
use crate::cache::types::{ClientId, Instant, Millis, OwnedKey, Token, Version};
use crate::cache::visit::Visit;
use crate::cache::visit::read::{Answer, ReadOptions, Reader, Status};

/// An answer for a blocked client. Those woken together share one copy of the value.
pub type Wakeup = (ClientId, Result<Answer<Rc<[u8]>>>);

struct Waiter {
    key: OwnedKey,
    options: ReadOptions,
    client: ClientId,
    needs: Option<Version>,
    deadline: Instant,
    stats: Rc<PolicyStats>,
}

#[derive(Default)]
pub struct Waiters {
    by_ticket: BTreeMap<Token, Waiter>,
    by_client: BTreeMap<ClientId, Token>,
    deadlines: BTreeSet<(Instant, Token)>,
    pub woken: Vec<Wakeup>,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.by_ticket.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.by_ticket.len() * 2 * size_of::<(Waiter, [Token; 6])>()
    }

    pub fn next_deadline(&self) -> Option<(Instant, ClientId)> {
        self.deadlines.first().map(|(deadline, ticket)| (*deadline, self.by_ticket[ticket].client))
    }

    fn remove(&mut self, ticket: Token, line: &mut KeyLoads) -> Option<Waiter> {
        line.waiters.remove(&ticket);
        let waiter = self.by_ticket.remove(&ticket)?;
        self.by_client.remove(&waiter.client);
        self.deadlines.remove(&(waiter.deadline, ticket));
        waiter.stats.add(Counter::Waiters, -1);
        Some(waiter)
    }

    pub fn wake(&mut self, ticket: Token, line: &mut KeyLoads, answer: Result<Answer<Rc<[u8]>>>) {
        if let Some(waiter) = self.remove(ticket, line) {
            if let Ok(answer) = &answer {
                waiter.stats.count(answer.status.counter());
            }
            self.woken.push((waiter.client, answer));
        }
    }
}

impl Cache {
    /// Takes a client out of its queue, and gives the answer for one that has waited in vain.
    pub fn stop_waiting(&mut self, client: ClientId, now: Instant) -> Option<Answer<Rc<[u8]>>> {
        let ticket = *self.waiters.by_client.get(&client)?;
        let key = self.waiters.by_ticket[&ticket].key.clone();
        self.with_line(&key, now, |cache, line| {
            let status = line.queued.as_ref().map_or(Status::Wait, |(pool, _)| pool.refusal());
            cache.waiters.remove(ticket, line)?.stats.count(status.counter());
            if line.queued.as_ref().is_some_and(|(_, queued)| *queued == ticket) {
                cache.schedule_waiters(&key, line);
            }
            Some(Answer::bare(status))
        })
    }

    /// Answers a key's waiters when the key cannot be visited. `Ok` has them ask again.
    pub fn dismiss_waiters(&mut self, key: &OwnedKey, why: &Result<()>, now: Instant) {
        self.with_line(key, now, |cache, line| {
            while let Some(ticket) = line.waiters.first().copied() {
                cache.waiters.wake(ticket, line, why.clone().map(|()| Answer::bare(Status::Wait)));
            }
        });
    }
}

impl Visit<'_, '_> {
    pub(in crate::cache) fn enqueue(&mut self, options: &ReadOptions, client: ClientId, patience: Millis) {
        let ticket = self.cache.next_token(self.now);
        let waiter = Waiter {
            key: self.owned_key(),
            options: *options,
            client,
            needs: options.min_version.max(self.entry.version()),
            deadline: self.now + patience,
            stats: self.policy.stats.clone(),
        };
        waiter.stats.count(Counter::Blocked);
        waiter.stats.count(Counter::Waiters);
        self.line.waiters.insert(ticket);
        let waiters = &mut self.cache.waiters;
        waiters.by_client.insert(client, ticket);
        waiters.deadlines.insert((waiter.deadline, ticket));
        waiters.by_ticket.insert(ticket, waiter);
    }

    /// Rule 2: a load's result answers those who came before its grant, whether or not it is stored.
    pub(in crate::cache) fn hand_over(&mut self, load: Token, result: Answer<&[u8]>) {
        let waiters = &mut self.cache.waiters;
        let is_satisfied = |ticket: &Token| waiters.by_ticket[ticket].needs <= result.version;
        let satisfied: Vec<Token> = self.line.waiters.range(..load).copied().filter(is_satisfied).collect();
        let mut copy = None;
        for ticket in satisfied {
            waiters.wake(ticket, &mut self.line, Ok(result.shared(&mut copy)));
        }
    }

    /// Rules 1 and 3.
    pub(in crate::cache) fn serve_waiters(&mut self) {
        if self.line.waiters.is_empty() {
            return;
        }
        let mut copy = None;
        let nobody_waits = self.is_backing_off() || self.policy.bypass;
        if std::mem::take(&mut self.line.has_new_value) || nobody_waits {
            // With nothing stored, a pass over all of them would find nothing.
            let to_look =
                if nobody_waits || self.entry.value.is_some() { self.line.waiters.clone() } else { BTreeSet::new() };
            for ticket in to_look {
                let options = self.cache.waiters.by_ticket[&ticket].options;
                if nobody_waits || self.acceptable(&options).is_some() {
                    self.serve(ticket, &mut copy);
                }
            }
        }

        let mut place = None;
        while self.line.live().is_none() {
            let covered_through = self.line.running.newest().unwrap_or_default();
            let Some(&ticket) = self.line.waiters.range((Excluded(covered_through), Unbounded)).next() else { break };
            if !self.serve(ticket, &mut copy) {
                place = self.full_pool.take().map(|pool| (pool, ticket));
                break;
            }
        }
        let key = self.owned_key();
        self.cache.set_queue_place(&key, &mut self.line, place);
    }

    /// Answers a waiter as a new read would be, unless that read would block.
    fn serve(&mut self, ticket: Token, copy: &mut Option<Rc<[u8]>>) -> bool {
        let Waiter { options, client, .. } = self.cache.waiters.by_ticket[&ticket];
        let answer =
            self.decide(&mut Reader { options: &options, client, ticket: Some(ticket), batch: &mut Batch::default() });
        let is_answered = !answer.as_ref().is_ok_and(|answer| self.is_worth_waiting_out(answer));
        if is_answered {
            self.cache.waiters.wake(ticket, &mut self.line, answer.map(|answer| answer.shared(copy)));
        }
        is_answered
    }
}
