//! Keeps a recent reading of CLUSTER NODES. The module API does not say who has which slots, and the command takes
//! milliseconds when they are scattered.

use std::time::Duration;

use crate::cache::cluster::topology::{Peer, Topology};
use crate::cache::{Code, Error, Result};
use crate::host::api::clock;
use crate::host::api::context::{Ctx, Flags};
use crate::host::api::nodes::{self, Role};
use crate::host::api::state::Global;
use crate::host::data::cache::with_cache;

/// Readings that commands ask for are this many times their own length apart, so they take at most 5% of a core.
const REST_FACTOR: u32 = 19;
const SHORTEST_REST: Duration = Duration::from_millis(2);
/// A reading may have been slow only because the machine stalled.
const LONGEST_REST: Duration = Duration::from_millis(200);
/// A reading's age comes off each near lease.
const NEAR_REST: Duration = Duration::from_millis(50);

struct Reading {
    other_primaries: Vec<Peer>,
    roles: Vec<Role>,
    began: std::time::Instant,
    rest: Duration,
}

static READING: Global<Option<Reading>> = Global::new();

pub fn read(ctx: Ctx) {
    let began = std::time::Instant::now();
    // SAFETY: it looks up no key.
    let nodes = unsafe { ctx.call(c"CLUSTER", b"NODES") };
    let topology = Topology::parse(&String::from_utf8_lossy(nodes.as_deref().unwrap_or_default()));
    let is_serving = with_cache(|cache| cache.near.has_watchers()) && !ctx.writes_are_paused() && is_up(ctx);
    with_cache(|cache| cache.saw_topology(&topology, is_serving, clock::now()));
    let reading = nodes.map(|_| Reading {
        other_primaries: topology.other_primaries,
        roles: nodes::roles(ctx),
        began,
        rest: LONGEST_REST.min(began.elapsed() * REST_FACTOR),
    });
    READING.with(|last| *last = reading);
}

fn is_up(ctx: Ctx) -> bool {
    // SAFETY: it looks up no key.
    let info = unsafe { ctx.call(c"CLUSTER", b"INFO") };
    String::from_utf8_lossy(&info.unwrap_or_default()).contains("cluster_state:ok")
}

/// For a decision that rests on the slots being as last read.
pub fn read_unless_recent(ctx: Ctx) {
    read_if_older(ctx, ctx.flags(), SHORTEST_REST);
}

/// For one that allows for the reading's age.
pub fn read_for_near(ctx: Ctx, flags: Flags) {
    read_if_older(ctx, flags, NEAR_REST);
}

fn read_if_older(ctx: Ctx, flags: Flags, age: Duration) {
    let is_recent = |last: &Reading| last.began.elapsed() < age.max(last.rest);
    if flags.in_cluster() && !READING.with(|last| last.as_ref().is_some_and(is_recent)) {
        read(ctx);
    }
}

/// As they are now: a node that has joined, failed or changed its role since the last reading brings a new one.
pub fn other_primaries(ctx: Ctx) -> Result<Vec<Peer>> {
    let roles = nodes::roles(ctx);
    if READING.with(|last| last.as_ref().is_none_or(|last| last.roles != roles)) {
        read(ctx);
    }
    READING.with(|last| last.as_ref().map(|last| last.other_primaries.clone())).ok_or_else(|| {
        Error::Coded(Code::Unconfirmed, "cannot find the other primaries: CLUSTER NODES is refused".into())
    })
}
