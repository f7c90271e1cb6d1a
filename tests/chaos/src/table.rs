//! A second table, behind a filter that keepers keep alive. Each row is inserted once, and the cache is never told
//! that one is absent. So whoever reads "no such row" has it from the filter.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use fastrand::Rng;

use crate::source::BUCKETS;

pub const PREFIX: &str = "rows:";
/// A slot that has only these keys, so that it moves in milliseconds.
pub const LIGHT_BUCKET: u16 = BUCKETS;
/// A row is deleted once this many later ids are taken, so that a scan does not grow.
pub const KEPT: u32 = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u32);

impl Id {
    /// Every other id is in the light bucket. The rest share their slots with the busy keys.
    pub fn bucket(self) -> u16 {
        if self.0 % 2 == 1 { LIGHT_BUCKET } else { (self.0 / 2) as u16 % BUCKETS }
    }

    pub fn name(self) -> String {
        name_in(self.bucket(), self.0)
    }
}

pub fn name_in(bucket: u16, id: impl std::fmt::Display) -> String {
    format!("{PREFIX}{{{bucket}}}:{id}")
}

#[derive(Default)]
pub struct Table {
    taken: AtomicU32,
    rows: Mutex<BTreeSet<Id>>,
}

impl Table {
    /// An id that has no row yet.
    pub fn take_id(&self) -> Id {
        Id(self.taken.fetch_add(1, SeqCst))
    }

    pub fn insert(&self, id: Id) {
        self.rows.lock().unwrap().insert(id);
    }

    pub fn taken(&self) -> u32 {
        self.taken.load(SeqCst)
    }

    /// Those below it are deleted.
    pub fn oldest(&self) -> Id {
        Id(self.taken().saturating_sub(KEPT))
    }

    pub fn snapshot(&self) -> Vec<Id> {
        self.rows.lock().unwrap().range(self.oldest()..).copied().collect()
    }

    /// Mostly a recent id, and sometimes one that is still to come.
    pub fn pick(&self, rng: &mut Rng) -> Id {
        match rng.u8(..5) {
            0 => Id(self.taken() + rng.u32(..100)),
            _ => Id(self.taken().saturating_sub((rng.f64().powi(2) * f64::from(KEPT)) as u32)),
        }
    }
}
