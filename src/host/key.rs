//! An open key, and the one place where a change to it is committed.

use std::ffi::{CStr, c_void};
use std::ptr;

use redis_module::raw;

use super::context::{Arg, Ctx};
use super::state::with_cache;
use super::{background, clock, datatype, replication};
use crate::cache::codec::{self, Body};
use crate::cache::{Change, Envelope, Error, Event, Instant, Key, Provenance, Result, Site, Visit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Counts as a use for eviction, and as a keyspace hit or miss.
    Read,
    /// Counts as a use for eviction.
    Write,
    /// Leaves LRU and LFU data alone.
    Look,
    /// The same, for a key that may be changed.
    Maintain,
}

pub struct OpenKey<'a> {
    ctx: Ctx,
    name: Arg<'a>,
    key: Key<'a>,
    /// Null for a missing key that was opened to read.
    handle: *mut raw::RedisModuleKey,
    /// Null without an entry.
    stored: *mut c_void,
    is_writable: bool,
}

impl Drop for OpenKey<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is ours or null, which the server ignores.
        unsafe { api!(RedisModule_CloseKey(self.handle)) }
    }
}

impl<'a> OpenKey<'a> {
    #[inline]
    pub fn open(ctx: Ctx, name: Arg<'a>, access: Access) -> Result<Self> {
        let mode = match access {
            Access::Read => raw::REDISMODULE_READ,
            Access::Write => raw::REDISMODULE_WRITE,
            Access::Look => raw::REDISMODULE_READ | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
            Access::Maintain => raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
        };
        // SAFETY: the context and the name outlive the handle. Both calls take a null handle.
        let (handle, stored) = unsafe {
            let handle = api!(RedisModule_OpenKey(ctx.0, name.0, mode as i32));
            (handle, datatype::value_in(handle))
        };
        let key = Key { db: ctx.db(), name: name.bytes() };
        let opened = Self { ctx, name, key, handle, stored, is_writable: mode & raw::REDISMODULE_WRITE != 0 };
        // SAFETY: as above. The number is only compared, since newer servers have types that we do not know.
        if stored.is_null() && unsafe { api!(RedisModule_KeyType(handle)) } as isize != raw::REDISMODULE_KEYTYPE_EMPTY {
            return Err(Error::WrongType);
        }
        Ok(opened)
    }

    #[inline]
    pub fn contents(&mut self) -> (Key<'a>, Option<Envelope<&mut [u8]>>) {
        // SAFETY: an open key keeps its value, and the borrow of `self` keeps this the only reference to it.
        (self.key, (!self.stored.is_null()).then(|| unsafe { datatype::envelope(self.stored) }))
    }

    pub(super) fn expiry(&self) -> Option<Instant> {
        // SAFETY: the key is open, and has a value.
        let millis = (!self.stored.is_null()).then(|| unsafe { api!(RedisModule_GetAbsExpire(self.handle)) });
        millis.filter(|millis| *millis >= 0).map(clock::from_wall)
    }

    /// Applies the rules to the key, and commits what they decide. `input` is lent to the visit, which may store from it.
    ///
    /// `value` is the argument that holds a new value, so that replicating it takes no copy.
    pub fn visit<I: ?Sized, T>(
        mut self,
        now: Instant,
        input: &I,
        value: Option<Arg<'_>>,
        work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T,
    ) -> Result<T> {
        let flags = self.ctx.flags();
        flags.check_primary()?;
        let (result, (change, event)) = with_cache(|cache| {
            let (key, stored) = self.contents();
            let mut visit = cache.visit(Site { key, stored, memory: flags.memory(), now });
            let result = work(&mut visit, input);
            (result, visit.finish().settle(cache, self.contents().1))
        });
        background::follow_up_soon();
        self.commit(change, event, value, now)?;
        Ok(result)
    }

    /// Takes an entry in its stored form. Without `value`, the key keeps the bytes that it has.
    pub fn apply(mut self, header: &[u8], value: Option<Arg<'_>>, now: Instant) -> Result<()> {
        let provenance = if self.ctx.flags().is_own_history() { Provenance::OwnHistory } else { Provenance::Journey };
        let (key, stored) = self.contents();
        let kept = stored.as_ref().map(|stored| stored.view().value_bytes()).unwrap_or_default();
        let decoded = codec::decode(header, value.map_or(Body::Kept(kept), |value| Body::Sent(value.bytes())), now)?;
        let keep_until = decoded.keep_until;
        let envelope = with_cache(|cache| cache.receive(key, decoded, provenance));
        match provenance {
            Provenance::OwnHistory => {
                self.commit(Change::Replace { envelope, keep_until }, value.map(|_| Event::Apply), value, now)
            }
            Provenance::Journey => self.visit(now, &envelope, None, |visit, envelope| visit.adopt(envelope.view())),
        }
    }

    /// Stores, sets the expiry, replicates, aborts WATCH and notifies.
    fn commit(mut self, change: Change, event: Option<Event>, value: Option<Arg<'_>>, now: Instant) -> Result<()> {
        if matches!(change, Change::None) {
            return Ok(());
        }
        if !self.is_writable {
            self = Self::open(self.ctx, self.name, Access::Maintain)?;
        }
        let (ctx, name) = (self.ctx, self.name);
        let keep_until = match change {
            Change::Replace { envelope, keep_until } => {
                // SAFETY: the key is open for writing, and `stored` is its value or null.
                self.stored = unsafe { datatype::put(self.handle, self.stored, envelope) };
                Some(keep_until)
            }
            Change::Updated { keep_until } => Some(keep_until),
            Change::Remove | Change::None => None,
        };
        let handle = self.handle;
        if let (Some(keep_until), (key, Some(stored))) = (keep_until, self.contents()) {
            let saved = with_cache(|cache| cache.save(key, stored.view(), keep_until, now));
            let new_value = matches!(event, Some(Event::Set | Event::Apply)).then_some(saved.value);
            replication::entry(ctx, name, &saved.header, new_value, value);
            // SAFETY: the key is open for writing, and has a value.
            unsafe { api!(RedisModule_SetAbsExpire(handle, clock::to_wall(keep_until))) };
        } else {
            self.stored = ptr::null_mut();
            // SAFETY: the key is open for writing, and nothing refers to its value.
            unsafe { api!(RedisModule_DeleteKey(handle)) };
            replication::removal(ctx, name);
        }
        drop(self);
        // SAFETY: the context and the name are alive, and no key is open or state borrowed for a subscriber to upset.
        unsafe {
            api!(RedisModule_SignalModifiedKey(ctx.0, name.0));
            if let Some(event) = event {
                api!(RedisModule_NotifyKeyspaceEvent(
                    ctx.0,
                    raw::REDISMODULE_NOTIFY_MODULE,
                    event_name(event).as_ptr(),
                    name.0
                ));
            }
        }
        Ok(())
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
