//! The nodes of a cluster, and messages to them.

use std::ffi::CString;
use std::ptr;

use redis_module::raw;

use super::context::Ctx;
use crate::cache::cluster::messages::Node;

pub const ID_BYTES: usize = raw::REDISMODULE_NODE_ID_LEN as usize;
pub const MESSAGE_TYPE: u8 = 0xca;

/// A node's id and flags.
pub type Role = ([u8; ID_BYTES + 1], i32);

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

pub fn send(ctx: Ctx, node: &str, message: &[u8]) {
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

pub fn roles(ctx: Ctx) -> Vec<Role> {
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
