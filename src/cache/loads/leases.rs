//! The table of leases, and every way that one starts and ends.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Loads;
use super::key_loads::KeyLoads;
use super::shares::{Shares, Stage};
use super::slots::Slots;
use crate::cache::Settings;
use crate::cache::stats::{Counter, PolicyStats};
use crate::cache::types::{ClientId, Epoch, Floor, Group, Instant, Key, Millis, OwnedKey, Strength, Token};

/// An entry outlasts its leases by this much, so that we remove it, a slice at a time. The server would expire a
/// flood of them in pauses of up to 25 ms.
const TIME_TO_CLEAN_UP: Millis = 3000;

/// How a token ends. Until then it can write, even if its lease has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By SET or SETNULL, whatever the reply.
    Written,
    /// By RELEASE, or because its waiter left before hearing of it.
    Released,
    Failed,
    /// Nobody ended it within `remember-ms` of running out.
    Forgotten,
    /// The table was full.
    Evicted,
    /// The server became a replica.
    Demoted,
}

impl Ending {
    fn counter(self) -> Counter {
        match self {
            Self::Written => Counter::Written,
            Self::Released => Counter::Released,
            Self::Failed => Counter::Failed,
            Self::Forgotten => Counter::Forgotten,
            Self::Evicted => Counter::Evicted,
            Self::Demoted => Counter::Demoted,
        }
    }
}

/// Why a lease runs out, and so stops making others wait.
#[derive(Clone, Copy)]
enum Lapse {
    TimeUp,
    Disconnected,
}

/// What a write-back is judged by.
pub struct Load {
    pub granted_at: Instant,
    pub seen: Epoch,
    /// What the key demanded at the grant. The key may forget it before the load ends.
    pub floor: Floor,
    pub stats: Rc<PolicyStats>,
}

pub struct Grant {
    pub token: Token,
    pub load: Load,
    pub group: Group,
    pub client: ClientId,
    /// With 0 it has run out from the start, and is not expected back.
    pub length: Millis,
    /// It runs out when its connection closes.
    pub is_bound: bool,
    pub slots: Slots,
}

struct Lease {
    key: OwnedKey,
    load: Load,
    group: Group,
    client: ClientId,
    is_bound: bool,
    stage: Stage,
    /// When it runs out or, once it has, when it is forgotten.
    deadline: Instant,
    slots: Slots,
}

/// What INSPECT and LEASES show of a lease.
pub struct LeaseView<'a> {
    pub key: Key<'a>,
    pub client: ClientId,
    pub granted_at: Instant,
    pub deadline: Instant,
}

impl Lease {
    fn view(&self) -> LeaseView<'_> {
        LeaseView {
            key: self.key.borrow(),
            client: self.client,
            granted_at: self.load.granted_at,
            deadline: self.deadline,
        }
    }

    fn gauge(&self) -> Option<Counter> {
        match self.stage {
            Stage::Running => Some(Counter::Running),
            Stage::Overdue => Some(Counter::Overdue),
            Stage::FenceOnly => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Leases {
    by_token: BTreeMap<Token, Box<Lease>>,
    deadlines: BTreeSet<(Instant, Token)>,
    /// Those that are running and BOUND.
    bound: BTreeSet<(ClientId, Token)>,
    shares: Shares,
}

impl Leases {
    pub fn bytes(&self) -> usize {
        self.by_token.len() * (size_of::<Lease>() + 2 * size_of::<[Token; 6]>())
    }

    pub fn next_deadline(&self) -> Option<(Instant, Token)> {
        self.deadlines.first().copied()
    }

    pub fn most_expendable(&self) -> Option<Token> {
        self.shares.most_expendable()
    }

    pub fn first_bound_to(&self, client: ClientId) -> Option<Token> {
        self.bound.range((client, Token(0))..).next().filter(|(owner, _)| *owner == client).map(|(_, token)| *token)
    }

    /// A lease is changed only outside the table, so that the indexes and gauges cannot disagree with it.
    fn insert(&mut self, token: Token, lease: Box<Lease>) {
        self.deadlines.insert((lease.deadline, token));
        self.shares.add(lease.group, lease.stage, token);
        if lease.is_bound && lease.stage == Stage::Running {
            self.bound.insert((lease.client, token));
        }
        lease.gauge().into_iter().for_each(|gauge| lease.load.stats.add(gauge, 1));
        self.by_token.insert(token, lease);
    }

    fn remove(&mut self, token: Token) -> Option<Box<Lease>> {
        let lease = self.by_token.remove(&token)?;
        self.deadlines.remove(&(lease.deadline, token));
        self.shares.remove(lease.group, lease.stage, token);
        if lease.is_bound {
            self.bound.remove(&(lease.client, token));
        }
        lease.gauge().into_iter().for_each(|gauge| lease.load.stats.add(gauge, -1));
        Some(lease)
    }
}

impl KeyLoads<'_> {
    fn keep_entry_for(&mut self, runs_until: Instant, settings: &Settings) {
        let until = runs_until + settings.remember + TIME_TO_CLEAN_UP;
        self.state.leases_need_entry_until = self.needs_entry_until().max(until);
    }
}

impl Loads {
    pub fn tokens(&self) -> usize {
        self.leases.by_token.len()
    }

    pub fn lease(&self, token: Token) -> Option<LeaseView<'_>> {
        self.leases.by_token.get(&token).map(|lease| lease.view())
    }

    /// Those that somebody is expected to end, oldest first.
    pub fn unfinished(&self) -> impl Iterator<Item = LeaseView<'_>> {
        self.leases.by_token.values().filter(|lease| lease.stage != Stage::FenceOnly).map(|lease| lease.view())
    }

    /// The purge epoch at the earliest grant that can still be written.
    pub fn oldest_epoch(&self) -> Option<Epoch> {
        self.leases.by_token.values().next().map(|lease| lease.load.seen)
    }

    pub fn grant(&mut self, loads: &mut KeyLoads<'_>, grant: Grant, settings: &Settings) {
        let Grant { token, load, group, client, length, is_bound, slots } = grant;
        let runs_until = load.granted_at + length;
        loads.keep_entry_for(runs_until, settings);
        loads.state.leases.push_newest(token);
        let (stage, deadline) = if length == 0 {
            (Stage::FenceOnly, runs_until + settings.remember)
        } else {
            loads.state.running.push_newest(token);
            (Stage::Running, runs_until)
        };
        load.stats.count(Counter::Granted);
        let lease = Lease { key: loads.owned_key(), load, group, client, is_bound, stage, deadline, slots };
        self.leases.insert(token, Box::new(lease));
    }

    /// Whether it is a lease of this key, and has not run out. The timer may be late for any but the key's newest.
    pub fn is_running(&self, loads: &KeyLoads<'_>, token: Token, now: Instant) -> bool {
        loads.state.running.contains(token) && now < self.leases.by_token[&token].deadline
    }

    pub fn is_live(&self, loads: &KeyLoads<'_>, token: Token, now: Instant) -> bool {
        self.is_running(loads, token, now) && loads.overtaken(token) != Some(Strength::Hard)
    }

    /// For a lease that is running.
    pub fn extend(&mut self, loads: &mut KeyLoads<'_>, token: Token, until: Instant, settings: &Settings) {
        let Some(mut lease) = self.leases.remove(token) else { return };
        lease.deadline = until;
        self.leases.insert(token, lease);
        loads.keep_entry_for(until, settings);
    }

    /// A token is good only for its own key, and only until it is forgotten.
    #[inline]
    pub fn load(&self, loads: &KeyLoads<'_>, token: Token, settings: &Settings, now: Instant) -> Option<&Load> {
        let lease = self.leases.by_token.get(&token).filter(|lease| lease.key.borrow() == loads.key)?;
        let forgotten_at = lease.deadline + if lease.stage == Stage::Running { settings.remember } else { 0 };
        (now < forgotten_at).then_some(&lease.load)
    }

    /// Ends a token for its holder.
    pub fn end(
        &mut self,
        loads: &mut KeyLoads<'_>,
        token: Token,
        ending: Ending,
        settings: &Settings,
        now: Instant,
    ) -> Option<Load> {
        self.load(loads, token, settings, now)?;
        self.remove_lease(loads, token, ending)
    }

    /// Ends a token without its holder. The entry that stood for it is cleaned up later.
    pub fn revoke(&mut self, token: Token, ending: Ending, now: Instant) {
        if let Some(key) = self.with_lease(token, now, |all, loads| drop(all.remove_lease(loads, token, ending))) {
            self.due.clean_up(key);
        }
    }

    fn remove_lease(&mut self, loads: &mut KeyLoads<'_>, token: Token, ending: Ending) -> Option<Load> {
        let Lease { load, slots, .. } = *self.leases.remove(token)?;
        loads.state.leases.remove(token);
        loads.state.running.remove(token);
        self.hand_on(slots);
        load.stats.count(ending.counter());
        Some(load)
    }

    fn run_out(&mut self, loads: &mut KeyLoads<'_>, token: Token, lapse: Lapse, settings: &Settings, now: Instant) {
        let Some(mut lease) = self.leases.remove(token) else { return };
        loads.state.running.remove(token);
        self.hand_on(std::mem::take(&mut lease.slots));
        lease.load.stats.count(match lapse {
            Lapse::TimeUp => Counter::RanOut,
            Lapse::Disconnected => Counter::Disconnected,
        });
        (lease.stage, lease.deadline) = (Stage::Overdue, lease.deadline.min(now) + settings.remember);
        self.leases.insert(token, lease);
    }

    /// For the key's own leases, which may be further down the list of deadlines.
    pub(super) fn run_out_due(&mut self, loads: &mut KeyLoads<'_>, settings: &Settings, now: Instant) {
        while let Some(token) = loads.state.running.newest().filter(|token| self.leases.by_token[token].deadline <= now)
        {
            self.run_out(loads, token, Lapse::TimeUp, settings, now);
        }
    }

    /// Acts on the earliest deadline if it has come, and says whether it had.
    #[inline]
    pub(super) fn pass_lease_deadline(&mut self, settings: &Settings, now: Instant) -> bool {
        let Some((_, token)) = self.leases.next_deadline().filter(|(at, _)| *at <= now) else { return false };
        if self.leases.by_token[&token].stage == Stage::Running {
            self.with_lease(token, now, |all, loads| all.run_out(loads, token, Lapse::TimeUp, settings, now));
        } else {
            self.revoke(token, Ending::Forgotten, now);
        }
        true
    }

    pub(super) fn run_out_one_closed(&mut self, settings: &Settings, now: Instant) -> bool {
        let Some(&client) = self.closed.first() else { return false };
        if let Some(token) = self.leases.first_bound_to(client) {
            self.with_lease(token, now, |all, loads| all.run_out(loads, token, Lapse::Disconnected, settings, now));
        } else {
            self.closed.remove(&client);
        }
        true
    }

    /// Does something to a lease from outside a visit to its key, and has the key's waiters looked at.
    fn with_lease(
        &mut self,
        token: Token,
        now: Instant,
        work: impl FnOnce(&mut Self, &mut KeyLoads<'_>),
    ) -> Option<OwnedKey> {
        let key = self.leases.by_token.get(&token)?.key.clone();
        self.with_key(&key, now, |all, loads| {
            work(all, loads);
            all.schedule_waiters(loads);
        });
        Some(key)
    }
}
