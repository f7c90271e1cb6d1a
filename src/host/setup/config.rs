//! The `cacheaside.*` configs.

use std::ffi::{CStr, c_char, c_int, c_longlong, c_void};
use std::ptr;

use redis_module::raw;

use crate::cache::limits::HOUR;
use crate::cache::{Error, PolicySet, Result, Settings, Strength, refuse};
use crate::host::api::context::Ctx;
use crate::host::api::state::{Global, guard};
use crate::host::api::strings::{Arg, OwnedArg};
use crate::host::data::cache::with_cache;

const REMEMBER: &CStr = c"remember-ms";
const INHERITED: [(&CStr, Option<Strength>); 3] =
    [(c"stale", Some(Strength::Soft)), (c"drop", Some(Strength::Hard)), (c"trust", None)];

/// As it was given, for CONFIG GET and REWRITE.
static POLICIES: Global<Option<OwnedArg>> = Global::new();

type ErrorSlot = *mut *mut raw::RedisModuleString;

pub fn register(ctx: Ctx) -> Result<()> {
    let defaults = Settings::default();
    let numbers = [
        (REMEMBER, defaults.remember as i64, 24 * HOUR as i64),
        (c"max-leases", defaults.max_leases as i64, 100_000_000),
    ];
    let mut words = INHERITED.map(|(word, _)| word.as_ptr());
    let none = ptr::null_mut();
    // SAFETY: called while loading. The server copies the names and lists.
    let failed = unsafe {
        numbers.into_iter().any(|(name, default, most)| {
            api!(RedisModule_RegisterNumericConfig(
                ctx.0,
                name.as_ptr(),
                default,
                0,
                1,
                most,
                Some(get_number),
                Some(set_number),
                None,
                none
            )) != 0
        }) || api!(RedisModule_RegisterEnumConfig(
            ctx.0,
            c"inherited".as_ptr(),
            0,
            0,
            words.as_mut_ptr(),
            [0, 1, 2].as_ptr(),
            3,
            Some(get_inherited),
            Some(set_inherited),
            None,
            none
        )) != 0
            || api!(RedisModule_RegisterStringConfig(
                ctx.0,
                c"policies".as_ptr(),
                c"{}".as_ptr(),
                0,
                Some(get_policies),
                Some(set_policies),
                None,
                none
            )) != 0
            || api!(RedisModule_LoadConfigs(ctx.0)) != 0
    };
    if failed {
        refuse!("a cacheaside.* config has a bad value; the line above names it");
    }
    Ok(())
}

/// # Safety
/// The name must be a C string.
unsafe fn is_remember(name: *const c_char) -> bool {
    // SAFETY: by the caller.
    unsafe { CStr::from_ptr(name) }.to_bytes().ends_with(REMEMBER.to_bytes())
}

fn settings() -> Settings {
    guard(|| with_cache(|cache| cache.settings)).unwrap_or_default()
}

fn change(change: impl FnOnce(&mut Settings)) -> c_int {
    guard(|| with_cache(|cache| change(&mut cache.settings))).map_or(1, |()| 0)
}

unsafe extern "C" fn get_number(name: *const c_char, _: *mut c_void) -> c_longlong {
    // SAFETY: the server passes the config's name.
    if unsafe { is_remember(name) } { settings().remember as i64 } else { settings().max_leases as i64 }
}

unsafe extern "C" fn set_number(name: *const c_char, number: c_longlong, _: *mut c_void, _: ErrorSlot) -> c_int {
    // SAFETY: the server passes the config's name.
    if unsafe { is_remember(name) } {
        change(|settings| settings.remember = number as u64)
    } else {
        change(|settings| settings.max_leases = number as usize)
    }
}

unsafe extern "C" fn get_inherited(_: *const c_char, _: *mut c_void) -> c_int {
    INHERITED.iter().position(|(_, strength)| *strength == settings().inherited).unwrap_or_default() as c_int
}

unsafe extern "C" fn set_inherited(_: *const c_char, index: c_int, _: *mut c_void, _: ErrorSlot) -> c_int {
    change(|settings| settings.inherited = INHERITED[index as usize].1)
}

unsafe extern "C" fn get_policies(_: *const c_char, _: *mut c_void) -> *mut raw::RedisModuleString {
    POLICIES.with(|text| text.get_or_insert_with(|| OwnedArg::new(b"{}")).arg().0)
}

unsafe extern "C" fn set_policies(
    _: *const c_char,
    text: *mut raw::RedisModuleString,
    _: *mut c_void,
    error: ErrorSlot,
) -> c_int {
    // SAFETY: the text is alive during the call.
    let text = unsafe { Arg::new(text) }.bytes();
    let applied = guard(|| {
        let set = PolicySet::parse(text)?;
        with_cache(|cache| cache.set_policies(&set));
        POLICIES.with(|kept| *kept = Some(OwnedArg::new(text)));
        Ok(())
    });
    if let Some(Err(Error::Refused(reason))) = &applied {
        // SAFETY: the server passes a place for the message, and frees it.
        unsafe { *error = OwnedArg::new(reason.as_bytes()).give_to_server() };
    }
    c_int::from(applied != Some(Ok(())))
}
