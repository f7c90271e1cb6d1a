//! Valkey's `import-mode`, in which a key that has expired reads as missing, but only a write deletes it.
//!
//! A filter hears of a hold's end when the entry is unlinked, so that must happen before the filter is asked.

use std::slice;

use redis_module::raw;

use super::cache::with_cache;
use crate::host::api::context::Ctx;
use crate::host::api::state::Global;
use crate::host::api::strings::Arg;

static MAY_BE_IMPORTING: Global<bool> = Global::new();

pub fn read_settings(ctx: Ctx) {
    let may_be = ctx.info_text(c"server", c"valkey_version").is_some() && import_mode(ctx) != Some(false);
    MAY_BE_IMPORTING.with(|importing| *importing = may_be);
}

/// `None` if CONFIG has been renamed.
fn import_mode(ctx: Ctx) -> Option<bool> {
    let [config, format, get, name] = [c"CONFIG", c"cc", c"GET", c"import-mode"].map(|word| word.as_ptr());
    let mut length = 0;
    // SAFETY: the arguments match the format. The reply is null or ours to free, and is read before that.
    unsafe {
        let reply = api!(RedisModule_Call(ctx.0, config, format, get, name));
        (!reply.is_null()).then(|| {
            let bytes = api!(RedisModule_CallReplyProto(reply, &raw mut length));
            let is_yes = slice::from_raw_parts(bytes.cast::<u8>(), length).ends_with(b"yes\r\n");
            api!(RedisModule_FreeCallReply(reply));
            is_yes
        })
    }
}

/// For a key that has just read as missing.
#[inline(never)]
pub fn unlink_if_kept(ctx: Ctx, name: Arg<'_>) {
    let may_mislead_a_filter = MAY_BE_IMPORTING.with(|importing| *importing) && with_cache(|cache| cache.has_filters());
    if may_mislead_a_filter && ctx.flags().is_primary() {
        // SAFETY: the context and the name outlive the handle. Nothing can refer to the value of a missing key.
        unsafe { api!(RedisModule_CloseKey(api!(RedisModule_OpenKey(ctx.0, name.0, raw::REDISMODULE_WRITE as i32)))) }
    }
}
