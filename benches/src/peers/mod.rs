//! The ways to do cache-aside that are compared, behind one interface.

mod lua_hash;
mod memcached;
mod module;
pub mod near;
mod plain;
mod string_lease;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use redis::{Cmd, Connection, Value};

use crate::{
    server::{Program, Server},
    wire,
};

/// The cached form of "the source has no such row".
pub const NO_ROW: &[u8] = b"-";
/// Keys in a batched read.
pub const BATCH: usize = 100;
/// The module's default lease, for every peer.
pub const LEASE: Duration = Duration::from_secs(10);
const TTL_SECONDS: u32 = 3600;

pub type Token = Vec<u8>;

#[derive(Debug)]
pub enum Answer {
    Hit(Vec<u8>),
    /// A hit that did not ask the server.
    Copy(Vec<u8>),
    /// The caller loads, and fills with this token.
    Miss(Token),
    /// The caller asks again.
    Wait,
}

impl Answer {
    /// Fails unless this is a miss.
    pub fn token(self) -> Result<Token> {
        match self {
            Self::Miss(token) => Ok(token),
            other => bail!("expected a miss, got {other:?}"),
        }
    }
}

/// One connection's side of a recipe. Each method pipelines its keys, and fails on an error reply.
pub trait Cache: Send {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>>;

    /// Reads `BATCH` keys a command. What a batch cannot settle is `Wait`, to be read alone.
    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>>;

    /// Returns how many were stored rather than fenced.
    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize>;

    fn invalidate(&mut self, keys: &[String]) -> Result<()>;

    /// A miss and its write-back for each key. Fails unless all are stored.
    fn miss_and_fill(&mut self, keys: &[String], value: &[u8]) -> Result<()> {
        let tokens = self.read(keys)?.into_iter().map(Answer::token);
        let stored = self.fill(keys, &tokens.collect::<Result<Vec<_>>>()?, value)?;
        ensure!(stored == keys.len(), "a fill was refused");
        Ok(())
    }

    /// One read by a caller that is willing to wait in the server.
    fn read_patiently(&mut self, key: &str, _patience: Duration) -> Result<Answer> {
        Ok(self.read(&[key.into()])?.remove(0))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Plain,
    Mutex,
    UsualLua,
    LeanLua,
    NativeLease,
    Memcached,
    Module,
    Near,
}

impl Peer {
    /// All that ask the server at every read.
    pub const ALL: [Self; 7] =
        [Self::Plain, Self::Mutex, Self::UsualLua, Self::LeanLua, Self::NativeLease, Self::Memcached, Self::Module];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Mutex => "mutex",
            Self::UsualLua => "usual Lua lease",
            Self::LeanLua => "lean Lua lease",
            Self::NativeLease => "IFEQ lease",
            Self::Memcached => "memcached",
            Self::Module => "cacheaside",
            Self::Near => "cacheaside, near",
        }
    }

    /// Whether the recipe refuses the write-back of a load that an invalidation overtook.
    pub fn fences(self) -> bool {
        !matches!(self, Self::Plain | Self::Mutex)
    }

    /// A new, empty server of the kind that this peer runs on.
    pub fn start(self, program: &Program, options: &[&str]) -> Result<Server> {
        match self {
            Self::Memcached => Server::memcached(),
            _ => Server::start(program, options),
        }
    }

    pub fn connect(self, server: &Server, lease: Duration) -> Result<Box<dyn Cache>> {
        Ok(match self {
            Self::Plain => Box::new(plain::Plain(server.connect()?)),
            Self::Mutex => Box::new(plain::Mutex::new(server.connect()?, lease)?),
            Self::UsualLua => Box::new(lua_hash::LuaHash::new(server.connect()?, lease)?),
            Self::LeanLua => Box::new(string_lease::StringLease::lua(server.connect()?, lease)?),
            Self::NativeLease => Box::new(string_lease::StringLease::native(server.connect()?, lease)?),
            Self::Memcached => Box::new(memcached::Meta::new(server.port(), lease)?),
            Self::Module => Box::new(module::Module::new(server.connect()?, lease)),
            Self::Near => self.callers(server, lease, 1)?.remove(0),
        })
    }

    /// Connections that belong to one process, and so share its near cache if it has one.
    pub fn callers(self, server: &Server, lease: Duration, count: usize) -> Result<Vec<Box<dyn Cache>>> {
        if self != Self::Near {
            return (0..count).map(|_| self.connect(server, lease)).collect();
        }
        let watcher = Arc::new(near::Watcher::open(server.connect()?)?);
        (0..count).map(|_| Ok(Box::new(near::Near::new(server.connect()?, lease, watcher.clone())) as _)).collect()
    }

    /// The bytes that the server has allocated.
    pub fn memory(self, server: &Server) -> Result<f64> {
        match self {
            Self::Memcached => memcached::Meta::new(server.port(), LEASE)?.memory(),
            _ => server.memory(),
        }
    }
}

/// A Lua script that the server has loaded.
struct Script(String);

impl Script {
    fn load(connection: &mut Connection, source: &str) -> Result<Self> {
        let sha = wire::command("SCRIPT LOAD").arg(source).query(connection)?;
        Ok(Self(sha))
    }

    fn on(&self, keys: &[String], arguments: impl redis::ToRedisArgs) -> Cmd {
        build("EVALSHA", (&self.0, keys.len(), keys, arguments))
    }

    fn on_key(&self, key: &str, arguments: impl redis::ToRedisArgs) -> Cmd {
        build("EVALSHA", (&self.0, 1, key, arguments))
    }
}

fn build(name: &str, arguments: impl redis::ToRedisArgs) -> Cmd {
    let mut command = redis::cmd(name);
    command.arg(arguments);
    command
}

/// Starts with a byte that no value starts with, so a lease can sit where the value goes.
fn new_token() -> Token {
    format!("!{:016x}", fastrand::u64(..)).into_bytes()
}

fn new_tokens(keys: &[String]) -> Vec<Token> {
    keys.iter().map(|_| new_token()).collect()
}

/// The items of replies that are all arrays.
fn flatten(replies: Vec<Value>) -> Result<Vec<Value>> {
    let mut items = Vec::new();
    for reply in replies {
        match reply {
            Value::Array(batch) => items.extend(batch),
            other => bail!("expected an array, got {other:?}"),
        }
    }
    Ok(items)
}

fn count_ok(replies: &[Value]) -> usize {
    replies.iter().filter(|reply| wire::is(reply, "OK")).count()
}

fn delete(connection: &mut Connection, keys: &[String]) -> Result<()> {
    wire::pipeline(connection, keys.iter().map(|key| build("DEL", key))).map(drop)
}

/// What a string key held: a value, someone's lease, or nothing.
fn string_answer(reply: Value, if_missing: Answer) -> Result<Answer> {
    Ok(match reply {
        Value::BulkString(lease) if lease.starts_with(b"!") => Answer::Wait,
        Value::BulkString(value) => Answer::Hit(value),
        Value::Nil => if_missing,
        other => bail!("expected a string, got {other:?}"),
    })
}

fn mget(connection: &mut Connection, keys: &[String]) -> Result<Vec<Answer>> {
    let batches = keys.chunks(BATCH).map(|batch| build("MGET", batch));
    flatten(wire::pipeline(connection, batches)?)?.into_iter().map(|reply| string_answer(reply, Answer::Wait)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A peer that cut a corner would be cheap for the wrong reason.
    #[test]
    fn each_peer_on_redis_keeps_others_waiting_and_fences_as_it_claims() -> Result<()> {
        let program = Program::new(testkit::server_binary())?;
        for peer in Peer::ALL.into_iter().filter(|&p| p != Peer::Memcached) {
            let (name, keys) = (peer.name(), ["k".to_string()]);
            let server = peer.start(&program, &[])?;
            let mut cache = peer.connect(&server, LEASE)?;

            let token = cache.read(&keys)?.remove(0).token()?;
            let waits = matches!(cache.read(&keys)?[..], [Answer::Wait]);
            assert_eq!(waits, peer != Peer::Plain, "{name}");

            cache.invalidate(&keys)?;
            let fenced = cache.fill(&keys, &[token], b"old")? == 0;
            assert_eq!(fenced, peer.fences(), "{name}");
        }
        Ok(())
    }
}
