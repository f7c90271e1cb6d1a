//! Whether a key that reads as missing is really gone. If not, its entry has yet to be unlinked.

use std::slice;

use crate::host::api::context::Ctx;
use crate::host::api::state::Global;

/// Valkey's `import-mode`, in which only a write deletes an expired key.
static IS_IMPORTING: Global<bool> = Global::new();

pub fn read_settings(ctx: Ctx) {
    let mut length = 0;
    // SAFETY: the arguments match the format. The reply is null or ours to free, and is read before that.
    let is_importing = unsafe {
        let [config, format, get, name] = [c"CONFIG", c"cc", c"GET", c"import-mode"].map(|word| word.as_ptr());
        let reply = api!(RedisModule_Call(ctx.0, config, format, get, name));
        !reply.is_null() && {
            let bytes = api!(RedisModule_CallReplyProto(reply, &raw mut length));
            let is_yes = slice::from_raw_parts(bytes.cast::<u8>(), length).ends_with(b"yes\r\n");
            api!(RedisModule_FreeCallReply(reply));
            is_yes
        }
    };
    IS_IMPORTING.with(|importing| *importing = is_importing);
}

/// Writes are paused by CLIENT PAUSE, by a planned failover, and at the end of an atomic slot migration.
#[inline]
pub fn keeps_expired_keys(ctx: Ctx) -> bool {
    ctx.writes_are_paused() || IS_IMPORTING.with(|importing| *importing)
}
