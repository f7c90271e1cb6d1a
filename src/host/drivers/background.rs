//! Runs the cache's tasks from the timer, a slice at a time. A timer may open a key in any slot, which a command may not.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{blocking, purge, sweep, task};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::timer::{self, Slice};
use crate::host::data::cache::with_cache;
use crate::host::data::keyspace::Keyspace;
use crate::host::data::replication;

pub static LONGEST_TURN_MICROS: AtomicU64 = AtomicU64::new(0);

/// Deadlines, tasks and the sweep each have a slice, so that none starves another.
///
/// # Safety
/// No key may be open.
pub unsafe fn work(ctx: Ctx) {
    // SAFETY: by the caller.
    let keys = &mut unsafe { Keyspace::new(ctx) };
    let slice = Slice::start();
    let mut has_more = true;
    while has_more && slice.has_time() {
        let now = clock::now();
        has_more = with_cache(|cache| (0..8).all(|_| cache.step(now)));
    }
    if !ctx.writes_are_paused() && !ctx.flags().is_loading() {
        replication::send_inheritance(ctx);
        replication::resend_followers(ctx);
        let slice = Slice::start();
        while let Some((key, task)) =
            slice.has_time().then(|| with_cache(|cache| cache.next_task(clock::now()))).flatten()
        {
            task::run(keys, &key, task);
        }
        sweep::advance(keys);
    }
    purge::retry_due(keys);
    LONGEST_TURN_MICROS.fetch_max(slice.spent().as_micros() as u64, Relaxed);
    let now = clock::now();
    blocking::follow_up(now);
    if has_more {
        timer::arm(now, now);
    }
}
