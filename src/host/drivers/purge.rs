//! PURGE: on this node, and through the cluster bus on the others.

use std::ffi::c_char;
use std::slice;

use redis_module::raw;

use super::blocking::{self, Reason, Reply};
use super::{sweep, topology};
use crate::cache::cluster::purges::Action;
use crate::cache::{Purge, Result};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::nodes::{self, ID_BYTES, MESSAGE_TYPE};
use crate::host::api::state::guard;
use crate::host::data::cache::{follow_up_soon, with_cache};
use crate::host::data::keyspace::Keyspace;
use crate::host::data::{memory, replication};

pub fn listen(ctx: Ctx) {
    // SAFETY: it only notes the callback, and does nothing outside a cluster.
    unsafe { api!(RedisModule_RegisterClusterMessageReceiver(ctx.0, MESSAGE_TYPE, Some(on_message))) };
}

/// Purges this node and its replicas.
pub fn purge_here(keys: &mut Keyspace, purge: &Purge<'_>) {
    let now = clock::now();
    memory::read_free(keys.ctx().flags());
    let share = with_cache(|cache| cache.purge(purge, now));
    replication::purge(keys.ctx(), purge);
    sweep::pay(keys, share);
    follow_up_soon(now);
}

/// Purges here, and blocks the client until the other primaries have too.
pub fn purge_everywhere(keys: &mut Keyspace, purge: Purge<'_>) -> Result<()> {
    let (ctx, now) = (keys.ctx(), clock::now());
    let peers = topology::other_primaries(ctx)?;
    let id = with_cache(|cache| cache.tokens.next(now));
    blocking::block(ctx, Reason::Purge(id));
    carry_out(keys, with_cache(|cache| cache.cluster_purges.start(id, ctx.client(), purge, peers, now)));
    Ok(())
}

pub fn retry_due(keys: &mut Keyspace) {
    let now = clock::now();
    if with_cache(|cache| cache.cluster_purges.next_retry()).is_some_and(|at| at <= now) {
        let peers = topology::other_primaries(keys.ctx()).ok();
        carry_out(keys, with_cache(|cache| cache.cluster_purges.retry_due(peers.as_deref(), now)));
    }
}

fn carry_out(keys: &mut Keyspace, actions: Vec<Action<'_>>) {
    for action in actions {
        match action {
            Action::Purge(purge) => purge_here(keys, &purge),
            Action::Send { to, message } => nodes::send(keys.ctx(), &to, &message),
            Action::Answer { client, id, outcome } => blocking::wake(client, Reason::Purge(id), Reply::Purge(outcome)),
        }
    }
}

unsafe extern "C" fn on_message(
    ctx: *mut raw::RedisModuleCtx,
    sender: *const c_char,
    _: u8,
    payload: *const u8,
    length: u32,
) {
    // SAFETY: the server passes a node id, which need not end in NUL, and a payload of that length.
    let (sender, payload) =
        unsafe { (slice::from_raw_parts(sender.cast(), ID_BYTES), slice::from_raw_parts(payload, length as usize)) };
    guard(|| {
        let (ctx, sender) = (Ctx(ctx), String::from_utf8_lossy(sender).into_owned());
        let can_replicate = ctx.flags().is_primary() && !ctx.flags().is_loading() && !ctx.writes_are_paused();
        let actions = with_cache(|cache| cache.cluster_purges.received(sender, payload, can_replicate));
        // SAFETY: messages come from the event loop, with no key open.
        carry_out(&mut unsafe { Keyspace::new(ctx) }, actions);
        blocking::follow_up(clock::now());
    });
}
