//! The module's options.

use std::ffi::c_int;

use redis_module::raw;

use super::context::Ctx;

/// Lets Valkey 9 migrate slots while the module is loaded. Other servers ignore it.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;
const OPTIONS: u32 = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
    | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
    | HANDLE_ATOMIC_SLOT_MIGRATION;

fn set(ctx: Ctx, options: u32) {
    // SAFETY: it only overwrites the module's options.
    unsafe { api!(RedisModule_SetModuleOptions(ctx.0, options as c_int)) };
}

pub fn set_usual(ctx: Ctx) {
    set(ctx, OPTIONS | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED);
}

/// A key that is closed in here aborts WATCH and invalidates tracking; elsewhere none does, since it may not have
/// changed. Signalling by name instead would look the key up again.
pub fn signalling(ctx: Ctx, close: impl FnOnce()) {
    set(ctx, OPTIONS);
    close();
    set_usual(ctx);
}
