//! Load limits. A slot is counted for as long as something owns it, so none can leak.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use crate::cache::types::{Group, Instant, Millis, OwnedKey, Token};
use crate::cache::visit::read::Status;

/// Full for this long with no slot changing hands, a pool's loads may be stuck, or waiting for readers in its queue.
const STALL: Millis = 5000;

#[derive(Default)]
pub struct Pool {
    pub limit: Cell<u64>,
    is_for_refreshes: bool,
    used: Cell<u64>,
    last_taken: Cell<Instant>,
    /// Keys that wait for a slot, by the ticket of the waiter that would load.
    pub queue: RefCell<BTreeMap<Token, OwnedKey>>,
}

impl Pool {
    pub fn for_refreshes(limit: u64) -> Rc<Self> {
        Rc::new(Self { limit: limit.into(), is_for_refreshes: true, ..Self::default() })
    }

    /// What a reader with no value is told when it is full. Only `max-loads` is a reason to fail a request.
    pub fn refusal(&self) -> Status {
        if self.is_for_refreshes { Status::Wait } else { Status::Unavailable }
    }

    /// When a pool of refreshes stops holding up readers who have no value, unless a slot is taken before.
    pub fn stalls_at(&self) -> Option<Instant> {
        self.is_for_refreshes.then(|| self.last_taken.get() + STALL)
    }

    /// Whether their turn may never come. It never does where refreshes are switched off.
    pub fn is_stalled(&self, now: Instant) -> bool {
        self.limit.get() == 0 || (!self.has_room() && self.stalls_at().is_some_and(|at| at <= now))
    }

    fn has_room(&self) -> bool {
        self.used.get() < self.limit.get()
    }

    /// Nobody passes an earlier ticket, and a caller without one passes nobody.
    fn admits(&self, ticket: Option<Token>) -> bool {
        let queue = self.queue.borrow();
        self.has_room()
            && queue.first_key_value().is_none_or(|(first, _)| ticket.is_some_and(|ticket| ticket <= *first))
    }

    /// The key whose turn it is, if there is room for it.
    pub fn next_in_turn(&self) -> Option<OwnedKey> {
        self.queue.borrow().first_key_value().filter(|_| self.has_room()).map(|(_, key)| key.clone())
    }
}

/// A pool of refreshes for each group that has one running or queued.
#[derive(Default)]
pub struct GroupPools {
    pools: BTreeMap<Group, Weak<Pool>>,
    prune_at: usize,
}

impl GroupPools {
    pub fn of(&mut self, group: Group, limit: u64) -> Rc<Pool> {
        self.pools.get(&group).and_then(Weak::upgrade).unwrap_or_else(|| {
            if self.pools.len() >= self.prune_at {
                self.pools.retain(|_, pool| pool.strong_count() > 0);
                self.prune_at = 2 * self.pools.len() + 8;
            }
            let pool = Pool::for_refreshes(limit);
            self.pools.insert(group, Rc::downgrade(&pool));
            pool
        })
    }
}

pub struct Slot(Rc<Pool>);

impl Slot {
    pub fn pool(&self) -> Rc<Pool> {
        self.0.clone()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.used.set(self.0.used.get() - 1);
    }
}

/// The slots that one command has taken. Its leases share them.
#[derive(Default)]
pub struct Batch(BTreeMap<*const Pool, Weak<Slot>>);

impl Batch {
    fn taken(&self, pool: &Rc<Pool>) -> Option<Rc<Slot>> {
        self.0.get(&Rc::as_ptr(pool))?.upgrade()
    }

    pub fn is_admitted(&self, pool: &Rc<Pool>, ticket: Option<Token>) -> bool {
        pool.admits(ticket) || self.taken(pool).is_some()
    }

    pub fn take(&mut self, pool: &Rc<Pool>, now: Instant) -> Rc<Slot> {
        self.taken(pool).unwrap_or_else(|| {
            pool.used.set(pool.used.get() + 1);
            pool.last_taken.set(now);
            let slot = Rc::new(Slot(pool.clone()));
            self.0.insert(Rc::as_ptr(pool), Rc::downgrade(&slot));
            slot
        })
    }
}
