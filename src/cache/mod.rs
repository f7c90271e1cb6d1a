//! The rules, with no server in them. They are handed the time, a seed and a key's bytes, and say what to answer and
//! what to store.
//!
//! | lives in | what | survives a restart |
//! |---|---|---|
//! | the key | its `entry`, or a `buffer` | yes |
//! | `Cache` | `loads`, the `purge` log, `filter`s, recent `changes` and their `journal`, notes of the `evicted`, `near` caches' watchers | no |
//! | `Cache` | what each `follow`er has said | in part |
//!
//! A plain `hit` changes nothing. Everything else that concerns one key is a `visit`. `events` takes what happens from
//! outside, and `tasks` hands out the work that no command asked for.

mod answer;
mod buffer;
mod changes;
pub mod cluster;
pub mod entry;
mod error;
mod events;
mod evicted;
mod filter;
mod follow;
mod hit;
mod journal;
pub mod limits;
mod loads;
mod maps;
mod near;
mod policy;
mod purge;
mod report;
mod stats;
mod tasks;
mod tokens;
mod types;
mod visit;

use std::collections::VecDeque;
use std::rc::Rc;

pub use answer::{Answer, ReadOptions, Status};
pub use buffer::{
    BUFFER_FORMAT, BatchName, Buffer, CLAIM_LEASE, Change, Claimed, Claimer, GenerationName, Mover, Page, Row,
    check_buffer_format,
};
pub use entry::Tags;
pub use entry::layout::EntryBytes;
pub(crate) use error::refuse;
pub use error::{Code, Error, Result, check_prefix, quoted};
pub use events::Provenance;
pub use follow::{Commit, Record};
pub use loads::{Batch, Ending, Wakeup};
pub use near::{Keep, NEAR_LEASE, NearWakeup, News, Owner, Polled, WatcherId, Written, no_watcher};
pub use policy::PolicySet;
pub use purge::{Pass, Purge, SweepWork, Sweeper};
pub use report::Report;
pub use tasks::Task;
pub use types::*;
pub use visit::{
    Authority, Effects, Event, Invalidation, KeyInput, Outcome, Put, Reader, Replicate, Store, Visit, Write,
};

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
    pub tokens: tokens::Tokens,
    pub loads: loads::Loads,
    pub cluster_purges: cluster::purges::ClusterPurges,
    pub filters: filter::Filters,
    pub followers: follow::Followers,
    pub near: near::Near,
    pub buffers: buffer::Buffers,
    /// What the server can still take before it evicts.
    pub free_memory: usize,
    /// A child shares the server's memory, and each page that is written to is copied.
    pub is_forked: bool,
    /// While writes are paused, an expired entry is not unlinked. So a filter may have yet to hear of its hold's end.
    pub is_paused: bool,
    policies: policy::Policies,
    /// An entry's note of its policy is out of date if it is from before this.
    policies_since: Epoch,
    purges: purge::Log,
    sweep_rests_until: Instant,
    /// What is left over of its rest, below a millisecond.
    sweep_owes_micros: u64,
    changes: changes::Changes,
    journal: journal::Journal,
    evicted: evicted::Evicted,
    /// The entry that left its key last. The server says only afterwards that it was evicted.
    last_unlinked: Option<(OwnedKey, evicted::Guards)>,
    promoted_at: Option<Instant>,
    /// Keys that RESTORE has made, and that need a `Task::Republish`.
    restored: VecDeque<OwnedKey>,
    totals: Rc<stats::Counters>,
    /// `None` outside a cluster.
    ownership: Option<cluster::topology::Ownership>,
    purges_made: u64,
    purges_dropped: u64,
    random: fastrand::Rng,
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
            journal: journal::Journal::new(hasher(), now),
            near: near::Near::new(hasher(), now),
            tokens: tokens::Tokens::new(random.u64(..)),
            origin: random.u64(..),
            followers: follow::Followers::new(random.u64(1 << 62..1 << 63)),
            random,
            ..Self::default()
        };
        cache.set_policies(&PolicySet::parse(b"{}").expect("an empty object is valid"));
        cache
    }

    pub fn set_policies(&mut self, set: &PolicySet) {
        self.policies.replace(set, &self.totals);
        self.policies_since = self.purges.advance();
        self.loads.schedule_all_waiters();
        self.near.drop_all(None);
    }

    /// The key's row has changed, or may have been inserted.
    #[inline]
    fn row_changed(&mut self, key: Key<'_>, by: Option<Writer>, at: Instant) {
        self.changes.note(key, at);
        self.journal.note(key, by, at, &self.settings);
        self.filters.note(key);
    }

    /// Any key of the database may have changed. `None` stands for every database.
    fn all_changed(&mut self, db: Option<Db>, at: Instant) {
        self.changes.note_all(db, at);
        self.journal.note_all(db, at);
        self.near.drop_all(db);
    }

    /// Whether every command on the key since then has come to this node.
    fn has_served(&self, key: Key<'_>, since: Instant) -> bool {
        self.ownership.as_ref().is_none_or(|owned| owned.has_served(key.name, since))
    }
}
