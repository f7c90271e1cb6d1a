//! An open key, and the one place where effects on it are carried out.

use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use redis_module::raw;

use super::cache::{follow_up_soon, with_cache};
use super::{datatype, expiry, memory, replication};
use crate::cache::entry::codec::{self, Saved};
use crate::cache::{
    Cache, Effects, EntryBytes, Error, Event, Instant, Key, KeyInput, Provenance, Replicate, Result, Store, Visit,
};
use crate::host::api::context::{Ctx, Flags};
use crate::host::api::strings::Arg;
use crate::host::api::{clock, nodes, options};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Counts as a use for eviction, and as a keyspace hit or miss.
    Read,
    /// Counts as a use for eviction.
    Write,
    /// Leaves LRU and LFU data alone.
    ReadNoTouch,
    /// The same, for a key that may be changed.
    WriteNoTouch,
}

/// It comes from a `Keyspace`, which it borrows.
pub struct OpenKey<'a> {
    ctx: Ctx,
    name: Arg<'a>,
    key: Key<'a>,
    /// Null once closed. A key that is only read needs no handle: its value stays until something writes.
    handle: *mut raw::RedisModuleKey,
    /// Null without an entry.
    stored: *mut c_void,
    is_writable: bool,
}

impl Drop for OpenKey<'_> {
    #[inline]
    fn drop(&mut self) {
        self.close();
    }
}

impl<'a> OpenKey<'a> {
    /// # Safety
    /// As for `look_up`.
    #[inline]
    pub(super) unsafe fn open(ctx: Ctx, name: Arg<'a>, access: Access) -> Result<Self> {
        // SAFETY: by the caller.
        let mut opened = unsafe { Self::look_up(ctx, name, access) };
        opened.find_value();
        opened.check_type()?;
        if !opened.is_writable {
            // Closing now overlaps the wait for the entry's bytes.
            opened.close();
        }
        Ok(opened)
    }

    /// # Safety
    /// While this lives, nothing else may change the key, nor read its entry at the same time as this does.
    #[inline]
    pub(super) unsafe fn look_up(ctx: Ctx, name: Arg<'a>, access: Access) -> Self {
        let mode = match access {
            Access::Read => raw::REDISMODULE_READ,
            Access::Write => raw::REDISMODULE_WRITE,
            Access::ReadNoTouch => raw::REDISMODULE_READ | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
            Access::WriteNoTouch => raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
        };
        let key = Key { db: ctx.db(), name: name.bytes() };
        // SAFETY: the context and the name outlive the handle.
        let handle = unsafe { api!(RedisModule_OpenKey(ctx.0, name.0, mode as i32)) };
        if handle.is_null() {
            expiry::unlink_if_kept(ctx, name);
        }
        Self { ctx, name, key, handle, stored: ptr::null_mut(), is_writable: mode & raw::REDISMODULE_WRITE != 0 }
    }

    #[inline]
    fn close(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the handle is ours, and is forgotten here.
            unsafe { api!(RedisModule_CloseKey(mem::replace(&mut self.handle, ptr::null_mut()))) }
        }
    }

    #[inline]
    pub(super) fn find_value(&mut self) {
        // SAFETY: the handle is open or null.
        self.stored = unsafe { datatype::value_in(self.handle) };
    }

    #[inline]
    pub(super) fn check_type(&self) -> Result<()> {
        // SAFETY: it takes a null handle. The number is only compared, since newer servers have types that we do not know.
        let is_empty = || unsafe { api!(RedisModule_KeyType(self.handle)) } as isize == raw::REDISMODULE_KEYTYPE_EMPTY;
        if !self.stored.is_null() || is_empty() { Ok(()) } else { Err(Error::WrongType) }
    }

    #[inline]
    pub fn contents(&mut self) -> (Key<'a>, Option<EntryBytes<&mut [u8]>>) {
        // SAFETY: only `commit` can free the value while `self` lives, and the borrow keeps this the only reference to it.
        (self.key, (!self.stored.is_null()).then(|| unsafe { datatype::entry_at(self.stored) }))
    }

    pub(in crate::host) fn has_entry(&self) -> bool {
        !self.stored.is_null()
    }

    pub(in crate::host) fn expiry(&self) -> Option<Instant> {
        // SAFETY: the key is open, and has a value.
        let millis = (!self.stored.is_null()).then(|| unsafe { api!(RedisModule_GetAbsExpire(self.handle)) });
        millis.filter(|millis| *millis >= 0).map(clock::from_wall)
    }

    /// Applies the rules to the key, and commits what they decide. `input` is lent to the visit, which may store from it.
    ///
    /// `value` is the argument that holds a new value, so that replicating it takes no copy.
    #[inline]
    pub fn visit<I: ?Sized, T>(
        self,
        now: Instant,
        input: &I,
        value: Option<Arg<'_>>,
        work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T,
    ) -> Result<T> {
        self.change(now, value, |cache, key| cache.visit(key, input, work))
    }

    #[inline]
    fn change<T>(
        mut self,
        now: Instant,
        value: Option<Arg<'_>>,
        decide: impl FnOnce(&mut Cache, KeyInput<'_>) -> (T, Effects),
    ) -> Result<T> {
        let flags = self.ctx.flags();
        flags.check_primary()?;
        let memory = memory::state(self.ctx, flags);
        let (key, stored) = self.contents();
        let (result, effects) = with_cache(|cache| decide(cache, KeyInput { key, stored, memory, now }));
        follow_up_soon(now);
        self.commit(effects, value, flags, now);
        Ok(result)
    }

    /// Takes an entry in its stored form from a client. Without `value`, the key keeps the bytes that it has.
    pub fn adopt(mut self, header: &[u8], value: Option<Arg<'_>>, now: Instant) -> Result<()> {
        let bytes = value.map(Arg::bytes);
        let decoded = codec::decode(header, bytes, self.contents().1.as_ref(), now)?;
        self.change(now, None, |cache, key| ((), cache.adopt(key, decoded, bytes)))
    }

    /// The same from this server's primary or AOF, or from a slot's import.
    ///
    /// Valkey hands an import on to replicas word for word. So it is stored here as it is there, even if it has expired,
    /// or they would keep a key that nobody deletes, and abort at the slot's next import.
    pub fn replay(mut self, header: &[u8], value: Option<Arg<'_>>, now: Instant) -> Result<()> {
        let (ctx, flags, bytes) = (self.ctx, self.ctx.flags(), value.map(Arg::bytes));
        let (key, stored) = self.contents();
        let (result, effects) = match codec::decode(header, bytes, stored.as_ref(), now) {
            Ok(decoded) => {
                let is_own = flags.is_replicated()
                    && (flags.is_loading() || nodes::primary_node(ctx).is_none_or(|node| node == decoded.node()));
                let provenance = if is_own { Provenance::Replicated } else { Provenance::Imported };
                (Ok(()), with_cache(|cache| cache.replay((key, stored), decoded, bytes, provenance)))
            }
            Err(error) => (Err(error), Cache::replay_damaged(stored)),
        };
        self.commit(effects, value, flags, now);
        result
    }

    #[inline]
    fn commit(
        mut self,
        Effects { store, replicate, announce }: Effects,
        value: Option<Arg<'_>>,
        flags: Flags,
        now: Instant,
    ) {
        let (ctx, name, is_changed) = (self.ctx, self.name, !matches!(store, Store::Nothing));
        let keep_until = if is_changed { self.store(store) } else { None };
        if replicate != Replicate::Nothing && (replication::is_followed(flags) || !replication::count_change(ctx)) {
            self.replicate(replicate, keep_until.unwrap_or(now), value, now);
        }
        if is_changed {
            options::signalling(ctx, || drop(self))
        } else {
            drop(self)
        }
        if let Some(event) = announce {
            let (class, event) = (raw::REDISMODULE_NOTIFY_MODULE, event_name(event).as_ptr());
            // SAFETY: the context and the name are alive, and no key is open or state borrowed for a subscriber to upset.
            unsafe { api!(RedisModule_NotifyKeyspaceEvent(ctx.0, class, event, name.0)) };
        }
    }

    /// Says when the key now expires.
    fn store(&mut self, store: Store) -> Option<Instant> {
        if !self.is_writable {
            self.close();
            // SAFETY: it takes the place of this handle, which is closed.
            *self = unsafe { Self::look_up(self.ctx, self.name, Access::WriteNoTouch) };
            self.find_value();
        }
        // SAFETY: the key is open for writing, `stored` is its value or null, and nothing else refers to that.
        unsafe {
            let keep_until = match store {
                Store::Nothing => return None,
                Store::Removal => {
                    self.stored = ptr::null_mut();
                    api!(RedisModule_DeleteKey(self.handle));
                    return None;
                }
                Store::Expiry(keep_until) => keep_until,
                Store::Entry(bytes, keep_until) => {
                    self.stored = datatype::put(self.handle, self.stored, bytes);
                    keep_until
                }
            };
            api!(RedisModule_SetAbsExpire(self.handle, clock::to_wall(keep_until)));
            Some(keep_until)
        }
    }

    fn replicate(&mut self, what: Replicate, keep_until: Instant, value: Option<Arg<'_>>, now: Instant) {
        let (ctx, name) = (self.ctx, self.name);
        if let (Replicate::Header | Replicate::HeaderAndValue, (key, Some(stored))) = (what, self.contents()) {
            let saved = with_cache(|cache| cache.save(key, stored.view(), keep_until, now));
            let new_value = (what == Replicate::HeaderAndValue).then_some(saved.value);
            return replication::entry(ctx, name, &saved.header, new_value, value);
        }
        if what == Replicate::EmptyThenRemoval {
            replication::entry(ctx, name, &Saved::empty(now).header, None, None);
        }
        replication::removal(ctx, name);
    }
}

fn event_name(event: Event) -> &'static CStr {
    match event {
        Event::Set => c"cacheaside.set",
        Event::Invalidate => c"cacheaside.invalidate",
        Event::Hold => c"cacheaside.hold",
        Event::Purged => c"cacheaside.purged",
        Event::Apply => c"cacheaside.apply",
    }
}
