//! Scans every database after a purge, so that its entries' memory is freed and the purge can be forgotten.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use redis_module::raw;

use super::background::{self, Slice};
use super::context::{Arg, Ctx};
use super::state::{Global, guard, with_cache};
use super::{clock, datatype};
use crate::cache::{Db, Epoch, Errand, Instant, Key, Millis, OwnedKey};

/// A pass is followed by a rest this many times as long as its work, so that constant purging costs 5% of a core.
const REST_FACTOR: u32 = 19;
const EFFORT_A_STEP: usize = 32;
const SHORTEST_REST: Millis = 10;
const LONGEST_REST: Millis = 30_000;

/// One scan of one database.
///
/// The scan goes in hash order. Deleting every key in that order would crowd the rest into a few long chains as the
/// server shrinks its table, and a single lookup would take milliseconds. So a lap spares a quarter of the keys that it
/// meets, and is followed by another if it had to.
#[derive(Default)]
struct Lap {
    met: usize,
    freed: usize,
    has_spared: bool,
}

impl Lap {
    /// So that a small database takes one lap.
    const ALLOWANCE: usize = 64;

    fn may_free(&mut self) -> bool {
        let is_allowed = self.freed < Self::ALLOWANCE + self.met * 3 / 4;
        self.freed += usize::from(is_allowed);
        self.has_spared |= !is_allowed;
        is_allowed
    }
}

struct Pass {
    /// A replica only marks its entries; its primary sends the deletions.
    frees: bool,
    through: Epoch,
    db: Db,
    cursor: *mut raw::RedisModuleScanCursor,
    to_free: Vec<OwnedKey>,
    lap: Lap,
    /// Keys and buckets since the clock was last read.
    effort: usize,
    worked: Duration,
}

impl Pass {
    fn scan(&mut self, ctx: Ctx) {
        self.effort = 0;
        while self.effort < EFFORT_A_STEP {
            self.effort += 1;
            let cursor = self.cursor;
            // SAFETY: the cursor is ours, and `on_key` is done with the pass when the call returns. It changes no key.
            unsafe {
                if api!(RedisModule_Scan(ctx.0, cursor, Some(on_key), ptr::from_mut(self).cast())) == 0 {
                    api!(RedisModule_ScanCursorRestart(cursor));
                    self.db.0 += i32::from(!std::mem::take(&mut self.lap).has_spared);
                    return;
                }
            }
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.cursor)) }
    }
}

static PASS: Global<Option<Pass>> = Global::new();
static REST_UNTIL: Global<Instant> = Global::new();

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
        let cursor = unsafe { api!(RedisModule_ScanCursorCreate()) };
        Pass {
            through,
            db: Db(0),
            cursor,
            to_free: Vec::new(),
            lap: Lap::default(),
            frees: false,
            effort: 0,
            worked: Duration::ZERO,
        }
    });
    pass.frees = ctx.flags().is_primary();
    loop {
        if !slice.has_time() {
            pass.worked += slice.spent();
            return PASS.with(|resumed| *resumed = Some(pass));
        }
        if let Some(key) = pass.to_free.pop() {
            background::run_errand(ctx, &key, Errand::Visit);
        } else if datatype::entries() > 0 && ctx.select(pass.db) {
            pass.scan(ctx);
        } else {
            break;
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
    pass: *mut c_void,
) {
    guard(|| {
        // SAFETY: the server passes a name, an open key or null, and the pointer that `Pass::scan` gave it.
        let (pass, name, value) =
            unsafe { (&mut *pass.cast::<Pass>(), Arg::new(name).bytes(), datatype::value_in(handle)) };
        pass.effort += 1;
        pass.lap.met += 1;
        let key = Key { db: pass.db, name };
        // SAFETY: the value is of our type, and its key is open.
        let is_waste = !value.is_null() && with_cache(|cache| cache.sweep(key, unsafe { datatype::envelope(value) }));
        if is_waste && pass.frees && pass.lap.may_free() {
            pass.to_free.push(key.into());
        }
    });
}
