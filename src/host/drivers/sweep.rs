//! Scans every database after a purge, so that its entries' memory is freed and the purge can be forgotten.
//!
//! The cache sets the pace. The timer does most of the work, and purges pay for the rest.

use super::task;
use crate::cache::{Db, Pass, SweepWork, Sweeper, Task};
use crate::host::api::clock;
use crate::host::api::state::Global;
use crate::host::api::timer::Slice;
use crate::host::data::cache::with_cache;
use crate::host::data::datatype;
use crate::host::data::keyspace::{Cursor, Keyspace};

/// Keys and buckets between two looks at the clock.
const EFFORT_A_STEP: usize = 32;

struct Scan {
    pass: Pass,
    db: Db,
    cursor: Cursor,
}

static PAUSED: Global<Option<Scan>> = Global::new();

impl Scan {
    /// Goes on with the one that is under way, or starts one.
    fn resume() -> Option<Self> {
        let start = || Some(Self { pass: with_cache(|cache| cache.begin_pass())?, db: Db(0), cursor: Cursor::new() });
        PAUSED.with(Option::take).or_else(start)
    }

    /// Scans about that many keys, and says whether any are left.
    fn step(&mut self, keys: &mut Keyspace, sweeper: Sweeper, effort: usize, work: &mut SweepWork) -> bool {
        let (goal, sweeper) =
            (work.met + effort, if keys.ctx().flags().is_primary() { sweeper } else { Sweeper::Replica });
        while work.met < goal {
            if datatype::entries() == 0 {
                return false;
            }
            work.met += 1;
            let has_more = keys.scan(self.db, &mut self.cursor, |key, stored| {
                work.met += 1;
                with_cache(|cache| cache.sweep(&mut self.pass, sweeper, key, stored));
            });
            let Some(has_more) = has_more else { return false };
            if !has_more {
                self.db.0 += 1;
                self.pass.next_database();
            }
        }
        true
    }

    fn pause(self, has_more: bool, slice: &Slice, work: SweepWork) {
        with_cache(|cache| {
            cache.rest_sweep(SweepWork { micros: slice.spent().as_micros() as u64, ..work }, clock::now())
        });
        if has_more {
            PAUSED.with(|paused| *paused = Some(self));
        } else {
            with_cache(|cache| cache.end_pass(&self.pass));
        }
    }
}

/// Brings about that many entries up to date. It opens no key, so it may run in any command.
pub fn pay(keys: &mut Keyspace, count: usize) {
    if let Some(mut scan) = (count > 0).then(Scan::resume).flatten() {
        let (slice, mut work) = (Slice::start(), SweepWork::default());
        let has_more = scan.step(keys, Sweeper::Command, count, &mut work);
        scan.pause(has_more, &slice, work);
    }
}

pub fn advance(keys: &mut Keyspace) {
    let now = clock::now();
    let is_due = with_cache(|cache| cache.next_sweep(now)).is_some_and(|at| at <= now);
    let Some(mut scan) = is_due.then(Scan::resume).flatten() else { return };
    let (slice, mut work, mut has_more) = (Slice::start(), SweepWork::default(), true);
    while slice.has_time() {
        if let Some(key) = scan.pass.next_to_free() {
            task::run(keys, &key, Task::Visit);
            work.freed += 1;
        } else if has_more {
            has_more = scan.step(keys, Sweeper::Timer, EFFORT_A_STEP, &mut work);
        } else {
            break;
        }
    }
    scan.pause(has_more, &slice, work);
}
