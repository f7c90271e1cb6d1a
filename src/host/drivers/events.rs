//! The server's events, passed on to the cache. None may touch a key or replicate.

use std::ffi::{c_char, c_int, c_void};

use redis_module::raw;

use super::{blocking, near, topology};
use crate::cache::{ClientId, Db, Instant, Key, Millis, Result, refuse};
use crate::host::api::context::Ctx;
use crate::host::api::state::{Global, guard};
use crate::host::api::strings::Arg;
use crate::host::api::{clock, nodes, timer};
use crate::host::data::cache::with_cache;
use crate::host::data::{expiry, memory, replication};

/// How often filters are expired, replicas are looked for and, in a cluster, waiters are checked against their slot's owner.
const ROUND: Millis = 500;

static NEXT_ROUND: Global<Instant> = Global::new();

/// One of these comes before any replica could need a change that is made from then on.
const BEFORE_A_REPLICA: [u64; 4] = [
    raw::REDISMODULE_EVENT_FORK_CHILD,
    raw::REDISMODULE_EVENT_PERSISTENCE,
    raw::REDISMODULE_EVENT_LOADING,
    raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
];

pub fn subscribe(ctx: Ctx) -> Result<()> {
    let others = [
        raw::REDISMODULE_EVENT_CRON_LOOP,
        raw::REDISMODULE_EVENT_CLIENT_CHANGE,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_CONFIG,
        raw::REDISMODULE_EVENT_REPLICA_CHANGE,
    ];
    for id in others.into_iter().chain(BEFORE_A_REPLICA) {
        // SAFETY: version 1 of each event's data is the one that `on_event` reads.
        if unsafe {
            api!(RedisModule_SubscribeToServerEvent(ctx.0, raw::RedisModuleEvent { id, dataver: 1 }, Some(on_event)))
        } != 0
        {
            refuse!("the server lacks event {id}");
        }
    }
    // Not the generic class too. With a subscriber to that, MOVE leaves a client of Valkey 9.1 in the other database.
    // SAFETY: it only notes the callback.
    unsafe { api!(RedisModule_SubscribeToKeyspaceEvents(ctx.0, raw::REDISMODULE_NOTIFY_EVICTED, Some(on_eviction))) };
    Ok(())
}

unsafe extern "C" fn on_eviction(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    name: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: the name is alive during the call.
    let key = Key { db: Ctx(ctx).db(), name: unsafe { Arg::new(name) }.bytes() };
    guard(|| with_cache(|cache| cache.was_evicted(key)));
    0
}

/// # Safety
/// `data` must be the event's own, of type `T`.
unsafe fn read<'a, T>(data: *mut c_void) -> &'a T {
    // SAFETY: by the caller.
    unsafe { &*data.cast() }
}

unsafe extern "C" fn on_event(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    stage: u64,
    data: *mut c_void,
) {
    let ctx = Ctx(ctx);
    let db = |number: c_int| (number >= 0).then_some(Db(number));
    if BEFORE_A_REPLICA.contains(&event.id) {
        replication::expect_replica();
    }
    guard(|| {
        let now = clock::now();
        match (event.id, stage) {
            (raw::REDISMODULE_EVENT_CRON_LOOP, _) => return tick(ctx),
            (raw::REDISMODULE_EVENT_CLIENT_CHANGE, raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED) => {
                // SAFETY: this event's data is the client's.
                let client = ClientId(unsafe { read::<raw::RedisModuleClientInfoV1>(data) }.id);
                with_cache(|cache| cache.loads.disconnected(client));
            }
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
                // SAFETY: this event's data is the flush's.
                let flush = unsafe { read::<raw::RedisModuleFlushInfoV1>(data) };
                with_cache(|cache| cache.flushed(db(flush.dbnum), ctx.flags().is_primary(), now));
            }
            (raw::REDISMODULE_EVENT_SWAPDB, _) => {
                // SAFETY: this event's data is the swap's.
                let swap = unsafe { read::<raw::RedisModuleSwapDbInfoV1>(data) };
                with_cache(|cache| cache.swapped([Db(swap.dbnum_first), Db(swap.dbnum_second)], now));
            }
            (raw::REDISMODULE_EVENT_LOADING, _) => loading(ctx, stage, now),
            (raw::REDISMODULE_EVENT_FORK_CHILD, _) => {
                let is_born = stage == raw::REDISMODULE_SUBEVENT_FORK_CHILD_BORN;
                with_cache(|cache| cache.is_forked = is_born);
                if is_born && has_followers() && ctx.info(c"persistence", c"aof_rewrite_in_progress") == Some(1) {
                    replication::resend_followers_soon();
                }
                return;
            }
            (raw::REDISMODULE_EVENT_REPLICA_CHANGE, raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE)
                if has_followers() =>
            {
                return replication::resend_followers_soon();
            }
            (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, stage)
                if stage == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER =>
            {
                with_cache(|cache| cache.promoted(now));
                take_over()
            }
            (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => {
                replication::cancel_inheritance();
                with_cache(|cache| cache.demoted(now));
            }
            (raw::REDISMODULE_EVENT_CONFIG, _) => read_settings(ctx),
            _ => return,
        }
        blocking::follow_up(now);
    });
}

fn read_settings(ctx: Ctx) {
    memory::read_settings(ctx);
    expiry::read_settings(ctx);
}

fn has_followers() -> bool {
    with_cache(|cache| !cache.followers.is_empty())
}

fn loading(ctx: Ctx, stage: u64, now: Instant) {
    let has_failed = stage == raw::REDISMODULE_SUBEVENT_LOADING_FAILED;
    if has_failed || stage == raw::REDISMODULE_SUBEVENT_LOADING_ENDED {
        with_cache(|cache| cache.followers.load_ended(has_failed, now));
    } else {
        with_cache(|cache| cache.followers.load_began(now));
    }
    match stage {
        raw::REDISMODULE_SUBEVENT_LOADING_ENDED if ctx.flags().is_primary() => take_over(),
        raw::REDISMODULE_SUBEVENT_LOADING_AOF_START => memory::read_settings(ctx),
        _ => {}
    }
}

fn take_over() {
    replication::inherit(with_cache(|cache| cache.settings.inherited), None);
}

fn tick(ctx: Ctx) {
    let (jump, now) = (clock::follow_wall_clock(), clock::now());
    with_cache(|cache| {
        if jump > 0 {
            cache.clock_jumped(jump, now);
        }
        cache.expire_notes(now);
        // A script's debugger forks too, and no event says when that ends.
        cache.is_forked = ctx.flags().has_child();
    });
    let round = NEXT_ROUND.with(|next| (*next <= now).then(|| std::mem::replace(next, now + ROUND)));
    if round == Some(Instant::NEVER_SET) {
        read_settings(ctx);
    }
    memory::read_free(ctx.flags());
    if round.is_some() {
        replication::check_for_replicas(ctx);
        near::log_waited_out();
        with_cache(|cache| cache.filters.expire(now));
        if let Some(node) = nodes::own_node() {
            topology::read(ctx);
            with_cache(|cache| {
                cache.set_node(node);
                cache.loads.schedule_all_waiters();
            });
        }
    }
    // A filter must notice even a migration that is soon abandoned.
    if with_cache(|cache| cache.has_filters_in_cluster()) {
        topology::read_unless_recent(ctx);
    }
    timer::arm_after_tick(now);
}
