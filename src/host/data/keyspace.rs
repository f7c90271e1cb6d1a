//! The right to touch keys. An open key borrows it, so safe code cannot have one key open twice, nor run a command or a
//! scan that could free or change the entry under it.

use std::ffi::c_void;
use std::ptr;

use arrayvec::ArrayVec;
use redis_module::raw;

use super::datatype;
use super::key::{Access, OpenKey};
use crate::cache::cluster::topology::slot_of;
use crate::cache::{Db, EntryBytes, Error, Key, Result};
use crate::host::api::context::{self, Ctx};
use crate::host::api::state::guard;
use crate::host::api::strings::Arg;
use crate::host::api::timer;

/// How many of a batch's keys are open at once.
const WINDOW: usize = 16;

pub struct Keyspace(Ctx);

/// A place in a scan.
pub struct Cursor(*mut raw::RedisModuleScanCursor);

impl Cursor {
    pub fn new() -> Self {
        // SAFETY: it only allocates.
        Self(unsafe { api!(RedisModule_ScanCursorCreate()) })
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.0)) }
    }
}

impl Keyspace {
    /// # Safety
    /// While it is in use, no key may be open through another.
    pub(in crate::host) unsafe fn new(ctx: Ctx) -> Self {
        Self(ctx)
    }

    #[inline]
    pub fn ctx(&self) -> Ctx {
        self.0
    }

    #[inline]
    pub fn open<'k>(&'k mut self, name: Arg<'k>, access: Access) -> Result<OpenKey<'k>> {
        // SAFETY: the key borrows the only way to reach any other.
        unsafe { OpenKey::open(self.0, name, access) }
    }

    /// Offers each key in order to `peek`, and to `visit` if that declines.
    ///
    /// Keys are opened several at a time, so that their cache misses overlap.
    #[inline]
    pub fn read_each(
        &mut self,
        names: &[Arg<'_>],
        mut peek: impl FnMut((Key<'_>, Option<EntryBytes<&mut [u8]>>)) -> bool,
        mut visit: impl FnMut(Result<OpenKey<'_>>),
    ) {
        for names in names.chunks(WINDOW) {
            // SAFETY: two may be one key. But `peek` sees one at a time and cannot free it, and all but one are closed
            // before a visit.
            let look_up = |name: &_| unsafe { OpenKey::look_up(self.0, *name, Access::Read) };
            let mut ahead: ArrayVec<_, WINDOW> = names.iter().map(look_up).collect();
            ahead.iter_mut().for_each(OpenKey::find_value);
            let Some(declined) = ahead.iter_mut().position(|key| key.check_type().is_err() || !peek(key.contents()))
            else {
                continue;
            };
            let key = ahead.swap_remove(declined);
            drop(ahead);
            visit(key.check_type().map(|()| key));
            for name in &names[declined + 1..] {
                // Opening again so counts no second use.
                let mut key = self.open(*name, Access::WriteNoTouch);
                if !key.as_mut().is_ok_and(|key| peek(key.contents())) {
                    visit(key);
                }
            }
        }
    }

    /// Shows `each` the keys of one bucket, with no entry for those of other types. Says whether the database has more,
    /// and starts the cursor again if not. `None` if there is no such database.
    pub fn scan<F>(&mut self, db: Db, cursor: &mut Cursor, each: F) -> Option<bool>
    where
        F: FnMut(Key<'_>, Option<EntryBytes<&mut [u8]>>),
    {
        unsafe extern "C" fn on_key<F: FnMut(Key<'_>, Option<EntryBytes<&mut [u8]>>)>(
            _: *mut raw::RedisModuleCtx,
            name: *mut raw::RedisModuleString,
            handle: *mut raw::RedisModuleKey,
            data: *mut c_void,
        ) {
            // SAFETY: the server passes a name, an open key or null, and the pointer that it was given below.
            guard(|| unsafe {
                let ((db, each), value) = (&mut *data.cast::<(Db, F)>(), datatype::value_in(handle));
                each(
                    Key { db: *db, name: Arg::new(name).bytes() },
                    (!value.is_null()).then(|| datatype::entry_at(value)),
                );
            });
        }
        // Not the caller's context, whose client would be left in another database.
        let (ctx, mut data) = (timer::own_context(), (db, each));
        ctx.select(db).then(|| {
            // SAFETY: the cursor is ours, and `on_key` is done with the data when the call returns.
            unsafe {
                let has_more =
                    api!(RedisModule_Scan(ctx.0, cursor.0, Some(on_key::<F>), ptr::from_mut(&mut data).cast())) != 0;
                if !has_more {
                    api!(RedisModule_ScanCursorRestart(cursor.0));
                }
                has_more
            }
        })
    }

    /// Refuses a batch that a cluster would refuse in a command of the server's own.
    ///
    /// A server would ask the module where a batch's keys are (`getkeys-api`) from its I/O threads, without its lock, and
    /// crash by that. So a batch is routed by its first key, and this does the rest.
    pub fn check_batch(&mut self, keys: &[Arg<'_>]) -> Result<()> {
        if keys.len() == 1 || !self.0.flags().in_cluster() {
            return Ok(());
        }
        // Not left to the call below: after one call across slots, Valkey 9.1 refuses every later one.
        let first = slot_of(keys[0].bytes());
        if keys[1..].iter().any(|key| slot_of(key.bytes()) != first) {
            return Err(Error::CrossSlot);
        }
        let format = if context::has_dry_runs() { c"EDv" } else { c"Ev" };
        // SAFETY: the arguments match the format. The reply is ours to free, or null.
        let is_served = unsafe {
            let reply =
                api!(RedisModule_Call(self.0.0, c"EXISTS".as_ptr(), format.as_ptr(), keys.as_ptr(), keys.len()));
            reply.is_null() || context::take_reply(reply).is_some()
        };
        if is_served { Ok(()) } else { Err(Error::TryAgain) }
    }

    /// Whether this node serves the key. For the timer, which no routing comes before.
    pub fn serves(&mut self, key: &[u8]) -> bool {
        // SAFETY: an open key would be borrowing `self`.
        !self.0.flags().in_cluster() || unsafe { self.0.call(c"EXISTS", key) }.is_some()
    }
}
