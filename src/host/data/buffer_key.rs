//! An open key that holds a buffer, or nothing.

use std::marker::PhantomData;

use redis_module::raw;

use super::cache::{follow_up_soon, with_cache};
use super::keyspace::Keyspace;
use super::replication::{self, BufferChange};
use super::{buffer_type, memory};
use crate::cache::{Buffer, Cache, Error, Key, Memory, Result, refuse};
use crate::host::api::context::{Ctx, Flags};
use crate::host::api::strings::Arg;
use crate::host::api::{clock, options};

pub struct OpenBuffer<'a> {
    ctx: Ctx,
    name: Arg<'a>,
    handle: *mut raw::RedisModuleKey,
    /// Null if the key is empty.
    stored: *mut Buffer,
    keys: PhantomData<&'a mut Keyspace>,
}

impl Drop for OpenBuffer<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { api!(RedisModule_CloseKey(self.handle)) }
    }
}

impl Keyspace {
    #[inline]
    pub fn open_buffer<'k>(&'k mut self, name: Arg<'k>) -> Result<OpenBuffer<'k>> {
        let ctx = self.ctx();
        // SAFETY: the context and the name outlive the handle, and the key borrows the only way to reach any other.
        unsafe {
            let handle = api!(RedisModule_OpenKey(ctx.0, name.0, raw::REDISMODULE_WRITE as i32));
            let open = OpenBuffer { ctx, name, handle, stored: buffer_type::value_in(handle), keys: PhantomData };
            let is_empty = || api!(RedisModule_KeyType(handle)) as isize == raw::REDISMODULE_KEYTYPE_EMPTY;
            if !open.stored.is_null() || is_empty() { Ok(open) } else { Err(Error::WrongType) }
        }
    }
}

impl<'a> OpenBuffer<'a> {
    pub fn key(&self) -> Key<'a> {
        Key { db: self.ctx.db(), name: self.name.bytes() }
    }

    /// For what is neither saved nor replicated.
    #[inline]
    pub fn contents(&mut self) -> Option<&mut Buffer> {
        // SAFETY: only `change` can free the value while `self` lives, and the borrow keeps this the only reference.
        unsafe { self.stored.as_mut() }
    }

    /// Refuses a write that the server could throw away, or has no room for. What comes from a stream has been promised already.
    #[inline]
    pub fn check_safe(&self, flags: Flags) -> Result<()> {
        if flags.is_from_stream() {
            return Ok(());
        }
        if memory::evicts_any_key(self.ctx) {
            refuse!(Evictable: "under an allkeys maxmemory-policy a buffer could be evicted: use volatile-lru");
        }
        // `deny-oom` does not stop a script that has already written.
        if memory::state(self.ctx, flags) == Memory::Full {
            return Err(Error::OutOfMemory);
        }
        // SAFETY: the key is open, and has a value.
        if !self.stored.is_null() && unsafe { api!(RedisModule_GetAbsExpire(self.handle)) } >= 0 {
            refuse!(Evictable: "the buffer has been given a TTL, at which its writes would be lost: PERSIST it");
        }
        Ok(())
    }

    /// Lets `work` change the buffer, or a new one, and replicates what it says that it did. Says whether it did anything.
    #[inline]
    pub fn change<'c>(
        mut self,
        flags: Flags,
        work: impl FnOnce(&mut Cache, &mut Buffer) -> Result<Option<BufferChange<'c>>>,
    ) -> Result<bool> {
        flags.check_primary()?;
        let mut new = None;
        let (change, is_empty) = with_cache(|cache| {
            let buffer = self.contents().unwrap_or_else(|| new.insert(cache.buffers.create()));
            work(cache, buffer).map(|change| (change, buffer.is_empty()))
        })?;
        let Some(change) = change else { return Ok(false) };
        if new.is_some() || matches!(change, BufferChange::Saved(_)) {
            let now = clock::now();
            with_cache(|cache| cache.buffers.claims.look_now(self.key(), now));
            follow_up_soon(now);
        }
        // SAFETY: the key is open for writing, and nothing refers to its value.
        unsafe {
            match new {
                Some(buffer) => buffer_type::put(self.handle, buffer),
                None if is_empty => _ = api!(RedisModule_DeleteKey(self.handle)),
                None => {}
            }
        }
        if replication::is_followed(flags) || !replication::count_change(self.ctx) {
            replication::buffer(self.ctx, self.name, change);
        }
        options::signalling(self.ctx, || drop(self));
        Ok(true)
    }
}
