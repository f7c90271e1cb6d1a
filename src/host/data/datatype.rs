//! The `cacheitem` data type. A value is a thin pointer to an entry, whose head gives its length.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{mem, ptr, slice};

use redis_module::raw;

use super::cache::{schedule, with_cache};
use super::loaded::Loaded;
use crate::cache::entry::codec::{self, FORMAT, Saved};
use crate::cache::entry::layout::HEAD;
use crate::cache::{Db, EntryBytes, Error, Key, Provenance, Result, refuse};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::state::{guard, warn};
use crate::host::api::strings::Arg;

/// The command that carries an entry to a replica, or into the AOF.
pub const APPLY: &CStr = c"CACHEASIDE.APPLY";

static TYPE: AtomicPtr<raw::RedisModuleType> = AtomicPtr::new(ptr::null_mut());
/// Atomic, because a flush frees entries on another thread.
static ENTRIES: AtomicUsize = AtomicUsize::new(0);

pub fn entries() -> usize {
    ENTRIES.load(Relaxed)
}

pub fn register(ctx: Ctx) -> Result<()> {
    let mut methods = raw::RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(rdb_load),
        rdb_save: Some(rdb_save),
        aof_rewrite: Some(aof_rewrite),
        mem_usage: Some(mem_usage),
        digest: Some(digest),
        free: Some(free),
        defrag: Some(defrag),
        unlink2: Some(unlink),
        copy2: Some(copy),
        aux_load: Some(load_followers),
        // Redis 7.0 does not know this one. Its `aux_save` would mark every file, with or without a follower.
        aux_save2: Some(save_followers),
        aux_save_triggers: raw::REDISMODULE_AUX_BEFORE_RDB as c_int,
        // SAFETY: the rest are optional callbacks and a bit set.
        ..unsafe { mem::zeroed() }
    };
    // SAFETY: called while loading; the server copies the methods.
    let created =
        unsafe { api!(RedisModule_CreateDataType(ctx.0, c"cacheitem".as_ptr(), FORMAT.into(), &raw mut methods)) };
    if created.is_null() {
        refuse!("another module has the data type cacheitem");
    }
    TYPE.store(created, Relaxed);
    Ok(())
}

/// The key's value if it is of our type, else null. Its first bytes are on their way to the CPU when this returns.
///
/// # Safety
/// The key must be open or null.
#[inline]
pub unsafe fn value_in(key: *mut raw::RedisModuleKey) -> *mut c_void {
    // SAFETY: both calls check for a null key and for other types.
    unsafe {
        if api!(RedisModule_ModuleTypeGetType(key)) != TYPE.load(Relaxed) {
            return ptr::null_mut();
        }
        let value = api!(RedisModule_ModuleTypeGetValue(key));
        // A prefetch past the end of a block is harmless.
        #[cfg(target_arch = "x86_64")]
        for line in 0..5 {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(value.wrapping_byte_add(64 * line).cast());
        }
        value
    }
}

/// # Safety
/// The value must be of our type, and nothing else may refer to it during `'a`.
#[inline]
pub unsafe fn entry_at<'a>(value: *const c_void) -> EntryBytes<&'a mut [u8]> {
    // SAFETY: `into_value` made it, from a whole entry.
    unsafe {
        let length = EntryBytes(slice::from_raw_parts(value.cast::<u8>(), HEAD)).total_len();
        EntryBytes(slice::from_raw_parts_mut(value.cast_mut().cast(), length))
    }
}

fn into_value(entry: EntryBytes<Box<[u8]>>) -> *mut c_void {
    assert_eq!(entry.total_len(), entry.0.len());
    ENTRIES.fetch_add(1, Relaxed);
    Box::into_raw(entry.0).cast()
}

/// Stores an entry. Replacing in place keeps the key's LFU count.
///
/// # Safety
/// The key must be open for writing, and `old` its value of our type, or null.
pub unsafe fn put(key: *mut raw::RedisModuleKey, old: *mut c_void, entry: EntryBytes<Box<[u8]>>) -> *mut c_void {
    let value = into_value(entry);
    // SAFETY: the server owns the new value from here, and hands back the old one.
    unsafe {
        if old.is_null() {
            api!(RedisModule_ModuleTypeSetValue(key, TYPE.load(Relaxed), value));
        } else {
            api!(RedisModule_ModuleTypeReplaceValue(key, TYPE.load(Relaxed), value, ptr::null_mut()));
            free(old);
        }
    }
    value
}

unsafe extern "C" fn free(value: *mut c_void) {
    ENTRIES.fetch_sub(1, Relaxed);
    // SAFETY: the server frees a value once, and `into_value` made it from a box of this length.
    drop(unsafe { Box::from_raw(ptr::from_mut(entry_at(value).0)) });
}

/// # Safety
/// The name must be alive for `'a`, or null.
unsafe fn key_of<'a>(db: c_int, name: *const raw::RedisModuleString) -> Key<'a> {
    // SAFETY: by the caller.
    Key { db: Db(db), name: unsafe { Arg::new(name) }.bytes() }
}

/// The server cannot be told that saving failed, and would end with a file that does not load. So an entry that cannot
/// be saved goes as an empty one.
///
/// # Safety
/// As for `entry_at`.
unsafe fn with_saved(key: Key<'_>, value: *mut c_void, send: impl FnOnce(Saved<'_>)) {
    let saved = guard(|| {
        #[cfg(debug_assertions)]
        assert!(key.name != b"cacheaside:test:unsaveable", "only a debug build has this fault");
        // SAFETY: by the caller.
        let stored = EntryBytes(&*unsafe { entry_at(value) }.0);
        let keep_until = stored.entry().unwrap_or_default().keep_until();
        with_cache(|cache| cache.save(key, stored, keep_until, clock::now()))
    });
    guard(|| send(saved.unwrap_or_else(|| Saved::empty(clock::now()))));
}

unsafe extern "C" fn rdb_save(io: *mut raw::RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server passes a live stream and a value of our type.
    unsafe {
        with_saved(
            key_of(api!(RedisModule_GetDbIdFromIO(io)), api!(RedisModule_GetKeyNameFromIO(io))),
            value,
            |saved| {
                for part in [&saved.header, saved.value] {
                    api!(RedisModule_SaveStringBuffer(io, part.as_ptr().cast(), part.len()));
                }
            },
        );
    }
}

unsafe extern "C" fn aof_rewrite(io: *mut raw::RedisModuleIO, name: *mut raw::RedisModuleString, value: *mut c_void) {
    // SAFETY: the server passes a live stream, a name and a value of our type. The arguments match the format.
    unsafe {
        with_saved(key_of(api!(RedisModule_GetDbIdFromIO(io)), name), value, |Saved { header, value }| {
            api!(RedisModule_EmitAOF(
                io,
                APPLY.as_ptr(),
                c"sbb".as_ptr(),
                name,
                header.as_ptr(),
                header.len(),
                value.as_ptr(),
                value.len()
            ));
        });
    }
}

unsafe extern "C" fn digest(digest: *mut raw::RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server passes a live digest and a value of our type.
    unsafe {
        with_saved(
            key_of(api!(RedisModule_GetDbIdFromDigest(digest)), api!(RedisModule_GetKeyNameFromDigest(digest))),
            value,
            |saved| {
                for part in [&saved.shared_meta(), saved.value] {
                    api!(RedisModule_DigestAddStringBuffer(digest, part.as_ptr().cast(), part.len()));
                }
                api!(RedisModule_DigestEndSequence(digest));
            },
        );
    }
}

unsafe extern "C" fn rdb_load(io: *mut raw::RedisModuleIO, format: c_int) -> *mut c_void {
    let load = || {
        codec::check_format(format as u64)?;
        // SAFETY: the server passes a live stream, which keeps its key's name.
        let (header, value, key) = unsafe {
            (
                Loaded::read(io)?,
                Loaded::read(io)?,
                key_of(api!(RedisModule_GetDbIdFromIO(io)), api!(RedisModule_GetKeyNameFromIO(io))),
            )
        };
        let mut decoded = codec::decode(header.bytes(), Some(value.bytes()), None, clock::now())?;
        let provenance = if Ctx::NONE.flags().is_loading() { Provenance::Replicated } else { Provenance::Imported };
        with_cache(|cache| cache.receive(key, &mut decoded, provenance));
        if provenance == Provenance::Imported {
            with_cache(|cache| cache.restored(key, clock::now()));
            schedule(clock::now());
        }
        Ok(decoded.join(Some(value.bytes()), None))
    };
    let loaded =
        guard(|| load().map(into_value).map_err(|error: Error| warn(&format!("cannot load an entry: {error}"))).ok());
    loaded.flatten().unwrap_or(ptr::null_mut())
}

/// With no follower it writes nothing, and the server then leaves no trace of it.
unsafe extern "C" fn save_followers(io: *mut raw::RedisModuleIO, _: c_int) {
    if let Some(saved) = guard(|| with_cache(|cache| cache.followers.save())).filter(|saved| !saved.is_empty()) {
        // SAFETY: the server passes a live stream.
        unsafe { api!(RedisModule_SaveStringBuffer(io, saved.as_ptr().cast(), saved.len())) };
    }
}

/// Damage inside the string costs only a purge by the follower, so the file still loads.
unsafe extern "C" fn load_followers(io: *mut raw::RedisModuleIO, format: c_int, _: c_int) -> c_int {
    let complain = |error: Error| warn(&format!("cannot load the followers: {error}"));
    let load = || {
        codec::check_format(format as u64)?;
        // SAFETY: the server passes a live stream.
        let saved = unsafe { Loaded::read(io) }?;
        // A primary that is not loading is being sent another node's slots.
        if Ctx::NONE.flags().is_loading() {
            with_cache(|cache| cache.followers.load(saved.bytes(), clock::now())).unwrap_or_else(complain);
        }
        Ok(())
    };
    c_int::from(guard(|| load().map_err(complain)) != Some(Ok(())))
}

unsafe extern "C" fn unlink(site: *mut raw::RedisModuleKeyOptCtx, value: *const c_void) {
    guard(|| {
        // SAFETY: the server passes a live context and a value of our type, which it does not look into.
        let (key, mut stored) = unsafe {
            (
                key_of(api!(RedisModule_GetDbIdFromOptCtx(site)), api!(RedisModule_GetKeyNameFromOptCtx(site))),
                entry_at(value),
            )
        };
        let is_replayed = || Some(Ctx::NONE.flags()).is_some_and(|flags| flags.is_loading() || !flags.is_primary());
        if with_cache(|cache| cache.unlinked(key, &mut stored, is_replayed, clock::now)) {
            schedule(clock::now());
        }
    });
}

unsafe extern "C" fn copy(site: *mut raw::RedisModuleKeyOptCtx, value: *const c_void) -> *mut c_void {
    let copied = guard(|| {
        // SAFETY: the server passes a live context and a value of our type.
        let (from, to, stored) = unsafe {
            (
                key_of(api!(RedisModule_GetDbIdFromOptCtx(site)), api!(RedisModule_GetKeyNameFromOptCtx(site))),
                key_of(api!(RedisModule_GetToDbIdFromOptCtx(site)), api!(RedisModule_GetToKeyNameFromOptCtx(site))),
                entry_at(value),
            )
        };
        let mut bytes: Box<[u8]> = (*stored.0).into();
        with_cache(|cache| cache.copied(from, to, &mut EntryBytes(&mut bytes), clock::now()));
        into_value(EntryBytes(bytes))
    });
    copied.unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn mem_usage(value: *const c_void) -> usize {
    // SAFETY: a value is one block from the server's allocator.
    unsafe { api!(RedisModule_MallocSize(value.cast_mut())) }
}

unsafe extern "C" fn defrag(
    ctx: *mut raw::RedisModuleDefragCtx,
    _: *mut raw::RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: a value is one block from the server's allocator, with no pointer in it or to it.
    unsafe {
        let moved = api!(RedisModule_DefragAlloc(ctx, *value));
        if !moved.is_null() {
            *value = moved;
        }
    }
    0
}
