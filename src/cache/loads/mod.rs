//! Loads in progress: leases, the readers that wait for them, back-offs, and the slots that limit them.
//!
//! They are one machine, and only this folder sees its fields. It keeps these true:
//! - A lease or waiter is in its key's state exactly while it is in its table and that table's indexes.
//! - A key's state is in the table only while something is going on, and always with the timer that it needs.
//! - A freed slot is offered to the next key in its queue.
//!
//! It cannot open a key. Whatever needs one opened, such as giving a waiter its turn, it lists as `due`.

mod due;
mod key_loads;
mod leases;
mod shares;
mod slots;
mod timers;
mod waited;
mod waiters;

use std::collections::BTreeSet;

pub use key_loads::KeyLoads;
pub use leases::{Ending, Grant, Load};
pub use slots::{Batch, Limits, Need, Pool};
pub use waiters::{Waiter, Wakeup};

use crate::cache::Settings;
use crate::cache::purge::Purge;
use crate::cache::types::{ClientId, Db, Instant, Key, OwnedKey};

#[derive(Default)]
pub struct Loads {
    keys: key_loads::Table,
    leases: leases::Leases,
    waiters: waiters::Waiters,
    waited: waited::Waited,
    default_pools: slots::DefaultPools,
    /// The ends of back-offs and open spells, and for waiters the end of a hold or the stall of their pool.
    timers: BTreeSet<(Instant, OwnedKey)>,
    /// Connections that have closed, and whose BOUND leases still run.
    closed: BTreeSet<ClientId>,
    due: due::Due,
}

impl Loads {
    pub fn bytes(&self) -> usize {
        self.leases.bytes() + self.keys.bytes() + self.waiters.bytes()
    }

    /// The next key whose waiters need a visit.
    pub fn next_to_serve(&mut self) -> Option<OwnedKey> {
        self.due.next_to_serve(&self.waited)
    }

    /// The next key whose entry may have stood only for a lease that is gone.
    pub fn next_to_clean_up(&mut self) -> Option<OwnedKey> {
        self.due.next_to_clean_up()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn schedule_all_waiters(&mut self) {
        if !self.waiters.is_empty() {
            self.due.serve_all();
        }
    }

    /// A purge fences the loads that some waiters stand behind.
    pub fn purged(&mut self, purge: &Purge<'_>) {
        self.waited.matching(purge).for_each(|key| self.due.serve(key.clone()));
    }

    /// The key's entry has been replaced or removed from outside. Says whether it has waiters to serve.
    pub fn entry_changed(&mut self, key: Key<'_>) -> bool {
        let has_waiters = self.has_waiters_on(key);
        if has_waiters {
            self.keys.mark_new_value(key);
            self.due.serve(key.into());
        }
        has_waiters
    }

    /// The entries that stood for these databases' leases are now in the other.
    pub fn swapped(&mut self, dbs: [Db; 2]) {
        self.keys.fence_all_in(dbs);
        self.schedule_all_waiters();
    }

    pub fn disconnected(&mut self, client: ClientId) {
        if self.leases.first_bound_to(client).is_some() {
            self.closed.insert(client);
        }
    }

    /// A replica has no leases or waiters.
    pub fn demoted(&mut self, now: Instant) {
        for key in self.waited.keys().cloned().collect::<Vec<_>>() {
            self.dismiss_waiters(&key, &Ok(()), now);
        }
        while let Some((_, token)) = self.leases.next_deadline() {
            self.revoke(token, Ending::Demoted, now);
        }
    }

    /// When `step` next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        if !self.closed.is_empty() {
            return Some(Instant::NEVER_SET);
        }
        let lease = self.leases.next_deadline().map(|(at, _)| at);
        if self.waiters.is_empty() && self.timers.is_empty() {
            return lease;
        }
        let waiter = self.waiters.next_deadline().map(|(at, _)| at);
        [lease, waiter, self.timers.first().map(|(at, _)| *at)].into_iter().flatten().min()
    }

    /// Does one thing of constant cost that is due, and says whether there was one.
    pub fn step(&mut self, settings: &Settings, now: Instant) -> bool {
        self.run_out_one_closed(settings, now)
            || self.time_out_one_waiter(now)
            || self.fire_due_timer(now)
            || self.pass_lease_deadline(settings, now)
            || self.trim_one(settings, now)
    }

    /// Forgets one lease, back-off or open spell if there are too many.
    fn trim_one(&mut self, settings: &Settings, now: Instant) -> bool {
        /// With `maxmemory` set, they may take this fraction of it.
        const SHARE_OF_MAXMEMORY: usize = 8;
        let bytes = self.leases.bytes() + self.keys.bytes();
        let is_too_big = settings.maxmemory.is_some_and(|most| bytes > most / SHARE_OF_MAXMEMORY);
        let (timers, leases) = (self.timers.len(), self.tokens());
        if timers > settings.max_leases || (is_too_big && timers > leases) {
            self.fire_timer(now);
            return true;
        }
        let expendable = (is_too_big || leases > settings.max_leases).then(|| self.leases.most_expendable());
        expendable.flatten().inspect(|token| self.revoke(*token, Ending::Evicted, now)).is_some()
    }
}
