//! The rules, with no server in them. They are handed the time, a seed and a key's bytes, and say what to answer and
//! what to store.
//!
//! | lives in | what | survives a restart |
//! |---|---|---|
//! | the key | `entry`, as an `envelope` of bytes, stored by `codec` | yes |
//! | `Cache` | `lease`s, `waiters`, each key's `line`, `pool`s, `purge`s, `filter`s, recent `changes`, notes of the `evicted` | no |
//!
//! A plain hit is `Cache::hit`. Everything else that concerns one key is a `visit`, which `read`, `write` and
//! `invalidate` act in. `upheaval` takes the server's events, and `agenda` holds what they leave to do.

mod changes;
pub mod cluster;
pub mod entry;
mod error;
mod events;
mod evicted;
mod filter;
pub mod limits;
mod loads;
mod maps;
mod overlap;
mod policy;
mod purge;
mod report;
mod stats;
mod tasks;
mod types;
mod visit;

use std::rc::Rc;

pub use entry::Tags;
pub use entry::layout::EntryBytes;
pub(crate) use error::refuse;
pub use error::{Code, Error, Result, check_prefix, quoted};
pub use events::Provenance;
pub use loads::slots::Batch;
pub use loads::waiters::Wakeup;
pub use policy::PolicySet;
pub use purge::{Purge, SweepWork};
pub use report::Report;
pub use stats::Counter;
pub use tasks::Task;
pub use types::*;
pub use visit::invalidate::Invalidation;
pub use visit::read::{Answer, ReadOptions, Reader, Status};
pub use visit::write::{Authority, Outcome, Write};
pub use visit::{Change, Event, KeyInput, Visit};

/// A token is the time in milliseconds, then this many bits that start at random.
const TOKEN_LOW_BITS: u32 = 21;

/// Every lower token was issued before then.
fn first_token_at(instant: Instant) -> Token {
    Token(instant.0.min((limits::NUMBER >> TOKEN_LOW_BITS) - limits::HOUR) << TOKEN_LOW_BITS)
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub remember: Millis,
    pub max_leases: usize,
    /// What inheritance does to a value. `None` trusts it.
    pub inherited: Option<Strength>,
    pub maxmemory: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { remember: 60_000, max_leases: 100_000, inherited: Some(Strength::Soft), maxmemory: None }
    }
}

#[derive(Default)]
pub struct Cache {
    pub settings: Settings,
    pub filters: filter::Filters,
    /// What the server can still take before it evicts.
    pub free_memory: usize,
    /// A child shares the server's memory, and each page that is written to is copied.
    pub is_forked: bool,
    policies: policy::Policies,
    /// An entry's note of its policy is out of date if it is from before this.
    policies_since: Epoch,
    purges: purge::Log,
    sweep_rests_until: Instant,
    /// What is left over of its rest, below a millisecond.
    sweep_owes_micros: u64,
    changes: changes::Changes,
    evicted: evicted::Evicted,
    /// The entry that left its key last. The server says only afterwards that it was evicted.
    last_unlinked: Option<(OwnedKey, evicted::Guards)>,
    promoted_at: Option<Instant>,
    lines: loads::key_loads::Lines,
    leases: loads::leases::Leases,
    waiters: loads::waiters::Waiters,
    waited: loads::waited::Waited,
    tasks: tasks::Tasks,
    totals: Rc<stats::Counters>,
    /// `None` outside a cluster.
    slots: Option<cluster::topology::Ownership>,
    purges_made: u64,
    purges_dropped: u64,
    random: fastrand::Rng,
    last_token: Token,
    /// Tells this process's saved entries from those of others. In a cluster its upper half names the node.
    origin: u64,
    /// The meta that the last visit encoded.
    scratch: Vec<u8>,
}

impl Cache {
    pub fn new(seed: u64, now: Instant) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut hasher = || maps::Hasher::with_seed(random.u64(..));
        let mut cache = Self {
            purges: purge::Log::new(hasher()),
            changes: changes::Changes::new(hasher(), now),
            evicted: evicted::Evicted::new(hasher()),
            origin: random.u64(..),
            random,
            ..Self::default()
        };
        cache.set_policies(&PolicySet::parse(b"{}").expect("an empty object is valid"));
        cache
    }

    pub fn set_policies(&mut self, set: &PolicySet) {
        self.policies.replace(set, &self.totals);
        self.policies_since = self.purges.advance();
        self.schedule_all_waiters();
    }

    /// Rises strictly, and by random steps, so that a primary whose clock is behind does not repeat another's.
    pub fn next_token(&mut self, now: Instant) -> Token {
        let random = self.random.u64(..1 << (TOKEN_LOW_BITS - 1));
        let by_clock = first_token_at(now).0 + random;
        self.last_token =
            Token(if by_clock > self.last_token.0 { by_clock } else { self.last_token.0 + 1 + random % 128 });
        self.last_token
    }

    /// The answers for blocked clients since the last call.
    pub fn take_woken(&mut self) -> Vec<Wakeup> {
        std::mem::take(&mut self.waiters.woken)
    }

    pub fn has_waiters_on(&self, key: Key<'_>) -> bool {
        !self.waiters.is_empty() && self.lines.get(key).is_some_and(|line| !line.waiters.is_empty())
    }
}
