//! What is going on at one key, outside its entry: leases, waiters, and a back-off or an open spell.
//!
//! It outlives the entry, so that a load can still answer waiters after DEL or eviction. Fencing is a watermark, and so
//! costs the same for any number of leases.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Loads;
use super::slots::Pool;
use crate::cache::Settings;
use crate::cache::entry::Entry;
use crate::cache::maps::Shards;
use crate::cache::types::{Db, Epoch, Floor, Instant, Key, OwnedKey, Strength, Token, Version};

/// A set that allocates nothing for its usual single member.
#[derive(Default)]
pub(super) struct TokenSet {
    newest: Option<Token>,
    older: BTreeSet<Token>,
}

impl TokenSet {
    pub fn newest(&self) -> Option<Token> {
        self.newest
    }

    pub fn contains(&self, token: Token) -> bool {
        self.newest == Some(token) || self.older.contains(&token)
    }

    pub fn push_newest(&mut self, token: Token) {
        if let Some(older) = self.newest.replace(token) {
            self.older.insert(older);
        }
    }

    pub fn remove(&mut self, token: Token) {
        if self.newest == Some(token) {
            self.newest = self.older.pop_last();
        } else {
            self.older.remove(&token);
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    /// Every lease that has not ended.
    pub leases: TokenSet,
    /// Those that have not run out either.
    pub running: TokenSet,
    fenced_through: Token,
    /// Loads up to this one are stored as stale.
    softened_through: Token,
    /// An announced version, and the last load that it binds.
    binding: (Floor, Token),
    /// The entry must stand until then, or a DEL would find nothing and fence nothing.
    pub leases_need_entry_until: Instant,
    pub backoff_until: Instant,
    /// A hard purge after this one ends the back-off.
    backoff_seen: Epoch,
    /// Until then the key is open: nobody waits for another's lease.
    pub open_until: Instant,
    /// Tickets, oldest first.
    pub waiters: BTreeSet<Token>,
    /// The stored value may suit a waiter that has not looked at it.
    has_new_value: bool,
    /// When a hold runs out, which fences the load that waiters stand behind.
    pub next_hold_end: Option<Instant>,
    pub queued: Option<(Rc<Pool>, Token)>,
    /// Pools of refreshes that the queued waiter may pass.
    pub turns_had: Vec<Rc<Pool>>,
    pub timer: Option<Instant>,
}

impl State {
    /// The newest live lease. There are others only if the key is open, or has been.
    pub fn live(&self) -> Option<Token> {
        self.running.newest().filter(|token| *token > self.fenced_through)
    }

    fn fence(&mut self) {
        self.fenced_through = self.fenced_through.max(self.leases.newest().unwrap_or_default());
        self.binding = Default::default();
    }

    fn is_idle(&self) -> bool {
        self.leases.newest().is_none() && self.waiters.is_empty() && self.timer.is_none()
    }
}

#[derive(Default)]
pub(super) struct Table {
    states: Shards<(OwnedKey, Box<State>)>,
    /// Most visits leave their key idle, and so need not allocate.
    spare: Option<Box<State>>,
    bytes: usize,
}

fn bytes_of(key: &OwnedKey) -> usize {
    size_of::<State>() + 4 * size_of::<OwnedKey>() + key.name.len()
}

impl Table {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, key: Key<'_>) -> Option<&State> {
        self.states.find(key, |(held, _)| held.borrow() == key).map(|(_, state)| &**state)
    }

    pub fn get_mut(&mut self, key: Key<'_>) -> Option<&mut State> {
        self.states.find_mut(key, |(held, _)| held.borrow() == key).map(|(_, state)| &mut **state)
    }

    pub fn mark_new_value(&mut self, key: Key<'_>) {
        self.get_mut(key).into_iter().for_each(|state| state.has_new_value = true);
    }

    pub fn fence_all_in(&mut self, dbs: [Db; 2]) {
        for (_, state) in self.states.iter_mut().filter(|(key, _)| dbs.contains(&key.db)) {
            state.fence();
            state.has_new_value = true;
        }
    }
}

/// One key's state, out of the table while it is worked on. It goes back through `Loads::put_back`.
pub struct KeyLoads<'k> {
    pub(super) key: Key<'k>,
    /// `None` for as long as nothing is going on.
    owned_key: Option<OwnedKey>,
    pub(super) state: Box<State>,
}

impl KeyLoads<'_> {
    pub(super) fn owned_key(&mut self) -> OwnedKey {
        self.owned_key.get_or_insert_with(|| self.key.into()).clone()
    }

    pub fn live(&self) -> Option<Token> {
        self.state.live()
    }

    pub fn has_unfenced_leases(&self) -> bool {
        self.state.leases.newest() > Some(self.state.fenced_through)
    }

    pub fn needs_entry_until(&self) -> Instant {
        if self.has_unfenced_leases() { self.state.leases_need_entry_until } else { Instant::NEVER_SET }
    }

    /// A hard one fences every load so far. A soft one has what they load stored as stale.
    pub fn overtake(&mut self, strength: Strength) {
        match strength {
            Strength::Hard => self.state.fence(),
            Strength::Soft => self.state.softened_through = self.state.leases.newest().unwrap_or_default(),
        }
    }

    pub fn fence_through(&mut self, token: Token) {
        self.state.fenced_through = self.state.fenced_through.max(token);
    }

    /// What has overtaken a load.
    pub fn overtaken(&self, token: Token) -> Option<Strength> {
        let is_softened = token <= self.state.softened_through;
        if token <= self.state.fenced_through { Some(Strength::Hard) } else { is_softened.then_some(Strength::Soft) }
    }

    /// The loads so far must have this version, however long they take.
    pub fn bind(&mut self, version: Version) {
        if self.has_unfenced_leases() {
            let floor = self.state.binding.0.and(Floor { version: Some(version), required: true });
            self.state.binding = (floor, self.state.leases.newest().unwrap_or_default());
        }
    }

    pub fn binding(&self, token: Token) -> Floor {
        let (floor, binds_through) = self.state.binding;
        if token <= binds_through { floor } else { Floor::default() }
    }

    /// The purge epoch at the start of the back-off, if there is one.
    pub fn backoff(&self, now: Instant) -> Option<Epoch> {
        (now < self.state.backoff_until).then_some(self.state.backoff_seen)
    }

    pub fn start_backoff(&mut self, until: Instant, seen: Epoch) {
        (self.state.backoff_until, self.state.backoff_seen) = (until, seen);
        self.close();
    }

    pub fn end_backoff(&mut self) {
        self.state.backoff_until = Instant::NEVER_SET;
    }

    pub fn is_open(&self, now: Instant) -> bool {
        now < self.state.open_until
    }

    pub fn open(&mut self, until: Instant) {
        self.state.open_until = until;
    }

    pub fn close(&mut self) {
        self.state.open_until = Instant::NEVER_SET;
    }

    pub fn has_waiters(&self) -> bool {
        !self.state.waiters.is_empty()
    }

    pub fn mark_new_value(&mut self) {
        self.state.has_new_value = true;
    }

    /// Whether a value may have come since the waiters last looked.
    pub fn take_new_value(&mut self) -> bool {
        std::mem::take(&mut self.state.has_new_value)
    }
}

/// What INSPECT shows of a key's state.
#[derive(Default)]
pub struct KeyView {
    pub live: Option<Token>,
    pub tokens: usize,
    pub waiters: usize,
    pub backoff_until: Instant,
    pub open_until: Instant,
}

impl Loads {
    pub fn view(&self, key: Key<'_>) -> Option<KeyView> {
        self.keys.get(key).map(|state| KeyView {
            live: state.live(),
            tokens: state.leases.older.len() + usize::from(state.leases.newest.is_some()),
            waiters: state.waiters.len(),
            backoff_until: state.backoff_until,
            open_until: state.open_until,
        })
    }

    pub fn has_waiters_on(&self, key: Key<'_>) -> bool {
        !self.waiters.is_empty() && self.keys.get(key).is_some_and(|state| !state.waiters.is_empty())
    }

    /// For a visit. A slot whose lease has run out is freed first, even if the timer is late.
    #[inline]
    pub fn take<'k>(&mut self, key: Key<'k>, settings: &Settings, now: Instant) -> KeyLoads<'k> {
        let may_be_late = self.pass_lease_deadline(settings, now);
        let mut loads = self.take_as_it_is(key);
        if may_be_late {
            self.run_out_due(&mut loads, settings, now);
        }
        loads
    }

    #[inline]
    fn take_as_it_is<'k>(&mut self, key: Key<'k>) -> KeyLoads<'k> {
        match self.keys.states.remove(key, |(held, _)| held.borrow() == key) {
            Some((owned_key, state)) => {
                self.keys.bytes -= bytes_of(&owned_key);
                KeyLoads { key, owned_key: Some(owned_key), state }
            }
            None => KeyLoads { key, owned_key: None, state: self.keys.spare.take().unwrap_or_default() },
        }
    }

    /// Ends a visit, which leaves the key with this entry.
    #[inline]
    pub fn put_back(&mut self, mut loads: KeyLoads<'_>, entry: &Entry<'_>, settings: &Settings, now: Instant) {
        if loads.has_waiters() {
            loads.state.next_hold_end = entry.holds.iter().map(|hold| hold.until).min();
            self.waited.insert(&loads.owned_key(), entry.value.map(|value| value.tags).unwrap_or_default());
        }
        // A visit adds about one lease, so dropping up to two keeps the table within its caps.
        if self.store(loads, now) && self.trim_one(settings, now) {
            self.trim_one(settings, now);
        }
    }

    /// Says whether anything is going on at the key. If not, it is forgotten.
    #[inline]
    fn store(&mut self, KeyLoads { owned_key, mut state, .. }: KeyLoads<'_>, now: Instant) -> bool {
        let Some(key) = owned_key else {
            // Without a lease, nothing else can have been set.
            state.has_new_value = false;
            self.keys.spare = Some(state);
            return false;
        };
        if state.waiters.is_empty() {
            self.waited.remove(&key);
            self.leave_queue(&mut state);
        }
        self.set_timer(&key, &mut state, now);
        if state.is_idle() {
            *state = State::default();
            self.keys.spare = Some(state);
            return false;
        }
        self.keys.bytes += bytes_of(&key);
        self.keys.states.insert(key.borrow(), (key.clone(), state));
        true
    }

    /// Works on a key's state from outside a visit.
    pub(super) fn with_key<T>(
        &mut self,
        key: &OwnedKey,
        now: Instant,
        work: impl FnOnce(&mut Self, &mut KeyLoads<'_>) -> T,
    ) -> T {
        let mut loads = self.take_as_it_is(key.borrow());
        let result = work(self, &mut loads);
        self.store(loads, now);
        result
    }
}
