//! The server's memory: its limit, what is left of it, and whether it can make room.

use std::io;

use super::cache::with_cache;
use super::datatype;
use crate::cache::Memory;
use crate::host::api::context::{self, Ctx, Flags};
use crate::host::api::state::Global;

/// `None` until the settings have been read.
static EVICTS_ANY_KEY: Global<Option<bool>> = Global::new();

pub fn read_settings(ctx: Ctx) {
    let maxmemory = ctx.info(c"memory", c"maxmemory").filter(|bytes| *bytes > 0);
    with_cache(|cache| cache.settings.maxmemory = maxmemory.map(|bytes| bytes as usize));
    let policy = ctx.info_text(c"memory", c"maxmemory_policy").unwrap_or_default();
    EVICTS_ANY_KEY.with(|evicts| *evicts = Some(maxmemory.is_some() && policy.starts_with("allkeys")));
}

/// Whether even a key with no TTL may be evicted.
#[inline]
pub fn evicts_any_key(ctx: Ctx) -> bool {
    if EVICTS_ANY_KEY.with(|evicts| evicts.is_none()) {
        read_settings(ctx);
    }
    EVICTS_ANY_KEY.with(|evicts| *evicts == Some(true))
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

/// A server that evicts is often a little over its limit, and well over it while it catches up. It is full only if it is
/// clearly over, and has no entry left or has failed to evict one, as it does for those made PERSIST.
#[inline]
pub fn state(ctx: Ctx, flags: Flags) -> Memory {
    let cannot_evict = || used_share() > 1.01 && (datatype::entries() == 0 || refuses_to_allocate(ctx));
    if flags.is_over_maxmemory() && (!flags.evicts() || cannot_evict()) { Memory::Full } else { Memory::Available }
}

/// The server gives its own verdict only on a `deny-oom` command. This one has no key, and no effect even if it runs.
fn refuses_to_allocate(ctx: Ctx) -> bool {
    let format = if context::has_dry_runs() { c"MDccc" } else { c"Mccc" };
    let [command, begin, capacity] = [c"CACHEASIDE.FILTER", c"BEGIN", c"0"].map(|word| word.as_ptr());
    // SAFETY: the arguments match the format, where "M" asks for that verdict. The reply is ours to free, or null.
    unsafe {
        let reply = api!(RedisModule_Call(ctx.0, command, format.as_ptr(), begin, capacity, capacity));
        let is_refused = io::Error::last_os_error().raw_os_error() == Some(libc::ENOSPC);
        if !reply.is_null() {
            context::take_reply(reply);
        }
        is_refused
    }
}
