//! Whether this node of a cluster serves some keys, in the cases where the server has not checked.
//!
//! A server would ask the module where a batch's keys are (`getkeys-api`) from its I/O threads, without its lock, and
//! crash by that. So a batch is routed by its first key, and `check_batch` does the rest.

use crate::cache::cluster::topology::slot_of;
use crate::cache::{Error, Result};
use crate::host::api::context::{self, Arg, Ctx};

/// Refuses a batch that the server would refuse in a command of its own.
pub fn check_batch(ctx: Ctx, keys: &[Arg<'_>]) -> Result<()> {
    if keys.len() == 1 || !ctx.flags().in_cluster() {
        return Ok(());
    }
    // Not left to the call below: after one call across slots, Valkey 9.1 refuses every later one.
    let first = slot_of(keys[0].bytes());
    if keys[1..].iter().any(|key| slot_of(key.bytes()) != first) {
        return Err(Error::CrossSlot);
    }
    let format = if context::has_dry_runs() { c"EDv" } else { c"Ev" };
    // SAFETY: the arguments match the format. The reply is ours to free, or null.
    let is_served = unsafe {
        let reply = api!(RedisModule_Call(ctx.0, c"EXISTS".as_ptr(), format.as_ptr(), keys.as_ptr(), keys.len()));
        reply.is_null() || context::take_reply(reply).is_some()
    };
    if is_served { Ok(()) } else { Err(Error::TryAgain) }
}

/// For a timer, which no routing comes before.
pub fn serves(ctx: Ctx, key: &[u8]) -> bool {
    !ctx.flags().in_cluster() || ctx.call(c"EXISTS", key).is_some()
}
