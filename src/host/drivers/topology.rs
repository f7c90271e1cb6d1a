//! Keeps a recent reading of CLUSTER NODES. The module API does not say who has which slots, and the command takes
//! milliseconds when they are scattered.

use std::ptr;
use std::time::Duration;

use redis_module::raw;

use crate::cache::cluster::topology::{Peer, Topology};
use crate::cache::{Code, Error, Result};
use crate::host::api::clock;
use crate::host::api::context::Ctx;
use crate::host::api::state::{Global, with_cache};

pub const ID_BYTES: usize = raw::REDISMODULE_NODE_ID_LEN as usize;
/// Readings that commands ask for are this many times their own length apart, so they take at most 5% of a core.
const REST_FACTOR: u32 = 19;
const SHORTEST_REST: Duration = Duration::from_millis(2);

struct Reading {
    other_primaries: Vec<Peer>,
    roles: Vec<Role>,
    recent_until: std::time::Instant,
}

/// A node's id and flags.
type Role = ([u8; ID_BYTES + 1], i32);

static READING: Global<Option<Reading>> = Global::new();

fn roles(ctx: Ctx) -> Vec<Role> {
    let mut count = 0;
    // SAFETY: the server gives a list of that many ids, which need not end in NUL, and is ours until it is freed.
    unsafe {
        let list = api!(RedisModule_GetClusterNodesList(ctx.0, &raw mut count));
        let role = |index| {
            let (mut id, mut flags): Role = ([0; ID_BYTES + 1], 0);
            ptr::copy_nonoverlapping(*list.add(index), id.as_mut_ptr().cast(), ID_BYTES);
            let (ip, primary, port) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            api!(RedisModule_GetClusterNodeInfo(ctx.0, id.as_ptr().cast(), ip, primary, port, &raw mut flags));
            (id, flags)
        };
        let mut roles: Vec<Role> = (0..count).map(role).collect();
        api!(RedisModule_FreeClusterNodesList(list));
        roles.sort_unstable();
        roles
    }
}

pub fn read(ctx: Ctx) {
    let began = std::time::Instant::now();
    let nodes = ctx.call(c"CLUSTER", b"NODES");
    let topology = Topology::parse(&String::from_utf8_lossy(nodes.as_deref().unwrap_or_default()));
    with_cache(|cache| cache.saw_topology(&topology, clock::now()));
    let reading = nodes.map(|_| Reading {
        other_primaries: topology.other_primaries,
        roles: roles(ctx),
        recent_until: began + SHORTEST_REST.max(began.elapsed() * REST_FACTOR),
    });
    READING.with(|last| *last = reading);
}

/// For a decision that rests on the slots being as last read.
pub fn read_unless_recent(ctx: Ctx) {
    let is_recent =
        || READING.with(|last| last.as_ref().is_some_and(|last| std::time::Instant::now() < last.recent_until));
    if ctx.flags().in_cluster() && !is_recent() {
        read(ctx);
    }
}

/// As they are now: a node that has joined, failed or changed its role since the last reading brings a new one.
pub fn other_primaries(ctx: Ctx) -> Result<Vec<Peer>> {
    let roles = roles(ctx);
    if READING.with(|last| last.as_ref().is_none_or(|last| last.roles != roles)) {
        read(ctx);
    }
    READING.with(|last| last.as_ref().map(|last| last.other_primaries.clone())).ok_or_else(|| {
        Error::Coded(Code::Unconfirmed, "cannot find the other primaries: CLUSTER NODES is refused".into())
    })
}
