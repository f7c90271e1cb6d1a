//! Loading the module. Nothing else in `host` imports it.

pub mod commands;
mod config;
mod info;

use std::ffi::c_int;

use redis_module::raw;

use crate::cache::{Result, refuse};
use crate::host::api::context::Ctx;
use crate::host::api::state::{guard, log_panics, warn};
use crate::host::api::{clock, options, timer};
use crate::host::data::{buffer_type, datatype};
use crate::host::drivers::{background, events, purge};
use commands::Command;

pub fn load(ctx: Ctx, argument_count: c_int, commands: &[Command]) -> c_int {
    let version = |part: &str| part.parse::<c_int>().unwrap_or_default();
    let version = version(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
        + version(env!("CARGO_PKG_VERSION_MINOR")) * 100
        + version(env!("CARGO_PKG_VERSION_PATCH"));
    // SAFETY: this is the context that loads the module. Nothing has allocated yet.
    if unsafe {
        raw::Export_RedisModule_Init(ctx.0, c"cacheaside".as_ptr(), version, raw::REDISMODULE_APIVER_1 as c_int)
    } != 0
    {
        return 1;
    }
    log_panics();
    let loaded = guard(|| set_up(ctx, argument_count, commands).map_err(|error| warn(&format!("not loaded: {error}"))));
    c_int::from(loaded != Some(Ok(())))
}

fn set_up(ctx: Ctx, argument_count: c_int, commands: &[Command]) -> Result<()> {
    // SAFETY: the pointer is only copied. Every API that we rely on came with this one or before.
    if unsafe { raw::RedisModule_LoadConfigs }.is_none() {
        refuse!("it needs Redis 7.0 or later, or Valkey");
    }
    if argument_count > 0 {
        refuse!("it takes no arguments; give each setting a line of its own, as in: cacheaside.remember-ms 60000");
    }
    options::set_usual(ctx);
    clock::follow_wall_clock();
    // What can fail comes first: a server that gives up on a module keeps its event subscriptions.
    config::register(ctx)?;
    datatype::register(ctx)?;
    buffer_type::register(ctx)?;
    commands.iter().try_for_each(|command| commands::register(ctx, command))?;
    events::subscribe(ctx)?;
    info::register(ctx);
    purge::listen(ctx);
    timer::start(ctx, background::work);
    Ok(())
}
