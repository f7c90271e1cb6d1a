//! Blocked clients.
//!
//! Blocking on keys was turned down: such a client sleeps through DEL, eviction and flush. So the queues and the
//! time-outs are ours, and a callback here only ever writes out an answer that was decided before.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::rc::Rc;

use redis_module::raw;

use super::context::Ctx;
use super::state::{Global, guard, with_cache};
use super::{background, clock};
use crate::cache::{Answer, ClientId, Counter, Error, Result, Status, Token};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Read,
    Purge(Token),
}

pub enum Parcel {
    Read(Result<Answer<Rc<[u8]>>>),
    Purge(Result<()>),
}

impl Parcel {
    fn reply(&self, ctx: Ctx) {
        match self {
            Self::Read(Ok(answer)) => ctx.reply_answer(answer),
            Self::Purge(Ok(())) => ctx.reply_word(c"OK"),
            Self::Read(Err(error)) | Self::Purge(Err(error)) => ctx.reply_error(error),
        }
    }
}

static BLOCKED: Global<BTreeMap<ClientId, (Reason, *mut raw::RedisModuleBlockedClient)>> = Global::new();

/// The caller has checked `Flags::may_block`. Valkey still refuses some clients, which are answered at once.
pub fn block(ctx: Ctx, reason: Reason) {
    // SAFETY: called from a command. The handle lives until we unblock it, which happens once, as it leaves the map.
    let handle =
        unsafe { api!(RedisModule_BlockClient(ctx.0, Some(on_reply), Some(on_client_unblock), Some(on_free), 0)) };
    if handle.is_null() {
        return give_up(ctx.client(), reason).reply(ctx);
    }
    // SAFETY: as above.
    unsafe { api!(RedisModule_SetDisconnectCallback(handle, Some(on_disconnect))) };
    BLOCKED.with(|blocked| blocked.insert(ctx.client(), (reason, handle)));
}

/// Blocks a client that `Visit::read` has queued.
pub fn wait_for_answer(ctx: Ctx) {
    block(ctx, Reason::Read);
}

pub fn wake(client: ClientId, reason: Reason, parcel: Parcel) {
    let handle = BLOCKED.with(|blocked| {
        blocked.get(&client).filter(|(waits_for, _)| *waits_for == reason)?;
        blocked.remove(&client)
    });
    if let Some((_, handle)) = handle {
        // SAFETY: the handle has just left the map. The server hands the parcel to `on_free` exactly once.
        unsafe { api!(RedisModule_UnblockClient(handle, Box::into_raw(Box::new(Some(parcel))).cast())) };
    }
}

pub fn wake_readers() {
    for (client, answer) in with_cache(|cache| cache.take_woken()) {
        wake(client, Reason::Read, Parcel::Read(answer));
    }
}

fn give_up(client: ClientId, reason: Reason) -> Parcel {
    match reason {
        Reason::Read => Parcel::Read(Ok(
            with_cache(|cache| cache.stop_waiting(client, clock::now())).unwrap_or(Answer::bare(Status::Wait))
        )),
        Reason::Purge(_) => {
            Parcel::Purge(Err(Error::Refused("stopped waiting before every primary had confirmed the purge".into())))
        }
    }
}

/// The server is taking the client back, and still wants its handle unblocked.
fn abandon(client: ClientId) -> Option<Parcel> {
    let (reason, handle) = BLOCKED.with(|blocked| blocked.remove(&client))?;
    // SAFETY: the handle has just left the map.
    unsafe { api!(RedisModule_UnblockClient(handle, ptr::null_mut())) };
    let parcel = give_up(client, reason);
    background::schedule(clock::now());
    Some(parcel)
}

unsafe extern "C" fn on_reply(ctx: *mut raw::RedisModuleCtx, _: *mut *mut raw::RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the private data is what `wake` passed, or null.
    let parcel = unsafe { api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Option<Parcel>>().as_mut() };
    guard(|| parcel.and_then(Option::take).map(|parcel| parcel.reply(Ctx(ctx))));
    0
}

/// We set no time-out, so this is CLIENT UNBLOCK. An answer may already be on its way.
unsafe extern "C" fn on_client_unblock(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    match guard(|| abandon(Ctx(ctx).client()).map(|parcel| parcel.reply(Ctx(ctx)))).flatten() {
        Some(()) => 0,
        // SAFETY: a time-out callback is given the same private data as a reply callback.
        None => unsafe { on_reply(ctx, argv, argc) },
    }
}

unsafe extern "C" fn on_disconnect(ctx: *mut raw::RedisModuleCtx, _: *mut raw::RedisModuleBlockedClient) {
    guard(|| abandon(Ctx(ctx).client()));
}

unsafe extern "C" fn on_free(_: *mut raw::RedisModuleCtx, parcel: *mut c_void) {
    if parcel.is_null() {
        return;
    }
    // SAFETY: `wake` made it, and this is its last use.
    let undelivered = *unsafe { Box::from_raw(parcel.cast::<Option<Parcel>>()) };
    if let Some(Parcel::Read(Ok(Answer { token: Some(token), .. }))) = undelivered {
        // Its client left before hearing of it, so nobody will end it.
        guard(|| {
            with_cache(|cache| cache.revoke(token, Counter::Released, clock::now()));
            background::schedule(clock::now());
        });
    }
}
