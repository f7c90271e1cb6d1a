//! Scans every database after a purge, so that its entries' memory is freed and the purge can be forgotten.
//!
//! The cache sets the pace. A timer does most of the work, and purges pay for the rest.

use std::ffi::c_void;
use std::ptr;

use redis_module::raw;

use crate::cache::{Db, Epoch, Key, OwnedKey, SweepWork, Task};
use crate::host::api::clock;
use crate::host::api::context::{Arg, Ctx};
use crate::host::api::state::{Global, guard, with_cache};
use crate::host::data::datatype;
use crate::host::drivers::background::{self, Slice};

/// Keys and buckets between two looks at the clock.
const EFFORT_A_STEP: usize = 32;
/// So that a small database takes one pass.
const FREED_AT_ONCE: usize = 64;

struct Pass {
    through: Epoch,
    db: Db,
    cursor: *mut raw::RedisModuleScanCursor,
    /// Only a timer may open any key, and on a replica the primary sends the deletions.
    may_free: bool,
    is_primary: bool,
    to_free: Vec<OwnedKey>,
    has_leftovers: bool,
    /// In this database.
    met: usize,
    freed: usize,
    effort: usize,
}

static PASS: Global<Option<Pass>> = Global::new();

impl Pass {
    /// Goes on with the pass that is under way, or starts one.
    fn resume(is_timer: bool) -> Option<Self> {
        let through = with_cache(|cache| cache.wanted_sweep())?;
        let mut pass = PASS.with(Option::take).unwrap_or_else(|| Self {
            through,
            db: Db(0),
            // SAFETY: it only allocates.
            cursor: unsafe { api!(RedisModule_ScanCursorCreate()) },
            may_free: false,
            is_primary: false,
            to_free: Vec::new(),
            has_leftovers: false,
            met: 0,
            freed: 0,
            effort: 0,
        });
        pass.is_primary = Ctx::NONE.flags().is_primary();
        pass.may_free = is_timer && pass.is_primary;
        pass.effort = 0;
        Some(pass)
    }

    /// Scans about that many keys, and says whether any are left.
    fn scan(&mut self, effort: usize) -> bool {
        let (ctx, goal) = (background::own_context(), self.effort + effort);
        while self.effort < goal {
            if datatype::entries() == 0 || !ctx.select(self.db) {
                return false;
            }
            self.effort += 1;
            let cursor = self.cursor;
            // SAFETY: the cursor is ours, and `on_key` is done with the pass when the call returns. It changes no key.
            unsafe {
                if api!(RedisModule_Scan(ctx.0, cursor, Some(on_key), ptr::from_mut(self).cast())) == 0 {
                    api!(RedisModule_ScanCursorRestart(cursor));
                    (self.db.0, self.met, self.freed) = (self.db.0 + 1, 0, 0);
                }
            }
        }
        true
    }

    /// The scan goes in hash order. Deleting every key in that order would crowd the rest into a few long chains as the
    /// server shrinks its table, and a single lookup would take milliseconds. So a quarter are left for the next pass.
    fn found_waste(&mut self, key: Key<'_>) {
        if self.may_free && self.freed < FREED_AT_ONCE + self.met * 3 / 4 {
            self.freed += 1;
            self.to_free.push(key.into());
        } else {
            self.has_leftovers |= self.is_primary;
        }
    }

    fn pause(self, has_more: bool, slice: &Slice, freed: usize) {
        let work = SweepWork { micros: slice.spent().as_micros() as u64, met: self.effort, freed };
        with_cache(|cache| cache.rest_sweep(work, clock::now()));
        if has_more {
            PASS.with(|paused| *paused = Some(self));
        } else {
            with_cache(|cache| cache.swept(self.through, self.has_leftovers || !self.to_free.is_empty()));
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.cursor)) }
    }
}

/// Brings about that many entries up to date. It opens no key, so it may run in any command.
pub fn pay(keys: usize) {
    if let Some(mut pass) = (keys > 0).then(|| Pass::resume(false)).flatten() {
        let slice = Slice::start();
        let has_more = pass.scan(keys);
        pass.pause(has_more, &slice, 0);
    }
}

pub fn advance(ctx: Ctx, slice: &Slice) {
    let now = clock::now();
    let is_due = with_cache(|cache| cache.next_sweep(now)).is_some_and(|at| at <= now);
    let Some(mut pass) = is_due.then(|| Pass::resume(true)).flatten() else { return };
    let (mut has_more, mut freed) = (true, 0);
    while (has_more || !pass.to_free.is_empty()) && slice.has_time() {
        if let Some(key) = pass.to_free.pop() {
            background::run_task(ctx, &key, Task::Visit);
            freed += 1;
        } else {
            has_more = pass.scan(EFFORT_A_STEP);
        }
    }
    pass.pause(has_more, slice, freed);
}

unsafe extern "C" fn on_key(
    _: *mut raw::RedisModuleCtx,
    name: *mut raw::RedisModuleString,
    handle: *mut raw::RedisModuleKey,
    pass: *mut c_void,
) {
    guard(|| {
        // SAFETY: the server passes a name, an open key or null, and the pointer that `Pass::scan` gave it.
        let (pass, name, value) =
            unsafe { (&mut *pass.cast::<Pass>(), Arg::new(name).bytes(), datatype::value_in(handle)) };
        pass.effort += 1;
        pass.met += 1;
        let key = Key { db: pass.db, name };
        // SAFETY: the value is of our type, and its key is open.
        if !value.is_null() && with_cache(|cache| cache.sweep(key, unsafe { datatype::envelope(value) })) {
            pass.found_waste(key);
        }
    });
}
