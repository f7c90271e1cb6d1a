//! The table of leases, and every way that one ends.
//!
//! A lease is *running* until its time is up, then *run out* for `remember-ms`, in which it can still write.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::cache::Cache;
use crate::cache::loads::key_loads::KeyLoads;
use crate::cache::loads::shares::{Class, Shares};
use crate::cache::loads::slots::Slot;
use crate::cache::stats::{Counter, PolicyStats};
use crate::cache::types::{ClientId, Epoch, Floor, Group, Instant, Key, OwnedKey, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// Runs out when its connection closes.
    Bound,
    /// `LEASE 0`: run out from the start, and not expected back.
    FenceOnly,
}

pub struct Lease {
    pub key: OwnedKey,
    pub group: Group,
    pub kind: Kind,
    pub client: ClientId,
    pub granted_at: Instant,
    /// When it runs out or, once it has, when it is forgotten.
    pub deadline: Instant,
    pub seen: Epoch,
    /// What the key demanded at the grant. The key may forget it before the load ends.
    pub floor: Floor,
    pub slots: [Option<Rc<Slot>>; 3],
    pub stats: Rc<PolicyStats>,
}

#[derive(Default)]
pub struct Leases {
    pub running: BTreeMap<Token, Lease>,
    pub run_out: BTreeMap<Token, Lease>,
    pub shares: Shares,
    deadlines: BTreeSet<(Instant, Token)>,
    bound: BTreeSet<(ClientId, Token)>,
}

impl Leases {
    pub fn count(&self) -> usize {
        self.running.len() + self.run_out.len()
    }

    pub fn bytes(&self) -> usize {
        self.count() * 2 * size_of::<(Token, Lease, Instant, [Token; 3])>()
    }

    pub fn get(&self, token: Token) -> Option<&Lease> {
        self.running.get(&token).or_else(|| self.run_out.get(&token))
    }

    /// A token is good only for its key, and only until it is forgotten.
    pub fn is_known(&self, token: Token, key: Key<'_>, remember: u64, now: Instant) -> bool {
        let running = self.running.get(&token).map(|lease| (lease, lease.deadline + remember));
        let found = running.or_else(|| self.run_out.get(&token).map(|lease| (lease, lease.deadline)));
        found.is_some_and(|(lease, forgotten_at)| lease.key.borrow() == key && now < forgotten_at)
    }

    pub fn next_deadline(&self) -> Option<(Instant, Token)> {
        self.deadlines.first().copied()
    }

    /// The purge epoch at the earliest grant that can still be written.
    pub fn oldest_epoch(&self) -> Option<Epoch> {
        [&self.running, &self.run_out]
            .into_iter()
            .filter_map(|leases| leases.values().next())
            .map(|lease| lease.seen)
            .min()
    }

    pub fn first_bound_to(&self, client: ClientId) -> Option<Token> {
        self.bound.range((client, Token(0))..).next().filter(|(owner, _)| *owner == client).map(|(_, token)| *token)
    }

    pub fn add(&mut self, token: Token, lease: Lease, line: &mut KeyLoads) {
        lease.stats.count(Counter::Granted);
        line.leases.push_newest(token);
        self.deadlines.insert((lease.deadline, token));
        if lease.kind == Kind::FenceOnly {
            self.shares.add(lease.group, Class::FenceOnly, token);
            self.run_out.insert(token, lease);
            return;
        }
        if lease.kind == Kind::Bound {
            self.bound.insert((lease.client, token));
        }
        lease.stats.count(Counter::Running);
        line.running.push_newest(token);
        self.shares.add(lease.group, Class::Running, token);
        self.running.insert(token, lease);
    }

    pub fn extend(&mut self, token: Token, until: Instant) {
        if let Some(lease) = self.running.get_mut(&token) {
            self.deadlines.remove(&(lease.deadline, token));
            lease.deadline = until;
            self.deadlines.insert((until, token));
        }
    }
}

impl Cache {
    /// Takes a lease out of the running, and hands its load slots on.
    fn stop_running(&mut self, token: Token, line: &mut KeyLoads) -> Option<Lease> {
        let mut lease = self.leases.running.remove(&token)?;
        line.running.remove(token);
        self.leases.shares.remove(lease.group, Class::Running, token);
        self.leases.deadlines.remove(&(lease.deadline, token));
        if lease.kind == Kind::Bound {
            self.leases.bound.remove(&(lease.client, token));
        }
        lease.stats.add(Counter::Running, -1);
        for slot in lease.slots.iter_mut().filter_map(Option::take) {
            let pool = slot.pool();
            drop(slot);
            self.offer_slot(&pool);
        }
        Some(lease)
    }

    /// `why` is `RanOut` or `Disconnected`.
    pub(in crate::cache) fn run_out(&mut self, token: Token, line: &mut KeyLoads, why: Counter, now: Instant) {
        let Some(mut lease) = self.stop_running(token, line) else { return };
        lease.stats.count(why);
        lease.stats.count(Counter::Overdue);
        lease.deadline = lease.deadline.min(now) + self.settings.remember;
        self.leases.deadlines.insert((lease.deadline, token));
        self.leases.shares.add(lease.group, Class::Overdue, token);
        self.leases.run_out.insert(token, lease);
    }

    pub(in crate::cache) fn end_lease(&mut self, token: Token, line: &mut KeyLoads, how: Counter) -> Option<Lease> {
        let lease = self.stop_running(token, line).or_else(|| {
            let lease = self.leases.run_out.remove(&token)?;
            self.leases.deadlines.remove(&(lease.deadline, token));
            let class = if lease.kind == Kind::FenceOnly { Class::FenceOnly } else { Class::Overdue };
            self.leases.shares.remove(lease.group, class, token);
            if class == Class::Overdue {
                lease.stats.add(Counter::Overdue, -1);
            }
            Some(lease)
        })?;
        line.leases.remove(token);
        lease.stats.count(how);
        Some(lease)
    }

    /// Does something to a lease from outside a visit to its key, and has the key's waiters looked at.
    pub(in crate::cache) fn with_lease(
        &mut self,
        token: Token,
        now: Instant,
        work: impl FnOnce(&mut Self, &mut KeyLoads),
    ) -> Option<OwnedKey> {
        let key = self.leases.get(token)?.key.clone();
        self.with_line(&key, now, |cache, line| {
            work(cache, line);
            cache.schedule_waiters(&key, line);
        });
        Some(key)
    }

    /// Ends a lease without its holder. The entry that stood for it is tidied later.
    pub fn revoke(&mut self, token: Token, how: Counter, now: Instant) {
        if let Some(key) = self.with_lease(token, now, |cache, line| drop(cache.end_lease(token, line, how))) {
            self.tasks.clean_up(key);
        }
    }
}
