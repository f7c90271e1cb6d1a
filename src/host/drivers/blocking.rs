//! Blocked clients.
//!
//! Blocking on keys was turned down: such a client sleeps through DEL, eviction and flush. So the queues and the
//! time-outs are ours, and a callback here only ever writes out an answer that was decided before.

use std::collections::VecDeque;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::{c_int, c_void};
use std::rc::Rc;
use std::{mem, ptr};

use redis_module::raw;

use crate::cache::{
    Answer, Claimed, Claimer, ClientId, Code, Ending, Error, Instant, Key, Millis, NEAR_LEASE, NearWakeup, Polled,
    Result, Status, Token, WatcherId, no_watcher,
};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::state::{Global, guard};
use crate::host::data::cache::{follow_up_soon, schedule, take_follow_up, with_cache};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Read,
    Purge(Token),
    Poll(WatcherId),
    Sync(Token),
    Claim(Token),
}

pub enum Reply {
    Read(Result<Answer<Rc<[u8]>>>),
    Purge(Result<()>),
    Poll(Result<Polled>),
    Sync(Millis),
    Claim(Claimed),
}

impl Reply {
    fn send(&self, ctx: Ctx) {
        match self {
            Self::Read(Ok(answer)) => ctx.reply_answer(answer),
            Self::Purge(Ok(())) => ctx.reply_word(c"OK"),
            Self::Poll(Ok(polled)) => ctx.reply_polled(polled),
            Self::Sync(left) => ctx.reply_int(*left as i64),
            Self::Claim(Ok(claimed)) => ctx.reply_batch(claimed.as_ref().map(|(batch, page)| (*batch, page))),
            Self::Claim(Err(error)) | Self::Read(Err(error)) | Self::Purge(Err(error)) | Self::Poll(Err(error)) => {
                ctx.reply_error(error)
            }
        }
    }
}

/// The server unblocks all that it is given before it writes to any. In waves, the first answers leave at once, and other
/// clients are served between them.
const WAVE: usize = 24;

struct Blocked {
    reason: Reason,
    handle: *mut raw::RedisModuleBlockedClient,
    /// Its answer, while it waits for its wave.
    reply: Option<Reply>,
}

#[derive(Default)]
struct Clients {
    blocked: BTreeMap<ClientId, Blocked>,
    answered: VecDeque<ClientId>,
    is_wave_coming: bool,
}

static CLIENTS: Global<Clients> = Global::new();

impl Clients {
    fn answer(&mut self, client: ClientId, reason: Reason, reply: Reply) {
        if let Some(blocked) = self.blocked.get_mut(&client).filter(|blocked| blocked.reason == reason) {
            blocked.reply = Some(reply);
            self.answered.push_back(client);
        }
    }

    fn send_wave(&mut self) {
        let mut room = WAVE;
        while let Some(client) = (room > 0).then(|| self.answered.pop_front()).flatten() {
            // It may have left since, and even be blocked again.
            if let Entry::Occupied(entry) = self.blocked.entry(client)
                && entry.get().reply.is_some()
            {
                entry.remove().unblock();
                room -= 1;
            }
        }
        if self.answered.is_empty() {
            self.answered.shrink_to(WAVE);
        }
    }
}

impl Blocked {
    fn unblock(self) {
        // SAFETY: this consumes the handle, and calls nothing of ours. The server hands the box to `on_free` once.
        unsafe { api!(RedisModule_UnblockClient(self.handle, Box::into_raw(Box::new(self.reply)).cast())) };
    }
}

/// The caller has checked `Flags::may_block`. Valkey still refuses some clients, which are answered at once.
pub fn block(ctx: Ctx, reason: Reason) {
    // SAFETY: called from a command. The handle lives until we unblock it, which happens once, as it leaves the map.
    let handle =
        unsafe { api!(RedisModule_BlockClient(ctx.0, Some(on_reply), Some(on_client_unblock), Some(on_free), 0)) };
    if handle.is_null() {
        return give_up(ctx.client(), reason).send(ctx);
    }
    // SAFETY: as above.
    unsafe { api!(RedisModule_SetDisconnectCallback(handle, Some(on_disconnect))) };
    CLIENTS.with(|clients| clients.blocked.insert(ctx.client(), Blocked { reason, handle, reply: None }));
}

/// Blocks a client that `Visit::read` has queued.
pub fn wait_for_answer(ctx: Ctx) {
    block(ctx, Reason::Read);
}

pub fn wait_for_batch(ctx: Ctx, key: Key<'_>, claimer: Claimer) {
    let now = clock::now();
    let ticket = with_cache(|cache| cache.tokens.next(now));
    with_cache(|cache| cache.buffers.claims.wait(key, ticket, claimer, now));
    follow_up_soon(now);
    block(ctx, Reason::Claim(ticket));
}

pub fn wake(client: ClientId, reason: Reason, reply: Reply) {
    CLIENTS.with(|clients| {
        clients.answer(client, reason, reply);
        clients.send_wave();
    });
}

/// Wakes the clients that have been answered, and sets the timer for what is left to do.
pub fn follow_up(now: Instant) {
    take_follow_up();
    schedule(now);
    let (woken, near, claims) =
        with_cache(|cache| (cache.loads.take_woken(), cache.near.take_woken(), cache.buffers.claims.take_woken()));
    if !(woken.is_empty() && near.is_empty() && claims.is_empty()) {
        CLIENTS.with(|clients| {
            for (client, ticket, claimed) in claims {
                clients.answer(client, Reason::Claim(ticket), Reply::Claim(claimed));
            }
            for wakeup in near {
                match wakeup {
                    NearWakeup::Poll(client, id, polled) => {
                        clients.answer(client, Reason::Poll(id), Reply::Poll(polled))
                    }
                    NearWakeup::Sync(client, ticket) => clients.answer(client, Reason::Sync(ticket), Reply::Sync(0)),
                }
            }
            woken.into_iter().for_each(|(client, answer)| clients.answer(client, Reason::Read, Reply::Read(answer)));
            clients.send_wave();
        });
    }
}

unsafe extern "C" fn on_next_turn(_: *mut c_void) {
    guard(|| {
        CLIENTS.with(|clients| {
            clients.is_wave_coming = false;
            clients.send_wave();
        })
    });
}

fn give_up(client: ClientId, reason: Reason) -> Reply {
    match reason {
        Reason::Read => {
            Reply::Read(Ok(with_cache(|cache| cache.loads.stop_waiting(client, clock::now()))
                .unwrap_or(Answer::bare(Status::Wait))))
        }
        Reason::Purge(_) => Reply::Purge(Err(Error::Coded(
            Code::Unconfirmed,
            "stopped waiting before every primary had confirmed the purge".into(),
        ))),
        Reason::Poll(_) => Reply::Poll(Err(no_watcher("the poll was interrupted"))),
        Reason::Sync(_) => Reply::Sync(NEAR_LEASE),
        Reason::Claim(ticket) => {
            with_cache(|cache| cache.buffers.claims.leave(ticket));
            Reply::Claim(Ok(None))
        }
    }
}

/// The server is taking the client back, and still wants its handle unblocked. Says whether it was ours to answer.
fn abandon(client: ClientId, listener: Option<Ctx>) -> bool {
    let Some(mut blocked) = CLIENTS.with(|clients| clients.blocked.remove(&client)) else { return false };
    let reply = blocked.reply.take().unwrap_or_else(|| give_up(client, blocked.reason));
    match listener {
        Some(ctx) => reply.send(ctx),
        None => blocked.reply = Some(reply),
    }
    blocked.unblock();
    schedule(clock::now());
    true
}

unsafe extern "C" fn on_reply(ctx: *mut raw::RedisModuleCtx, _: *mut *mut raw::RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the private data is what `Blocked::unblock` passed, or null.
    let reply = unsafe { api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Option<Reply>>().as_mut() };
    guard(|| reply.and_then(Option::take).map(|reply| reply.send(Ctx(ctx))));
    0
}

/// We set no time-out, so this is CLIENT UNBLOCK. Redis 7.2 calls it even if an answer is on its way.
unsafe extern "C" fn on_client_unblock(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    match guard(|| abandon(Ctx(ctx).client(), Some(Ctx(ctx)))) {
        Some(true) => 0,
        // SAFETY: a time-out callback is given the same private data as a reply callback.
        _ => unsafe { on_reply(ctx, argv, argc) },
    }
}

unsafe extern "C" fn on_disconnect(ctx: *mut raw::RedisModuleCtx, _: *mut raw::RedisModuleBlockedClient) {
    guard(|| abandon(Ctx(ctx).client(), None));
}

unsafe extern "C" fn on_free(_: *mut raw::RedisModuleCtx, reply: *mut c_void) {
    if reply.is_null() {
        return;
    }
    // Asked for here, as the wave is being written: the server runs what a one-shot asks for in that same turn.
    if CLIENTS.with(|clients| !clients.answered.is_empty() && !mem::replace(&mut clients.is_wave_coming, true)) {
        // SAFETY: the callback takes no data.
        unsafe { api!(RedisModule_EventLoopAddOneShot(Some(on_next_turn), ptr::null_mut())) };
    }
    // SAFETY: `Blocked::unblock` made it, and this is its last use.
    let undelivered = *unsafe { Box::from_raw(reply.cast::<Option<Reply>>()) };
    if let Some(Reply::Read(Ok(Answer { token: Some(token), .. }))) = undelivered {
        // Its client left before hearing of it, so nobody will end it.
        guard(|| {
            with_cache(|cache| cache.loads.revoke(token, Ending::Released, clock::now()));
            schedule(clock::now());
        });
    }
}
