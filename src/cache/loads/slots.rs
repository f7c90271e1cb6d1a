//! Load limits. A slot is counted for as long as something owns it, so none can leak.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::Loads;
use super::key_loads::{KeyLoads, State};
use crate::cache::answer::Status;
use crate::cache::types::{Group, Instant, Millis, OwnedKey, Token};

/// Full for this long with no slot changing hands, a pool's loads may be stuck, or waiting for readers in its queue.
const STALL: Millis = 5000;

/// Where no policy sets `max-refreshes`.
const REFRESHES_A_GROUP: u64 = 64;
const REFRESHES_A_SERVER: u64 = 256;

/// Why a reader would load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Load,
    Refresh,
    /// A load in place of a value that is inherited, or past `max-lag-ms`. All of those are stale at once, so they take
    /// their turns as refreshes.
    Replace,
}

/// The pools that a policy's loads draw on. It shares each with the shorter prefix that set it, if it did not itself.
#[derive(Clone, Default)]
pub struct Limits {
    pub loads: Option<Rc<Pool>>,
    /// `None` if no policy sets `max-refreshes`, and `Some(None)` if one lifts it.
    pub refreshes: Option<Option<Rc<Pool>>>,
}

#[derive(Default)]
pub struct Pool {
    limit: Cell<u64>,
    is_for_refreshes: bool,
    used: Cell<u64>,
    last_taken: Cell<Instant>,
    /// Keys that wait for a slot, by the ticket of the waiter that would load.
    queue: RefCell<BTreeMap<Token, OwnedKey>>,
}

impl Pool {
    pub fn for_refreshes(limit: u64) -> Rc<Self> {
        Rc::new(Self { limit: limit.into(), is_for_refreshes: true, ..Self::default() })
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.set(limit);
    }

    /// What a reader with no value is told when it is full. Only `max-loads` is a reason to fail a request.
    pub fn refusal(&self) -> Status {
        if self.is_for_refreshes { Status::Wait } else { Status::Unavailable }
    }

    /// When a pool of refreshes stops holding up readers who have no value, unless a slot is taken before.
    pub(super) fn stalls_at(&self) -> Option<Instant> {
        self.is_for_refreshes.then(|| self.last_taken.get() + STALL)
    }

    /// Whether their turn may never come. It never does where refreshes are switched off.
    fn is_stalled(&self, now: Instant) -> bool {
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
    fn next_in_turn(&self) -> Option<OwnedKey> {
        self.queue.borrow().first_key_value().filter(|_| self.has_room()).map(|(_, key)| key.clone())
    }
}

/// The pools of refreshes where no policy sets their limit: the server's, and one for each group that is using it.
pub(super) struct DefaultPools {
    server: Rc<Pool>,
    by_group: BTreeMap<Group, Weak<Pool>>,
    prune_at: usize,
}

impl Default for DefaultPools {
    fn default() -> Self {
        Self { server: Pool::for_refreshes(REFRESHES_A_SERVER), by_group: BTreeMap::new(), prune_at: 0 }
    }
}

impl DefaultPools {
    fn of(&mut self, group: Group) -> [Option<Rc<Pool>>; 2] {
        let own = self.by_group.get(&group).and_then(Weak::upgrade).unwrap_or_else(|| {
            if self.by_group.len() >= self.prune_at {
                self.by_group.retain(|_, pool| pool.strong_count() > 0);
                self.prune_at = 2 * self.by_group.len() + 8;
            }
            let pool = Pool::for_refreshes(REFRESHES_A_GROUP);
            self.by_group.insert(group, Rc::downgrade(&pool));
            pool
        });
        [Some(own), Some(self.server.clone())]
    }
}

struct Slot(Rc<Pool>);

/// A lease's share of each pool that limits it.
#[derive(Default)]
pub struct Slots([Option<Rc<Slot>>; 3]);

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

    fn is_admitted(&self, pool: &Rc<Pool>, ticket: Option<Token>) -> bool {
        pool.admits(ticket) || self.taken(pool).is_some()
    }

    fn take(&mut self, pool: &Rc<Pool>, now: Instant) -> Rc<Slot> {
        self.taken(pool).unwrap_or_else(|| {
            pool.used.set(pool.used.get() + 1);
            pool.last_taken.set(now);
            let slot = Rc::new(Slot(pool.clone()));
            self.0.insert(Rc::as_ptr(pool), Rc::downgrade(&slot));
            slot
        })
    }
}

impl Loads {
    /// Takes a slot in every pool or in none, and fails with the first that has no room.
    #[inline]
    pub fn take_slots(
        &mut self,
        loads: &KeyLoads<'_>,
        limits: &Limits,
        (group, need): (Group, Need),
        batch: &mut Batch,
        ticket: Option<Token>,
        now: Instant,
    ) -> Result<Slots, Rc<Pool>> {
        let mut refreshes = match (need, &limits.refreshes) {
            (Need::Load, _) if limits.loads.is_none() => return Ok(Slots::default()),
            (Need::Load, _) => [None, None],
            (_, Some(pool)) => [pool.clone(), None],
            (_, None) => self.default_pools.of(group),
        };
        if need == Need::Replace && refreshes.iter().flatten().any(|pool| pool.is_stalled(now)) {
            refreshes = [None, None];
        }
        let has_had_turn =
            |pool: &Rc<Pool>| ticket.is_some() && loads.state.turns_had.iter().any(|had| Rc::ptr_eq(had, pool));
        let [first, second] = refreshes.map(|pool| pool.filter(|pool| pool.admits(ticket) || !has_had_turn(pool)));
        let pools = [limits.loads.clone(), first, second];
        if let Some(full) = pools.iter().flatten().find(|pool| !batch.is_admitted(pool, ticket)) {
            return Err(full.clone());
        }
        Ok(Slots(pools.map(|pool| pool.map(|pool| batch.take(&pool, now)))))
    }

    #[inline]
    pub(super) fn hand_on(&mut self, slots: Slots) {
        for slot in slots.0.into_iter().flatten() {
            let pool = slot.0.clone();
            drop(slot);
            self.offer_slot(&pool);
        }
    }

    /// Gives the key this place in a pool's queue, or none.
    pub fn queue(&mut self, loads: &mut KeyLoads<'_>, place: Option<(Rc<Pool>, Token)>) {
        if let Some((pool, ticket)) = &place {
            pool.queue.borrow_mut().insert(*ticket, loads.owned_key());
        }
        self.move_in_queues(&mut loads.state, place);
    }

    pub(super) fn leave_queue(&mut self, state: &mut State) {
        self.move_in_queues(state, None);
    }

    fn move_in_queues(&mut self, state: &mut State, place: Option<(Rc<Pool>, Token)>) {
        let Some((pool, ticket)) = std::mem::replace(&mut state.queued, place) else { return };
        match &state.queued {
            None => state.turns_had.clear(),
            // Its turn came while another pool was full. Queuing here again, it could go back and forth for ever.
            Some((other, _)) if pool.is_for_refreshes && !Rc::ptr_eq(other, &pool) && pool.admits(Some(ticket)) => {
                state.turns_had.retain(|had| !Rc::ptr_eq(had, &pool));
                state.turns_had.push(pool.clone());
            }
            Some(_) => {}
        }
        if !state.queued.as_ref().is_some_and(|(new, same)| Rc::ptr_eq(new, &pool) && *same == ticket) {
            pool.queue.borrow_mut().remove(&ticket);
        }
        self.offer_slot(&pool);
    }

    fn offer_slot(&mut self, pool: &Pool) {
        if let Some(key) = pool.next_in_turn() {
            self.due.serve(key);
        }
    }
}
