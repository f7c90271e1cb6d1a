//! The small values that the rules speak in.

use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::ops::Add;
use std::rc::Rc;

/// A length of time.
pub type Millis = u64;

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub u64);

impl Instant {
    pub const NEVER_SET: Self = Self(0);

    pub fn since(self, earlier: Self) -> Millis {
        self.0.saturating_sub(earlier.0)
    }

    pub fn back(self, millis: Millis) -> Self {
        Self(self.0.saturating_sub(millis))
    }
}

impl Add<Millis> for Instant {
    type Output = Self;

    fn add(self, millis: Millis) -> Self {
        Self(self.0.saturating_add(millis))
    }
}

/// Names a lease, a hold, a waiter, a mark or a filter build. One rising sequence serves all, so tokens
/// also say which of two came first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// The source's own number for a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

/// Whoever makes a change, by a number of its own choosing. Its own changes do not fence its puts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writer(pub NonZeroU64);

/// Counts this process's purges. It orders them against entries and leases without a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Db(pub i32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub db: Db,
    pub name: &'a [u8],
}

impl Hash for Key<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.db.0 as u32) << 32 | self.name.len() as u64);
        state.write(self.name);
    }
}

/// In order of name, so that those under a prefix stand together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnedKey {
    pub name: Rc<[u8]>,
    pub db: Db,
}

impl OwnedKey {
    pub fn borrow(&self) -> Key<'_> {
        Key { db: self.db, name: &self.name }
    }
}

impl From<Key<'_>> for OwnedKey {
    fn from(key: Key<'_>) -> Self {
        Self { db: key.db, name: key.name.into() }
    }
}

/// Keys of one kind, such as all under `user:`, by a hash of that prefix. No group may crowd out the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(u64);

impl Group {
    /// For a table of fixed size, in which groups share places.
    pub const LANES: usize = 256;

    /// A key's prefix runs through its first colon, and is at least `least` bytes long.
    pub fn of(key: &[u8], least: usize) -> Self {
        let through_colon = key.iter().position(|byte| *byte == b':').map_or(0, |colon| colon + 1);
        Self(foldhash::quality::FixedState::default().hash_one(&key[..through_colon.max(least)]))
    }

    pub fn lane(self) -> usize {
        self.0 as usize % Self::LANES
    }
}

/// Whether an invalidation ends a value's freshness or the value itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Soft,
    #[default]
    Hard,
}

/// The lowest version that a write may carry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Floor {
    pub version: Option<Version>,
    /// An invalidation announced a version, so a write without one is too low.
    pub required: bool,
}

impl Floor {
    pub fn and(self, other: Self) -> Self {
        Self { version: self.version.max(other.version), required: self.required || other.required }
    }

    pub fn admits(self, version: Option<Version>) -> bool {
        if version.is_some() { version >= self.version } else { !self.required }
    }
}

/// Whether the server may allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Available,
    Full,
}
