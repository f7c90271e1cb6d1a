//! An open key, and the one place where a change to it is committed.

use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use arrayvec::ArrayVec;
use redis_module::raw;

use crate::cache::entry::codec::{self, Body, Saved};
use crate::cache::{Change, EntryBytes, Error, Event, Instant, Key, KeyInput, Provenance, Result, Visit};
use crate::host::api::clock;
use crate::host::api::context::{Arg, Ctx, Flags};
use crate::host::api::state::with_cache;
use crate::host::data::{datatype, memory, replication};
use crate::host::drivers::{background, cluster};
use crate::host::setup::register;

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

/// How many of a batch's keys are open at once.
const WINDOW: usize = 16;

impl<'a> OpenKey<'a> {
    #[inline]
    pub fn open(ctx: Ctx, name: Arg<'a>, access: Access) -> Result<Self> {
        let mut opened = Self::look_up(ctx, name, access);
        opened.find_value();
        opened.check_type()?;
        if !opened.is_writable {
            // Closing now overlaps the wait for the entry's bytes.
            opened.close();
        }
        Ok(opened)
    }

    #[inline]
    fn look_up(ctx: Ctx, name: Arg<'a>, access: Access) -> Self {
        let mode = match access {
            Access::Read => raw::REDISMODULE_READ,
            Access::Write => raw::REDISMODULE_WRITE,
            Access::ReadNoTouch => raw::REDISMODULE_READ | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
            Access::WriteNoTouch => raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH,
        };
        let key = Key { db: ctx.db(), name: name.bytes() };
        // SAFETY: the context and the name outlive the handle.
        let handle = unsafe { api!(RedisModule_OpenKey(ctx.0, name.0, mode as i32)) };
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
    fn find_value(&mut self) {
        // SAFETY: the handle is open or null.
        self.stored = unsafe { datatype::value_in(self.handle) };
    }

    #[inline]
    fn check_type(&self) -> Result<()> {
        // SAFETY: it takes a null handle. The number is only compared, since newer servers have types that we do not know.
        let is_empty = || unsafe { api!(RedisModule_KeyType(self.handle)) } as isize == raw::REDISMODULE_KEYTYPE_EMPTY;
        if !self.stored.is_null() || is_empty() { Ok(()) } else { Err(Error::WrongType) }
    }

    /// Offers each key in order to `peek`, which may not change it, and to `visit` if that declines.
    ///
    /// Keys are opened several at a time, so that their cache misses overlap.
    #[inline]
    pub fn read_each(
        ctx: Ctx,
        names: &[Arg<'a>],
        mut peek: impl FnMut(&mut Self) -> bool,
        mut visit: impl FnMut(Result<Self>),
    ) {
        for names in names.chunks(WINDOW) {
            let mut ahead: ArrayVec<Self, WINDOW> =
                names.iter().map(|name| Self::look_up(ctx, *name, Access::Read)).collect();
            ahead.iter_mut().for_each(Self::find_value);
            let Some(declined) = ahead.iter_mut().position(|key| key.check_type().is_err() || !peek(key)) else {
                continue;
            };
            let key = ahead.swap_remove(declined);
            // A visit could free a value that another handle points to. Opening again so counts no second use.
            drop(ahead);
            visit(key.check_type().map(|()| key));
            for name in &names[declined + 1..] {
                let mut key = Self::open(ctx, *name, Access::WriteNoTouch);
                if !key.as_mut().is_ok_and(&mut peek) {
                    visit(key);
                }
            }
        }
    }

    #[inline]
    pub fn contents(&mut self) -> (Key<'a>, Option<EntryBytes<&mut [u8]>>) {
        // SAFETY: only `commit` can free the value while `self` lives, and the borrow keeps this the only reference to it.
        (self.key, (!self.stored.is_null()).then(|| unsafe { datatype::envelope(self.stored) }))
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
    pub fn visit<I: ?Sized, T>(
        mut self,
        now: Instant,
        input: &I,
        value: Option<Arg<'_>>,
        work: impl for<'v> FnOnce(&mut Visit<'_, 'v>, &'v I) -> T,
    ) -> Result<T> {
        let flags = self.ctx.flags();
        flags.check_primary()?;
        let memory = memory::state(self.ctx, flags);
        let (result, (change, event)) = with_cache(|cache| {
            let (key, stored) = self.contents();
            let mut visit = cache.visit(KeyInput { key, stored, memory, now });
            let result = work(&mut visit, input);
            (result, visit.finish().settle(cache, self.contents().1))
        });
        background::follow_up_soon(now);
        self.commit(change, event, value, flags, now);
        Ok(result)
    }

    /// Takes an entry in its stored form. Without `value`, the key keeps the bytes that it has.
    pub fn apply(mut self, header: &[u8], value: Option<Arg<'_>>, now: Instant) -> Result<()> {
        let flags = self.ctx.flags();
        let (key, stored) = self.contents();
        let has_entry = stored.is_some();
        let kept = stored.as_ref().map(|stored| stored.view().value_bytes()).unwrap_or_default();
        let decoded =
            match codec::decode(header, value.map_or(Body::Kept(kept), |value| Body::Sent(value.bytes())), now) {
                // The server only logs an error in its AOF or from its primary, so the value before this change would stay.
                Err(error) if flags.is_replicated() && has_entry => {
                    self.commit(Change::Remove { ends_hold: false }, None, None, flags, now);
                    return Err(error);
                }
                decoded => decoded?,
            };
        let is_own = flags.is_replicated()
            && (flags.is_loading() || cluster::primary_node(self.ctx).is_none_or(|node| node == decoded.node()));
        let (keep_until, provenance) =
            (decoded.keep_until, if is_own { Provenance::Replicated } else { Provenance::Imported });
        let envelope = with_cache(|cache| cache.receive(key, decoded, provenance));
        if !flags.is_replicated() {
            return self.visit(now, &envelope, None, |visit, envelope| visit.adopt(envelope.view()));
        }
        self.commit(Change::Replace { envelope, keep_until }, value.map(|_| Event::Apply), value, flags, now);
        Ok(())
    }

    /// Stores, sets the expiry, replicates, aborts WATCH and notifies.
    fn commit(mut self, change: Change, event: Option<Event>, value: Option<Arg<'_>>, flags: Flags, now: Instant) {
        if matches!(change, Change::None) {
            return;
        }
        if !self.is_writable {
            let Ok(writable) = Self::open(self.ctx, self.name, Access::WriteNoTouch) else { return };
            self = writable;
        }
        let is_followed = replication::is_followed(flags);
        let (ctx, name) = (self.ctx, self.name);
        let keep_until = match change {
            Change::Replace { envelope, keep_until } => {
                // SAFETY: the key is open for writing, and `stored` is its value or null.
                self.stored = unsafe { datatype::put(self.handle, self.stored, envelope) };
                Some(keep_until)
            }
            Change::Updated { keep_until } => Some(keep_until),
            Change::Remove { ends_hold: true } if is_followed => {
                replication::entry(ctx, name, &Saved::empty(now).header, None, None);
                None
            }
            Change::Remove { .. } | Change::None => None,
        };
        let handle = self.handle;
        if let (Some(keep_until), (key, Some(stored))) = (keep_until, self.contents()) {
            if is_followed {
                let saved = with_cache(|cache| cache.save(key, stored.view(), keep_until, now));
                let new_value = matches!(event, Some(Event::Set | Event::Apply)).then_some(saved.value);
                replication::entry(ctx, name, &saved.header, new_value, value);
            }
            // SAFETY: the key is open for writing, and has a value.
            unsafe { api!(RedisModule_SetAbsExpire(handle, clock::to_wall(keep_until))) };
        } else {
            self.stored = ptr::null_mut();
            // SAFETY: the key is open for writing, and nothing refers to its value.
            unsafe { api!(RedisModule_DeleteKey(handle)) };
            if is_followed {
                replication::removal(ctx, name);
            }
        }
        register::signalling(ctx, || drop(self));
        if let Some(event) = event {
            // SAFETY: the context and the name are alive, and no key is open or state borrowed for a subscriber to upset.
            unsafe {
                api!(RedisModule_NotifyKeyspaceEvent(
                    ctx.0,
                    raw::REDISMODULE_NOTIFY_MODULE,
                    event_name(event).as_ptr(),
                    name.0
                ));
            }
        }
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
