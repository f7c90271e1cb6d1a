//! The `cachebuff` data type. A value is a boxed `Buffer`. It has no `copy`, since two of one buffer would share names.

use std::ffi::{CStr, c_int, c_ulong, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use redis_module::raw;

use super::cache::with_cache;
use super::loaded::Loaded;
use crate::cache::{BUFFER_FORMAT, Buffer, Error, Mover, Result, check_buffer_format, refuse};
use crate::host::api::context::Ctx;
use crate::host::api::state::{guard, warn};

/// The command that carries a buffer's changes to a replica, or into the AOF.
pub const BUFAPPLY: &CStr = c"CACHEASIDE.BUFAPPLY";

static TYPE: AtomicPtr<raw::RedisModuleType> = AtomicPtr::new(ptr::null_mut());

/// `free` may run on any thread.
const _: fn(Buffer) -> Box<dyn Send> = |buffer| Box::new(buffer);

pub fn register(ctx: Ctx) -> Result<()> {
    let mut methods = raw::RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(rdb_load),
        rdb_save: Some(rdb_save),
        aof_rewrite: Some(aof_rewrite),
        mem_usage: Some(mem_usage),
        digest: Some(digest),
        free: Some(free),
        free_effort: Some(free_effort),
        defrag: Some(defrag),
        // SAFETY: the rest are optional callbacks and a bit set.
        ..unsafe { mem::zeroed() }
    };
    // SAFETY: called while loading; the server copies the methods.
    let created = unsafe {
        api!(RedisModule_CreateDataType(ctx.0, c"cachebuff".as_ptr(), BUFFER_FORMAT.into(), &raw mut methods))
    };
    if created.is_null() {
        refuse!("another module has the data type cachebuff");
    }
    TYPE.store(created, Relaxed);
    Ok(())
}

/// The key's value if it is of this type, else null.
///
/// # Safety
/// The key must be open.
#[inline]
pub unsafe fn value_in(key: *mut raw::RedisModuleKey) -> *mut Buffer {
    // SAFETY: both calls check for an empty key and for other types.
    unsafe {
        let is_ours = api!(RedisModule_ModuleTypeGetType(key)) == TYPE.load(Relaxed);
        if is_ours { api!(RedisModule_ModuleTypeGetValue(key)).cast() } else { ptr::null_mut() }
    }
}

/// # Safety
/// The key must be open for writing.
pub unsafe fn put(key: *mut raw::RedisModuleKey, buffer: Buffer) {
    // SAFETY: the server owns the box from here, and hands it to `free`.
    unsafe { api!(RedisModule_ModuleTypeSetValue(key, TYPE.load(Relaxed), Box::into_raw(Box::new(buffer)).cast())) };
}

/// # Safety
/// The value must be of this type, and nothing may change it during `'a`.
unsafe fn buffer_at<'a>(value: *const c_void) -> &'a Buffer {
    // SAFETY: by the caller.
    unsafe { &*value.cast() }
}

/// # Safety
/// As for `buffer_at`.
unsafe fn each_page(value: *const c_void, mut send: impl FnMut(&[u8])) {
    // SAFETY: by the caller.
    unsafe { buffer_at(value) }.pages().for_each(|(batch, page)| send(&page.encode(batch)));
}

unsafe extern "C" fn free(value: *mut c_void) {
    // SAFETY: the server frees a value once, and it was made from a box.
    guard(|| drop(unsafe { Box::from_raw(value.cast::<Buffer>()) }));
}

unsafe extern "C" fn free_effort(_: *mut raw::RedisModuleString, value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    unsafe { buffer_at(value) }.ids()
}

unsafe extern "C" fn mem_usage(value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    guard(|| unsafe { buffer_at(value) }.memory()).unwrap_or_default()
}

/// The pages, and then an empty string.
unsafe extern "C" fn rdb_save(io: *mut raw::RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server passes a live stream and a value of this type.
    unsafe {
        let save = |bytes: &[u8]| api!(RedisModule_SaveStringBuffer(io, bytes.as_ptr().cast(), bytes.len()));
        guard(|| each_page(value, save));
        save(b"");
    }
}

unsafe extern "C" fn rdb_load(io: *mut raw::RedisModuleIO, format: c_int) -> *mut c_void {
    let load = || {
        check_buffer_format(format as u64)?;
        let mut buffer = with_cache(|cache| cache.buffers.create());
        loop {
            // SAFETY: the server passes a live stream.
            let page = unsafe { Loaded::read(io) }?;
            if page.bytes().is_empty() && !buffer.is_empty() {
                return Ok(Box::into_raw(Box::new(buffer)).cast());
            }
            buffer.append(page.bytes())?;
        }
    };
    let loaded = guard(|| load().map_err(|error: Error| warn(&format!("cannot load a buffer: {error}"))).ok());
    loaded.flatten().unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn aof_rewrite(io: *mut raw::RedisModuleIO, name: *mut raw::RedisModuleString, value: *mut c_void) {
    // SAFETY: the server passes a live stream, a name and a value of this type. The arguments match the format.
    guard(|| unsafe {
        each_page(value, |page| {
            let (command, word) = (BUFAPPLY.as_ptr(), c"PAGE".as_ptr());
            api!(RedisModule_EmitAOF(io, command, c"scb".as_ptr(), name, word, page.as_ptr(), page.len()));
        });
    });
}

unsafe extern "C" fn digest(digest: *mut raw::RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the server passes a live digest and a value of this type.
    guard(|| unsafe {
        each_page(value, |page| api!(RedisModule_DigestAddStringBuffer(digest, page.as_ptr().cast(), page.len())));
        api!(RedisModule_DigestEndSequence(digest));
    });
}

struct Defragmenter(*mut raw::RedisModuleDefragCtx);

impl Mover for Defragmenter {
    fn has_time(&self) -> bool {
        // SAFETY: the context is alive during the callback.
        unsafe { api!(RedisModule_DefragShouldStop(self.0)) == 0 }
    }

    fn relocate<T>(&mut self, block: &mut Vec<T>) {
        if block.capacity() == 0 || size_of::<T>() == 0 {
            return;
        }
        // SAFETY: the block is from the server's allocator. If it moves, the server has copied it to one of the same
        // size and freed it, so the old vector is overwritten and not dropped.
        unsafe {
            let moved = api!(RedisModule_DefragAlloc(self.0, block.as_mut_ptr().cast()));
            if !moved.is_null() {
                ptr::write(block, Vec::from_raw_parts(moved.cast(), block.len(), block.capacity()));
            }
        }
    }
}

/// The server comes back to a large value until this answers 0.
unsafe extern "C" fn defrag(
    ctx: *mut raw::RedisModuleDefragCtx,
    _: *mut raw::RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: the server passes a live context and a value of this type. Only a large one has a cursor.
    let has_more = guard(|| unsafe {
        let mut start: c_ulong = 0;
        api!(RedisModule_DefragCursorGet(ctx, &raw mut start));
        let stop = (*(*value).cast::<Buffer>()).defragment(start as usize, &mut Defragmenter(ctx));
        stop.is_some_and(|stop| api!(RedisModule_DefragCursorSet(ctx, stop as c_ulong)) == 0)
    });
    has_more.unwrap_or(false).into()
}
