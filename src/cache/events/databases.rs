//! Whole databases are flushed or swapped.

use crate::cache::Cache;
use crate::cache::filter::Stop;
use crate::cache::types::{Db, Instant};

impl Cache {
    /// `None` stands for every database. A replica may be flushing for a snapshot, which has no notes of the evicted.
    pub fn flushed(&mut self, db: Option<Db>, is_primary: bool, now: Instant) {
        if is_primary {
            self.evicted.flush(db);
        }
        self.all_changed(db, now);
        self.filters.stop(Stop::Flush, now, |filter| db.is_none_or(|db| db == filter.db));
        self.loads.schedule_all_waiters();
    }

    /// The entries of each database were out of reach of the other's invalidations, so they are inherited.
    pub fn swapped(&mut self, dbs: [Db; 2], now: Instant) {
        if dbs[0] == dbs[1] {
            return;
        }
        for db in dbs {
            self.purges.inherit(Some(db), self.settings.inherited);
            self.all_changed(Some(db), now);
        }
        self.filters.stop(Stop::SwapDb, now, |filter| dbs.contains(&filter.db));
        self.evicted.swap(dbs);
        self.loads.swapped(dbs);
    }
}
