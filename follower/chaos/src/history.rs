//! What the clients saw, by this process's monotonic clock.
//!
//! A time before a request is noted before it is sent, and a time after a reply once it has come. So a thread that is
//! kept waiting widens an interval, which can excuse a value but never convict one.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::schema::{Key, Row};

pub type Time = Duration;

pub fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

#[derive(Default)]
pub struct History {
    pub sightings: Vec<Sighting>,
    pub reads: Vec<Read>,
    pub catch_ups: Vec<CatchUp>,
    /// When each fault began that takes Redis back to older data.
    pub rollbacks: Vec<Time>,
    pub failover: Option<Failover>,
    /// When each fault began, for the report.
    pub faults: Vec<(Time, String)>,
}

/// The database had shown this version by then: its COMMIT was answered, or a SELECT gave it.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub row: Row,
    pub version: u64,
    pub by: Time,
}

/// A reply of the cache that had a value.
#[derive(Clone, Copy)]
pub struct Read {
    pub key: Key,
    pub version: u64,
    pub is_hit: bool,
    pub age: Duration,
    pub asked: Time,
    pub answered: Time,
}

/// By `ended`, the follower said that it had applied every commit from before `began`.
#[derive(Clone, Copy)]
pub struct CatchUp {
    pub began: Time,
    pub ended: Time,
}

/// The database's primary was replaced by a replica that was behind.
pub struct Failover {
    /// The old primary was dead, and no client had reached the new one.
    pub at: Time,
    /// No writer had chosen a higher version.
    pub last_version: u64,
    /// Each row's version on the new primary.
    pub kept: Vec<u64>,
}

impl Failover {
    pub fn lost(&self, row: Row, version: u64) -> bool {
        self.kept[row.0] < version && version <= self.last_version
    }
}
