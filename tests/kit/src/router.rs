//! A cluster client that follows redirections and never resends a command that may have run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use redis::{Cmd, RedisResult};

use crate::{Command, Conn, Protocol, Reply, eventually_some};

pub const SLOTS: u16 = 16_384;

const MAX_REDIRECTS: usize = 8;

/// The hash slot of a key.
pub fn slot(key: impl AsRef<[u8]>) -> u16 {
    let key = key.as_ref();
    let hashed = hash_tag(key).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed) % SLOTS
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

/// Sends each command to the node that serves its key. It borrows nothing, so it can go to a thread.
pub struct Router {
    ports: Vec<u16>,
    owners: HashMap<u16, u16>,
    conns: HashMap<u16, Conn>,
}

impl Router {
    pub fn new(ports: Vec<u16>) -> Self {
        Self { ports, owners: HashMap::new(), conns: HashMap::new() }
    }

    /// Like [`Self::try_run`], but waits out a cluster that is down or a slot that is on the move.
    #[track_caller]
    pub fn run(&mut self, key: impl AsRef<[u8]>, command: impl Command) -> Reply {
        let command = command.into_cmd();
        eventually_some("the cluster serves the key", || {
            let reply = self.try_run(&key, command.clone());
            let reply = reply.expect("reaching the cluster");
            let refusals = ["CLUSTERDOWN", "TRYAGAIN", "LOADING", "MOVED", "ASK"];
            let refused = |code: &&str| reply.is_error() && reply.error().starts_with(code);
            (!refusals.iter().any(refused)).then_some(reply)
        })
    }

    /// Follows MOVED and ASK. After an `Err` the command may or may not have run.
    pub fn try_run(&mut self, key: impl AsRef<[u8]>, command: impl Command) -> RedisResult<Reply> {
        let (slot, command) = (slot(key), command.into_cmd());
        let any = || self.ports[fastrand::usize(..self.ports.len())];
        let mut port = self.owners.get(&slot).copied().unwrap_or_else(any);
        let mut asking = false;
        let mut redirects = 0;
        loop {
            let reply = self.send(port, asking, &command).inspect_err(|_| {
                self.conns.remove(&port);
                self.owners.retain(|_, owner| *owner != port);
            })?;
            if !asking {
                self.owners.insert(slot, port);
            }
            match redirection(&reply) {
                Some(next) if redirects < MAX_REDIRECTS => (port, asking) = next,
                _ => return Ok(reply),
            }
            redirects += 1;
        }
    }

    fn send(&mut self, port: u16, asking: bool, command: &Cmd) -> RedisResult<Reply> {
        let conn = match self.conns.entry(port) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(Conn::open(port, Protocol::Resp2)?),
        };
        if asking {
            conn.try_run("ASKING")?;
        }
        conn.try_run(command.clone())
    }
}

/// The port that a MOVED or ASK names, and whether it is an ASK.
fn redirection(reply: &Reply) -> Option<(u16, bool)> {
    let error = reply.is_error().then(|| reply.error())?;
    let asking = match error.split(' ').next()? {
        "ASK" => true,
        "MOVED" => false,
        _ => return None,
    };
    Some((error.rsplit(':').next()?.parse().ok()?, asking))
}
