//! Carries a purge to every primary. The bus may lose a message, so it is sent until each has confirmed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{CString, c_char};
use std::{ptr, slice};

use redis_module::raw;

use crate::cache::cluster::messages::{Message, Node};
use crate::cache::cluster::topology::Peer;
use crate::cache::{ClientId, Code, Error, Instant, Millis, Purge, Result, Token};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::state::{Global, guard, with_cache};
use crate::host::data::replication;
use crate::host::drivers::background;
use crate::host::drivers::blocking::{self, Reason, Reply};
use crate::host::drivers::topology::{self, ID_BYTES};

const MESSAGE_TYPE: u8 = 0xca;
const PATIENCE: Millis = 2000;
const RETRY_AFTER: Millis = 100;
/// How many purges from others are recognised if they come again.
const RECENT: usize = 1024;

struct Pending {
    client: ClientId,
    message: Vec<u8>,
    confirmed: BTreeSet<String>,
    awaited: Vec<Peer>,
    give_up_at: Instant,
}

#[derive(Default)]
struct Purges {
    pending: BTreeMap<Token, Pending>,
    retries: VecDeque<(Instant, Token)>,
    /// A repeat would kill entries that were written since.
    applied: VecDeque<(Token, String)>,
}

static PURGES: Global<Purges> = Global::new();

pub fn listen(ctx: Ctx) {
    // SAFETY: it only notes the callback, and does nothing outside a cluster.
    unsafe { api!(RedisModule_RegisterClusterMessageReceiver(ctx.0, MESSAGE_TYPE, Some(on_message))) };
}

/// This node's id, with a NUL after it. `None` outside a cluster.
fn own_id() -> Option<[u8; ID_BYTES + 1]> {
    let mut id = [0; ID_BYTES + 1];
    // SAFETY: the server gives null, or an id of this length that need not end in NUL.
    id[..ID_BYTES].copy_from_slice(unsafe { api!(RedisModule_GetMyClusterID()).cast::<[u8; ID_BYTES]>().as_ref() }?);
    Some(id)
}

pub fn own_node() -> Option<Node> {
    Node::of(&own_id()?)
}

/// The node that this one is a replica of.
///
/// Valkey passes a slot's import to the importer's replicas word for word, so they must tell those entries from their
/// primary's own and doubt them as it does.
pub fn primary_node(ctx: Ctx) -> Option<Node> {
    let (own, mut primary) = (own_id()?, [0u8; ID_BYTES]);
    // SAFETY: the id ends in NUL. The server fills only what is asked for, here one id.
    unsafe {
        api!(RedisModule_GetClusterNodeInfo(
            ctx.0,
            own.as_ptr().cast(),
            ptr::null_mut(),
            primary.as_mut_ptr().cast(),
            ptr::null_mut(),
            ptr::null_mut()
        ))
    };
    Node::of(&primary)
}

fn send(ctx: Ctx, node: &str, message: &[u8]) {
    let node = CString::new(node).unwrap_or_default();
    // SAFETY: the server copies the message. A node without a link is skipped, and is tried again later.
    unsafe {
        api!(RedisModule_SendClusterMessage(
            ctx.0,
            node.as_ptr(),
            MESSAGE_TYPE,
            message.as_ptr().cast(),
            message.len() as u32
        ))
    };
}

/// Purges here, and blocks the client until the other primaries have too.
pub fn purge_everywhere(ctx: Ctx, purge: Purge<'_>) -> Result<()> {
    let peers = topology::other_primaries(ctx)?;
    replication::purge_here(ctx, &purge);
    let now = clock::now();
    let id = with_cache(|cache| cache.next_token(now));
    blocking::block(ctx, Reason::Purge(id));
    let message = Message::Purge(id, purge).encode();
    // One may be back since the last reading.
    peers.iter().filter(|peer| peer.is_replaced).for_each(|peer| send(ctx, &peer.id, &message));
    ask(
        ctx,
        id,
        Pending {
            client: ctx.client(),
            message,
            confirmed: BTreeSet::new(),
            awaited: peers,
            give_up_at: now + PATIENCE,
        },
        now,
    );
    Ok(())
}

/// Answers the client if there is nothing more to wait for, and otherwise asks the rest again.
fn ask(ctx: Ctx, id: Token, mut pending: Pending, now: Instant) {
    pending.awaited.retain(|peer| !peer.is_replaced && !pending.confirmed.contains(&peer.id));
    let outcome = if pending.awaited.is_empty() {
        Ok(())
    } else if pending.give_up_at <= now {
        let names: Vec<String> =
            pending.awaited.iter().map(|peer| format!("{} ({})", peer.address.escape_debug(), peer.id)).collect();
        Err(Error::Coded(
            Code::Unconfirmed,
            format!("purge was not confirmed within 2 s by {}; send it again", names.join(", ")),
        ))
    } else {
        pending.awaited.iter().for_each(|peer| send(ctx, &peer.id, &pending.message));
        return PURGES.with(|purges| {
            purges.retries.push_back((now + RETRY_AFTER, id));
            purges.pending.insert(id, pending);
        });
    };
    blocking::wake(pending.client, Reason::Purge(id), Reply::Purge(outcome));
}

pub fn next_deadline() -> Option<Instant> {
    PURGES.with(|purges| purges.retries.front().map(|(at, _)| *at))
}

/// Retries what is due, with whoever the primaries are now.
pub fn retry_due(ctx: Ctx) {
    let now = clock::now();
    let mut peers = None;
    while next_deadline().is_some_and(|at| at <= now) {
        let due = PURGES.with(|purges| purges.retries.pop_front().and_then(|(_, id)| purges.pending.remove_entry(&id)));
        if let Some((id, mut pending)) = due {
            if let Ok(peers) = peers.get_or_insert_with(|| topology::other_primaries(ctx)) {
                pending.awaited.clone_from(peers);
            }
            ask(ctx, id, pending, now);
        }
    }
}

fn confirmed(ctx: Ctx, id: Token, sender: String) {
    let finished = PURGES.with(|purges| {
        let pending = purges.pending.get_mut(&id)?;
        pending.awaited.retain(|peer| peer.id != sender);
        pending.confirmed.insert(sender);
        if pending.awaited.is_empty() { purges.pending.remove(&id) } else { None }
    });
    if let Some(pending) = finished {
        ask(ctx, id, pending, clock::now());
    }
}

fn requested(ctx: Ctx, id: Token, purge: &Purge<'_>, sender: String) {
    // A confirmation must mean that replicas are sent the purge too. The sender will ask again.
    if !ctx.flags().is_primary() || ctx.flags().is_loading() || ctx.writes_are_paused() {
        return;
    }
    let request = (id, sender);
    let is_new = !PURGES.with(|purges| purges.applied.contains(&request));
    if is_new {
        replication::purge_here(ctx, purge);
        background::follow_up(clock::now());
    }
    send(ctx, &request.1, &Message::Confirm(id).encode());
    PURGES.with(|purges| {
        purges.applied.truncate(RECENT);
        purges.applied.push_front(request);
    });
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
        let sender = String::from_utf8_lossy(sender).into_owned();
        match Message::decode(payload) {
            Some(Message::Purge(id, purge)) => requested(Ctx(ctx), id, &purge, sender),
            Some(Message::Confirm(id)) => confirmed(Ctx(ctx), id, sender),
            None => {}
        }
    });
}
