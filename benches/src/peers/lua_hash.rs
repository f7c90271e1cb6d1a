//! The usual Lua lease: a hash of the value, the lease's deadline and its owner, so that a hit
//! takes two HGETs. An invalidation keeps the old value and marks it, by a deadline in the past.
//! Readers here never take a marked value.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use redis::{Connection, Value};

use super::{Answer, BATCH, Cache, Script, TTL_SECONDS, Token, count_ok, flatten, new_token};
use crate::wire::pipeline;

/// Leaves `value` and `state` for one `key`. The arguments are now, the deadline and the owner.
const CLAIM: &str = "local value = redis.call('HGET', key, 'value')
    local state = redis.call('HGET', key, 'deadline')
    if (state and tonumber(state) < tonumber(ARGV[1])) or not (state or value) then
        redis.call('HSET', key, 'deadline', ARGV[2], 'owner', ARGV[3])
        state = 'granted'
    end";
const FILL: &str = "if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return end
    redis.call('HSET', KEYS[1], 'value', ARGV[2])
    redis.call('HDEL', KEYS[1], 'deadline', 'owner')
    redis.call('EXPIRE', KEYS[1], ARGV[3])
    return {ok = 'OK'}";
const INVALIDATE: &str = "redis.call('HSET', KEYS[1], 'deadline', '0')
    redis.call('HDEL', KEYS[1], 'owner')
    redis.call('EXPIRE', KEYS[1], ARGV[1])";
/// How long a marked value is kept.
const MARKED_SECONDS: u32 = 60;

pub struct LuaHash {
    connection: Connection,
    lease_ms: u64,
    read: Script,
    read_batch: Script,
    fill: Script,
    invalidate: Script,
}

impl LuaHash {
    pub fn new(mut connection: Connection, lease: Duration) -> Result<Self> {
        let read = format!("local key = KEYS[1] {CLAIM} return {{value, state}}");
        let read_batch = format!(
            "local all = {{}}
            for i, key in ipairs(KEYS) do {CLAIM} all[i] = {{value, state}} end
            return all"
        );
        Ok(Self {
            read: Script::load(&mut connection, &read)?,
            read_batch: Script::load(&mut connection, &read_batch)?,
            fill: Script::load(&mut connection, FILL)?,
            invalidate: Script::load(&mut connection, INVALIDATE)?,
            connection,
            lease_ms: lease.as_millis() as u64,
        })
    }

    fn claim(&self) -> Result<(u64, u64, Token)> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
        Ok((now, now + self.lease_ms, new_token()))
    }
}

fn answers(replies: Vec<Value>, owner: &Token) -> Result<Vec<Answer>> {
    let answer = |reply| {
        let pair: (Option<Vec<u8>>, Option<String>) = redis::from_redis_value(reply)?;
        Ok(match pair {
            (_, Some(state)) if state == "granted" => Answer::Miss(owner.clone()),
            (_, Some(_)) => Answer::Wait,
            (Some(value), None) => Answer::Hit(value),
            (None, None) => bail!("the script answered with neither a value nor a lease"),
        })
    };
    replies.into_iter().map(answer).collect()
}

impl Cache for LuaHash {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let claim = self.claim()?;
        let reads = keys.iter().map(|key| self.read.on_key(key, &claim));
        answers(pipeline(&mut self.connection, reads)?, &claim.2)
    }

    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let claim = self.claim()?;
        let reads = (keys.chunks(BATCH)).map(|batch| self.read_batch.on(batch, &claim));
        answers(flatten(pipeline(&mut self.connection, reads)?)?, &claim.2)
    }

    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize> {
        let writes = (keys.iter().zip(tokens)).map(|(key, token)| self.fill.on_key(key, (token, value, TTL_SECONDS)));
        Ok(count_ok(&pipeline(&mut self.connection, writes)?))
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        let marks = (keys.iter()).map(|key| self.invalidate.on_key(key, MARKED_SECONDS));
        pipeline(&mut self.connection, marks).map(drop)
    }
}
