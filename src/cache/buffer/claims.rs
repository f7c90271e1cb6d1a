//! Workers that are blocked in BUFCLAIM.

use std::collections::{BTreeMap, BTreeSet};

use super::{BatchName, Buffer, Page};
use crate::cache::Cache;
use crate::cache::error::Result;
use crate::cache::types::{ClientId, Instant, Key, Millis, OwnedKey, Token};

/// Nothing says that RESTORE or RENAME has put a buffer into a key, or that its slot has moved.
const LOOK_EVERY: Millis = 500;

pub type Claimed = Result<Option<(BatchName, Page)>>;

pub struct Claimer {
    pub client: ClientId,
    pub lease: Millis,
    pub deadline: Instant,
}

#[derive(Default)]
struct Queue {
    tickets: BTreeSet<Token>,
    look_at: Instant,
}

#[derive(Default)]
pub struct Claims {
    claimers: BTreeMap<Token, (OwnedKey, Claimer)>,
    queues: BTreeMap<OwnedKey, Queue>,
    looks: BTreeSet<(Instant, OwnedKey)>,
    deadlines: BTreeSet<(Instant, Token)>,
    woken: Vec<(ClientId, Token, Claimed)>,
}

impl Claims {
    pub fn wait(&mut self, key: Key<'_>, ticket: Token, claimer: Claimer, now: Instant) {
        let key = OwnedKey::from(key);
        self.deadlines.insert((claimer.deadline, ticket));
        self.queues.entry(key.clone()).or_default().tickets.insert(ticket);
        self.look_at(&key, now);
        self.claimers.insert(ticket, (key, claimer));
    }

    fn look_at(&mut self, key: &OwnedKey, at: Instant) {
        if let Some(queue) = self.queues.get_mut(key) {
            self.looks.remove(&(std::mem::replace(&mut queue.look_at, at), key.clone()));
            self.looks.insert((at, key.clone()));
        }
    }

    /// The key may have a page to hand out.
    pub fn look_now(&mut self, key: Key<'_>, now: Instant) {
        if !self.queues.is_empty() {
            self.look_at(&key.into(), now);
        }
    }

    pub fn leave(&mut self, ticket: Token) -> Option<Claimer> {
        let (key, claimer) = self.claimers.remove(&ticket)?;
        self.deadlines.remove(&(claimer.deadline, ticket));
        let queue = self.queues.get_mut(&key)?;
        queue.tickets.remove(&ticket);
        if queue.tickets.is_empty() {
            self.looks.remove(&(queue.look_at, key.clone()));
            self.queues.remove(&key);
        }
        Some(claimer)
    }

    fn wake(&mut self, ticket: Token, claimed: Claimed) {
        let client = self.leave(ticket).map(|claimer| claimer.client);
        self.woken.extend(client.map(|client| (client, ticket, claimed)));
    }

    fn first(&self, key: &OwnedKey) -> Option<Token> {
        self.queues.get(key)?.tickets.first().copied()
    }

    /// Answers all of a key's workers with no batch, or with an error.
    pub fn dismiss(&mut self, key: &OwnedKey, why: &Result<()>) {
        while let Some(ticket) = self.first(key) {
            self.wake(ticket, why.clone().map(|()| None));
        }
    }

    /// Times one worker out, and says whether there was one.
    pub(in crate::cache) fn step(&mut self, now: Instant) -> bool {
        let due = self.deadlines.first().copied().filter(|(deadline, _)| *deadline <= now);
        due.map(|(_, ticket)| self.wake(ticket, Ok(None))).is_some()
    }

    pub(in crate::cache) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(in crate::cache) fn next_look(&self) -> Option<&(Instant, OwnedKey)> {
        self.looks.first()
    }

    #[inline]
    pub fn take_woken(&mut self) -> Vec<(ClientId, Token, Claimed)> {
        std::mem::take(&mut self.woken)
    }
}

impl Cache {
    /// Hands the key's first page to its first worker, if it can.
    pub fn serve_claims(&mut self, key: &OwnedKey, mut buffer: Option<&mut Buffer>, now: Instant) {
        if let (Some(ticket), Some(buffer)) = (self.buffers.claims.first(key), &mut buffer) {
            let lease = self.buffers.claims.claimers[&ticket].1.lease;
            if let Some((batch, page)) = self.claim(buffer, lease, now) {
                self.buffers.claims.wake(ticket, Ok(Some((batch, page.clone()))));
            }
        }
        let lease_ends = buffer.and_then(|buffer| self.out_until(buffer));
        self.buffers.claims.look_at(key, lease_ends.map_or(now + LOOK_EVERY, |ends| ends.min(now + LOOK_EVERY)));
    }
}
