//! Followers: programs that read a database's change log and invalidate. Each says up to which instant it has done so.
//!
//! | part | replicated and saved | because |
//! |---|---|---|
//! | checkpoint | yes | It must roll back with the invalidations before it. Without one, the follower purges |
//! | prefixes | yes | A follower that has not reported since a restart must still hold back those that overlap it |
//! | instants, owner, run | never | They are true only of this process, in this term as a primary |
//!
//! Keeping them in a key was turned down: it would be evicted and flushed, and would leave with its hash slot.

mod bound;
mod coverage;
mod saved;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub use bound::Bound;

use crate::cache::error::{Result, check_prefix, refuse};
use crate::cache::limits;
use crate::cache::types::{Db, Instant, Key, Millis, OwnedKey};
use coverage::Coverage;

/// Another process may take over once the owner has been silent for this long.
const OWNED_FOR: Millis = 3000;

/// What is replicated and saved of a follower.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub name: &'a [u8],
    /// Empty for none.
    pub checkpoint: &'a [u8],
    pub prefixes: Vec<&'a [u8]>,
}

impl Record<'_> {
    pub fn check_name(what: &str, name: &[u8]) -> Result<()> {
        if !(1..=limits::FOLLOWER_NAME_BYTES).contains(&name.len()) {
            refuse!("{what} must be from 1 to {} bytes long (the limit)", limits::FOLLOWER_NAME_BYTES);
        }
        Ok(())
    }

    /// Also sorts the prefixes, and drops those that are given twice.
    pub fn checked(mut self) -> Result<Self> {
        Self::check_name("name", self.name)?;
        if self.checkpoint.len() > limits::CHECKPOINT_BYTES {
            refuse!("checkpoint is longer than the limit of {} bytes", limits::CHECKPOINT_BYTES);
        }
        if self.prefixes.is_empty() {
            refuse!("syntax error: at least one PREFIX is needed");
        }
        if self.prefixes.len() > limits::TAGS {
            refuse!("more PREFIX options than the limit of {}", limits::TAGS);
        }
        self.prefixes.iter().try_for_each(|prefix| check_prefix(prefix))?;
        if self.prefixes.iter().map(|prefix| prefix.len()).sum::<usize>() > limits::FOLLOWER_PREFIX_BYTES {
            refuse!("the prefixes together are longer than the limit of {} bytes", limits::FOLLOWER_PREFIX_BYTES);
        }
        self.prefixes.sort_unstable();
        self.prefixes.dedup();
        Ok(self)
    }
}

#[derive(Debug)]
pub struct Commit<'a> {
    pub record: Record<'a>,
    pub run: &'a [u8],
    pub owner: &'a [u8],
    pub previous: &'a [u8],
    pub at: Option<Instant>,
}

/// Under one prefix, every commit of the database up to this instant has been invalidated.
type Vouched = Rc<Cell<Instant>>;

#[derive(Default)]
pub struct Follower {
    checkpoint: Box<[u8]>,
    prefixes: BTreeMap<Rc<[u8]>, Vouched>,
    /// The process that last committed in this run, and when.
    owner: Option<(Box<[u8]>, Instant)>,
    /// When this run first had its present prefixes.
    known_since: Instant,
}

impl Follower {
    pub fn checkpoint(&self) -> Option<&[u8]> {
        Some(&*self.checkpoint).filter(|checkpoint| !checkpoint.is_empty())
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        self.prefixes.keys().map(|prefix| &**prefix)
    }

    pub fn owner(&self) -> Option<(&[u8], Instant)> {
        self.owner.as_ref().map(|(owner, at)| (&**owner, *at))
    }

    /// `None` until it has vouched for all its prefixes in this run.
    pub fn instant(&self) -> Option<Instant> {
        self.prefixes.values().map(|at| at.get()).min().filter(|at| *at != Instant::NEVER_SET)
    }

    fn forget_run(&mut self, now: Instant) {
        self.prefixes.values().for_each(|at| at.set(Instant::NEVER_SET));
        (self.owner, self.known_since) = (None, now);
    }
}

#[derive(Default)]
pub struct Followers {
    all: BTreeMap<OwnedKey, Follower>,
    coverage: Coverage,
    /// Those from before the load that is going on, in case it fails.
    before_load: BTreeMap<OwnedKey, Follower>,
    run: u64,
}

impl Followers {
    pub fn new(run: u64) -> Self {
        Self { run, ..Self::default() }
    }

    pub fn run(&self) -> String {
        self.run.to_string()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, name: Key<'_>) -> Option<&Follower> {
        self.all.get(&name.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<'_>, &Follower)> {
        self.all.iter().map(|(name, follower)| (name.borrow(), follower))
    }

    pub fn records(&self) -> impl Iterator<Item = (Db, Record<'_>)> {
        self.iter().map(|(Key { db, name }, follower)| {
            (db, Record { name, checkpoint: &follower.checkpoint, prefixes: follower.prefixes().collect() })
        })
    }

    /// Says whether the record has changed, and so must be replicated.
    pub fn commit(&mut self, db: Db, commit: &Commit<'_>, now: Instant) -> Result<bool> {
        let name = Key { db, name: commit.record.name };
        let known = self.get(name);
        if known.and_then(Follower::owner).is_some_and(|(owner, at)| owner != commit.owner && now < at + OWNED_FOR) {
            refuse!(Standby: "another process has committed for this follower within the last {OWNED_FOR} ms");
        }
        if commit.run != self.run().as_bytes() {
            refuse!(Checkpoint: "the server has restarted or changed its role: start again with FOLLOW CLOCK");
        }
        if commit.previous != known.and_then(Follower::checkpoint).unwrap_or_default() {
            refuse!(Checkpoint: "the server has another checkpoint: start again with FOLLOW CLOCK");
        }
        if commit.at.is_some_and(|at| at > now) {
            refuse!("AT is in the future: give a time that FOLLOW CLOCK answered");
        }
        let (follower, is_changed) = self.store(db, &commit.record, now)?;
        follower.owner = Some((commit.owner.into(), now));
        if let Some(at) = commit.at {
            follower.prefixes.values().for_each(|vouched| vouched.set(at.max(vouched.get())));
        }
        Ok(is_changed)
    }

    /// Takes a record from elsewhere, which vouches for nothing.
    pub fn apply(&mut self, db: Db, record: &Record<'_>, now: Instant) -> Result<()> {
        self.store(db, record, now).map(|(follower, _)| follower.forget_run(now))
    }

    /// Says whether that changed anything. A prefix that stays keeps its instant.
    fn store(&mut self, db: Db, record: &Record<'_>, now: Instant) -> Result<(&mut Follower, bool)> {
        let name = OwnedKey::from(Key { db, name: record.name });
        if self.all.len() >= limits::FOLLOWERS && !self.all.contains_key(&name) {
            refuse!("more followers than the limit of {}: forget one with FOLLOW DROP", limits::FOLLOWERS);
        }
        let mut follower = self.all.remove(&name).unwrap_or_default();
        let has_new_prefixes = !follower.prefixes().eq(record.prefixes.iter().copied());
        let is_changed = has_new_prefixes || *follower.checkpoint != *record.checkpoint;
        if has_new_prefixes {
            let kept = |prefix: &[u8]| follower.prefixes.get(prefix).cloned().unwrap_or_default();
            follower.prefixes = record.prefixes.iter().map(|prefix| ((*prefix).into(), kept(prefix))).collect();
            follower.known_since = now;
        }
        follower.checkpoint = record.checkpoint.into();
        self.all.insert(name.clone(), follower);
        if has_new_prefixes {
            self.coverage = Coverage::of(&self.all);
        }
        Ok((self.all.get_mut(&name).expect("it was just put in"), is_changed))
    }

    /// Says whether there was such a follower.
    pub fn remove(&mut self, name: Key<'_>) -> bool {
        let was_known = self.all.remove(&name.into()).is_some();
        self.coverage = Coverage::of(&self.all);
        was_known
    }

    /// The server has changed its role or its data, so nothing that a follower said before holds any longer.
    pub fn begin_run(&mut self, now: Instant) {
        self.run = self.run.wrapping_add(1);
        self.all.values_mut().for_each(|follower| follower.forget_run(now));
    }

    /// Other data takes the place of this server's, and only the checkpoints that come with it are true of it.
    pub fn load_began(&mut self, now: Instant) {
        self.begin_run(now);
        self.before_load = std::mem::take(&mut self.all);
        self.coverage = Coverage::default();
    }

    /// After a failure the server may have the old data, or some of the new. No checkpoint is true of both.
    pub fn load_ended(&mut self, has_failed: bool, now: Instant) {
        let before = std::mem::take(&mut self.before_load);
        if has_failed {
            self.all = before;
            self.all.values_mut().for_each(|follower| follower.checkpoint = Box::default());
            self.coverage = Coverage::of(&self.all);
        }
        self.begin_run(now);
    }

    /// That of the one furthest behind. One that has not vouched yet counts from when this run first knew of it.
    pub fn longest_lag(&self, now: Instant) -> Millis {
        let lag = |follower: &Follower| now.since(follower.instant().unwrap_or(follower.known_since));
        self.all.values().map(lag).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        const A_PREFIX: usize = 160;
        let prefixes = |follower: &Follower| follower.prefixes().map(|prefix| prefix.len() + A_PREFIX).sum::<usize>();
        self.iter().map(|(key, follower)| key.name.len() + follower.checkpoint.len() + prefixes(follower)).sum()
    }
}
