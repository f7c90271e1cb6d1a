//! A lease that sits in the key itself until the value replaces it. DEL fences it.
//! It is taken either by the leanest script that can do so, or by `SET NX GET`.

use std::time::Duration;

use anyhow::Result;
use redis::{Connection, Value};

use super::{
    Answer, BATCH, Cache, Script, TTL_SECONDS, Token, build, count_ok, delete, flatten, mget, new_token, new_tokens,
    string_answer,
};
use crate::wire::pipeline;

// The two times are written into the scripts, which saves an argument a call.
const READ: &str = "return redis.call('GET', KEYS[1])
    or (redis.call('SET', KEYS[1], ARGV[1], 'PX', '{lease}') and false)";
const READ_BATCH: &str = "local values = redis.call('MGET', unpack(KEYS))
    for i = 1, #KEYS do
        if not values[i] then redis.call('SET', KEYS[i], ARGV[1], 'PX', '{lease}') end
    end
    return values";
const FILL: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then
    return redis.call('SET', KEYS[1], ARGV[2], 'EX', '{ttl}') end";

/// A step without a script is a native command.
pub struct StringLease {
    connection: Connection,
    lease_ms: u64,
    read: Option<Script>,
    read_batch: Option<Script>,
    fill: Option<Script>,
}

impl StringLease {
    /// On a server without `SET IFEQ`, the fill falls back on the script.
    pub fn native(connection: Connection, lease: Duration) -> Result<Self> {
        let mut this = Self::lua(connection, lease)?;
        (this.read, this.read_batch) = (None, None);
        let ifeq = build("SET", ("probe", "probe", "IFEQ", "probe"));
        if ifeq.exec(&mut this.connection).is_ok() {
            this.fill = None;
        }
        Ok(this)
    }

    pub fn lua(mut connection: Connection, lease: Duration) -> Result<Self> {
        let lease_ms = lease.as_millis() as u64;
        let mut load = |source: &str| {
            let source = source.replace("{lease}", &lease_ms.to_string()).replace("{ttl}", &TTL_SECONDS.to_string());
            Script::load(&mut connection, &source).map(Some)
        };
        Ok(Self { read: load(READ)?, read_batch: load(READ_BATCH)?, fill: load(FILL)?, connection, lease_ms })
    }
}

fn answers(replies: Vec<Value>, tokens: impl IntoIterator<Item = Token>) -> Result<Vec<Answer>> {
    (replies.into_iter().zip(tokens)).map(|(reply, token)| string_answer(reply, Answer::Miss(token))).collect()
}

impl Cache for StringLease {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let tokens = new_tokens(keys);
        let reads = (keys.iter().zip(&tokens)).map(|(key, token)| match &self.read {
            Some(script) => script.on_key(key, token),
            None => build("SET", (key, token, "NX", "GET", "PX", self.lease_ms)),
        });
        answers(pipeline(&mut self.connection, reads)?, tokens)
    }

    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let Some(script) = &self.read_batch else {
            return mget(&mut self.connection, keys);
        };
        let token = new_token();
        let reads = keys.chunks(BATCH).map(|batch| script.on(batch, &token));
        let replies = flatten(pipeline(&mut self.connection, reads)?)?;
        answers(replies, std::iter::repeat(token))
    }

    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize> {
        let writes = (keys.iter().zip(tokens)).map(|(key, token)| match &self.fill {
            Some(script) => script.on_key(key, (token, value)),
            None => build("SET", (key, value, "IFEQ", token, "EX", TTL_SECONDS)),
        });
        Ok(count_ok(&pipeline(&mut self.connection, writes)?))
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        delete(&mut self.connection, keys)
    }
}
