//! The server's memory: its limit, what is left of it, and whether it can make room.

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::context::{Ctx, Flags};
use super::state::with_cache;
use super::{background, datatype};
use crate::cache::{Db, Memory};

static EVICTS_ONLY_WITH_TTL: AtomicBool = AtomicBool::new(false);

pub fn read_settings(ctx: Ctx) {
    let info = ctx.info(c"memory");
    let maxmemory = info.text(c"maxmemory").and_then(|bytes| bytes.parse().ok()).filter(|bytes| *bytes > 0);
    with_cache(|cache| cache.settings.maxmemory = maxmemory);
    EVICTS_ONLY_WITH_TTL
        .store(info.text(c"maxmemory_policy").is_some_and(|name| name.starts_with("volatile")), Relaxed);
}

fn used_share() -> f32 {
    // SAFETY: it only reads the server's state.
    unsafe { api!(RedisModule_GetUsedMemoryRatio()) }
}

/// A server that is loading counts as full, since more is to come.
pub fn read_free(flags: Flags) {
    let share = if flags.is_loading() { 0.0 } else { 1.0 - used_share() };
    with_cache(|cache| cache.free_memory = (cache.settings.maxmemory.unwrap_or(0) as f32 * share) as usize);
}

/// A server that evicts is often a little over its limit, and well over it while it catches up. It has failed to evict
/// only if it is clearly over, with nothing of ours left that it may evict.
#[inline]
pub fn state(ctx: Ctx, flags: Flags) -> Memory {
    let is_full = flags.is_over_maxmemory() && (!flags.evicts() || (used_share() > 1.01 && !may_evict_more(ctx)));
    if is_full { Memory::Full } else { Memory::Available }
}

fn may_evict_more(ctx: Ctx) -> bool {
    // PERSIST can put an entry out of a volatile policy's reach.
    datatype::entries() > 0 && (!EVICTS_ONLY_WITH_TTL.load(Relaxed) || has_key_with_ttl(ctx))
}

fn has_key_with_ttl(ctx: Ctx) -> bool {
    let info = ctx.info(c"keyspace");
    (0..).take_while(|db| background::own_context().select(Db(*db))).any(|db| {
        let counts = info.text(&CString::new(format!("db{db}")).unwrap_or_default());
        counts.is_some_and(|counts| counts.split(',').all(|count| count != "expires=0"))
    })
}
