//! The database behind the cache: a row for each key, whose version rises with every commit.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;

use crate::history::{Content, Scope};

pub const KEYS: u16 = 6_144;
/// Keys fall into this many hash slots, so that moving one slot moves busy keys.
pub const BUCKETS: u16 = 16;
pub const TAGS: u16 = 61;
/// A multiple of the number of families, so that a prefix lies within one.
pub const PREFIXES: u16 = 21;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// The cache is never told a version.
    Plain,
    /// Every write carries its version.
    Versioned,
    /// Like `Plain`, behind an existence filter, and so never deleted with DEL.
    Filtered,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Versioned => "versioned",
            Self::Filtered => "filtered",
        }
    }
}

/// Low numbers are popular.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub u16);

impl Key {
    /// No writer or purge touches this one, so nothing frees its waiters by accident.
    pub const QUIET: Self = Self(KEYS);

    /// The busiest keys are written faster than they load, and the quietest outlive their TTL.
    pub fn pick(rng: &mut Rng) -> Self {
        Self((rng.f64().powi(3) * f64::from(KEYS)) as u16)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..=Self::QUIET.0).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn family(self) -> Family {
        [Family::Plain, Family::Versioned, Family::Filtered][self.index() % 3]
    }

    pub fn bucket(self) -> u16 {
        self.0 % BUCKETS
    }

    pub fn tag(self) -> u16 {
        if self == Self::QUIET { TAGS } else { self.0 % TAGS }
    }

    fn prefix(self) -> u16 {
        if self == Self::QUIET { PREFIXES } else { self.0 % PREFIXES }
    }

    pub fn name(self) -> String {
        let prefix = prefix_name(self.prefix());
        format!("{prefix}{{{}}}:{}", self.bucket(), self.0)
    }

    /// Every scope whose invalidation may reach this key.
    pub fn scopes(self) -> [Scope; 4] {
        [Scope::Key(self), Scope::Tag(self.tag()), Scope::Prefix(self.prefix()), Scope::Everything]
    }

    /// The row as it was at a version. Some versions are deletes.
    pub fn row_at(self, version: u64) -> Row {
        let one_in = match self.family() {
            Family::Filtered => 2,
            _ => 8,
        };
        let exists = Rng::with_seed(version << 16 | u64::from(self.0)).u8(..one_in) != 0;
        Row { version, exists }
    }
}

pub fn prefix_name(prefix: u16) -> String {
    format!("{}:{prefix}:", Key(prefix).family().name())
}

pub fn tag_name(tag: u16) -> String {
    format!("tag{tag}")
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub version: u64,
    pub exists: bool,
}

pub struct Source {
    versions: Vec<AtomicU64>,
    loads: AtomicU64,
}

impl Source {
    pub fn new() -> Self {
        Self { versions: Key::all().map(|_| AtomicU64::new(10)).collect(), loads: AtomicU64::new(0) }
    }

    pub fn select(&self, key: Key) -> Row {
        key.row_at(self.versions[key.index()].load(SeqCst))
    }

    pub fn commit(&self, key: Key) -> Row {
        key.row_at(self.versions[key.index()].fetch_add(1, SeqCst) + 1)
    }

    pub fn next_load_id(&self) -> u64 {
        self.loads.fetch_add(1, SeqCst)
    }
}

/// A value names the load that wrote it. The rest follows from that name, so damage shows.
pub fn value_of(load: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(load);
    let longest = if rng.u8(..) == 0 { 8_000 } else { 100 };
    let mut value = vec![0; rng.usize(8..longest)];
    value[..8].copy_from_slice(&load.to_le_bytes());
    rng.fill(&mut value[8..]);
    value
}

pub fn content_of(value: Option<&[u8]>) -> Content {
    let Some(value) = value else {
        return Content::Nil;
    };
    match value.first_chunk().map(|name| u64::from_le_bytes(*name)) {
        Some(load) if value == value_of(load) => Content::Load(load),
        _ => Content::Garbage,
    }
}
