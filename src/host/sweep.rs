//! Scans every database after a purge, so that its entries' memory is freed and the purge can be forgotten.

use std::ffi::c_void;
use std::time::Duration;

use redis_module::raw;

use super::background::{self, Slice};
use super::context::{Arg, Ctx};
use super::state::{Global, guard, with_cache};
use super::{clock, datatype};
use crate::cache::{Db, Epoch, Errand, Instant, Key, Millis, OwnedKey};

/// A pass is followed by a rest this many times as long as its work, so that constant purging costs 5% of a core.
const REST_FACTOR: u32 = 19;
const SHORTEST_REST: Millis = 10;
const LONGEST_REST: Millis = 30_000;

struct Pass {
    through: Epoch,
    db: Db,
    cursor: *mut raw::RedisModuleScanCursor,
    worked: Duration,
}

impl Drop for Pass {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.cursor)) }
    }
}

static PASS: Global<Option<Pass>> = Global::new();
static REST_UNTIL: Global<Instant> = Global::new();

struct Found {
    db: Db,
    to_free: Vec<OwnedKey>,
}

/// A sweep writes to every entry, which would make a forked child's pages be copied. So it waits for one if it can.
pub fn next_slice(now: Instant) -> Option<Instant> {
    if with_cache(|cache| cache.is_sweep_urgent()) {
        return Some(now);
    }
    (!Ctx::NONE.flags().has_child()).then(|| REST_UNTIL.with(|until| *until))
}

pub fn advance(ctx: Ctx, slice: &Slice) {
    let now = clock::now();
    let Some(through) =
        with_cache(|cache| cache.wanted_sweep()).filter(|_| next_slice(now).is_some_and(|at| at <= now))
    else {
        return;
    };
    let mut pass = PASS.with(Option::take).unwrap_or_else(|| {
        // SAFETY: it only allocates.
        Pass { through, db: Db(0), cursor: unsafe { api!(RedisModule_ScanCursorCreate()) }, worked: Duration::ZERO }
    });
    // A replica only marks its entries; its primary sends the deletions.
    let is_primary = ctx.flags().is_primary();
    let mut found = Found { db: pass.db, to_free: Vec::new() };
    while datatype::entries() > 0 && ctx.select(pass.db) {
        if !slice.has_time() {
            pass.worked += slice.spent();
            return PASS.with(|resumed| *resumed = Some(pass));
        }
        found.db = pass.db;
        // SAFETY: the cursor is ours, and `found` outlives the calls. Keys are changed only between them.
        unsafe {
            if !(0..8).all(|_| api!(RedisModule_Scan(ctx.0, pass.cursor, Some(on_key), (&raw mut found).cast())) != 0) {
                api!(RedisModule_ScanCursorRestart(pass.cursor));
                pass.db.0 += 1;
            }
        }
        for key in found.to_free.drain(..).filter(|_| is_primary) {
            background::run_errand(ctx, &key, Errand::Visit);
        }
    }
    with_cache(|cache| cache.swept(pass.through));
    let rest = ((pass.worked + slice.spent()) * REST_FACTOR).as_millis() as Millis;
    REST_UNTIL.with(|until| *until = now + rest.clamp(SHORTEST_REST, LONGEST_REST));
}

unsafe extern "C" fn on_key(
    _: *mut raw::RedisModuleCtx,
    name: *mut raw::RedisModuleString,
    handle: *mut raw::RedisModuleKey,
    found: *mut c_void,
) {
    guard(|| {
        // SAFETY: the server passes a name, an open key or null, and the pointer that `advance` gave it.
        let (found, name, value) =
            unsafe { (&mut *found.cast::<Found>(), Arg::new(name).bytes(), datatype::value_in(handle)) };
        let key = Key { db: found.db, name };
        // SAFETY: the value is of our type, and its key is open.
        if !value.is_null() && with_cache(|cache| cache.sweep(key, unsafe { datatype::envelope(value) })) {
            found.to_free.push(key.into());
        }
    });
}
