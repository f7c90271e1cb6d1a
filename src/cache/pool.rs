//! Load limits. A slot is counted for as long as something owns it, so none can leak.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::types::{OwnedKey, Token};

#[derive(Default)]
pub struct Pool {
    pub limit: Cell<u64>,
    used: Cell<u64>,
    /// Keys that wait for a slot, by the ticket of the waiter that would load.
    pub queue: RefCell<BTreeMap<Token, OwnedKey>>,
}

impl Pool {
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

    pub fn take(&mut self, pool: &Rc<Pool>) -> Rc<Slot> {
        self.taken(pool).unwrap_or_else(|| {
            pool.used.set(pool.used.get() + 1);
            let slot = Rc::new(Slot(pool.clone()));
            self.0.insert(Rc::as_ptr(pool), Rc::downgrade(&slot));
            slot
        })
    }
}
