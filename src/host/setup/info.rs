//! `INFO cacheaside`.

use std::ffi::{CString, c_int};
use std::sync::atomic::Ordering;

use redis_module::raw;

use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::state::{PANICS, guard};
use crate::host::data::cache::CACHE;
use crate::host::data::datatype;
use crate::host::drivers::background;

pub fn register(ctx: Ctx) {
    // SAFETY: it only notes the callback.
    unsafe { api!(RedisModule_RegisterInfoFunc(ctx.0, Some(on_info))) };
}

unsafe extern "C" fn on_info(info: *mut raw::RedisModuleInfoCtx, _: c_int) {
    // SAFETY: the server passes a live context. It refuses a section that was not asked for.
    if unsafe { api!(RedisModule_InfoAddSection(info, c"".as_ptr())) } != 0 {
        return;
    }
    guard(|| {
        let (now, is_primary) = (clock::now(), Ctx::NONE.flags().is_primary());
        let totals = CACHE.try_with(|cache| [cache.totals(now), cache.lag_totals(is_primary, now).into()].concat());
        let own = [
            ("entries", datatype::entries() as u64),
            ("internal_errors", PANICS.load(Ordering::Relaxed)),
            ("background_max_us", background::LONGEST_TURN_MICROS.load(Ordering::Relaxed)),
        ];
        for (name, number) in totals.into_iter().flatten().chain(own) {
            let name = CString::new(name).unwrap_or_default();
            // SAFETY: as above, and the server copies the name.
            unsafe { api!(RedisModule_InfoAddFieldULongLong(info, name.as_ptr(), number)) };
        }
    });
}
