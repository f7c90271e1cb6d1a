//! Whether this node of a cluster serves some keys, in the cases where the server has not checked.

use std::ptr;
use std::sync::LazyLock;

use redis_module::raw;

use super::context::{self, Arg, Ctx};
use crate::cache::{Error, Result};

static IS_VALKEY: LazyLock<bool> = LazyLock::new(|| {
    let mut function = ptr::null_mut::<()>();
    // SAFETY: it writes one pointer, if the server has a function of that name.
    unsafe { api!(RedisModule_GetApi(c"ValkeyModule_Alloc".as_ptr(), (&raw mut function).cast())) == 0 }
});

/// Valkey asks a module for a command's keys from its I/O threads, without its lock, and crashes by that. So there a
/// batch is routed by its first key, and `check_batch` does the rest.
pub fn may_ask_for_keys() -> bool {
    !*IS_VALKEY
}

/// Refuses a batch that the server would refuse in a command of its own.
pub fn check_batch(ctx: Ctx, keys: &[Arg<'_>]) -> Result<()> {
    if may_ask_for_keys() || keys.len() == 1 || !ctx.flags().in_cluster() {
        return Ok(());
    }
    // SAFETY: every Valkey has this function, and the key is alive.
    let slot = |key: &Arg<'_>| unsafe { raw::RedisModule_ClusterKeySlot.map(|slot_of| slot_of(key.0)) };
    // Not left to the call below: after one call across slots, Valkey 9.1 refuses every later one.
    let first = slot(&keys[0]);
    if keys[1..].iter().any(|key| slot(key) != first) {
        return Err(Error::CrossSlot);
    }
    // SAFETY: the arguments match the format, where "D" asks for a dry run. The reply is ours to free, or null.
    let is_refused = unsafe {
        let reply = api!(RedisModule_Call(ctx.0, c"EXISTS".as_ptr(), c"Dv".as_ptr(), keys.as_ptr(), keys.len()));
        !reply.is_null() && context::take_reply(reply).is_none()
    };
    if is_refused { Err(Error::TryAgain) } else { Ok(()) }
}

/// For a timer, which no routing comes before.
pub fn serves(ctx: Ctx, key: &[u8]) -> bool {
    !ctx.flags().in_cluster() || ctx.call(c"EXISTS", key).is_some()
}
